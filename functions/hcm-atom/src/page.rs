//! Parses a page of a feed. An entry with bad XML spoils no other entry.

use tieline_shared::formats::xml::{Element, Reader};
use tieline_shared::formats::{Malformed, text};

use crate::entry::Entry;

const ATOM_NAMESPACE: &str = "http://www.w3.org/2005/Atom";
/// The text before and after the entries of a damaged page is parsed once for each entry, so it must be short.
const MAX_ENVELOPE_BYTES: usize = 16 << 10;
/// This much of an entry is kept if it exceeds the limit of a response.
const TRUNCATED_ENTRY_BYTES: usize = 32 << 10;

/// Returns the entries of a feed. Anything else, such as a maintenance page, is an error.
pub fn read_page(bytes: &[u8]) -> Result<Vec<Entry>, Malformed> {
    parse_feed(bytes).or_else(|error| {
        // Parse each entry between the feed's own start and end, which must be sound.
        let tags = EntryTags::find(bytes).ok_or_else(|| error.clone())?;
        let starts: Vec<usize> = tags.list_starts(bytes).collect();
        let end = list_matches(bytes, &tags.end).last().map(|index| index + tags.end.len());
        let end = end.filter(|end| starts.last().is_some_and(|start| start < end)).ok_or_else(|| error.clone())?;
        let (prefix, suffix) = (&bytes[..starts[0]], &bytes[end..]);
        if prefix.len() + suffix.len() > MAX_ENVELOPE_BYTES {
            return Err(error);
        }
        parse_feed(&[prefix, suffix].concat())?;
        let mut entries = Vec::new();
        for (&start, &end) in starts.iter().zip(starts[1..].iter().chain([&end])) {
            let xml = &bytes[start..end];
            let parsed = parse_feed(&[prefix, xml, suffix].concat());
            entries.extend(parsed.unwrap_or_else(|error| vec![tags.build_unreadable_entry(xml, error.cause)]));
        }
        Ok(entries)
    })
}

/// Returns the one entry of a page that was cut off after `bytes`, as unreadable.
pub(crate) fn read_truncated_page(bytes: &[u8]) -> Result<Entry, Malformed> {
    open_feed(&mut Reader::new(bytes))?;
    let error = || Malformed::new("a page of one entry is too large, and has no entry or several");
    let tags = EntryTags::find(bytes).ok_or_else(error)?;
    let [start] = tags.list_starts(bytes).take(2).collect::<Vec<_>>()[..] else { return Err(error()) };
    let mut entry =
        tags.build_unreadable_entry(&bytes[start..], "it is too large to download, so only its start is kept".into());
    entry.content.truncate(entry.content.floor_char_boundary(TRUNCATED_ENTRY_BYTES));
    Ok(entry)
}

fn open_feed(reader: &mut Reader<&[u8]>) -> Result<Element, Malformed> {
    let root = reader.root().ok().filter(|root| root.is("feed"));
    root.ok_or_else(|| Malformed::new("this is not an Atom feed; it may be a maintenance or sign-in page"))
}

fn parse_feed(bytes: &[u8]) -> Result<Vec<Entry>, Malformed> {
    let text = text::decode(bytes)?;
    let (mut reader, mut entries) = (Reader::new(text.as_bytes()), Vec::new());
    let feed = open_feed(&mut reader)?;
    let is_atom = |element: &Element| {
        element.namespace == feed.namespace || element.namespace.as_deref().is_none_or(|uri| uri == ATOM_NAMESPACE)
    };
    while let Some(child) = reader.open_child()? {
        let mut child = reader.complete(child)?;
        if child.is("entry") && is_atom(&child) {
            child.children.retain(is_atom);
            entries.push(build_entry(&child));
        }
    }
    reader.finish()?;
    Ok(entries)
}

fn build_entry(element: &Element) -> Entry {
    let text = |name| element.text_of(name).to_owned();
    let own_link = element.all("link").find_map(|link| link.attribute("href")?.split_once("/atomservlet/"));
    Entry {
        id: text("id"),
        updated: text("updated"),
        published: text("published"),
        summary: text("summary"),
        content: text("content"),
        path: own_link.map_or_else(String::new, |(_, path)| path.split('/').take(2).collect::<Vec<_>>().join("/")),
        xml_error: None,
    }
}

/// The tags that delimit entries, for a page that is not well-formed.
struct EntryTags {
    /// The namespace prefix of the feed's own tag, with its colon.
    prefix: String,
    start: String,
    end: String,
}

impl EntryTags {
    fn find(bytes: &[u8]) -> Option<Self> {
        let head = String::from_utf8_lossy(&bytes[..bytes.len().min(4096)]);
        let mut names = head.split('<').filter_map(|tag| tag.split(|c: char| c == '>' || c.is_whitespace()).next());
        let prefix = names.find_map(|name| name.strip_suffix("feed"))?.to_owned();
        Some(Self { start: format!("<{prefix}entry"), end: format!("</{prefix}entry>"), prefix })
    }

    fn list_starts(&self, bytes: &[u8]) -> impl Iterator<Item = usize> {
        let is_name_end = |byte: &u8| *byte == b'>' || byte.is_ascii_whitespace();
        list_matches(bytes, &self.start)
            .filter(move |index| bytes.get(index + self.start.len()).is_some_and(is_name_end))
    }

    /// Finds the id and times in `xml`, so that the entry keeps its position in the feed and is parked only once.
    fn build_unreadable_entry(&self, xml: &[u8], cause: String) -> Entry {
        let content = String::from_utf8_lossy(xml).into_owned();
        let [id, updated, published] = ["id", "updated", "published"].map(|name| {
            let text =
                content.split_once(&format!("<{}{name}>", self.prefix)).and_then(|(_, rest)| rest.split_once('<'));
            text.map_or("", |(text, _)| text.trim()).to_owned()
        });
        Entry { id, updated, published, content, xml_error: Some(cause), ..Entry::default() }
    }
}

fn list_matches(bytes: &[u8], pattern: &str) -> impl Iterator<Item = usize> {
    let tag_starts = bytes.iter().enumerate().filter(|(_, byte)| **byte == b'<');
    tag_starts.map(|(index, _)| index).filter(move |&index| bytes[index..].starts_with(pattern.as_bytes()))
}
