//! Row identity, effective dating, ranking, and the difference between two sets of rows.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use jiff::civil::Date;

use super::row_set::ITEM_ID;
use super::settings::COMPETENCY;
use super::{Action, Field, Row, Rules};

/// The fields that identify a row within its timeline.
const VERSION_FIELDS: [&str; 3] = ["EFFDT", "EFFSEQ", ITEM_ID];

impl Rules {
    /// Returns the record name and the key values of `row`, except the `ignored` keys. A record without known keys
    /// has no timeline.
    fn get_timeline_key(&self, row: &Row, ignored: impl Fn(&str) -> bool) -> Option<String> {
        let keys = self.keys.get(&row.record)?.iter().filter(|key| !ignored(key));
        let mut timeline_key = String::with_capacity(64) + &row.record;
        keys.for_each(|key| timeline_key.extend(["\0", row.get(key)]));
        Some(timeline_key)
    }

    /// Returns a string that is equal for two versions of one row. Without known keys, every value counts.
    pub(super) fn get_identity(&self, row: &Row) -> String {
        let Some(mut identity) = self.get_timeline_key(row, |_| false) else {
            let mut fields: Vec<_> = row.fields.iter().filter(|field| !field.1.is_empty()).collect();
            fields.sort_by_key(|field| &field.0);
            return fields.iter().fold(row.record.clone(), |identity, it| identity + "\0" + &it.0 + "\0" + &it.1);
        };
        let sequence = row.get("EFFSEQ").trim_start_matches('0');
        identity.extend(["\0", row.get("EFFDT"), "\0", sequence, "\0", row.get(ITEM_ID)]);
        identity
    }

    pub(super) fn is_key(&self, record: &str, field: &str) -> bool {
        VERSION_FIELDS.contains(&field) || self.keys.get(record).is_some_and(|keys| keys.iter().any(|key| key == field))
    }

    /// Returns the highest-ranked rows that are effective on `day`. With `None`, considers all dates.
    pub(super) fn select_current(&self, rows: &[Row], day: Option<Date>) -> Vec<Row> {
        let included = rows.iter().filter(|row| self.is_included(row)).map(|row| (row.get_effective_key(), row));
        let mut current: Vec<_> = included.filter(|((date, _), _)| day.is_none() || *date <= day).collect();
        current.sort_by_key(|(effective_key, _)| *effective_key);
        if day.is_some() && current.len() > 1 {
            retain_minimums(&mut current, |&(effective_key, row)| {
                Some((self.get_timeline_key(row, |_| false)?, Reverse(effective_key)))
            });
        }
        retain_minimums(&mut current, |&(effective_key, row)| {
            let content_type = row.get("JPM_CAT_TYPE");
            let ranking = self.ranking.get(content_type).filter(|ranking| !ranking.values.is_empty())?;
            let rank = ranking.values.iter().take_while(|value| *value != row.get(&ranking.field)).count();
            // Both qualifiers of a competency only name the source of its rating, so exactly one instance is kept.
            let is_competency = content_type == COMPETENCY;
            let is_qualifier =
                |key: &str| key == ranking.field || (is_competency && key.starts_with("JPM_CAT_ITEM_QUAL"));
            let tiebreaker = is_competency.then(|| (Reverse(effective_key), self.get_identity(row)));
            Some((self.get_timeline_key(row, is_qualifier)?, (rank, tiebreaker)))
        });
        let copy_row = |(_, row): (_, &Row)| Row {
            children: self.select_current(&row.children, day),
            ..row.copy_without_children(Action::Blank)
        };
        current.into_iter().map(copy_row).collect()
    }

    /// Returns the changes from `sent` to `target_rows`, key-only deletions first. `is_whole` adds unchanged rows.
    pub(super) fn compute_difference(&self, sent: &[Row], target_rows: &[Row], is_whole: bool) -> Vec<Row> {
        let mut unmatched: HashMap<String, usize> = sent.iter().map(|old| self.get_identity(old)).zip(0..).collect();
        let mut upserts = Vec::new();
        for new in target_rows {
            let old_index = (!unmatched.is_empty()).then(|| unmatched.remove(&self.get_identity(new))).flatten();
            let old = old_index.map(|index| &sent[index]);
            let action = match old {
                Some(old) if !old.has_same_values(new) => Action::C,
                Some(_) if !is_whole => Action::Blank,
                _ => Action::A,
            };
            let children = self.compute_difference(old.map_or(&[], |old| &old.children), &new.children, is_whole);
            if action == Action::Blank && children.is_empty() {
                continue;
            }
            let mut row = Row { children, ..new.copy_without_children(action) };
            if let Some(old) = old {
                for Field(name, value, is_changed) in &mut row.fields {
                    *is_changed = (*is_changed && action == Action::C) || old.get(name) != value;
                }
            }
            upserts.push(row);
        }
        let removed: HashSet<usize> = unmatched.into_values().collect();
        let deletions = (0..sent.len()).filter(|index| removed.contains(index));
        deletions.map(|index| self.build_deletion(&sent[index])).chain(upserts).collect()
    }

    fn build_deletion(&self, old: &Row) -> Row {
        let mut row = old.copy_without_children(Action::D);
        row.fields.retain(|field| self.is_key(&old.record, &field.0) || !self.keys.contains_key(&old.record));
        row.fields.iter_mut().for_each(|field| field.2 = false);
        row.children = old.children.iter().map(|child| self.build_deletion(child)).collect();
        row
    }
}

/// Keeps the items with the lowest score in their group, and those for which `get_group_and_score` returns `None`.
fn retain_minimums<T, S: Ord>(items: &mut Vec<T>, get_group_and_score: impl Fn(&T) -> Option<(String, S)>) {
    let scored: Vec<_> = items.iter().map(get_group_and_score).collect();
    let mut minimums: HashMap<&str, &S> = HashMap::new();
    for (group, score) in scored.iter().flatten() {
        minimums.entry(group).and_modify(|minimum| *minimum = score.min(*minimum)).or_insert(score);
    }
    let mut is_kept = scored.iter().map(|it| it.as_ref().is_none_or(|(group, score)| minimums[&**group] == score));
    items.retain(|_| is_kept.next() == Some(true));
}

/// Returns the first day after `day` on which one of `rows` takes effect.
pub(super) fn find_next_effective_date(rows: &[Row], day: Date) -> Option<Date> {
    rows.iter()
        .flat_map(|row| [row.date().filter(|date| *date > day), find_next_effective_date(&row.children, day)])
        .flatten()
        .min()
}
