//! Calls CCB's unsubscribe service, and confirms each result.

use std::time::Duration;

use tieline_shared::customer::ccb::Request;
use tieline_shared::formats::text::parse_boolean;
use tieline_shared::formats::xml::Element;
use tieline_shared::io::inbox::RowOutcome;
use tieline_shared::runtime::retry::{CallFailure, CallResult, RecordService};
use tieline_shared::runtime::{Result, Run};

use crate::Unsubscribe;
use crate::request::OptOutRequest;

/// CCB's messages of category 11120 that mean "unsubscribed", now or before.
const DONE_NUMBERS: [u32; 6] = [11071, 11072, 11073, 11075, 11077, 11079];
const RESULT_NUMBERS: std::ops::Range<u32> = 11060..11100;

pub struct UnsubscribeCalls<'a> {
    pub flow: &'a Unsubscribe,
    pub requests: Vec<&'a OptOutRequest>,
}

impl RecordService for UnsubscribeCalls<'_> {
    type Output = RowOutcome;

    /// If the response states no result, the account's preferences decide.
    async fn call(&self, run: &Run, indexes: &[usize], timeout: Duration) -> CallResult<RowOutcome> {
        let (Unsubscribe { ccb, policy, .. }, OptOutRequest { body, channel, .. }) =
            (self.flow, self.requests[indexes[0]]);
        let reply = ccb.send(run, &Request::unsubscribe(body), timeout).await?;
        if let Some(outcome) = reply.map_or(Some(RowOutcome::Done), |reply| parse_outcome(&reply)) {
            return Ok(vec![Ok(outcome)]);
        }
        let query = (body.account_id.clone(), body.notification_type.clone());
        let recipients = ccb.fetch_preferences(run, &[&query], timeout).await?.remove(0)?;
        let address = policy.normalise(*channel, &body.delivery_value);
        if recipients.contacts.iter().any(|contact| policy.normalise(*channel, &contact.value) == address) {
            return Err(CallFailure::Ambiguous(
                "CCB's response has no result, and the preference is still active".into(),
            ));
        }
        Ok(vec![Ok(RowOutcome::Done)])
    }

    async fn probe(&self, run: &Run) -> Result<()> {
        self.flow.ccb.check(run).await
    }
}

/// Returns the result that `reply` states, if any; a refusal takes precedence. The field names are undocumented, so
/// the message number is searched in every field that is named like a message.
fn parse_outcome(reply: &Element) -> Option<RowOutcome> {
    let name = reply.name.to_ascii_lowercase();
    let is_named = |name_parts: &[&str]| name_parts.iter().any(|part| name.contains(part));
    let build_refusal = |detail| RowOutcome::Parked("not-done", detail);
    let mut outcomes: Vec<_> = reply.children.iter().filter_map(parse_outcome).collect();
    if is_named(&["mess", "msg", "number", "nbr", "code", "status", "result", "info"]) {
        let words = reply.text.split(|c: char| !c.is_ascii_digit()).filter(|word| word.len() == 5);
        let numbers = words.filter_map(|word| word.parse().ok()).filter(|number| RESULT_NUMBERS.contains(number));
        outcomes.extend(numbers.map(|number| match DONE_NUMBERS.contains(&number) {
            true => RowOutcome::Done,
            false => build_refusal(format!("CCB did not unsubscribe (message 11120,{number})")),
        }));
    }
    match parse_boolean(&reply.text) {
        Some(true) if is_named(&["error"]) => Some(build_refusal("CCB reported an error".into())),
        Some(false) if is_named(&["success"]) => Some(build_refusal("CCB reported no success".into())),
        _ => outcomes.into_iter().min_by_key(|outcome| *outcome == RowOutcome::Done),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_messages_that_mean_unsubscribed_count_as_done() {
        let parse = |fields: &str| parse_outcome(&Element::parse(&format!("<a>{fields}</a>")).unwrap());
        for number in DONE_NUMBERS {
            let fields = format!("<messageNumber>{number}</messageNumber><accountId>11076</accountId>");
            assert_eq!(parse(&fields), Some(RowOutcome::Done));
        }
        for fields in ["<b><msg>(11120, 11076)</msg></b>", "<msg>11072</msg><nbr>11078</nbr>", "<success>N</success>"] {
            assert!(matches!(parse(fields), Some(RowOutcome::Parked(..))), "{fields}");
        }
        assert_eq!(parse("<success>Y</success><accountId>11072</accountId>"), None);
    }
}
