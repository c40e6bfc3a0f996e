//! The leaver rule, and whether it can disable an account on a given server.

use tieline_shared::hr::directory::dn;
use tieline_shared::runtime::approval::MaxPercent;

use crate::attributes::{ACCOUNT_CONTROL, ACCOUNT_DISABLED_FLAG, PASSWORD, format_flags, parse_flags};
use crate::entry::{Attributes, Entry, contains_value};

const ACTIVE_DIRECTORY_CAPABILITY: &[u8] = b"1.2.840.113556.1.4.800";
const PASSWORD_POLICY_CONTROL: &[u8] = b"1.3.6.1.4.1.42.2.27.8.5.1";
pub const ACTIVE_DIRECTORY_ADVICE: &str = "on Active Directory, use `set = { userAccountControl = \"514\" }`";

pub struct Leavers {
    pub set: Attributes,
    pub move_to: Option<String>,
    pub delete: bool,
    pub remove_groups: bool,
    pub max_percent: MaxPercent,
}

impl Leavers {
    pub fn has_rule(&self) -> bool {
        self.delete || self.move_to.is_some() || !self.set.is_empty()
    }

    /// Returns the values that the rule gives `entry`. Of its account flags, only the disabled bit changes.
    pub fn resolve_values(&self, entry: &Entry) -> Attributes {
        let mut values = self.set.clone();
        if let Some((values, flags)) = values.get_mut(ACCOUNT_CONTROL).zip(parse_flags(entry.values(ACCOUNT_CONTROL))) {
            *values = format_flags(flags | ACCOUNT_DISABLED_FLAG);
        }
        values
    }

    /// Whether the rule leaves nothing to do to `entry`.
    pub fn is_disabled(&self, entry: &Entry) -> bool {
        self.has_rule()
            && !self.delete
            && self.move_to.as_ref().is_none_or(|container| dn::is_within(&entry.dn, container))
            && self.resolve_values(entry).iter().all(|(name, values)| entry.has(name, values))
    }

    pub fn can_disable_on_active_directory(&self) -> bool {
        // 0 and the largest value mean that the account never expires.
        let is_expiry = |value: &Vec<u8>| value != b"0" && *value != i64::MAX.to_string().as_bytes();
        self.delete
            || self.set.contains_key(ACCOUNT_CONTROL)
            || self.set.get("accountexpires").is_some_and(|values| values.iter().any(is_expiry))
    }

    /// Returns advice if a leaver could still bind to the server that `root_dse` describes.
    pub fn validate_for_server(&self, root_dse: &Entry) -> Result<(), &'static str> {
        let advertises = |name, value| contains_value(root_dse.values(name), value);
        if advertises("supportedcapabilities", ACTIVE_DIRECTORY_CAPABILITY) {
            return self.can_disable_on_active_directory().then_some(()).ok_or(ACTIVE_DIRECTORY_ADVICE);
        }
        let sets =
            |name, value: &str| self.set.get(name).is_some_and(|values| contains_value(values, value.as_bytes()));
        let has_policy_lock =
            sets("pwdaccountlockedtime", "000001010000Z") && advertises("supportedcontrol", PASSWORD_POLICY_CONTROL);
        let vendor_locks = [
            ("nsaccountlock", "true"),
            ("orclisenabled", "disabled"),
            ("ds-pwp-account-disabled", "true"),
            ("logindisabled", "true"),
        ];
        let has_vendor_lock = !advertises("objectclass", b"OpenLDAProotDSE")
            && vendor_locks.into_iter().any(|(name, value)| sets(name, value));
        (self.delete || self.set.contains_key(PASSWORD) || has_policy_lock || has_vendor_lock)
            .then_some(())
            .ok_or("use `set = { userPassword = \"\" }`, a lock attribute that the server enforces, or `delete = true`")
    }
}
