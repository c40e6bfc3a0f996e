use std::fs;
use std::path::{Path, PathBuf};
use std::process::Output;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;
use tieline_shared::platform::Platform;
use tieline_shared::runtime::settings::{Config, SETTINGS_FILE};
use tieline_tests::servers::{Infra, MiniStack, built};

const SECRET_PREFIX: &str = "test/";
const OPERATOR: &str = "on-call@example.org";
const TEST_TIMEOUT: Duration = Duration::from_mins(2);

/// A stack, and the operator's directory of settings.
pub struct DeployedStack {
    pub aws: Arc<MiniStack>,
    name: &'static str,
    infra: Arc<Infra>,
    template: PathBuf,
    directory: TempDir,
    settings: String,
}

impl DeployedStack {
    pub async fn new() -> Self {
        let aws = MiniStack::start_with(&[("AUTH", "true"), ("LAMBDA_ACCOUNT_CONCURRENCY", "1000")]).unwrap();
        let (aws, infra) = (Arc::new(aws), Arc::new(Infra::new().unwrap()));
        // What is off at build time must still be there to switch on.
        let template = infra.build("CustomerFlows=none").unwrap();
        aws.verify_sender(OPERATOR).await.unwrap();
        let settings = "time_zone = 'America/New_York'\n".into();
        let stack = Self { aws, name: "storm", infra, template, directory: tempfile::tempdir().unwrap(), settings };
        // That policy demands TLS, and MiniStack speaks plain HTTP.
        stack.deploy("", |template| drop(template["Resources"].as_object_mut().unwrap().remove("BucketPolicy"))).await;
        stack.write("lookups/Email_ID.csv", &format!("Recipient,Email_ID\nto,{OPERATOR}\n"));
        stack
    }

    /// Creates another stack in the same account, without settings.
    pub async fn deploy_sibling(&self, name: &'static str, parameters: &str) -> Self {
        let (aws, infra, template) = (self.aws.clone(), self.infra.clone(), self.template.clone());
        let stack =
            Self { aws, name, infra, template, directory: tempfile::tempdir().unwrap(), settings: String::new() };
        stack.deploy(parameters, |_| {}).await;
        stack
    }

    /// Edits the built template, and creates or updates the stack.
    pub async fn deploy(&self, parameters: &str, edit: impl FnOnce(&mut Value)) {
        let mut template = self.infra.read(&self.template).unwrap();
        edit(&mut template);
        fs::write(&self.template, template.to_string()).unwrap();
        let parameters = format!("SecretPrefix={SECRET_PREFIX} {parameters}");
        self.infra.deploy(&self.aws, &self.template, self.name, &parameters).await.unwrap();
    }

    /// Opens the customer table, the bucket and the queues with the operator's credentials.
    pub async fn get_platform(&self) -> Platform {
        let config = self.aws.sdk_config().await;
        let stack = tieline::stack::Stack::find_with_config(self.name, config).await.unwrap();
        stack.open_platforms().unwrap().into_values().next().unwrap()
    }

    pub fn get_directory(&self) -> &Path {
        self.directory.path()
    }

    pub fn write(&self, path: &str, text: &str) {
        let path = self.get_directory().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    /// Stores a secret, and returns the settings' reference to it.
    pub async fn create_secret(&self, name: &str, text: &str) -> String {
        let (manager, name) =
            (aws_sdk_secretsmanager::Client::new(&self.aws.sdk_config().await), [SECRET_PREFIX, name].concat());
        manager.create_secret().name(&name).secret_string(text).send().await.unwrap();
        format!("'secretsmanager:{name}'")
    }

    pub fn add_settings(&mut self, sections: &str) {
        self.settings += sections;
    }

    /// Pushes the settings, and sees that they come back whole and that every connection works.
    pub fn push_settings(&self) {
        assert_eq!(self.run_command(&["run", "watchdog"])["ending"], "finished", "a new stack has no settings");
        self.write(SETTINGS_FILE, &self.settings);
        self.run_command(&["config", "push"]);
        let pulled = tempfile::tempdir().unwrap();
        self.run_command(&["config", "pull", "-C", pulled.path().to_str().unwrap()]);
        let files = |directory| Config::from_directory(directory).unwrap().files;
        assert_eq!(files(pulled.path()), files(self.get_directory()));
        self.run_command(&["check", "--connect"]);
    }

    pub fn try_command(&self, arguments: &[&str]) -> Output {
        let mut command = self.aws.command(built("tieline").unwrap());
        command
            .current_dir(self.get_directory())
            .args(["--stack", self.name, "--json"])
            .args(arguments)
            .output()
            .unwrap()
    }

    /// What a command that must succeed prints.
    #[track_caller]
    pub fn run_command(&self, arguments: &[&str]) -> Value {
        let output = self.try_command(arguments);
        assert!(output.status.success(), "{arguments:?}: {output:?}");
        serde_json::from_slice(&output.stdout).unwrap()
    }

    /// What `tieline status` prints, whether or not all is well.
    pub fn list_statuses(&self) -> Value {
        let output = self.try_command(&["status"]);
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
    }

    /// One function's line of `tieline status`.
    pub fn get_status(&self, function: &str) -> Option<Value> {
        self.list_statuses().as_array().unwrap().iter().find(|flow| flow["function"] == function).cloned()
    }

    /// Waits for the stack's own triggers to bring something about.
    #[track_caller]
    pub fn wait_until(&self, description: &str, condition: impl Fn() -> bool) {
        let deadline = Instant::now() + TEST_TIMEOUT;
        while !condition() {
            assert!(Instant::now() < deadline, "timed out waiting for {description}: {:#}", self.list_statuses());
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    /// Posts through the HTTP API, and returns the status.
    pub async fn post(&self, function: &str, (user, password): (&str, &str), body: String) -> u16 {
        let request = self.build_request(reqwest::Method::POST, function).await;
        request.basic_auth(user, Some(password)).body(body).send().await.unwrap().status().as_u16()
    }

    /// Builds a request to the route of `function`, at MiniStack's address for the HTTP API.
    pub async fn build_request(&self, method: reqwest::Method, function: &str) -> reqwest::RequestBuilder {
        let (client, endpoint) = (reqwest::Client::builder().no_proxy().build().unwrap(), self.aws.endpoint());
        let apis = self.aws.get_json("apigateway", "v2/apis").await.unwrap();
        let api = apis["items"].as_array().unwrap().iter().find(|api| api["name"] == self.name).unwrap();
        let id = api["apiId"].as_str().unwrap();
        client.request(method, format!("{endpoint}/_aws/execute-api/{id}/{function}"))
    }
}
