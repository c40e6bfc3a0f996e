//! Checks the do-not-contact list and the accounts' opt-outs, in one read just before each call.

use tieline_shared::customer::consent::{ConsentRecord, Suppression};
use tieline_shared::customer::{ContactKey, Delivery, OptOut};
use tieline_shared::formats::text::is_invisible;
use tieline_shared::ledger::stored;
use tieline_shared::runtime::{Result, Run};

use crate::Sender;

/// Why a delivery lacks consent.
pub enum ConsentBlock {
    Suppressed(Suppression),
    OptedOut,
}

impl ConsentBlock {
    pub fn get_skip_reason(&self) -> &'static str {
        match self {
            Self::Suppressed(_) => "suppressed",
            Self::OptedOut => "opted-out",
        }
    }
}

/// Returns what blocks each of `deliveries`, if anything does.
pub async fn find_blocks(run: &Run, sender: &Sender, deliveries: &[&Delivery]) -> Result<Vec<Option<ConsentBlock>>> {
    let (mut keys, mut key_counts) = (Vec::with_capacity(2 * deliveries.len()), Vec::with_capacity(deliveries.len()));
    for Delivery { channel, contact, notice, point, .. } in deliveries {
        let get_opt_out_key = |point: &str| OptOut::key(&notice.account_id, point, &notice.notification_type);
        let start = keys.len();
        // Format 1 hashed some spellings differently, both in queued deliveries and in stored opt-outs.
        if !contact.value.contains(is_invisible) && sender.policy.find_format_1_form(*channel, &contact.value).is_none()
        {
            keys.extend([ConsentRecord::key(point), get_opt_out_key(point)]);
        } else {
            let key = sender.contact_key.get_or_try_init(|| ContactKey::load(run.platform())).await?;
            let hashes = sender.policy.hash_contact_point(key, *channel, &contact.value);
            keys.push(ConsentRecord::key(&hashes.current));
            keys.extend(hashes.iter().map(get_opt_out_key));
        }
        key_counts.push(keys.len() - start);
    }
    let (items, mut offset) = (run.platform().state.get(&keys).await?, 0);
    let find_block = |(delivery, key_count): (&&Delivery, usize)| -> Result<_> {
        let items = &items[offset..offset + key_count];
        offset += key_count;
        let record: Option<ConsentRecord> = items[0].as_ref().map(stored::decode_item).transpose()?;
        if let Some(event) =
            record.as_ref().and_then(|record| record.find_suppression(&delivery.notice.notification_type))
        {
            return Ok(Some(ConsentBlock::Suppressed(Suppression { cause: event.cause, at: event.at })));
        }
        for item in items[1..].iter().flatten() {
            if stored::decode_item::<OptOut>(item)?.blocks(delivery) {
                return Ok(Some(ConsentBlock::OptedOut));
            }
        }
        Ok(None)
    };
    deliveries.iter().zip(key_counts).map(find_block).collect()
}
