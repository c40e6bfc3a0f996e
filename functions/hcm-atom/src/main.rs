//! `hcm-atom` on AWS Lambda.

use tieline_shared::runtime::lambda;

fn main() -> Result<(), lambda::Error> {
    lambda::serve(&hcm_atom::SPEC)
}
