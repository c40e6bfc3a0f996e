//! `ced-dispatch` on AWS Lambda.

use tieline_shared::runtime::lambda;

fn main() -> Result<(), lambda::Error> {
    lambda::serve(&ced_dispatch::SPEC)
}
