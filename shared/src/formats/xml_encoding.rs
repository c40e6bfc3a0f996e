//! Finds the encoding that an XML declaration names, and removes it so that the text is not transcoded twice.

use std::io::{self, Cursor, Read};
use std::ops::Range;

use encoding_rs::{Encoding, UTF_8};

const MAX_DECLARATION_BYTES: usize = 256;
/// This much of a stream is examined for UTF-8 that was declared as something else.
const SAMPLE_BYTES: u64 = 1 << 20;

/// Returns the declared encoding, unless it is UTF-8, and the range of its `encoding` pseudo-attribute.
fn find_declaration(bytes: &[u8]) -> Option<(&'static Encoding, Range<usize>)> {
    let head = bytes[..bytes.len().min(MAX_DECLARATION_BYTES)].utf8_chunks().next()?.valid();
    let (declaration, _) = head.split_once("?>").filter(|_| head.trim_start().starts_with("<?xml"))?;
    let start = declaration.find("encoding").filter(|_| declaration.is_ascii())?;
    let mut pieces = declaration[start..].split(['"', '\'']);
    let (name, label, _) = (pieces.next()?, pieces.next()?, pieces.next()?);
    // A declaration that could be read as ASCII is not in UTF-16, whatever it says.
    let encoding = Encoding::for_label_no_replacement(label.as_bytes())?;
    (encoding != UTF_8 && encoding.is_ascii_compatible())
        .then_some((encoding, start..start + name.len() + label.len() + 2))
}

/// Decodes a document that declares an encoding other than UTF-8. Returns `None` for any other `bytes`.
pub(super) fn decode_declared(bytes: &[u8]) -> Option<String> {
    let (encoding, range) = find_declaration(bytes)?;
    // Programs that transcode XML to UTF-8 often leave its declaration unchanged.
    let encoding = if str::from_utf8(bytes).is_ok() { UTF_8 } else { encoding };
    let mut text = encoding.decode_without_bom_handling_and_without_replacement(bytes)?.into_owned();
    text.replace_range(range, "");
    Some(text)
}

/// Returns the stream, and the encoding that it declares or else UTF-8.
pub(super) fn detect_encoding(mut input: impl Read) -> (impl Read, &'static Encoding) {
    let (mut head, mut encoding) = (Vec::new(), UTF_8);
    let mut result = input.by_ref().take(MAX_DECLARATION_BYTES as u64).read_to_end(&mut head);
    if let Some((declared, range)) = find_declaration(&head) {
        head.drain(range);
        result = result.and_then(|_| input.by_ref().take(SAMPLE_BYTES).read_to_end(&mut head));
        if head.is_ascii() || str::from_utf8(&head).is_err_and(|error| error.error_len().is_some()) {
            encoding = declared;
        }
    }
    (Cursor::new(head).chain(DeferredError(result.err())).chain(input), encoding)
}

/// Reports an error of the look-ahead at the position where it occurred.
struct DeferredError(Option<io::Error>);

impl Read for DeferredError {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        self.0.take().map_or(Ok(0), Err)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::formats::text::{Charset, decode, decoding};

    #[test]
    fn text_is_transcoded_at_most_once() {
        let mislabelled = "<?xml version='1.0' encoding='ISO-8859-1'?><a>Muñoz</a>";
        let latin1 = encoding_rs::WINDOWS_1252.encode(mislabelled).0;
        for bytes in [mislabelled.as_bytes(), &latin1, decode(&latin1).unwrap().as_bytes()] {
            let streamed = io::read_to_string(decoding(bytes, Charset::default())).unwrap();
            assert_eq!([streamed.as_str(), &*decode(bytes).unwrap()], ["<?xml version='1.0' ?><a>Muñoz</a>"; 2]);
        }
    }
}
