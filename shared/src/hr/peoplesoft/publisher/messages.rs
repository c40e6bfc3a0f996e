//! Packs transactions into numbered messages.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Publisher;
use crate::hr::peoplesoft::{FieldTypes, Operation, Row, Rules, write};
use crate::io::output::OutboundRequest;

/// A transaction's ordering key, which for a person is `EMPLID`, and its XML.
pub(super) type SerializedTransaction = (String, String);

/// A message that has no sequence number yet.
#[derive(Serialize, Deserialize)]
pub(super) struct Message {
    operation: Operation,
    body: String,
    /// Each transaction's ordering key and its byte range in `body`.
    parts: Vec<(String, Range<usize>)>,
}

impl Message {
    pub fn new(
        rules: &Rules,
        operation: Operation,
        types: &FieldTypes,
        transactions: &[SerializedTransaction],
    ) -> Self {
        let mut types = types.clone();
        types.retain(|record, field| !rules.is_omitted(record, field));
        let (body, ranges) = write::message(&operation.output(), &types, transactions.iter().map(|(_, xml)| &**xml));
        let parts = transactions.iter().map(|(key, _)| key.clone()).zip(ranges);
        Self { operation, body, parts: parts.filter(|(key, _)| !key.is_empty()).collect() }
    }
}

impl Publisher<'_> {
    /// Packs unsent transactions into messages while at least `minimum_count` remain.
    pub(super) fn flush_transactions(&mut self, minimum_count: usize) {
        for (operation, transactions) in std::mem::take(&mut self.unsent) {
            for chunk in transactions.chunks(self.clairvia.rules.message_size) {
                match chunk.len() < minimum_count {
                    true => drop(self.unsent.insert(operation, chunk.to_vec())),
                    false => self.emit_transactions(operation, chunk),
                }
            }
        }
    }

    /// Emits a header or a trailer, whose `MSG_SEQ_FLG` is `flag`.
    pub(super) fn emit_sequence_flag(&mut self, operation: Operation, flag: &str) {
        self.emit_transactions(operation, &[(String::new(), write::transaction(&[], &Row::default(), flag))]);
    }

    fn emit_transactions(&mut self, operation: Operation, transactions: &[SerializedTransaction]) {
        let types = self.types.entry(operation.subject).or_default();
        let message = Message::new(&self.clairvia.rules, operation, types, transactions);
        self.emit(message);
    }

    pub(super) fn emit(&mut self, Message { operation, body, parts }: Message) {
        self.get_position().sequence += 1;
        let (sequence, name) = (self.get_position().sequence, operation.output());
        let id = format!("{sequence:012}-{name}");
        if self.clairvia.output_writer.endpoint.is_some() {
            let mut request = OutboundRequest::new(id.clone(), String::new(), "text/xml; charset=UTF-8", body.clone());
            request.headers.extend([("OperationName".into(), name), ("ExternalMessageID".into(), id.clone())]);
            request.parts = parts;
            // A refused person's part of a full sync may be posted after the trailer, where it must be a change.
            request.late_alias =
                operation.is_full.then(|| (operation.output(), Operation { is_full: false, ..operation }.output()));
            self.batch.requests.push(request);
        }
        self.batch.files.push((id + ".xml", body));
    }
}
