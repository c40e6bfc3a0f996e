//! The intervals in which calls to the stack's services were in flight.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;

use super::{Services, header};

/// The start and end of each call.
#[derive(Clone, Default)]
pub struct Timeline {
    table: Vec<(Instant, Instant)>,
    others: Vec<(Instant, Instant)>,
}

pub(super) async fn record(State(services): State<Arc<Services>>, request: Request, next: Next) -> Response {
    let (started, is_table) = (Instant::now(), header(request.headers(), "x-amz-target").starts_with("DynamoDB"));
    let response = next.run(request).await;
    let timeline = &mut *services.timeline.lock();
    if is_table { &mut timeline.table } else { &mut timeline.others }.push((started, Instant::now()));
    response
}

impl Timeline {
    /// For a run that took `wall`.
    pub fn describe(mut self, wall: Duration) -> String {
        let calls = || self.table.iter().chain(&self.others);
        let span = calls().map(|call| call.1).max().zip(calls().map(|call| call.0).min());
        let span = span.map_or(Duration::ZERO, |(last, first)| last - first);
        let (table, others) = (describe_calls(&mut self.table, wall), describe_calls(&mut self.others, wall));
        format!("{wall:.1?}, of which {span:.1?} from the first call to the last; table: {table}; S3 and SQS: {others}")
    }
}

/// Calls that overlap make one wait.
fn describe_calls(calls: &mut [(Instant, Instant)], wall: Duration) -> String {
    calls.sort();
    let mut waits: Vec<(Instant, Instant)> = Vec::new();
    for &(start, end) in &*calls {
        match waits.last_mut().filter(|wait| start <= wait.1) {
            Some(wait) => wait.1 = wait.1.max(end),
            None => waits.push((start, end)),
        }
    }
    let total = |spans: &[(Instant, Instant)]| spans.iter().map(|(start, end)| *end - *start).sum::<Duration>();
    let (each, percent) = (total(calls) / calls.len().max(1) as u32, 100.0 * total(&waits).div_duration_f64(wall));
    format!("{} calls of {each:.1?} in {} waits, {percent:.0}% of the time", calls.len(), waits.len())
}
