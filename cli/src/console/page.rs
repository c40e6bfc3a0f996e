//! Renders the page. MiniJinja escapes every value, because the templates' names end in `.html`.

use anyhow::Result;
use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior};
use serde_json::{Value, json};
use tieline_shared::ledger::parked::{self, ParkedStore};

use super::plot::build_plot;
use crate::output::{count, counted, format_duration, time};
use crate::overview::{FlowStatus, Overview};
use crate::site::Site;
use crate::trace;

/// Renders the page for `site`, with the trace of `id` unless it is empty.
pub async fn render_page(site: &Site, id: &str) -> Result<String> {
    let (overview, zone) = (Overview::of(site).await?, &site.global_settings.time_zone);
    let events = if id.is_empty() { Vec::new() } else { trace::collect_trace_events(site, id).await? };
    let events = events.iter().map(|event| {
        json!({
            "time": time(event.at, zone),
            "outcome": event.outcome,
            "description": event.what,
            "labels": [&event.function, &event.message, &event.delivery],
        })
    });
    let causes = list_causes(site, &overview).await?;
    let context = json!({
        "id": id,
        "stack": site.stack.as_ref().map(|stack| &stack.name),
        "time": time(overview.at, zone),
        "problem_count": overview.flows.iter().map(|flow| flow.problems.len()).sum::<usize>(),
        "events": events.collect::<Value>(),
        "flows": overview.flows.iter().map(|flow| build_flow_row(&overview, flow)).collect::<Value>(),
        "plot": build_plot(&overview, zone),
        "causes": causes,
    });

    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.add_filter("thousands", |number: i64| count(number));
    environment.add_filter("quantity", |number: i64, noun: &str| counted(number, noun));
    environment.add_template("page.html", include_str!("templates/page.html"))?;
    environment.add_template("plot.html", include_str!("templates/plot.html"))?;
    environment.add_template("style.css", include_str!("templates/style.css"))?;
    Ok(environment.get_template("page.html")?.render(Serde(context))?)
}

fn build_flow_row(overview: &Overview, flow: &FlowStatus) -> Value {
    // A problem that starts with a digit is a count of parked or unknown records, which have their own table.
    let problems = flow.problems.iter().filter(|problem| !problem.starts_with(|c: char| c.is_ascii_digit()));
    json!({
        "function": flow.function,
        "state": flow.state,
        "success_age": flow.last_success.map(|at| format_duration(at.duration_until(overview.at).as_secs())),
        "cells": flow.counts.cells().into_iter().chain(flow.format_durations()).collect::<Value>(),
        "problems": problems.collect::<Vec<_>>(),
    })
}

/// Lists each flow's parked and unknown outcomes with one example record, largest count first.
async fn list_causes(site: &Site, overview: &Overview) -> Result<Vec<Value>> {
    let mut causes = Vec::new();
    for (deployed_function, flow) in site.deployed_functions.iter().zip(&overview.flows) {
        let (platform, name) = (&deployed_function.platform, deployed_function.spec().name);
        for store in [ParkedStore::Parked, ParkedStore::Unknown] {
            let outcomes = flow.counts.outcomes.iter().filter(|(outcome, _)| ParkedStore::of(outcome) == Some(store));
            let sample =
                if outcomes.clone().count() == 0 { Vec::new() } else { parked::sample(platform, name, store).await? };
            causes.extend(outcomes.map(|(outcome, count)| {
                let example = sample.iter().find(|record| record.outcome == *outcome);
                let example = example.map(|record| json!({ "subject": record.subject, "detail": record.detail }));
                json!({ "function": flow.function, "outcome": outcome, "count": count, "example": example })
            }));
        }
    }
    causes.sort_by_key(|cause| std::cmp::Reverse(cause["count"].as_i64()));
    Ok(causes)
}
