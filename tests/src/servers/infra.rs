use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use tieline::FUNCTIONS;

use super::MiniStack;
use super::process::{TemporaryHome, built, run, tool};

/// The checkout's root.
pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

/// SAM and the CDK, run on the checkout as a user would, with their output in a temporary directory.
pub struct Infra(TemporaryHome);

impl Infra {
    /// Each function is packaged as a script that starts its debug build, since zipping those would take most of a test.
    pub fn new() -> Result<Self> {
        let home = TemporaryHome::new(None)?;
        fs::create_dir(home.path().join("binaries"))?;
        for spec in FUNCTIONS {
            let (script, binary) = (home.path().join("binaries").join(spec.name), built(spec.name)?);
            fs::write(&script, format!("#!/bin/sh\nexec '{}'\n", binary.display().to_string().replace('\'', r"'\''")))?;
            fs::set_permissions(script, fs::Permissions::from_mode(0o755))?;
        }
        Ok(Self(home))
    }

    fn command(&self, program: PathBuf) -> Command {
        let mut command = self.0.command(program);
        command.current_dir(repository()).env("TIELINE_BINARIES", self.0.path().join("binaries"));
        command
    }

    /// Runs `sam validate --lint`.
    pub fn validate(&self) -> Result<()> {
        run(self.command(tool("sam/bin/sam")?).args(["validate", "--lint"]))
    }

    /// Runs `sam build` with these parameters, and returns the built template.
    pub fn build(&self, parameters: &str) -> Result<PathBuf> {
        let directory = self.0.path().join("build");
        let mut sam = self.command(tool("sam/bin/sam")?);
        run(sam.args(["build", "--parameter-overrides", parameters, "--build-dir"]).arg(&directory))?;
        Ok(directory.join("template.yaml"))
    }

    /// Runs `sam deploy`, which creates the stack or updates it.
    pub async fn deploy(&self, aws: &MiniStack, template: &Path, stack: &str, parameters: &str) -> Result<()> {
        let bucket = format!("artifacts-{:016x}", fastrand::u64(..));
        aws_sdk_s3::Client::new(&aws.sdk_config().await).create_bucket().bucket(&bucket).send().await?;
        let mut sam = self.command(tool("sam/bin/sam")?);
        sam.envs([("AWS_ENDPOINT_URL", aws.endpoint()), ("SAM_CLI_POLL_DELAY", "0.2")]);
        sam.args([
            "deploy",
            "--no-confirm-changeset",
            "--no-resolve-s3",
            "--s3-bucket",
            &bucket,
            "--stack-name",
            stack,
        ]);
        sam.arg("--config-file").arg(repository().join("samconfig.toml"));
        run(sam.args(["--parameter-overrides", parameters, "--template-file"]).arg(template))
    }

    /// Runs `cdk synth`, and returns the directory of the cloud assembly.
    pub fn synthesize(&self) -> Result<PathBuf> {
        let (app, directory) = (repository().join("infra/cdk"), self.0.path().join("cdk.out"));
        let mut cdk = self.command(app.join("node_modules/.bin/cdk"));
        cdk.current_dir(app).args(["synth", "--quiet", "--no-notices", "--no-lookups", "--output"]);
        run(cdk.arg(&directory))?;
        Ok(directory)
    }

    /// A template as JSON, read by the parser inside SAM, with every `Fn::GetAtt` as a list.
    pub fn read(&self, template: &Path) -> Result<serde_json::Value> {
        const CONVERT: &str = "
import json, sys
from samcli.yamlhelper import parse_yaml_file
def one_form(node):
    return {key: value.split('.', 1) if key == 'Fn::GetAtt' and type(value) is str else value for key, value in node.items()}
json.dump(json.loads(json.dumps(parse_yaml_file(sys.argv[1])), object_hook=one_form), open(sys.argv[2], 'w'))
";
        let json = self.0.path().join("template.json");
        run(self.command(tool("sam/bin/python")?).args(["-c", CONVERT]).args([template, &json]))?;
        Ok(serde_json::from_slice(&fs::read(json)?)?)
    }
}
