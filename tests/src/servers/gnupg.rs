use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::process::{Server, TemporaryHome, tool};

/// GnuPG with a keyring and an agent of its own.
pub struct Gnupg {
    agent: Server,
}

impl Gnupg {
    /// Starts the agent, with an empty keyring.
    pub fn start() -> Result<Self> {
        let home = TemporaryHome::new(None)?;
        // With a command, the agent exits when that command does. The lowest S2K count keeps passphrases fast.
        let mut command = home.server_command(&tool("gnupg/bin/gpg-agent")?, "TERM");
        command.arg("--homedir").arg(home.path()).args(["--s2k-count", "65536", "--daemon", "sh", "-c"]);
        command.arg("touch ready; exec sleep infinity");
        let agent = Server::start(home, &mut command, |home| home.path().join("ready").exists());
        Ok(Self { agent: agent.context("cannot start gpg-agent")? })
    }

    /// Runs `gpg` with the space-separated `arguments` and `input` on stdin, and returns its stdout.
    pub fn run(&self, arguments: &str, input: &[u8]) -> Result<Vec<u8>> {
        let (home, input_path) = (&self.agent.home, self.get_path("input"));
        fs::write(&input_path, input)?;
        let mut command = home.command(tool("gnupg/bin/gpg")?);
        command.arg("--homedir").arg(home.path());
        command.args("--batch --no-autostart --trust-model always --pinentry-mode loopback".split(' '));
        let output = command.args(arguments.split_whitespace()).stdin(fs::File::open(input_path)?).output()?;
        ensure!(output.status.success(), "gpg {arguments} failed: {}", String::from_utf8_lossy(&output.stderr));
        Ok(output.stdout)
    }

    /// Generates the key `name` from the lines of `parameters`, in the syntax of `gpg --generate-key`.
    pub fn generate_key(&self, name: &str, parameters: &str) -> Result<()> {
        self.run("--generate-key", format!("{parameters}\nName-Real: {name}\n").as_bytes()).map(drop)
    }

    /// Runs `gpg --armor` with `arguments`, such as `--export NAME`, and returns the text.
    pub fn export(&self, arguments: &str) -> Result<String> {
        Ok(String::from_utf8(self.run(&format!("--armor {arguments}"), b"")?)?)
    }

    /// Returns the path of `name` in GnuPG's home directory.
    pub fn get_path(&self, name: &str) -> PathBuf {
        self.agent.home.path().join(name)
    }
}
