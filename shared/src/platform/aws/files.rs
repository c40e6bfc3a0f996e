use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use aws_config::SdkConfig;
use aws_config::timeout::TimeoutConfig;
use aws_sdk_s3::Client;
use aws_sdk_s3::error::ProvideErrorMetadata;
use aws_sdk_s3::primitives::ByteStream;
use aws_sdk_s3::types::{AnnotationDirective, MetadataDirective, Object, TaggingDirective};
use bytes::Bytes;
use jiff::Timestamp;
use tokio::io::{AsyncSeekExt, AsyncWriteExt};

use super::Lazy;
use super::config::back_off;
use super::failure::failed;
use crate::platform::{Cause, Error, Etag, FileInfo, Files, OpenFile, Overwrite, Result, limits};

/// The timeout for reading a small file's body, which the SDK's timeouts do not cover.
const READ_TIMEOUT: Duration = Duration::from_secs(30);
/// The timeout for transferring a file of any size.
const TRANSFER_TIMEOUT: Duration = Duration::from_mins(10);
const MAX_CONFLICT_RETRIES: u32 = 5;
/// The metadata key for an object's write id, which identifies a write whose response was lost.
const WRITE_ID: &str = "write-id";

const MISSING: &str = "NoSuchKey";
const DENIED: &str = "AccessDenied";
const CONDITION_FAILED: &str = "PreconditionFailed";
const CONDITIONAL_CONFLICT: &str = "ConditionalRequestConflict";

pub struct Bucket {
    pub client: Lazy<Client>,
    pub name: String,
}

/// Builds the S3 client. Custom endpoints use path-style URLs, since they have no per-bucket host names.
pub fn build_client(config: &SdkConfig) -> Client {
    let custom_endpoint = config.endpoint_url().is_some() || std::env::var_os("AWS_ENDPOINT_URL_S3").is_some();
    Client::from_conf(aws_sdk_s3::config::Builder::from(config).force_path_style(custom_endpoint).build())
}

#[async_trait]
impl Files for Bucket {
    async fn list(&self, prefix: &str) -> Result<Vec<FileInfo>> {
        limits::check_file_prefix(prefix)?;
        let action = format!("list the files under {prefix:?}");
        let mut pages = self.client.list_objects_v2().bucket(&self.name).prefix(prefix).into_paginator().send();
        let mut files = Vec::new();
        while let Some(page) = pages.try_next().await.map_err(|error| failed(&action, &error))? {
            for object in page.contents.unwrap_or_default() {
                let file = parse_file_info(object).ok_or_else(|| {
                    Error::failed(&action, "an object in the S3 listing lacks its key, size, modification time or ETag")
                })?;
                // The S3 console represents a directory as an empty object.
                if !file.key.ends_with('/') {
                    files.push(file);
                }
            }
        }
        Ok(files)
    }

    async fn read(&self, key: &str) -> Result<Option<Bytes>> {
        let collect = async |body: ByteStream, _| Ok(body.collect().await?.into_bytes());
        self.get(key, READ_TIMEOUT, collect).await
    }

    async fn open(&self, key: &str) -> Result<Option<OpenFile>> {
        self.get(key, TRANSFER_TIMEOUT, download).await
    }

    async fn write(&self, key: &str, content: Bytes, overwrite: Overwrite) -> Result<bool> {
        self.put(key, Source::Memory(content), overwrite).await
    }

    async fn upload(&self, key: &str, source: &Path, overwrite: Overwrite) -> Result<bool> {
        limits::check_upload(source).await?;
        self.put(key, Source::Disk(source), overwrite).await
    }

    async fn copy(&self, from: &str, etag: &Etag, to: &str) -> Result<bool> {
        limits::check_file_key(from)?;
        limits::check_file_key(to)?;
        let copy = self.client.copy_object().bucket(&self.name).key(to).metadata_directive(MetadataDirective::Replace);
        // Copying the tags or annotations that a virus scanner adds would need permissions that the roles lack.
        let copy = copy.tagging_directive(TaggingDirective::Replace).annotation_directive(AnnotationDirective::Exclude);
        let copy = copy.copy_source(format!("{}/{}", self.name, percent_encode(from))).copy_source_if_match(&etag.0);
        match copy.customize().config_override(build_transfer_config()).send().await {
            Ok(_) => Ok(true),
            Err(error) if matches!(error.code(), Some(MISSING | CONDITION_FAILED)) => Ok(false),
            Err(error) if error.code() == Some(DENIED) && self.is_absent(from).await => Ok(false),
            Err(error) => Err(failed(format!("copy the file {from:?}"), &error)),
        }
    }

    async fn delete(&self, key: &str, etag: Option<&Etag>) -> Result<bool> {
        limits::check_file_key(key)?;
        let delete = self.client.delete_object().bucket(&self.name).key(key);
        let delete = delete.set_if_match(etag.map(|etag| etag.0.clone()));
        let mut conflict_count = 0;
        loop {
            let Err(error) = delete.clone().send().await else { return Ok(true) };
            match error.code() {
                Some(MISSING) => return Ok(true),
                Some(DENIED) if self.is_absent(key).await => return Ok(true),
                Some(CONDITION_FAILED) => return Ok(false),
                Some(CONDITIONAL_CONFLICT) if conflict_count < MAX_CONFLICT_RETRIES => conflict_count += 1,
                _ => return Err(failed(format!("delete the file {key:?}"), &error)),
            }
            back_off(conflict_count).await;
        }
    }

