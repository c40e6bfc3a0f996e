//! `sftp-bridge` on AWS Lambda.

use tieline_shared::runtime::lambda;

fn main() -> Result<(), lambda::Error> {
    lambda::serve(&sftp_bridge::SPEC)
}
