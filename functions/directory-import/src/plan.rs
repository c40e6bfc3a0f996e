//! From what HR says and what the directory holds to the fewest changes. Nothing here has an effect.

use tieline_shared::hr::directory::attribute::{canonicalize_name, fold_value};
use tieline_shared::hr::directory::{EmploymentStatus, Mapped, SOURCE_ID_TAGS, TaggedRecord, dat, dn};
use tieline_shared::io::inbox::RowOutcome;
use tieline_shared::ledger::id;

use crate::attributes::{
    self, ACCOUNT_CONTROL, ACCOUNT_DISABLED_FLAG, CREDENTIALS, PASSWORD, PASSWORD_NOT_REQUIRED_FLAG,
};
use crate::entry::{Attributes, Change, Entry, OBJECT_CLASS, apply_changes, contains_value, insert_value};
use crate::leavers::ACTIVE_DIRECTORY_ADVICE;
use crate::settings::Directory;
use crate::sync_state::{PersonSyncState, PreviousEntry, RowVersion};

/// Subjects of a row beside its attributes, spelled as no attribute can be.
const NAME: &str = "=dn";
const STATUS: &str = "=status";

/// An attribute that is larger is not kept for a rehire, since the person's state must fit in one item.
const MAX_RESTORED_BYTES: usize = 16 * 1024;

/// What one row says of one person.
pub struct DesiredState {
    /// The employee number, as HR writes it.
    pub number: String,
    /// The value of the matching attribute, folded.
    pub person: String,
    identifier: Vec<u8>,
    /// `None` when the row does not say.
    pub has_left: Option<bool>,
    pub mapped: Result<Mapped, String>,
    /// Attributes made from the number alone, which only a new entry takes: every row has the number.
    fallbacks: Vec<String>,
}

impl DesiredState {
    pub fn of(directory: &Directory, record: &TaggedRecord) -> Result<Self, RowOutcome> {
        let rules = &directory.rules;
        let number = record.get(&rules.match_tag).map(str::trim).filter(|number| !number.is_empty());
        let number = number.ok_or_else(|| RowOutcome::Parked("no-number", format!("it has no {}", rules.match_tag)))?;
        let mapped = rules.mapping.apply(record);
        if mapped.as_ref().is_ok_and(|mapped| mapped.is_excluded) {
            return Err(RowOutcome::Skipped("excluded"));
        }
        let identifier = (mapped.iter().flat_map(|mapped| &mapped.attributes))
            .find(|(name, _)| canonicalize_name(name) == directory.match_attribute)
            .and_then(|(_, values)| values.first().cloned())
            .unwrap_or_else(|| number.into());
        let has_left = match rules.get_employment_status(record) {
            Some(EmploymentStatus::Unknown) => {
                let detail = "its person type is in neither leavers.values nor leavers.active_values";
                return Err(RowOutcome::Parked("unknown-person-type", detail.into()));
            }
            status => status.map(|status| status == EmploymentStatus::Leaver),
        };
        let fallbacks = rules.mapping.fallbacks(record, &rules.match_tag).into_iter().map(canonicalize_name).collect();
        Ok(Self { number: number.into(), person: fold_value(&identifier), identifier, has_left, mapped, fallbacks })
    }

    pub fn dn(&self) -> Option<&str> {
        self.mapped.as_ref().ok()?.dn.as_deref()
    }
}

pub struct Plan {
    /// To be made in this order.
    pub changes: Vec<Change>,
    /// What they amount to, for `tieline trace`.
    pub what: &'static str,
    /// Whether they apply the leaver rule.
    pub is_termination: bool,
    /// The person's state afterwards.
    pub sync_state: PersonSyncState,
    /// The row's outcome once they are made.
    pub row_outcome: RowOutcome,
}

impl Plan {
    fn new(changes: Vec<Change>, what: &'static str, sync_state: PersonSyncState) -> Self {
        let row_outcome = if changes.is_empty() { RowOutcome::Skipped("unchanged") } else { RowOutcome::Done };
        Self { changes, what, is_termination: false, sync_state, row_outcome }
    }
}

const SUPERSEDED: RowOutcome = RowOutcome::Skipped("superseded");

