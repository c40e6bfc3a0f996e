use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::process::{Environment, Server, TemporaryHome, free_port, listens, tool};

/// Starts the function with its output in a file of its own, apart from the emulator's.
const BOOTSTRAP: &str = r#"exec "$FUNCTION_BINARY" >>"$FUNCTION_LOG" 2>&1"#;
const LOG: &str = "function.log";

/// One function under AWS's runtime interface emulator, which takes one invocation at a time.
pub struct Lambda {
    server: Server,
    url: String,
    client: reqwest::Client,
}

impl Lambda {
    /// Prepares `binary` to run with `environment`. As on AWS, it starts at the first invocation.
    pub fn start(binary: &Path, environment: &Environment) -> Result<Self> {
        let binary = binary.canonicalize().with_context(|| format!("{} is not built", binary.display()))?;
        let (port, runtime_port) = (free_port()?, free_port()?);
        let home = TemporaryHome::new(None)?;
        let mut command = home.server_command(&tool("sam/bin/aws-lambda-rie")?, "TERM");
        command.args(["--runtime-interface-emulator-address", &format!("127.0.0.1:{port}")]);
        command.args(["--runtime-api-address", &format!("127.0.0.1:{runtime_port}")]);
        let bootstrap = home.path().join("bootstrap");
        fs::write(&bootstrap, BOOTSTRAP)?;
        command.arg("/bin/sh").arg(bootstrap).envs(environment);
        command.env("FUNCTION_BINARY", binary).env("FUNCTION_LOG", home.path().join(LOG));
        Ok(Self {
            server: Server::start(home, &mut command, |_| listens(port)).context("cannot start aws-lambda-rie")?,
            url: format!("http://127.0.0.1:{port}/2015-03-31/functions/function/invocations"),
            client: reqwest::Client::builder().no_proxy().build()?,
        })
    }

    /// The function's answer to `event`, or its error.
    pub async fn invoke(&self, event: &Value) -> Result<Value> {
        let reply = self.client.post(&self.url).json(event).send().await?;
        let (status, text) = (reply.status(), reply.text().await?);
        // The emulator answers 200 for a handler's error too.
        match serde_json::from_str::<Value>(&text) {
            Ok(answer) if status.is_success() && answer.get("errorType").is_none() => Ok(answer),
            _ => bail!("the invocation failed ({status}): {text}\n{}", self.log()),
        }
    }

    /// Everything the function has printed, on either stream.
    pub fn log(&self) -> String {
        fs::read_to_string(self.server.home.path().join(LOG)).unwrap_or_default()
    }
}
