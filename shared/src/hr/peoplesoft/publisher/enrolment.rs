//! Enrols and withdraws job records, and keeps the index of enrolled people.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::parking::{HeldChange, InputError};
use super::{NAME, Publisher};
use crate::hr::peoplesoft::person_state::{PersonState, PublishScope};
use crate::hr::peoplesoft::{Enrolment, Operation, Row, Subject, strip_leading_zeros};
use crate::ledger::{Outcome, stored};
use crate::platform::Range;
use crate::runtime::Result;
use crate::runtime::alerts::Kind;
use crate::runtime::approval::{ApprovalRequest, ChangeWindow, ProposedChange};

/// The number of people that are read from the index, and committed, at a time.
pub(super) const INDEX_PAGE_SIZE: usize = 1000;
/// The length of PeopleSoft's `EMPLID` column.
const MAX_EMPLID_DIGITS: usize = 11;

/// Returns the partition that maps each enrolled `EMPLID` to its job records.
pub(super) fn get_index_partition() -> String {
    format!("{NAME}/enrolled")
}

impl Publisher<'_> {
    /// Returns the page of enrolled people that follows the `EMPLID` `after`.
    pub(super) async fn list_enrolled(&self, after: Option<String>) -> Result<Vec<(String, BTreeSet<u32>)>> {
        let range = Range { after, limit: INDEX_PAGE_SIZE, ..Range::of(get_index_partition()) };
        let items = self.run.platform().state.range(range).await?;
        items.into_iter().map(|item| Ok((item.key.sort.clone(), stored::decode_item(&item)?))).collect()
    }

    pub(super) async fn apply_enrolments(&mut self, file_id: &str, enrolments: Vec<Enrolment>) -> Result<()> {
        self.load_all_subjects(enrolments.iter().map(|it| &*it.emplid).collect()).await?;
        let unknown_ids: BTreeSet<&str> =
            enrolments.iter().map(|it| &*it.emplid).filter(|it| !self.is_known(it)).collect();
        let padded_ids = self.find_padded_ids(unknown_ids).await?;
        let mut resolved_ids: Vec<&str> =
            padded_ids.values().filter(|ids| ids.len() == 1).map(|ids| &*ids[0]).collect();
        self.load_all_subjects(resolved_ids.clone()).await?;
        // An earlier row without zeros must not enrol these people again later.
        resolved_ids.extend(enrolments.iter().filter(|it| !it.enrolled).map(|it| &*it.emplid));
        self.move_unpadded_enrolments(resolved_ids, |_| false).await?;

        for Enrolment { emplid, empl_rcd, enrolled } in &enrolments {
            let emplid = match padded_ids.get(emplid).map(Vec::as_slice) {
                None => emplid,
                Some([padded]) => padded,
                Some(candidates) => {
                    let detail = format!("EMPLID {emplid} could be {}; write it in full", candidates.join(" or "));
                    let (file_id, emplid) = (file_id.to_owned(), emplid.clone());
                    self.park(&InputError::AmbiguousId { file_id, emplid, empl_rcd: *empl_rcd, detail }).await?;
                    continue;
                }
            };
            self.set_enrolled(emplid, *empl_rcd, *enrolled);
            if self.is_known(emplid) {
                self.count(&Outcome::Done, 1);
            } else {
                let cause = "PeopleSoft has sent nobody with this EMPLID yet; its enrolment row applies once it does";
                self.run.alert(Kind::Summary, cause, emplid);
                self.count(&Outcome::Skipped("unknown-person".into()), 1);
            }
        }
        Ok(())
    }

    /// Returns the known people whose ids are one of `emplids` with leading zeros, by that id.
    async fn find_padded_ids(&self, emplids: BTreeSet<&str>) -> Result<HashMap<String, Vec<String>>> {
        let numbers = emplids.into_iter().filter(|it| it.bytes().all(|byte| byte.is_ascii_digit()));
        let candidates: Vec<(Subject, String)> = numbers
            .filter(|number| strip_leading_zeros(number) == *number)
            .flat_map(|number| (number.len() + 1..=MAX_EMPLID_DIGITS).map(move |width| format!("{number:0>width$}")))
            .flat_map(|padded| [Subject::Person, Subject::Workforce].map(|subject| (subject, padded.clone())))
            .collect();
        let mut padded_ids: HashMap<String, Vec<String>> = HashMap::new();
        for (state, (_, padded)) in self.peek(&candidates).await?.into_iter().zip(candidates) {
            if state.is_known() {
                padded_ids.entry(strip_leading_zeros(&padded).into()).or_default().push(padded);
            }
        }
        padded_ids.values_mut().for_each(Vec::dedup);
        Ok(padded_ids)
    }

    /// Gives each of `emplids` the enrolments that were stored under its id without leading zeros, unless that id is
    /// another person's: one who is stored, or for whom `is_arriving` returns `true`.
    pub(super) async fn move_unpadded_enrolments(
        &mut self,
        mut emplids: Vec<&str>,
        is_arriving: impl Fn(&str) -> bool,
    ) -> Result<()> {
        emplids.retain(|emplid| strip_leading_zeros(emplid) != *emplid && !is_arriving(strip_leading_zeros(emplid)));
        let keys: Vec<_> = emplids.iter().map(|it| (Subject::Person, strip_leading_zeros(it).to_owned())).collect();
        let mut states = self.peek(&keys).await?.into_iter();
        emplids.retain(|_| states.next().is_some_and(|state| !state.enrolled.is_empty()));
        self.load_all_subjects(emplids.iter().flat_map(|it| [*it, strip_leading_zeros(it)]).collect()).await?;
        for emplid in emplids {
            let unpadded = strip_leading_zeros(emplid);
            let jobs = self.get_person_state(Subject::Person, unpadded).map(|it| it.enrolled.clone());
            for job in jobs.filter(|_| !self.is_known(unpadded)).unwrap_or_default() {
                self.set_enrolled(unpadded, job, false);
                self.set_enrolled(emplid, job, true);
            }
        }
        Ok(())
    }

    /// Enrols or withdraws a job record of a loaded person. A new enrolment publishes its rows.
    fn set_enrolled(&mut self, emplid: &str, job: u32, is_enrolled: bool) {
        for subject in Subject::PEOPLE {
            let Some(PersonState { enrolled, .. }) = self.get_person_state(subject, emplid) else { continue };
            let is_new = is_enrolled && enrolled.insert(job) && (subject == Subject::Workforce || enrolled.len() == 1);
            enrolled.retain(|other| is_enrolled || *other != job);
            if is_new {
                let operation = Operation { subject, is_full: false };
                self.publish(operation, emplid, self.run.today(), PublishScope::Enrolment(job), &Row::default());
            }
        }
    }

    /// Withdraws the job records that the complete enrolment file `file_id` omits, or holds that for approval.
    /// `listed` has the file's ids without leading zeros. Returns whether that is done; if not, the caller must stop.
    pub async fn withdraw_unlisted(&mut self, file_id: &str, listed: &HashSet<(String, u32)>) -> Result<bool> {
        let (mut enrolled_count, mut job_records, mut after) = (0, Vec::new(), None);
        loop {
            let page = self.list_enrolled(after).await?;
            for (emplid, job) in page.iter().flat_map(|(emplid, jobs)| jobs.iter().map(move |job| (emplid, *job))) {
                enrolled_count += 1;
                if !listed.contains(&(strip_leading_zeros(emplid).to_owned(), job)) {
                    job_records.push((emplid.clone(), job));
                }
            }
            after = page.into_iter().nth(INDEX_PAGE_SIZE - 1).map(|(emplid, _)| emplid);
            if after.is_none() {
                break;
            }
        }
        if let Some(file_id) = self.get_position().held_enrolment_file.take().filter(|held| held != file_id) {
            self.supersede(HeldChange::Withdrawals { file_id, job_records: Vec::new() }.get_key()).await?;
        }
        // Earlier withdrawals of the last 24 hours count too, but a single one is never held.
        let names: Vec<String> = job_records.iter().map(|(emplid, job)| format!("{emplid}/{job}")).collect();
        let window = ChangeWindow::read(self.run, "withdrawals").await?;
        let withdrawn_count = window.count_with(&names);
        let population = enrolled_count + withdrawn_count - names.len();
        if names.len() <= 1 || !self.clairvia.rules.max_percent.is_exceeded(withdrawn_count, population) {
            window.add(self.run, names).await?;
            return Ok(self.withdraw(&job_records).await? && self.commit().await?);
        }
        let summary = format!("an enrolment file omits {} of {enrolled_count} enrolled job records", names.len());
        let changes = job_records
            .iter()
            .map(|(emplid, job)| ProposedChange {
                person: emplid.clone(),
                change: format!("job record {job} withdrawn"),
            })
            .collect();
        let payload = HeldChange::Withdrawals { file_id: file_id.into(), job_records };
        self.request_approval(&ApprovalRequest { summary, changes, payload }).await?;
        self.get_position().held_enrolment_file = Some(file_id.into());
        self.commit().await
    }

    /// Withdraws and commits `job_records`. Returns whether that is done.
    pub(super) async fn withdraw(&mut self, job_records: &[(String, u32)]) -> Result<bool> {
        for page in job_records.chunks(INDEX_PAGE_SIZE) {
            self.load_all_subjects(page.iter().map(|(emplid, _)| &**emplid).collect()).await?;
            for (emplid, job) in page {
                self.set_enrolled(emplid, *job, false);
                let description = format!("job record {job} withdrawn from Clairvia: the enrolment file omits it");
                self.add_trace_event(emplid, &format!("withdrawal-{job}"), description);
            }
            if self.run.should_stop() || !self.commit().await? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
