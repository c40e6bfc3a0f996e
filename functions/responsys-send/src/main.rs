//! `responsys-send` on AWS Lambda.

use tieline_shared::runtime::lambda;

fn main() -> Result<(), lambda::Error> {
    lambda::serve(&responsys_send::SPEC)
}
