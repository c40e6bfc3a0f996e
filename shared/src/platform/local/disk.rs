//! File system operations that are safe against power loss and concurrent processes.

use std::fs::{DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, fchown, lchown};
use std::path::Path;

/// Returns the parent directory of `path`.
pub fn get_parent_directory(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Makes the creation, renaming or removal of `path` durable.
pub fn sync_parent_directory(path: &Path) -> io::Result<()> {
    File::open(get_parent_directory(path))?.sync_all()
}

/// Durably creates the directory `path` and its missing parents, with mode 0700.
pub fn create_directory(path: &Path) -> io::Result<()> {
    if path.try_exists()? {
        return Ok(());
    }
    if get_parent_directory(path) != path {
        create_directory(get_parent_directory(path))?;
    }
    match DirBuilder::new().mode(0o700).create(path) {
        Ok(()) => get_inherited_owner(path.symlink_metadata()?.uid(), path)?
            .map_or(Ok(()), |(user, group)| lchown(path, Some(user), Some(group)))?,
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
        Err(error) => return Err(error),
    }
    sync_parent_directory(path)
}

/// Gives the new `file`, whose final location is `path`, the owner that [`get_inherited_owner`] returns.
pub fn inherit_owner(file: &File, path: &Path) -> io::Result<()> {
    get_inherited_owner(file.metadata()?.uid(), path)?
        .map_or(Ok(()), |(user, group)| fchown(file, Some(user), Some(group)))
}

/// Returns the user and group ids of the parent of `path`, if `creator` is root and the parent is another user's.
/// Files are owner-only, so the site's service user could not open one that root owns.
fn get_inherited_owner(creator: u32, path: &Path) -> io::Result<Option<(u32, u32)>> {
    let parent = get_parent_directory(path).metadata()?;
    Ok((creator == 0 && parent.uid() != 0).then(|| (parent.uid(), parent.gid())))
}

/// Locks the directory against other threads and processes until the handle is dropped or the process exits.
pub fn lock(directory: &Path) -> io::Result<File> {
    let handle = File::open(directory)?;
    handle.lock()?;
    Ok(handle)
}

/// Maps a `NotFound` or `NotADirectory` error to `None`.
pub fn ignore_not_found<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Ok(found) => Ok(Some(found)),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        Err(error) => Err(error),
    }
}
