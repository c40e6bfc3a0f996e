//! The subset of BER that LDAP uses: one-byte tags and definite lengths.

use std::io::Read;

pub const BOOLEAN: u8 = 0x01;
pub const INTEGER: u8 = 0x02;
pub const OCTET_STRING: u8 = 0x04;
pub const ENUMERATED: u8 = 0x0a;
pub const SEQUENCE: u8 = 0x30;
pub const SET: u8 = 0x31;

/// OpenLDAP's limit for a request on an authenticated connection.
const MAX_ELEMENT_BYTES: usize = 1 << 24;

/// A tag and its content.
pub struct Element {
    pub tag: u8,
    pub content: Vec<u8>,
}

impl Element {
    /// Returns `None` at the end of `input`, or if the element is malformed.
    pub fn read(input: &mut impl Read) -> Option<Self> {
        let mut header = [0; 2];
        input.read_exact(&mut header).ok()?;
        let mut length = usize::from(header[1]);
        if length >= 0x80 {
            let mut bytes = [0; 4];
            input.read_exact(&mut bytes[4_usize.checked_sub(length - 0x80)?..]).ok()?;
            length = u32::from_be_bytes(bytes) as usize;
        }
        let mut content = (length <= MAX_ELEMENT_BYTES).then(|| vec![0; length])?;
        input.read_exact(&mut content).ok()?;
        Some(Self { tag: header[0], content })
    }

    pub fn parse_children(&self) -> Option<Vec<Self>> {
        let (mut rest, mut children) = (&self.content[..], Vec::new());
        while !rest.is_empty() {
            children.push(Self::read(&mut rest)?);
        }
        Some(children)
    }

    /// Returns `None` unless there are exactly `N` children.
    pub fn parse_fields<const N: usize>(&self) -> Option<[Self; N]> {
        self.parse_children()?.try_into().ok()
    }

    pub fn to_text(&self) -> String {
        String::from_utf8_lossy(&self.content).into_owned()
    }

    pub fn to_number(&self) -> usize {
        self.content.iter().fold(0, |number, byte| number << 8 | usize::from(*byte))
    }
}

pub fn encode(tag: u8, content: impl AsRef<[u8]>) -> Vec<u8> {
    let content = content.as_ref();
    match u8::try_from(content.len()) {
        Ok(length @ ..0x80) => [&[tag, length][..], content].concat(),
        _ => [&[tag, 0x84][..], &(content.len() as u32).to_be_bytes(), content].concat(),
    }
}
