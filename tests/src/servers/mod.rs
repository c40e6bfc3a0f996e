//! Real servers for tests. Each listens on free ports of 127.0.0.1 only, and stops when it is dropped or the test
//! process dies. A missing tool is an error, never a skipped test.

mod gnupg;
mod hr;
mod http_proxy;
mod infra;
mod lambda;
mod ministack;
mod oracle;
mod postgres;
mod process;
mod samba;
mod sftp_fake;
mod slapd;
mod sshd;
mod tls;

pub use gnupg::Gnupg;
pub use hr::HrServer;
pub use http_proxy::HttpProxy;
pub use infra::{Infra, repository};
pub use lambda::Lambda;
pub use ministack::{Deployment, MiniStack, loopback_sdk_config};
pub use oracle::{OracleOptions, OracleServer};
pub use postgres::Postgres;
pub use process::{Environment, aws_environment, built, free_port, listens, tool};
pub use samba::Samba;
pub use sftp_fake::{SftpFake, SftpQuirk};
pub use slapd::Slapd;
pub use sshd::{Relay, Sshd};
pub use tls::{Certificates, MutualTlsGateway};
