//! Files from an SFTP directory to an inbox.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use tieline_tests::servers::Sshd;

use crate::harness::BenchmarkHarness;
use crate::measure::Usage;

const FILE_BYTES: usize = 1 << 20;

pub fn run_pull(harness: &BenchmarkHarness, files: u64) -> Result<Usage> {
    let (sshd, mut content) = (Sshd::start()?, vec![0; FILE_BYTES]);
    let remote_directory = sshd.folder("out")?;
    harness.create_rng().fill(&mut content);
    for number in 0..files {
        let path = remote_directory.join(format!("Unsubscribe_{number}.zip"));
        fs::write(&path, &content)?;
        File::open(path)?.set_modified(SystemTime::now() - Duration::from_hours(1))?;
    }
    harness.write("key", sshd.authorize(&["-t", "ed25519", "-N", ""])?)?;
    let (port, user, host_key) = (harness.get_client_port(sshd.port())?, Sshd::USER, sshd.host_key("ed25519")?);
    let settings = format!(
        "[sftp.main]\nhost = '127.0.0.1'\nport = {port}\nuser = '{user}'\nkey = 'file:key'\nhost_key = '{host_key}'\n\
         settle = '1ms'\npull = [{{ folder = 'out', inbox = 'unsubscribe' }}]"
    );
    harness.write("tieline.toml", settings)?;
    let usage = harness.run(&["sftp-bridge"])?;
    let intact_count = harness
        .list_files("files/inbox/unsubscribe")?
        .iter()
        .filter(|path| fs::read(path).is_ok_and(|read| read == content))
        .count();
    ensure!(intact_count as u64 == files, "{intact_count} of {files} files arrived intact");
    Ok(usage)
}
