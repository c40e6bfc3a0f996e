//! `nms-upload` on AWS Lambda.

use tieline_shared::run::lambda;

fn main() -> Result<(), lambda::Error> {
    lambda::serve(&nms_upload::SPEC)
}