    async fn delete_versions(&self, key: &str, etag: Option<&Etag>) -> Result<()> {
        limits::check_file_key(key)?;
        let action = format!("delete the versions of the file {key:?}");
        let (mut versions, mut markers) = (Vec::new(), (None, None));
        loop {
            let list = self.client.list_object_versions().bucket(&self.name).prefix(key);
            let list = list.set_key_marker(markers.0).set_version_id_marker(markers.1);
            let page = list.send().await.map_err(|error| failed(&action, &error))?;
            versions.extend(page.versions.into_iter().flatten().filter(|version| version.key() == Some(key)));
            if page.is_truncated != Some(true) || page.next_key_marker.as_deref() != Some(key) {
                break;
            }
            markers = (page.next_key_marker, page.next_version_id_marker);
        }
        // Oldest first: deleting the current version before an earlier one would make that one current again.
        for version in versions.into_iter().rev() {
            if version.is_latest != Some(true) || etag.is_some_and(|etag| version.e_tag() == Some(&*etag.0)) {
                let delete = self.client.delete_object().bucket(&self.name).key(key).set_version_id(version.version_id);
                delete.send().await.map_err(|error| failed(&action, &error))?;
            }
        }
        Ok(())
    }
}

enum Source<'a> {
    Memory(Bytes),
    Disk(&'a Path),
}

impl Bucket {
    /// S3 returns `AccessDenied` for a missing key unless the role can list the bucket; ours list only their prefixes.
    async fn is_absent(&self, key: &str) -> bool {
        self.list(key).await.is_ok_and(|files| files.iter().all(|file| file.key != key))
    }

    async fn get<T, Consumed>(
        &self,
        key: &str,
        timeout: Duration,
        consume: impl FnOnce(ByteStream, Etag) -> Consumed,
    ) -> Result<Option<T>>
    where
        Consumed: Future<Output = std::result::Result<T, Cause>>,
    {
        limits::check_file_key(key)?;
        let action = format!("read the file {key:?}");
        let object = match self.client.get_object().bucket(&self.name).key(key).send().await {
            Ok(object) => object,
            Err(error) if error.code() == Some(MISSING) => return Ok(None),
            Err(error) if error.code() == Some(DENIED) && self.is_absent(key).await => return Ok(None),
            Err(error) => return Err(failed(action, &error)),
        };
        let etag = Etag(object.e_tag.ok_or_else(|| Error::failed(&action, "the S3 response has no ETag"))?);
        let content = tokio::time::timeout(timeout, consume(object.body, etag)).await;
        content.unwrap_or_else(|elapsed| Err(elapsed.into())).map(Some).map_err(|cause| Error::failed(action, cause))
    }

    async fn put(&self, key: &str, source: Source<'_>, overwrite: Overwrite) -> Result<bool> {
        limits::check_file_key(key)?;
        let action = format!("write the file {key:?}");
        let write_id = format!("{:016x}", fastrand::u64(..));
        let mut conflict_count = 0;
        loop {
            let put = self.client.put_object().bucket(&self.name).key(key).metadata(WRITE_ID, &write_id);
            let put = put.set_if_none_match((overwrite == Overwrite::Never).then(|| "*".into()));
            let put = match &source {
                Source::Memory(content) => put.body(content.clone().into()).customize(),
                Source::Disk(path) => {
                    let body = ByteStream::from_path(path).await.map_err(|error| Error::failed(&action, error))?;
                    put.body(body).customize().config_override(build_transfer_config())
                }
            };
            let Err(error) = put.send().await else { return Ok(true) };
            match error.code() {
                Some(CONDITION_FAILED) => return self.was_written_by(key, &write_id).await,
                Some(CONDITIONAL_CONFLICT) if conflict_count < MAX_CONFLICT_RETRIES => conflict_count += 1,
                _ => return Err(failed(action, &error)),
            }
            back_off(conflict_count).await;
        }
    }

    async fn was_written_by(&self, key: &str, write_id: &str) -> Result<bool> {
        match self.client.head_object().bucket(&self.name).key(key).send().await {
            Ok(head) => {
                Ok(head.metadata().and_then(|metadata| metadata.get(WRITE_ID)).is_some_and(|id| id == write_id))
            }
            Err(error) if error.as_service_error().is_some_and(|error| error.is_not_found()) => Ok(false),
            Err(error) => Err(failed(format!("read the write id of the file {key:?}"), &error)),
        }
    }
}

fn build_transfer_config() -> aws_sdk_s3::config::Builder {
    let timeouts =
        TimeoutConfig::builder().operation_attempt_timeout(TRANSFER_TIMEOUT).operation_timeout(TRANSFER_TIMEOUT);
    aws_sdk_s3::config::Builder::new().timeout_config(timeouts.build())
}

/// Downloads `body` to an unnamed temporary file, which cannot leak, because the SDK aborts slow readers.
async fn download(mut body: ByteStream, etag: Etag) -> std::result::Result<OpenFile, Cause> {
    let mut file = tokio::io::BufWriter::with_capacity(256 * 1024, tokio::fs::File::from_std(tempfile::tempfile()?));
    while let Some(chunk) = body.try_next().await? {
        file.write_all(&chunk).await?;
    }
    file.flush().await?;
    file.rewind().await?;
    Ok(OpenFile { content: file.into_inner().into_std().await, etag })
}

fn parse_file_info(object: Object) -> Option<FileInfo> {
    Some(FileInfo {
        key: object.key?,
        size: object.size?.try_into().ok()?,
        modified: Timestamp::from_millisecond(object.last_modified?.to_millis().ok()?).ok()?,
        etag: Etag(object.e_tag?),
    })
}

/// Percent-encodes `key`. The SDK encodes every key except a copy's source.
fn percent_encode(key: &str) -> String {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/-_.~".contains(&byte);
    key.bytes().map(|byte| if plain(byte) { char::from(byte).into() } else { format!("%{byte:02X}") }).collect()
}