pub fn plan(
    directory: &Directory,
    record: &TaggedRecord,
    desired: &DesiredState,
    row_version: RowVersion,
    found: &[Entry],
    mut sync_state: PersonSyncState,
) -> Result<Plan, RowOutcome> {
    if found.len() > 1 {
        return Err(RowOutcome::Parked("ambiguous", format!("{} entries match this person", found.len())));
    }
    if found.iter().any(|entry| directory.rules.mapping.excludes(&entry.dn)) {
        return Err(RowOutcome::Skipped("excluded"));
    }
    note_source_ids(record, &mut sync_state)?;
    // An extract repeats an active type with every edit, which must not lift a lock that HR knows nothing of.
    let is_extract = dat::parse_watermark(&row_version.name).is_some();
    sync_state.is_locked_by_file &= !(is_extract && desired.has_left == Some(true));
    let stated_has_left = desired.has_left.filter(|_| !(is_extract && sync_state.is_locked_by_file));
    let has_left = stated_has_left.filter(|_| !sync_state.has_newer(STATUS, &row_version));
    // A mistake elsewhere in the row must not keep a leaver's account open.
    if has_left == Some(true) && (desired.mapped.is_ok() || !found.is_empty()) {
        sync_state.is_locked_by_file |= !is_extract && sync_state.left.is_none() && !found.is_empty();
        sync_state.note(row_version, vec![STATUS.into()]);
        let plan = plan_deactivation(directory, desired, found.first(), sync_state)?;
        return Ok(Plan { is_termination: true, ..plan });
    }
    let completed = found.first().and_then(|entry| {
        directory.rules.mapping.apply_over(record, |name| match entry.values(&canonicalize_name(name)) {
            [value] => String::from_utf8(value.clone()).ok(),
            _ => None,
        })
    });
    let mapped = completed
        .as_ref()
        .unwrap_or(&desired.mapped)
        .as_ref()
        .map_err(|cause| RowOutcome::Parked("unmappable", cause.clone()))?;
    let mut expected = Attributes::new();
    for (name, values) in &mapped.attributes {
        let name = canonicalize_name(name);
        let existing = expected.entry(name.clone()).or_default();
        values.iter().for_each(|value| attributes::insert_normalized(&name, existing, value));
    }
    let mut is_stale = has_left != stated_has_left;
    is_stale |= expected.extract_if(.., |name, _| sync_state.has_newer(name, &row_version)).count() > 0;
    let mut name = mapped.dn.clone().filter(|_| !sync_state.has_newer(NAME, &row_version));
    if !found.is_empty() {
        expected.retain(|name, _| !desired.fallbacks.contains(name) && !CREDENTIALS.contains(&name.as_str()));
        name.take_if(|name| dn::parse_first_rdn(name).iter().any(|(name, _)| desired.fallbacks.contains(name)));
    }
    let others = name.iter().map(|_| NAME.into()).chain(has_left.map(|_| STATUS.into()));
    sync_state.note(row_version, expected.keys().cloned().chain(others).collect());
    let before = sync_state.left.take_if(|_| has_left == Some(false));
    sync_state.is_locked_by_file &= sync_state.left.is_some();
    let earlier_container = match &name {
        Some(name) => sync_state.container.replace(dn::split_first_rdn(name).1.into()),
        None => None,
    };

    let Some(entry) = found.first() else {
        return match (is_stale, &sync_state.left) {
            (true, _) => Err(SUPERSEDED),
            (false, Some(_)) => Err(RowOutcome::Skipped("leaver-without-entry")),
            (false, None) => {
                Ok(Plan::new(vec![plan_creation(directory, desired, mapped, expected)?], "entry added", sync_state))
            }
        };
    };
    let active_dn = before.as_ref().or(sync_state.left.as_ref()).and_then(|before| before.dn.as_deref());
    name = name.map(|name| choose_dn(directory, name, active_dn.unwrap_or(&entry.dn), earlier_container.as_deref()));
    // What the rule has set stays in force, and HR's values for it wait for a rehire.
    if let Some(before) = &mut sync_state.left {
        let postponed = expected.extract_if(.., |name, _| directory.leavers.set.contains_key(name));
        before.attributes.extend(postponed.filter(|(_, values)| is_restorable(values)));
        if directory.leavers.move_to.is_some() {
            before.dn = name.take().or(before.dn.take());
        }
    }
    let is_rehire = before.is_some();
    if let Some(PreviousEntry { dn, mut attributes }) = before {
        name = name.or(dn);
        if let Some(values) = attributes.get_mut(ACCOUNT_CONTROL) {
            *values = restore_flags(entry, values);
        }
        expected = attributes.into_iter().chain(expected).collect();
    }
    expected.remove(&directory.match_attribute);
    expected.extend(plan_link(directory, desired, entry));
    add_classes(entry, mapped, &mut expected);
    let plan = match is_rehire {
        true => Plan::new(plan_rename_and_modify(entry, name, expected), "entry restored", sync_state),
        false => Plan::new(plan_modify_and_rename(entry, name, expected), "entry changed", sync_state),
    };
    Ok(match plan.changes.is_empty() {
        true if is_stale => Plan { row_outcome: SUPERSEDED, ..plan },
        true if stated_has_left != desired.has_left => {
            Plan { row_outcome: RowOutcome::Skipped("locked-by-file"), ..plan }
        }
        _ => plan,
    })
}

