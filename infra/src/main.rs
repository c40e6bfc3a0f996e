//! Writes `infra/template.yaml`: renders `infra/base.yaml` with the values that the functions' specs give.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, UndefinedBehavior};
use serde_json::{Value, json};
use tieline::FUNCTIONS;
use tieline::stack::to_logical_id;
use tieline_shared::customer::ContactKey;
use tieline_shared::platform::{MAX_RECEIVES, get_dead_letter_queue};
use tieline_shared::runtime::Spec;
use tieline_shared::runtime::grants::{FileGrant, FileOperation, Grants, Topology};
use tieline_shared::runtime::spec::Deployment;

fn main() -> Result<()> {
    let path = get_path("template.yaml");
    fs::write(&path, render_template()?).with_context(|| format!("cannot write {}", path.display()))
}

fn get_path(file_name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(file_name)
}

fn render_template() -> Result<String> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.add_filter("logical_id", to_logical_id);
    // A JSON string is a valid YAML scalar.
    environment.add_filter("quote", |text: &str| json!(text).to_string());
    for name in ["alarm.yaml", "base.yaml", "function.yaml", "queue.yaml"] {
        let source = fs::read_to_string(get_path(name)).with_context(|| format!("cannot read infra/{name}"))?;
        environment.add_template_owned(name, source)?;
    }
    let functions: Vec<_> = FUNCTIONS
        .iter()
        .flat_map(|spec| spec.deployments.iter().map(|deployment| describe_function(spec, deployment)))
        .collect();
    let queue_names: Vec<_> = FUNCTIONS.iter().flat_map(|spec| spec.queue_names()).collect();
    let context = json!({
        "functions": functions,
        "queue_names": queue_names,
        "dead_letter_queue_names": Vec::from_iter(queue_names.iter().copied().map(get_dead_letter_queue)),
        "max_receives": MAX_RECEIVES,
    });
    Ok(environment.get_template("base.yaml")?.render(Serde(context))?.trim_end().to_owned() + "\n")
}

/// Returns the value of `function` in `function.yaml` and `queue.yaml`.
fn describe_function(spec: &Spec, deployment: &Deployment) -> Value {
    let topology = Topology::new(FUNCTIONS, Some(deployment.family));
    let grants = Grants::derive(spec, Some(deployment.family), &topology);
    // The managed policy `ContactKeyPolicy` holds this grant.
    let (contact_key_grants, file_grants): (Vec<_>, Vec<_>) = grants
        .files
        .iter()
        .partition(|grant| grant.prefix == ContactKey::FILE && grant.operations == ContactKey::GRANT.operations);
    let version_grants = file_grants.iter().filter(|grant| grant.operations.contains(&FileOperation::DeleteVersions));
    json!({
        "name": spec.get_deployed_name(deployment.family),
        "crate": spec.name,
        "description": spec.description,
        "family": deployment.family,
        "condition": deployment.condition,
        "impact": deployment.impact,
        "size": spec.size,
        "schedule": spec.schedule,
        "queues": spec.queues,
        "inboxes": spec.inboxes,
        "has_http_trigger": spec.has_http_trigger,
        "answers_pings": spec.answers_pings,
        "topology": spec.is_supervisor.then(|| serde_json::to_string(&topology).expect("a topology holds only strings")),
        "creates_contact_key": !contact_key_grants.is_empty(),
        "prefixes": BTreeSet::from_iter(file_grants.iter().map(|grant| &grant.prefix)),
        "prefixes_by_actions": group_prefixes_by_actions(&file_grants),
        "version_prefixes": BTreeSet::from_iter(version_grants.map(|grant| &grant.prefix)),
        "send_queues": BTreeSet::from_iter(&grants.send_queues),
        "consume_queues": BTreeSet::from_iter(&grants.consume_queues),
        "secrets": BTreeSet::from_iter(&grants.secrets),
    })
}

/// Returns one IAM statement's worth of prefixes for each comma-separated list of S3 actions.
fn group_prefixes_by_actions<'a>(grants: &[&'a FileGrant<String>]) -> BTreeMap<String, BTreeSet<&'a str>> {
    let get_action = |operation: &FileOperation| match operation {
        FileOperation::Read => "s3:GetObject",
        FileOperation::Write => "s3:PutObject",
        FileOperation::Delete => "s3:DeleteObject",
        FileOperation::DeleteVersions => "s3:DeleteObjectVersion",
    };
    let mut groups = BTreeMap::<_, BTreeSet<_>>::new();
    for grant in grants.iter().filter(|grant| !grant.operations.is_empty()) {
        let actions: Vec<_> = grant.operations.iter().map(get_action).collect();
        groups.entry(actions.join(", ")).or_default().insert(&*grant.prefix);
    }
    groups
}
