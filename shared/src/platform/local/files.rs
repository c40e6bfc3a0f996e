use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use jiff::Timestamp;
use tempfile::NamedTempFile;

use super::disk::{self, ignore_not_found};
use crate::platform::{Clock, Etag, FileInfo, Files, OpenFile, Overwrite, Result, blocking, limits};

const TEMP_FILE_PREFIX: &str = "draft-";
/// The age after which a temporary file is considered abandoned by a crashed process.
const TEMP_FILE_MAX_AGE: Duration = Duration::from_hours(24);

/// The file store under `files/`. Users and other programs may also write there.
#[derive(Clone)]
pub struct LocalFileStore {
    root: PathBuf,
    staging: PathBuf,
    clock: Clock,
}

#[async_trait]
impl Files for LocalFileStore {
    async fn list(&self, prefix: &str) -> Result<Vec<FileInfo>> {
        limits::check_file_prefix(prefix)?;
        let (root, owned_prefix) = (self.root.clone(), prefix.to_owned());
        blocking(format!("list the files under {prefix:?}"), move || list(&root, &owned_prefix)).await
    }

    async fn read(&self, key: &str) -> Result<Option<Bytes>> {
        self.run_on_path("read", key, |_, path| {
            let Some(mut file) = open(path)? else { return Ok(None) };
            let mut content = Vec::new();
            file.content.read_to_end(&mut content)?;
            Ok(Some(content.into()))
        })
        .await
    }

    async fn open(&self, key: &str) -> Result<Option<OpenFile>> {
        self.run_on_path("open", key, |_, path| open(path)).await
    }

    async fn write(&self, key: &str, content: Bytes, overwrite: Overwrite) -> Result<bool> {
        self.run_on_path("write", key, move |folder, path| {
            let mut staging_file = folder.create_staging_file()?;
            staging_file.write_all(&content)?;
            folder.publish(staging_file, path, overwrite)
        })
        .await
    }

    async fn upload(&self, key: &str, source: &Path, overwrite: Overwrite) -> Result<bool> {
        limits::check_upload(source).await?;
        let source = source.to_owned();
        self.run_on_path("write", key, move |folder, path| {
            let mut staging_file = folder.create_staging_file()?;
            io::copy(&mut File::open(source)?, staging_file.as_file_mut())?;
            folder.publish(staging_file, path, overwrite)
        })
        .await
    }

    async fn copy(&self, from: &str, etag: &Etag, to: &str) -> Result<bool> {
        limits::check_file_key(to)?;
        let (etag, target) = (etag.clone(), self.root.join(to));
        self.run_on_path("copy", from, move |folder, path| {
            let Some(mut source) = open(path)?.filter(|file| file.etag == etag) else { return Ok(false) };
            let mut staging_file = folder.create_staging_file()?;
            io::copy(&mut source.content, staging_file.as_file_mut())?;
            // Check the ETag again: another program may have modified the file during the copy.
            Ok(compute_etag(&source.content.metadata()?) == etag
                && folder.publish(staging_file, &target, Overwrite::Always)?)
        })
        .await
    }

    async fn delete(&self, key: &str, etag: Option<&Etag>) -> Result<bool> {
        let etag = etag.cloned();
        self.run_on_path("delete", key, move |folder, path| folder.remove(path, etag.as_ref())).await
    }
}

impl LocalFileStore {
    /// Creates the store without accessing the disk.
    pub fn new(dir: &Path, clock: Clock) -> Self {
        Self { root: dir.join("files"), staging: dir.join(".staging"), clock }
    }

    /// Creates the root directory, and deletes temporary files abandoned by crashes.
    pub fn prepare(&self) -> io::Result<()> {
        disk::create_directory(&self.root)?;
        for entry in ignore_not_found(fs::read_dir(&self.staging))?.into_iter().flatten() {
            let entry = entry?;
            let Some(metadata) = ignore_not_found(entry.metadata())? else { continue };
            // Use `ctime`: unlike `mtime`, it is never set from a simulated clock.
            let abandoned = Timestamp::now().as_second() - metadata.ctime() > TEMP_FILE_MAX_AGE.as_secs() as i64;
            if abandoned && entry.file_name().to_string_lossy().starts_with(TEMP_FILE_PREFIX) {
                ignore_not_found(fs::remove_file(entry.path()))?;
            }
        }
        Ok(())
    }

    async fn run_on_path<T: Send + 'static>(
        &self,
        verb: &str,
        key: &str,
        work: impl FnOnce(&Self, &Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        limits::check_file_key(key)?;
        let (folder, path) = (self.clone(), self.root.join(key));
        blocking(format!("{verb} the file {key:?}"), move || work(&folder, &path)).await
    }

    fn create_staging_file(&self) -> io::Result<NamedTempFile> {
        disk::create_directory(&self.staging)?;
        NamedTempFile::with_prefix_in(TEMP_FILE_PREFIX, &self.staging)
    }