/// Fails if `record` is about another person in HR than the earlier rows with its number.
fn note_source_ids(record: &TaggedRecord, sync_state: &mut PersonSyncState) -> Result<(), RowOutcome> {
    for tag in SOURCE_ID_TAGS {
        let Some(value) = record.get(tag).map(str::trim).filter(|value| !value.is_empty()) else { continue };
        let digest = id::digest(16, [value]);
        if *sync_state.source_ids.entry(tag.into()).or_insert_with(|| digest.clone()) != digest {
            return Err(RowOutcome::Parked("duplicate-number", format!("a person with another {tag} has this number")));
        }
    }
    Ok(())
}

/// Returns `mapped_dn`, but under the parent of `current_dn` unless the mapped container has changed.
fn choose_dn(directory: &Directory, mapped_dn: String, current_dn: &str, earlier_container: Option<&str>) -> String {
    let (rdn, container) = dn::split_first_rdn(&mapped_dn);
    let is_unchanged = match earlier_container {
        Some(earlier_container) => dn::is_same(earlier_container, container),
        None => dn::is_within(current_dn, container) || dn::is_same(container, directory.rules.mapping.container()),
    };
    let is_among_leavers = directory.leavers.move_to.as_ref().is_some_and(|former| dn::is_within(current_dn, former));
    match is_unchanged && !is_among_leavers {
        true => format!("{rdn},{}", dn::split_first_rdn(current_dn).1),
        false => mapped_dn,
    }
}

/// Returns the match attribute's new value, if `entry` was matched by something else.
fn plan_link(directory: &Directory, desired: &DesiredState, entry: &Entry) -> Option<(String, Vec<Vec<u8>>)> {
    (!contains_value(entry.values(&directory.match_attribute), &desired.identifier))
        .then(|| (directory.match_attribute.clone(), vec![desired.identifier.clone()]))
}

fn is_restorable(values: &[Vec<u8>]) -> bool {
    values.iter().map(Vec::len).sum::<usize>() <= MAX_RESTORED_BYTES
}

/// Returns the account flags of a rehired `entry`, which had `earlier_values` before the termination.
fn restore_flags(entry: &Entry, earlier_values: &[Vec<u8>]) -> Vec<Vec<u8>> {
    let current_values = entry.values(ACCOUNT_CONTROL);
    // An account that was never activated has no password, so enabling it would let anybody sign in.
    let never_activated = ACCOUNT_DISABLED_FLAG | PASSWORD_NOT_REQUIRED_FLAG;
    let was_never_activated =
        attributes::parse_flags(earlier_values).is_some_and(|flags| flags & never_activated == never_activated);
    match attributes::parse_flags(current_values) {
        Some(flags) if !was_never_activated => attributes::format_flags(flags & !ACCOUNT_DISABLED_FLAG),
        _ => current_values.to_vec(),
    }
}

fn plan_creation(
    directory: &Directory,
    desired: &DesiredState,
    mapped: &Mapped,
    mut attributes: Attributes,
) -> Result<Change, RowOutcome> {
    let build_missing_error = |what: &str| RowOutcome::Parked("missing-required", format!("a new entry needs {what}"));
    if !mapped.missing_required.is_empty() {
        return Err(build_missing_error(&mapped.missing_required.join(", ")));
    }
    let dn = mapped.dn.clone().ok_or_else(|| build_missing_error("the attributes of its DN"))?;
    let classes = mapped.object_classes.iter().map(|class| (OBJECT_CLASS.into(), class.as_bytes().to_vec()));
    let identifier = (directory.match_attribute.clone(), desired.identifier.clone());
    for (name, value) in classes.chain([identifier]).chain(dn::parse_first_rdn(&dn)) {
        insert_value(attributes.entry(name).or_default(), value);
    }
    attributes.retain(|_, values| !values.is_empty());
    Ok(Change::Add(Entry { dn, attributes }))
}

/// An entry keeps the classes that others gave it, and gains those that its new values may need.
fn add_classes(entry: &Entry, mapped: &Mapped, expected: &mut Attributes) {
    let stated = expected.remove(OBJECT_CLASS).unwrap_or_default();
    // Active Directory would convert a `user` to a class such as `inetOrgPerson`.
    let is_active_directory = !entry.values(ACCOUNT_CONTROL).is_empty();
    if !is_active_directory && expected.iter().any(|(name, values)| !entry.has(name, values)) {
        let mut classes = entry.values(OBJECT_CLASS).to_vec();
        let named = mapped.object_classes.iter().map(|class| class.as_bytes().to_vec()).chain(stated);
        named.for_each(|class| insert_value(&mut classes, class));
        expected.insert(OBJECT_CLASS.into(), classes);
    }
}

