//! A deployed stack, found through its outputs.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use aws_config::SdkConfig;
use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_sdk_lambda::primitives::Blob;
use serde_json::Value;
use tieline_shared::platform::{Platform, aws};
use tieline_shared::runtime::{Family, Report, Spec};

/// Lambda's maximum timeout, plus a margin.
const INVOKE_TIMEOUT: Duration = Duration::from_mins(16);

/// The resources of one stack.
pub struct Stack {
    /// Its name.
    pub name: String,
    config: SdkConfig,
    outputs: BTreeMap<String, String>,
}

/// Converts a function's or a queue's name to its logical id in the template: `watchdog-hr` to `WatchdogHr`.
pub fn to_logical_id(name: &str) -> String {
    name.split('-').map(|word| word[..1].to_uppercase() + &word[1..]).collect()
}

impl Stack {
    /// Looks the stack up through the usual AWS profile and region.
    pub async fn find(name: &str) -> Result<Self> {
        Self::find_with_config(name, aws::sdk_config().await).await
    }

    /// Looks the stack up with the region, endpoint and credentials in `config`.
    pub async fn find_with_config(name: &str, config: SdkConfig) -> Result<Self> {
        let response = aws_sdk_cloudformation::Client::new(&config).describe_stacks().stack_name(name).send().await;
        let response =
            response.with_context(|| format!("cannot find the stack {name}; check the AWS profile and region"))?;
        let outputs = response.stacks().iter().flat_map(|stack| stack.outputs());
        let outputs = outputs
            .filter_map(|output| Some((output.output_key()?.to_owned(), output.output_value()?.to_owned())))
            .collect();
        Ok(Self { name: name.to_owned(), config, outputs })
    }

    /// The platform of each family that is switched on.
    pub fn open_platforms(&self) -> Result<BTreeMap<Family, Platform>> {
        let output = |name: &str| self.outputs.get(name).cloned();
        let platforms: BTreeMap<_, _> = [(Family::Customer, "CustomerTable"), (Family::Hr, "HrTable")]
            .into_iter()
            .filter_map(|(family, table)| {
                let queue_url_prefix = output("QueueUrlPrefix").unwrap_or_default();
                Some((
                    family,
                    aws::open(
                        &self.config,
                        aws::Resources { table: output(table)?, bucket: output("Bucket")?, queue_url_prefix },
                    ),
                ))
            })
            .collect();
        if platforms.is_empty() {
            bail!(
                "the stack {} has no tieline table; is it tieline's, and is any family of flows switched on?",
                self.name
            );
        }
        Ok(platforms)
    }

    /// The deployed function's name, unless the stack's parameters leave it out.
    pub fn get_function_name(&self, spec: &Spec, family: Family) -> Option<&str> {
        self.outputs.get(&(to_logical_id(&spec.get_deployed_name(family)) + "Function")).map(String::as_str)
    }

    /// Returns the ARN of the operator's identity.
    pub async fn get_caller_arn(&self) -> Result<String> {
        let identity = aws_sdk_sts::Client::new(&self.config)
            .get_caller_identity()
            .send()
            .await
            .context("sts:GetCallerIdentity failed")?;
        Ok(identity.arn().unwrap_or("unknown").to_owned())
    }

    /// Fails if the account has fewer than `required_count` unreserved concurrent Lambda executions.
    pub async fn check_concurrency_quota(&self, required_count: u32) -> Result<()> {
        let settings = aws_sdk_lambda::Client::new(&self.config).get_account_settings().send().await;
        let limits = settings.context("lambda:GetAccountSettings failed")?.account_limit;
        let available_count = limits.and_then(|limits| limits.unreserved_concurrent_executions);
        let available_count = available_count.context("lambda:GetAccountSettings returned no concurrency limit")?;
        ensure!(
            i64::from(available_count) >= i64::from(required_count),
            "the account has {available_count} unreserved concurrent executions, and this stack needs {required_count}; \
             raise Lambda's quota \"Concurrent executions\" in Service Quotas"
        );
        Ok(())
    }

    /// Invokes a function once, and waits for its report.
    pub async fn invoke(&self, function: &str, mut event: Value) -> Result<Report> {
        event["report"] = true.into();
        let timeouts =
            TimeoutConfig::builder().connect_timeout(Duration::from_secs(10)).operation_timeout(INVOKE_TIMEOUT).build();
        let config = self.config.to_builder().timeout_config(timeouts).retry_config(RetryConfig::disabled()).build();
        let invocation =
            aws_sdk_lambda::Client::new(&config).invoke().function_name(function).payload(Blob::new(event.to_string()));
        let response = invocation.send().await.with_context(|| format!("cannot invoke {function}"))?;
        let payload = response.payload().map_or(&[][..], Blob::as_ref);
        if response.function_error().is_some() {
            let error: Value = serde_json::from_slice(payload).unwrap_or_default();
            bail!("{function} failed: {}", error["errorMessage"].as_str().unwrap_or("see its log"));
        }
        serde_json::from_slice(payload).with_context(|| format!("{function} returned a payload that is not a report"))
    }
}
