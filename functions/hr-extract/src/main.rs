//! `hr-extract` on AWS Lambda.

use tieline_shared::runtime::lambda;

fn main() -> Result<(), lambda::Error> {
    lambda::serve(&hr_extract::SPEC)
}