fn plan_deactivation(
    directory: &Directory,
    desired: &DesiredState,
    entry: Option<&Entry>,
    mut sync_state: PersonSyncState,
) -> Result<Plan, RowOutcome> {
    let (rule, is_new_leaver) = (&directory.leavers, sync_state.left.is_none());
    let before = sync_state.left.get_or_insert_default();
    let Some(entry) = entry else {
        return Ok(Plan {
            row_outcome: RowOutcome::Skipped("leaver-without-entry"),
            ..Plan::new(Vec::new(), "", sync_state)
        });
    };
    if !rule.has_rule() {
        return Err(RowOutcome::Parked(
            "no-leaver-rule",
            "[directory.leavers] needs `set`, `move_to` or `delete`".into(),
        ));
    }
    if !entry.values(ACCOUNT_CONTROL).is_empty() && !rule.can_disable_on_active_directory() {
        return Err(RowOutcome::Parked("no-leaver-rule", ACTIVE_DIRECTORY_ADVICE.into()));
    }
    if rule.delete {
        return Ok(Plan::new(vec![Change::Delete { dn: entry.dn.clone() }], "entry deleted", sync_state));
    }
    // A password is never stored, so a rehire needs a new one.
    for (name, values) in rule.set.iter().filter(|(name, _)| *name != PASSWORD && is_restorable(entry.values(name))) {
        let existing = if entry.has(name, values) && name != ACCOUNT_CONTROL { &[] } else { entry.values(name) };
        before.attributes.entry(name.clone()).or_insert_with(|| existing.to_vec());
    }
    let container = rule.move_to.as_ref().filter(|container| !dn::is_within(&entry.dn, container));
    if container.is_some() {
        before.dn.get_or_insert_with(|| entry.dn.clone());
    }
    let name = container.map(|container| format!("{},{container}", dn::split_first_rdn(&entry.dn).0));
    let expected = rule.resolve_values(entry).into_iter().chain(plan_link(directory, desired, entry)).collect();
    let mut changes = plan_modify_and_rename(entry, name, expected);
    // The server may hide the password, so its absence proves nothing.
    if is_new_leaver && rule.set.get(PASSWORD).is_some_and(|values| entry.has(PASSWORD, values)) {
        let replace = Attributes::from([(PASSWORD.into(), rule.set[PASSWORD].clone())]);
        changes.insert(0, Change::Modify { dn: entry.dn.clone(), replace });
    }
    Ok(Plan::new(changes, "entry disabled", sync_state))
}

/// The rename comes first, so that a rehire stays locked if somebody else has the name.
fn plan_rename_and_modify(entry: &Entry, name: Option<String>, expected: Attributes) -> Vec<Change> {
    let mut changes = plan_modify_and_rename(entry, name, Attributes::new());
    changes.extend(apply_changes(Some(entry), &changes).and_then(|renamed| modify(&renamed, expected)));
    changes
}

/// The rename comes after the other attributes, so that a leaver is locked even if the move is refused.
fn plan_modify_and_rename(entry: &Entry, name: Option<String>, mut expected: Attributes) -> Vec<Change> {
    let Some(to) = name.filter(|name| !dn::is_same(name, &entry.dn)) else {
        return modify(entry, expected).into_iter().collect();
    };
    let names = |dn: &str| dn::parse_first_rdn(dn).into_iter().map(|(name, _)| name).collect::<Vec<_>>();
    let (old, new) = (names(&entry.dn), names(&to));
    let naming = expected.extract_if(.., |name, _| old.contains(name) || new.contains(name)).collect();
    let rename = Change::Rename { dn: entry.dn.clone(), to, drops_old_name: old == new };
    let last = rename.apply_to(Some(entry.clone())).and_then(|renamed| modify(&renamed, naming));
    modify(entry, expected).into_iter().chain([rename]).chain(last).collect()
}

fn modify(entry: &Entry, mut replace: Attributes) -> Option<Change> {
    // An entry cannot lose the value that names it.
    for (name, value) in dn::parse_first_rdn(&entry.dn) {
        if let Some(values) = replace.get_mut(&name).filter(|values| !contains_value(values, &value)) {
            values.push(value);
        }
    }
    replace.retain(|name, values| !entry.has(name, values));
    (!replace.is_empty()).then(|| Change::Modify { dn: entry.dn.clone(), replace })
}
