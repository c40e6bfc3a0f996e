//! The `[directory]` settings.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::num::NonZeroU8;

use serde::Deserialize;
use serde::de::IgnoredAny;
use tieline_shared::formats::text::Charset;
use tieline_shared::hr::directory::attribute::canonicalize_name;
use tieline_shared::hr::directory::{Rules, dn};
use tieline_shared::io::tls::ClientCertificate;
use tieline_shared::runtime::approval::MaxPercent;
use tieline_shared::runtime::settings::{Secret, SettingsReader};
use url::Url;

use crate::attributes::{ACCOUNT_CONTROL, ACCOUNT_DISABLED_FLAG, LOGINS, parse_flags};
use crate::entry::{Attributes, OBJECT_CLASS};
use crate::leavers::Leavers;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawSettings {
    url: Url,
    bind_dn: Option<String>,
    password: Option<Secret>,
    #[serde(default)]
    start_tls: bool,
    ca_file: Option<String>,
    /// `ClientCertificate` reads it.
    #[serde(rename = "client_certificate")]
    _client_certificate: Option<IgnoredAny>,
    concurrency: Option<NonZeroU8>,
    search_base: Option<String>,
    match_attribute: Option<String>,
    #[serde(default)]
    fallback_match_attributes: Vec<String>,
    #[serde(default)]
    charset: Charset,
    #[serde(default)]
    leavers: RawLeavers,
    // `Rules` reads these.
    #[serde(rename = "mapping")]
    _mapping: Option<IgnoredAny>,
    #[serde(rename = "match_tag")]
    _match_tag: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct RawLeavers {
    set: BTreeMap<String, String>,
    move_to: Option<String>,
    delete: bool,
    remove_groups: bool,
    max_percent: MaxPercent,
    #[serde(rename = "tag")]
    _tag: Option<IgnoredAny>,
    #[serde(rename = "values")]
    _values: Option<IgnoredAny>,
    #[serde(rename = "active_values")]
    _active_values: Option<IgnoredAny>,
}

pub struct Directory {
    pub rules: Rules,
    /// `None` writes LDIF files.
    pub server: Option<Address>,
    /// Where people are looked for. No base lies under another.
    pub bases: Vec<String>,
    pub match_attribute: String,
    /// What identifies an entry that lacks `match_attribute`.
    pub fallback_match_attributes: Vec<String>,
    pub charset: Charset,
    pub leavers: Leavers,
}

pub struct Address {
    pub url: Url,
    pub bind_dn: String,
    pub password: Secret,
    pub start_tls: bool,
    pub extra_ca_pem: Option<String>,
    pub client_certificate: ClientCertificate,
    pub concurrency: usize,
}

fn is_attribute_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.;".contains(&byte))
}

fn validate_url(url: &Url, start_tls: bool) -> Option<&'static str> {
    let host = url.host_str().unwrap_or_default();
    let is_loopback =
        host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    match url.scheme() {
        "ldif" if url.as_str() == "ldif:" => None,
        _ if url.password().is_some() => Some("a password belongs in its own setting, not in the URL"),
        "ldaps" if !host.is_empty() => start_tls.then_some("`start_tls` goes with ldap://, not ldaps://"),
        "ldap" if !host.is_empty() => (!start_tls && !is_loopback)
            .then_some("plain ldap:// is for this machine only; use ldaps:// or `start_tls = true`"),
        _ => Some("the URL must be ldaps://host, ldap://host or ldif:"),
    }
}

impl Directory {
    pub fn read(settings_reader: &SettingsReader, rules: Option<Rules>) -> Option<Self> {
        let raw_settings: RawSettings = settings_reader.section("directory")?;
        let require = |is_valid: bool, key: &str, message: &str| {
            if !is_valid {
                settings_reader.report_error_at(&format!("directory.{key}"), message);
            }
        };
        let rejection = validate_url(&raw_settings.url, raw_settings.start_tls);
        require(rejection.is_none(), "url", rejection.unwrap_or_default());
        let is_server = raw_settings.url.scheme() != "ldif";
        let login = raw_settings.bind_dn.zip(raw_settings.password).filter(|_| is_server);
        require(login.is_some() == is_server, "url", "a server needs `bind_dn` and `password`");
        let match_attribute = canonicalize_name(raw_settings.match_attribute.as_deref().unwrap_or("employeeNumber"));
        require(is_attribute_name(&match_attribute), "match_attribute", "this is not an attribute's name");

        let RawLeavers { set, move_to, delete, remove_groups, max_percent, .. } = raw_settings.leavers;
        let values = |value: String| if value.is_empty() { Vec::new() } else { vec![value.into_bytes()] };
        let set: Attributes = set.into_iter().map(|(name, value)| (canonicalize_name(&name), values(value))).collect();
        require(
            set.get(ACCOUNT_CONTROL)
                .is_none_or(|values| parse_flags(values).is_some_and(|flags| flags & ACCOUNT_DISABLED_FLAG != 0)),
            "leavers.set",
            "`userAccountControl` must be a number that has the bit of value 2, such as \"514\"",
        );
        require(
            !delete || set.is_empty() && move_to.is_none(),
            "leavers.delete",
            "`delete` excludes `set` and `move_to`",
        );
        require(set.keys().all(|name| is_attribute_name(name)), "leavers.set", "each key must be an attribute's name");
        require(
            !set.contains_key(&match_attribute),
            "leavers.set",
            "a rehire is found by the matching attribute, so it must stay",
        );
        for (key, name) in [("search_base", &raw_settings.search_base), ("leavers.move_to", &move_to)] {
            require(name.as_ref().is_none_or(|name| !dn::parse_first_rdn(name).is_empty()), key, "this is not a DN");
        }

        let server = login.map(|(bind_dn, password)| Address {
            url: raw_settings.url,
            bind_dn,
            password,
            start_tls: raw_settings.start_tls,
            extra_ca_pem: raw_settings.ca_file.and_then(|path| settings_reader.file("directory.ca_file", &path)),
            client_certificate: ClientCertificate::read(settings_reader, "directory"),
            concurrency: raw_settings.concurrency.map_or(64, |limit| limit.get().into()),
        });
        let rules = rules?;
        let fallback_match_attributes: Vec<_> =
            raw_settings.fallback_match_attributes.iter().map(|name| canonicalize_name(name)).collect();
        let targets: Vec<_> = rules.mapping.targets().into_iter().map(canonicalize_name).collect();
        require(
            fallback_match_attributes.iter().all(|name| targets.contains(name)),
            "fallback_match_attributes",
            "each must be an attribute that the mapping sets",
        );
        let mut bases = vec![rules.mapping.container().to_owned()];
        for base in raw_settings.search_base.iter().chain(&move_to) {
            if !bases.iter().any(|other| dn::is_within(base, other)) {
                bases.retain(|other| !dn::is_within(other, base));
                bases.push(base.clone());
            }
        }
        let leavers = Leavers { set, move_to, delete, remove_groups: remove_groups || delete, max_percent };
        Some(Self {
            rules,
            server,
            bases,
            match_attribute,
            fallback_match_attributes,
            charset: raw_settings.charset,
            leavers,
        })
    }

    /// The attributes that an import reads or writes.
    pub fn attributes(&self) -> Vec<String> {
        let mapped = self.rules.mapping.targets().into_iter().map(canonicalize_name);
        let special = LOGINS.into_iter().chain([OBJECT_CLASS, ACCOUNT_CONTROL, &self.match_attribute]).map(Into::into);
        mapped.chain(self.leavers.set.keys().cloned()).chain(special).collect::<BTreeSet<_>>().into_iter().collect()
    }
}
