//! Changes as LDIF (RFC 2849).

use base64::prelude::{BASE64_STANDARD, Engine};
use tieline_shared::hr::directory::dn;

use crate::entry::Change;

fn line(name: &str, value: impl AsRef<[u8]>) -> String {
    let value = value.as_ref();
    let is_plain = value.iter().all(|byte| (b' '..=b'~').contains(byte))
        && !matches!(value, [b' ' | b':' | b'<', ..] | [.., b' ']);
    match is_plain {
        true => format!("{name}: {}\n", String::from_utf8_lossy(value)),
        false => format!("{name}:: {}\n", BASE64_STANDARD.encode(value)),
    }
}

fn lines(name: &str, values: &[Vec<u8>]) -> String {
    values.iter().map(|value| line(name, value)).collect()
}

/// One change, without the blank line that follows it.
pub fn record(change: &Change) -> String {
    let (dn, kind, body) = match change {
        Change::Add(entry) => {
            (&entry.dn, "add", entry.attributes.iter().map(|(name, values)| lines(name, values)).collect())
        }
        Change::Modify { dn, replace } => {
            let parts = replace.iter().map(|(name, values)| line("replace", name) + &lines(name, values) + "-\n");
            (dn, "modify", parts.collect())
        }
        Change::Rename { dn, to, drops_old_name } => {
            let (name, parent) = dn::split_first_rdn(to);
            let drops = line("deleteoldrdn", if *drops_old_name { "1" } else { "0" });
            (dn, "modrdn", line("newrdn", name) + &drops + &line("newsuperior", parent))
        }
        Change::Delete { dn } => (dn, "delete", String::new()),
    };
    line("dn", dn) + &line("changetype", kind) + &body
}
