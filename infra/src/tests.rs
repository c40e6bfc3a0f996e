//! Checks of the generated text that need no external tool. The `servers` tests lint it and deploy it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use tieline::FUNCTIONS;

use crate::{get_path, render_template};

const MAX_STACK_NAME_LENGTH: usize = 40;
const FUNCTION_TYPE: &str = "AWS::Serverless::Function";

/// Splits a block mapping whose keys have `indent` leading spaces into each key's text.
fn split_mapping(text: &str, indent: usize) -> BTreeMap<String, String> {
    let (mut entries, mut key) = (BTreeMap::<_, String>::new(), String::new());
    for line in text.lines().filter(|line| !line.trim_start().starts_with('#')) {
        let is_key = line.find(|character| character != ' ') == Some(indent);
        match line.trim_start().split_once(':').filter(|_| is_key) {
            Some((name, value)) => {
                key = name.into();
                assert!(entries.insert(key.clone(), format!("{value}\n")).is_none(), "duplicate key {key}");
            }
            None => entries.get_mut(&key).into_iter().for_each(|text| text.extend([line, "\n"])),
        }
    }
    entries
}

fn get_section(name: &str) -> BTreeMap<String, String> {
    split_mapping(&split_mapping(&render_template().unwrap(), 0)[name], 2)
}

/// Returns the rest of the first line that has `key`.
fn get_value<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.trim_start().strip_prefix(key)?.strip_prefix(": "))
}

fn list_resources(resource_type: &str) -> BTreeMap<String, String> {
    let mut resources = get_section("Resources");
    resources.retain(|_, text| get_value(text, "Type") == Some(resource_type));
    assert!(!resources.is_empty(), "no resource has the type {resource_type}");
    resources
}

/// Returns the type of each resource after SAM's transform, which derives logical ids from event names.
fn list_transformed_resources() -> BTreeMap<String, String> {
    let resources = get_section("Resources").into_iter();
    let mut types: BTreeMap<_, _> =
        resources.map(|(id, text)| (id, get_value(&text, "Type").unwrap().into())).collect();
    for (id, text) in list_resources(FUNCTION_TYPE) {
        let mut add =
            |suffix: &str, resource_type| types.insert(format!("{id}{suffix}"), format!("AWS::{resource_type}"));
        add("", "Lambda::Function");
        add("EventInvokeConfig", "Lambda::EventInvokeConfig");
        for (name, event) in split_mapping(&split_mapping(&text, 6).remove("Events").unwrap_or_default(), 8) {
            let derived: &[_] = match get_value(&event, "Type").unwrap() {
                "ScheduleV2" => &[("", "Scheduler::Schedule"), ("Role", "IAM::Role")],
                "EventBridgeRule" => &[("", "Events::Rule"), ("Permission", "Lambda::Permission")],
                "SQS" => &[("", "Lambda::EventSourceMapping")],
                other => panic!("{id} has an event of the unexpected type {other}"),
            };
            for (suffix, resource_type) in derived {
                add(&format!("{name}{suffix}"), resource_type);
            }
        }
    }
    types
}

#[test]
fn the_committed_template_matches_the_specs() {
    let is_current = fs::read_to_string(get_path("template.yaml")).unwrap() == render_template().unwrap();
    assert!(is_current, "infra/template.yaml is out of date; run `cargo run --bin generate-template`");
}

#[test]
fn every_function_crate_is_registered() {
    let entries = fs::read_dir(get_path("../functions")).unwrap();
    let crates: BTreeSet<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    assert_eq!(crates, FUNCTIONS.iter().map(|spec| spec.name.to_owned()).collect(), "see FUNCTIONS in cli/src/lib.rs");
}

#[test]
fn every_released_parameter_logical_id_and_output_is_kept() {
    let mut ids: BTreeSet<_> = list_transformed_resources()
        .iter()
        .map(|(id, resource_type)| format!("Resources {id} {resource_type}"))
        .collect();
    for section in ["Parameters", "Outputs"] {
        ids.extend(get_section(section).keys().map(|id| format!("{section} {id}")));
    }
    let missing: Vec<_> = include_str!("released-ids.txt").lines().filter(|line| !ids.contains(*line)).collect();
    assert_eq!(missing, [""; 0]);
}

