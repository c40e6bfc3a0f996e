//! Opens plain or zipped data files.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek};

use zip::{CompressionMethod, ZipArchive};

use super::Malformed;

/// The maximum uncompressed size of a zip.
const MAX_EXPANDED_BYTES: u64 = 16 << 30;

/// The maximum compression ratio. Exports compress about 20:1; only a zip bomb approaches this.
const MAX_RATIO: u64 = 500;
const RATIO_EXEMPT_BYTES: u64 = 16 << 20;

const COMPRESSION_METHODS: [CompressionMethod; 3] =
    [CompressionMethod::Stored, CompressionMethod::Deflated, CompressionMethod::Deflate64];

const CORRUPT_ZIP_MESSAGE: &str = "the zip is cut short or damaged";

/// Wraps a zip member, so that read errors are attributed to the zip and not to the text.
struct Member<R>(R);

impl<R: Read> Read for Member<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.0.read(into).map_err(|error| io::Error::new(error.kind(), format!("{CORRUPT_ZIP_MESSAGE}: {error}")))
    }
}

/// Calls `read` with the content of `file`, or of its only member if it is a zip.
pub fn with_content<T>(
    file: File,
    name: &str,
    read: impl FnOnce(&mut dyn Read) -> Result<T, Malformed>,
) -> Result<T, Malformed> {
    match open(file, name)? {
        Opened::Bare(mut file) => read(&mut file),
        Opened::Zip(mut zip) => match zip.members[..] {
            [] => read(&mut io::empty()),
            [(index, _)] => zip.with_member(index, read),
            _ => Err(Malformed::new(format!("the zip contains {} files; expected 1", zip.members.len()))),
        },
    }
}

/// An opened file that passed the size and format checks.
pub enum Opened {
    /// A plain file.
    Bare(File),
    /// A zip archive.
    Zip(Zip),
}

/// An unencrypted zip that is within the expansion limits.
pub struct Zip {
    archive: ZipArchive<BufReader<File>>,
    /// The index and name of each member, excluding directories and macOS metadata.
    pub members: Vec<(usize, String)>,
}

fn convert_zip_error(error: zip::result::ZipError) -> Malformed {
    Malformed::new(format!("{CORRUPT_ZIP_MESSAGE}: {error}"))
}

/// Opens `file`, detecting a zip by its magic bytes or by `name`.
pub fn open(mut file: File, name: &str) -> Result<Opened, Malformed> {
    let mut head = Vec::new();
    file.by_ref()
        .take(16)
        .read_to_end(&mut head)
        .and_then(|_| file.rewind())
        .map_err(|error| Malformed::new(error.to_string()))?;
    let name = name.to_ascii_lowercase();
    if [".gpg", ".pgp"].iter().any(|ending| name.ends_with(ending)) || head.starts_with(b"-----BEGIN PGP") {
        return Err(Malformed::new(
            "it is encrypted; only a Responsys export named *.gpg is decrypted, with the key under [pgp]",
        ));
    } else if head.starts_with(&[0x1f, 0x8b]) {
        return Err(Malformed::new("it is gzipped; have the export job write plain or zipped files"));
    }
    let is_zip = matches!(head[..], [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..]);
    if !is_zip && (!name.ends_with(".zip") || head.is_empty()) {
        return Ok(Opened::Bare(file));
    }
    let packed_bytes = file.metadata().map_or(0, |file| file.len());
    let mut remaining_bytes = MAX_EXPANDED_BYTES.min(RATIO_EXEMPT_BYTES.max(packed_bytes * MAX_RATIO));
    let (mut archive, mut members) = (ZipArchive::new(BufReader::new(file)).map_err(convert_zip_error)?, Vec::new());
    for index in 0..archive.len() {
        let member = archive.by_index_raw(index).map_err(convert_zip_error)?;
        let path = member.enclosed_name().filter(|_| !member.name_raw().starts_with(b"/"));
        let path = path.ok_or(Malformed::new("the zip holds a path that leads out of its folder"))?;
        let is_macos_metadata = path.starts_with("__MACOSX") || path.ends_with(".DS_Store");
        remaining_bytes = remaining_bytes.checked_sub(member.size()).ok_or_else(|| {
            Malformed::new(format!(
                "the zip expands more than {MAX_RATIO} times, or beyond {} GiB",
                MAX_EXPANDED_BYTES >> 30
            ))
        })?;
        if member.encrypted() {
            return Err(Malformed::new("the zip is encrypted"));
        } else if !member.is_dir() && !is_macos_metadata {
            if !COMPRESSION_METHODS.contains(&member.compression()) {
                return Err(Malformed::new("the zip's compression method is not supported; use Deflate"));
            }
            members.push((index, path.to_string_lossy().into()));
        }
    }
    Ok(Opened::Zip(Zip { archive, members }))
}

impl Zip {
    /// Calls `read` with the content of the member at `index`. The checksum is verified at EOF.
    pub fn with_member<T>(
        &mut self,
        index: usize,
        read: impl FnOnce(&mut dyn Read) -> Result<T, Malformed>,
    ) -> Result<T, Malformed> {
        let member = self.archive.by_index(index).map_err(convert_zip_error)?;
        // Allow one byte more than the declared size, so that the read reaches EOF and verifies the checksum.
        let limit = member.size() + 1;
        let mut content = Member(member).take(limit);
        let result = read(&mut content);
        if content.limit() == 0 { Err(Malformed::new("the zip expands to more than it declares")) } else { result }
    }
}
