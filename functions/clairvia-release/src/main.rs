//! `clairvia-release` on AWS Lambda.

use tieline_shared::runtime::lambda;

fn main() -> Result<(), lambda::Error> {
    lambda::serve(&clairvia_release::SPEC)
}