#[test]
fn every_condition_parameter_and_queue_that_a_spec_names_exists() {
    let template = render_template().unwrap();
    let sections = ["Parameters", "Conditions", "Resources"].map(get_section);
    for marker in ["!Ref ", "!GetAtt ", "!Condition ", "\n    Condition: "] {
        for rest in template.split(marker).skip(1).filter(|rest| !rest.starts_with("AWS::")) {
            let id = rest.split(|character: char| !character.is_alphanumeric()).next().unwrap();
            assert!(sections.iter().any(|section| section.contains_key(id)), "{id} is not defined");
        }
    }
}

#[test]
fn the_template_is_within_the_limits_of_aws() {
    assert!(list_transformed_resources().len() <= 500);
    for (resource_type, key, max_length) in [(FUNCTION_TYPE, "FunctionName", 64), ("AWS::SQS::Queue", "QueueName", 80)]
    {
        for (id, text) in list_resources(resource_type) {
            let suffix = get_value(&text, key).unwrap().strip_prefix("!Sub ${AWS::StackName}").unwrap();
            assert!(MAX_STACK_NAME_LENGTH + suffix.len() <= max_length, "the name of {id} is too long");
        }
    }
    for (id, text) in list_resources("AWS::IAM::Role") {
        // An upper bound: the text, JSON's punctuation, and 120 characters for each reference's value.
        let size = text.split_whitespace().map(|word| word.len() + 4).sum::<usize>() + 120 * text.matches('!').count();
        assert!(size <= 10_240, "the inline policy of {id} may have {size} characters");
    }
}

#[test]
fn no_parameter_removes_a_queue_or_a_table() {
    for (id, text) in ["AWS::SQS::Queue", "AWS::DynamoDB::Table"].into_iter().flat_map(list_resources) {
        assert_eq!(get_value(&text, "Condition"), None, "{id}");
    }
}

#[test]
fn no_schedule_name_or_queue_grant_can_match_another_stack() {
    for (id, text) in list_resources(FUNCTION_TYPE).iter().filter(|(_, text)| text.contains("ScheduleV2")) {
        assert_eq!(get_value(text, "Name"), get_value(text, "FunctionName"), "{id}");
    }
    for (id, text) in list_resources("AWS::IAM::Role") {
        assert!(!text.contains(":sqs:"), "{id} must refer to each queue with !GetAtt");
    }
}

#[test]
fn a_queue_hides_a_message_for_six_function_timeouts() {
    let resources = get_section("Resources");
    let get_seconds = |text, key| get_value(text, key).unwrap().parse::<u32>().unwrap();
    for (id, _) in list_resources(FUNCTION_TYPE) {
        for rest in resources[&id].split("Queue: !GetAtt ").skip(1) {
            let queue = &resources[rest.split('.').next().unwrap()];
            assert!(get_seconds(queue, "VisibilityTimeout") >= 6 * get_seconds(&resources[&id], "Timeout"), "{id}");
        }
    }
}

#[test]
fn each_route_but_the_ping_requires_its_own_scope() {
    let mut routes = list_resources("AWS::ApiGatewayV2::Route");
    let ping_route = routes.remove("ClairviaSyncPingRoute").expect("Integration Broker's ping has a route");
    assert_eq!(get_value(&ping_route, "RouteKey"), Some("GET /clairvia-sync"));
    for (id, text) in routes {
        let name = get_value(&text, "RouteKey").unwrap().trim_start_matches("POST /");
        let scopes = get_value(&text, "AuthorizationScopes").unwrap_or_default();
        assert!(scopes.contains(&format!("[!Sub \"${{JwtScopePrefix}}{name}\"]")), "{id}");
    }
}

#[test]
fn crashes_throttles_and_client_errors_have_alarms() {
    let alarms = list_resources("AWS::CloudWatch::Alarm");
    let mut expected = vec![("4xx", "Api".to_owned()), ("WriteThrottleEvents", "CustomerTable]".into())];
    expected
        .extend(list_resources(FUNCTION_TYPE).into_keys().flat_map(|id| [("Errors", id.clone()), ("Throttles", id)]));
    for (metric, id) in expected {
        let is_match =
            |text: &String| get_value(text, "MetricName") == Some(metric) && text.contains(&format!("!Ref {id}}}"));
        assert!(alarms.values().any(is_match), "{id} has no alarm on {metric}");
    }
}
