//! Faults of Responsys and CCB that affect only some calls, and last for one or more rounds.

use std::time::Duration;

use fastrand::Rng;
use tieline_sandbox::FaultResponse::{self, ApiErrorWithCode, EmptyBody, GatewayError, Reset, WebPage};
use tieline_sandbox::{FaultRule, ccb, responsys};

use crate::harness::TestHarness;

/// Responses that do not show whether the call ran.
const INCONCLUSIVE_RESPONSES: [FaultResponse; 7] = [
    GatewayError(502),
    GatewayError(503),
    GatewayError(504),
    ApiErrorWithCode(500, "UNEXPECTED_EXCEPTION"),
    Reset,
    WebPage,
    EmptyBody,
];

/// Below the default `lookup_delay`, after which a late effect can cause a duplicate by design.
const MAX_EFFECT_DELAY_SECONDS: u64 = 150;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PartialFault {
    OneChannel,
    ShareOfCalls,
    PoisonRecipient,
    ErrorAfterEffect,
    LateEffect,
    WebPage,
    MovedEndpoint,
    FailingLookup,
    CcbShareOfCalls,
    CcbErrorAfterEffect,
    CcbPoisonAccount,
    CcbWebPage,
    CcbEmptyBody,
}

impl PartialFault {
    pub const ALL: [Self; 13] = [
        Self::OneChannel,
        Self::ShareOfCalls,
        Self::PoisonRecipient,
        Self::ErrorAfterEffect,
        Self::LateEffect,
        Self::WebPage,
        Self::MovedEndpoint,
        Self::FailingLookup,
        Self::CcbShareOfCalls,
        Self::CcbErrorAfterEffect,
        Self::CcbPoisonAccount,
        Self::CcbWebPage,
        Self::CcbEmptyBody,
    ];

    /// Activates the fault until the fakes' rules are cleared. The poison faults select `account` or `address`.
    pub fn inject(self, harness: &TestHarness, account: &str, address: &str, rng: &mut Rng) {
        use ccb::Endpoint::{Preferences, Unsubscribes};
        use responsys::Endpoint;
        let response = INCONCLUSIVE_RESPONSES[rng.usize(..INCONCLUSIVE_RESPONSES.len())];
        let trigger_rule = FaultRule::new(Endpoint::TRIGGERS, response).with_probability(0.6, rng.u64(..));
        let ccb_rule = FaultRule::new(ccb::Endpoint::ALL, GatewayError(502)).with_probability(0.3, rng.u64(..));
        let add_rule = |rule| _ = harness.responsys.fault_rules().add(rule);
        let add_ccb_rule = |rule| _ = harness.ccb.fault_rules().add(rule);
        match self {
            Self::OneChannel => add_rule(FaultRule::new(rng.choice(Endpoint::TRIGGERS), response)),
            Self::ShareOfCalls => add_rule(FaultRule::new(Endpoint::ALL, response).with_probability(0.3, rng.u64(..))),
            Self::PoisonRecipient => {
                let response = if rng.bool() { GatewayError(400) } else { response };
                add_rule(FaultRule::new(Endpoint::TRIGGERS, response).for_recipient(address));
            }
            Self::ErrorAfterEffect => add_rule(trigger_rule.after_effect()),
            Self::LateEffect => {
                add_rule(trigger_rule.with_late_effect(Duration::from_secs(rng.u64(1..MAX_EFFECT_DELAY_SECONDS))));
            }
            Self::WebPage => add_rule(FaultRule::new(Endpoint::ALL, WebPage)),
            Self::MovedEndpoint => _ = harness.responsys.move_endpoint(),
            Self::FailingLookup => add_rule(FaultRule::new(rng.choice([Endpoint::Lookup, Endpoint::Merge]), response)),
            Self::CcbShareOfCalls => add_ccb_rule(ccb_rule),
            Self::CcbErrorAfterEffect => add_ccb_rule(ccb_rule.after_effect()),
            Self::CcbPoisonAccount => {
                add_ccb_rule(FaultRule::new(ccb::Endpoint::ALL, GatewayError(504)).for_account(account));
            }
            Self::CcbWebPage => add_ccb_rule(FaultRule::new(ccb::Endpoint::ALL, WebPage)),
            // An empty body is a valid response to a contact.
            Self::CcbEmptyBody => add_ccb_rule(FaultRule::new([Preferences, Unsubscribes], EmptyBody)),
        }
    }
}
