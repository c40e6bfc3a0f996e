use std::ffi::OsStr;
use std::process::Command;
use std::sync::{Arc, Weak};

use anyhow::{Context, Result};
use aws_config::{Region, SdkConfig};
use aws_sdk_dynamodb::types::{AttributeDefinition, BillingMode, KeySchemaElement, KeyType, ScalarAttributeType};
use aws_sdk_s3::config::Credentials;
use aws_sdk_sqs::types::QueueAttributeName;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tieline_shared::platform::aws::{self, Resources};
use tieline_shared::platform::{MAX_RECEIVES, Platform, get_dead_letter_queue};

use super::process::{Environment, Server, TemporaryHome, free_port, listens, tool};

/// MiniStack, an emulator of AWS.
pub struct MiniStack(Server);

/// A table, a bucket and queues that no other test uses.
pub struct Deployment {
    /// The AWS platform on them.
    pub platform: Platform,
    /// Their names.
    pub resources: Resources,
    /// What a function needs to reach them.
    pub environment: Environment,
}

impl MiniStack {
    /// Starts one that lets every caller do everything.
    pub fn start() -> Result<Self> {
        Self::start_with(&[])
    }

    /// Starts one with further settings, such as `("AUTH", "true")` to hold deployed functions to their roles.
    pub fn start_with(settings: &[(&str, &str)]) -> Result<Self> {
        let port = free_port()?;
        let home = TemporaryHome::new(Some(port))?;
        let mut command = home.server_command(&tool("ministack/bin/ministack")?, "KILL");
        command.env("LOG_LEVEL", "WARNING").envs(settings.iter().copied()).env("GATEWAY_PORT", port.to_string());
        command.envs([("BIND_HOST", "127.0.0.1"), ("SFTP_ENABLED", "0"), ("IOT_MTLS_ENABLED", "0")]);
        Server::start(home, &mut command, |_| listens(port)).map(Self).context("cannot start MiniStack")
    }

    /// The one that other tests are using now, or a new one. Starting takes seconds.
    pub fn shared() -> Result<Arc<Self>> {
        static RUNNING: Mutex<Weak<MiniStack>> = Mutex::new(Weak::new());
        let mut running = RUNNING.lock();
        let stack = running.upgrade().map_or_else(|| Self::start().map(Arc::new), Ok)?;
        *running = Arc::downgrade(&stack);
        Ok(stack)
    }

    /// Its URL.
    pub fn endpoint(&self) -> &str {
        self.0.home.aws_endpoint()
    }

    /// A command, such as SAM's, whose AWS calls come here. It inherits only `PATH`, and starts in a temporary directory.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        self.0.home.command(program)
    }

    /// Settings for SDK clients in this process.
    pub async fn sdk_config(&self) -> SdkConfig {
        loopback_sdk_config(self.endpoint()).await
    }

    /// Creates a table, a bucket, and each of `queues` with its dead letters.
    pub async fn deploy(&self, queues: &[&str]) -> Result<Deployment> {
        let config = self.sdk_config().await;
        let name = format!("test-{:016x}", fastrand::u64(..));
        create_table(&config, &name).await?;
        aws_sdk_s3::Client::new(&config).create_bucket().bucket(&name).send().await?;
        for queue in queues {
            create_queue(&config, &format!("{name}-{queue}")).await?;
        }
        let queue_url_prefix = format!("{}/000000000000/{name}-", self.endpoint());
        let mut environment = self.0.home.aws_environment();
        environment.insert("TIELINE_TABLE".into(), name.clone());
        environment.insert("TIELINE_BUCKET".into(), name.clone());
        environment.insert("TIELINE_QUEUE_URL_PREFIX".into(), queue_url_prefix.clone());
        let resources = Resources { table: name.clone(), bucket: name, queue_url_prefix };
        Ok(Deployment { platform: aws::open(&config, resources.clone()), resources, environment })
    }

    /// Lets `address` send mail.
    pub async fn verify_sender(&self, address: &str) -> Result<()> {
        aws_sdk_sesv2::Client::new(&self.sdk_config().await)
            .create_email_identity()
            .email_identity(address)
            .send()
            .await?;
        Ok(())
    }

    /// Every mail sent so far, with the fields `Source`, `To`, `Subject` and `BodyText`.
    pub async fn mail(&self) -> Result<Vec<Value>> {
        let reply = self.get_json("ses", "_ministack/ses/messages").await?;
        Ok(reply["messages"]["000000000000"].as_array().cloned().unwrap_or_default())
    }

    /// Reads `path` of the REST API of `service`, for which the tests have no SDK client.
    pub async fn get_json(&self, service: &str, path: &str) -> Result<Value> {
        let request = reqwest::Client::builder().no_proxy().build()?.get(format!("{}/{path}", self.endpoint()));
        let credential = format!("AWS4-HMAC-SHA256 Credential=test/20310101/us-east-1/{service}/aws4_request");
        Ok(request.header("authorization", credential).send().await?.error_for_status()?.json().await?)
    }
}

/// The product's SDK settings, aimed at a fake, whatever this process's environment says.
pub async fn loopback_sdk_config(endpoint: &str) -> SdkConfig {
    aws::sdk_config_loader()
        .endpoint_url(endpoint)
        .region(Region::from_static("us-east-1"))
        .credentials_provider(Credentials::new("test", "test", None, None, "tests"))
        .load()
        .await
}

async fn create_table(config: &SdkConfig, name: &str) -> Result<()> {
    let mut table =
        aws_sdk_dynamodb::Client::new(config).create_table().table_name(name).billing_mode(BillingMode::PayPerRequest);
    for (attribute, role) in [("pk", KeyType::Hash), ("sk", KeyType::Range)] {
        let definition =
            AttributeDefinition::builder().attribute_name(attribute).attribute_type(ScalarAttributeType::S);
        let key = KeySchemaElement::builder().attribute_name(attribute).key_type(role);
        table = table.attribute_definitions(definition.build()?).key_schema(key.build()?);
    }
    table.send().await?;
    Ok(())
}

async fn create_queue(config: &SdkConfig, name: &str) -> Result<()> {
    let sqs = aws_sdk_sqs::Client::new(config);
    let dead = get_dead_letter_queue(name);
    sqs.create_queue().queue_name(&dead).send().await?;
    let arn = format!("arn:aws:sqs:us-east-1:000000000000:{dead}");
    let redrive = json!({"deadLetterTargetArn": arn, "maxReceiveCount": MAX_RECEIVES});
    sqs.create_queue()
        .queue_name(name)
        .attributes(QueueAttributeName::RedrivePolicy, redrive.to_string())
        .send()
        .await?;
    Ok(())
}