    fn publish(&self, staging_file: NamedTempFile, path: &Path, overwrite: Overwrite) -> io::Result<bool> {
        // Set `mtime` explicitly: the kernel's timestamp is too coarse to distinguish two quick writes.
        staging_file.as_file().set_modified(self.clock.now().try_into().map_err(io::Error::other)?)?;
        disk::create_directory(disk::get_parent_directory(path))?;
        disk::inherit_owner(staging_file.as_file(), path)?;
        staging_file.as_file().sync_all()?;
        let lock_guard = disk::lock(&self.staging)?;
        let renamed = match overwrite {
            Overwrite::Always => staging_file.persist(path),
            Overwrite::Never => staging_file.persist_noclobber(path),
        };
        drop(lock_guard);
        let stored = match renamed {
            Ok(_) => true,
            Err(failure) if failure.error.kind() == ErrorKind::AlreadyExists && path.is_file() => false,
            Err(failure) => return Err(failure.error),
        };
        // Sync even if the file already existed, because the caller then relies on that file being durable.
        disk::sync_parent_directory(path)?;
        Ok(stored)
    }

    fn remove(&self, path: &Path, etag: Option<&Etag>) -> io::Result<bool> {
        if !path.is_file() {
            return ignore_not_found(fs::metadata(path)).map(|_| true);
        }
        disk::create_directory(&self.staging)?;
        let lock_guard = disk::lock(&self.staging)?;
        let removed = match etag {
            None => fs::remove_file(path).map(|()| true),
            Some(etag) => self.remove_if_unchanged(path, etag),
        };
        drop(lock_guard);
        disk::sync_parent_directory(path)?;
        Ok(ignore_not_found(removed)?.unwrap_or(true))
    }

    /// Deletes `path` if it matches `etag`. Other programs take no lock and may replace the file after the check, so it
    /// is moved to the staging directory, checked again, and restored if it changed.
    fn remove_if_unchanged(&self, path: &Path, etag: &Etag) -> io::Result<bool> {
        if compute_etag(&fs::metadata(path)?) != *etag {
            return Ok(false);
        }
        let inode = fs::symlink_metadata(path)?.ino();
        let moved_path = self.staging.join(format!("removed-{:016x}", fastrand::u64(..)));
        fs::rename(path, &moved_path)?;
        let moved = fs::symlink_metadata(&moved_path)?;
        let unchanged = if moved.is_symlink() { moved.ino() == inode } else { compute_etag(&moved) == *etag };
        if !unchanged
            && let Err(error) = fs::hard_link(&moved_path, path)
            && error.kind() != ErrorKind::AlreadyExists
        {
            return Err(io::Error::other(format!("its new content is in {}: {error}", moved_path.display())));
        }
        fs::remove_file(&moved_path)?;
        Ok(unchanged)
    }
}

fn compute_etag(metadata: &Metadata) -> Etag {
    Etag(format!("{:x}-{:x}-{:x}.{:x}", metadata.ino(), metadata.len(), metadata.mtime(), metadata.mtime_nsec()))
}

fn open(path: &Path) -> io::Result<Option<OpenFile>> {
    let Some(content) = ignore_not_found(File::open(path))? else { return Ok(None) };
    let metadata = content.metadata()?;
    Ok(metadata.is_file().then(|| OpenFile { etag: compute_etag(&metadata), content }))
}

/// Lists the files under `prefix`, traversing only the directories that can match it.
fn list(root: &Path, prefix: &str) -> io::Result<Vec<FileInfo>> {
    let mut directories = vec![prefix[..prefix.rfind('/').map_or(0, |slash| slash + 1)].to_owned()];
    let mut files = Vec::new();
    let add_key = |key: &str, error: io::Error| io::Error::new(error.kind(), format!("{key}: {error}"));
    while let Some(folder) = directories.pop() {
        let entries = ignore_not_found(fs::read_dir(root.join(&folder))).map_err(|error| add_key(&folder, error))?;
        for entry in entries.into_iter().flatten() {
            let entry = entry?;
            let Ok(name) = entry.file_name().into_string() else {
                tracing::warn!(path = %entry.path().display(), "ignoring a file whose name is not UTF-8");
                continue;
            };
            let key = format!("{folder}{name}");
            if !key.starts_with(prefix) {
                continue;
            }
            if entry.file_type()?.is_dir() {
                directories.push(key + "/");
            } else if let Some(metadata) = ignore_not_found(fs::metadata(entry.path()))
                .map_err(|error| add_key(&key, error))?
                .filter(Metadata::is_file)
            {
                let modified = metadata.modified()?.try_into().map_err(io::Error::other)?;
                files.push(FileInfo { key, size: metadata.len(), modified, etag: compute_etag(&metadata) });
            }
        }
    }
    files.sort_unstable_by(|a, b| a.key.cmp(&b.key));
    Ok(files)
}
