//! `ccb-upload` on AWS Lambda.

use tieline_shared::runtime::lambda;

fn main() -> Result<(), lambda::Error> {
    lambda::serve(&ccb_upload::SPEC)
}
