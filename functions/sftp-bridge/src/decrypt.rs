//! Replaces each encrypted file in an inbox with its plaintext, whoever stored it there.

use std::io::Seek;
use std::sync::Arc;

use serde_json::json;
use tieline_shared::customer::ced_pairs;
use tieline_shared::inboxes::Inbox;
use tieline_shared::io::handover;
use tieline_shared::io::inbox::{self, FileRejection, Source};
use tieline_shared::platform::create_temporary_file;
use tieline_shared::runtime::{Run, RunError};

use crate::error::{TransferError, TransferResult};
use crate::inbox_writer::{self, InboxFile};
use crate::journal::Journal;
use crate::openpgp::{DecryptError, Keyring, PgpSettings};
use crate::stream;

/// Decrypts the files of every inbox that takes encrypted files. One file's error does not stop the others.
pub async fn decrypt_inboxes(run: &Run, settings: &PgpSettings) -> Vec<RunError> {
    let mut decryptor = Decryptor { run, settings, keyring: None, errors: Vec::new() };
    for inbox in Inbox::ENCRYPTABLE.into_iter().filter(|inbox| run.serves(inbox.family())) {
        if let Err(TransferError::Local(error)) = decryptor.decrypt_inbox(inbox).await {
            decryptor.errors.push(error);
        }
    }
    decryptor.errors
}

struct Decryptor<'a> {
    run: &'a Run,
    settings: &'a PgpSettings,
    /// Loaded for the first encrypted file.
    keyring: Option<Arc<Keyring>>,
    errors: Vec<RunError>,
}

impl Decryptor<'_> {
    async fn decrypt_inbox(&mut self, inbox: Inbox) -> TransferResult<()> {
        let (run, journal) = (self.run, Journal::of(self.run, inbox.prefix()));
        let files = inbox::list_files(run.platform(), inbox.prefix()).await?;
        journal.delete_orphans(|key| files.iter().any(|file| file.key == key)).await?;
        // A file that cannot be decrypted is parked together with its `.cnt`.
        for source in ced_pairs::group(files).into_iter().map(|group| group.source).take_while(|_| !run.should_stop()) {
            let Some(plaintext_key) = inbox::strip_encryption_suffix(&source.data.key) else { continue };
            let keyring = match &self.keyring {
                Some(keyring) => keyring.clone(),
                None => self.keyring.insert(Arc::new(Keyring::load(run, self.settings).await?)).clone(),
            };
            let describe_effect = || json!({ "decrypt": source.data.key, "to": plaintext_key });
            let decryption = decrypt_file(run, &journal, keyring, &source, plaintext_key);
            if let Some(Err(TransferError::Local(error))) = run.perform_effect(describe_effect, decryption).await {
                self.errors.push(error);
            }
        }
        Ok(())
    }
}

async fn decrypt_file(
    run: &Run,
    journal: &Journal<'_>,
    keyring: Arc<Keyring>,
    source: &Source,
    plaintext_key: &str,
) -> TransferResult<()> {
    let (file, files) = (&source.data, &run.platform().files);
    if inbox_writer::is_key_taken(run, journal, &file.key, plaintext_key).await? {
        return Ok(());
    }
    let Some(opened) = files.open(&file.key).await?.filter(|opened| opened.etag == file.etag) else { return Ok(()) };
    // `copy` has no name, and is dropped unless the integrity check at the end of the message passes.
    let copy = create_temporary_file().map_err(TransferError::disk)?;
    let mut output = copy.as_file().try_clone().map_err(TransferError::disk)?;
    let decrypt = move || {
        keyring.decrypt(opened.content, &mut output)?;
        output.rewind().map(|()| output).map_err(DecryptError::Disk)
    };
    // A panic in the parser affects only this file.
    let output = match tokio::task::spawn_blocking(decrypt).await.unwrap_or(Err(DecryptError::Corrupt)) {
        Ok(output) => output,
        Err(DecryptError::Disk(error)) => return Err(TransferError::disk(error)),
        Err(error) => {
            let rejection = FileRejection { cause: error.get_cause(), detail: error.to_string() };
            return Ok(inbox::park_file(run, source, rejection).await?);
        }
    };
    let plaintext =
        InboxFile { key: plaintext_key.into(), copy, content: stream::hash_file(run, &file.key, output).await? };
    let transfer = journal.transfer(&file.key, source.id()).await?;
    let Some(transfer) = plaintext.store(run, journal, transfer).await? else { return Ok(()) };
    handover::acknowledge(run.platform(), file).await?;
    files.delete(&file.key, Some(&file.etag)).await?;
    journal.close(transfer).await?;
    tracing::info!(target: "tieline", file = source.name(), bytes = plaintext.content.size, "file decrypted");
    Ok(())
}
