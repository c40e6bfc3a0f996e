use std::io;
use std::os::fd::AsRawFd;

use tempfile::{NamedTempFile, TempPath};

/// Creates a temporary file whose path can be passed to [`Files::upload`](super::Files::upload).
///
/// On Linux the file has no directory entry, so a crash cannot leave it behind. Its path is then its descriptor's link
/// in `/proc`, which the AWS SDK reopens for each attempt.
pub fn create_temporary_file() -> io::Result<NamedTempFile> {
    if !cfg!(target_os = "linux") {
        return NamedTempFile::new();
    }
    let file = tempfile::tempfile()?;
    let mut path = TempPath::try_from_path(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
    path.disable_cleanup(true);
    Ok(NamedTempFile::from_parts(file, path))
}
