//! The platform on AWS: DynamoDB, S3, SQS, SES and Secrets Manager.

mod batches;
mod config;
mod failure;
mod files;
mod mail;
mod queues;
mod secrets;
mod state;
mod statements;
mod throttling;

use std::sync::{Arc, LazyLock};

use aws_config::SdkConfig;

use super::{Clock, Error, Platform, Result};

pub use config::{sdk_config, sdk_config_loader};
pub(super) use secrets::SecretsManager;

/// The AWS resources of a stack.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resources {
    /// The DynamoDB table, with the string keys `pk` and `sk` and expiry on `ttl`.
    pub table: String,
    /// The S3 bucket.
    pub bucket: String,
    /// The prefix that, followed by a queue's name, forms its URL.
    pub queue_url_prefix: String,
}

impl Resources {
    /// Reads `TIELINE_TABLE`, `TIELINE_BUCKET` and `TIELINE_QUEUE_URL_PREFIX`.
    pub fn from_env() -> Result<Self> {
        let variable = |name| {
            let value = std::env::var(name).ok().filter(|value| !value.is_empty());
            value.ok_or_else(|| Error::failed("find the stack's resources", format!("{name} is not set")))
        };
        Ok(Self {
            table: variable("TIELINE_TABLE")?,
            bucket: variable("TIELINE_BUCKET")?,
            queue_url_prefix: variable("TIELINE_QUEUE_URL_PREFIX")?,
        })
    }
}

/// Creates the platform for `resources`. Makes no network calls.
pub fn open(config: &SdkConfig, resources: Resources) -> Platform {
    let Resources { table, bucket, queue_url_prefix } = resources;
    let clock = Clock::default();
    Platform {
        state: Arc::new(state::Table::new(lazy(config, state::build_client), table)),
        files: Arc::new(files::Bucket { client: lazy(config, files::build_client), name: bucket }),
        queues: Arc::new(queues::Sqs { client: lazy(config, aws_sdk_sqs::Client::new), url_prefix: queue_url_prefix }),
        mail: Arc::new(mail::Ses { client: lazy(config, mail::build_client), clock: clock.clone() }),
        clock,
    }
}

/// A client that is built on first use, to shorten cold starts.
type Lazy<Client> = LazyLock<Client, Box<dyn FnOnce() -> Client + Send>>;

fn lazy<Client: 'static>(config: &SdkConfig, build: fn(&SdkConfig) -> Client) -> Lazy<Client> {
    let config = config.clone();
    LazyLock::new(Box::new(move || build(&config)))
}
