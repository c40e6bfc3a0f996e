//! Parses XML into small trees, as a whole document or one record at a time. Lookups ignore namespace prefixes and
//! letter case, but a child in its parent's namespace hides one of the same name in another. A DOCTYPE is rejected,
//! which prevents entity expansion and external entities.

use std::collections::HashSet;
use std::io::{self, BufRead, Read};
use std::sync::Arc;

use quick_xml::errors::IllFormedError;
use quick_xml::escape::resolve_xml_entity;
use quick_xml::events::{BytesStart, Event};
use quick_xml::name::ResolveResult;
use quick_xml::{NsReader, XmlVersion};

use super::Malformed;

/// The maximum nesting depth.
pub const MAX_DEPTH: usize = 64;

/// The maximum size of one record, or of a document that is parsed whole.
pub const MAX_RECORD_BYTES: usize = 8 << 20;

/// The maximum number of elements and attributes, or JSON values, per record or document. Each uses 100 bytes of
/// memory, regardless of its size in the input.
pub const MAX_PARTS: usize = 250_000;

const UNESCAPED_AMPERSAND: &str = "an & starts no known XML entity; write it as &amp;";

/// An element and its subtree.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Element {
    /// The name without its namespace prefix.
    pub name: String,
    /// The namespace URI, if it has one.
    pub namespace: Option<Arc<str>>,
    /// The attributes as written, in order.
    pub attributes: Vec<(String, String)>,
    /// The element's own text, entities and CDATA joined, without the white space around it.
    pub text: String,
    /// The child elements, in order.
    pub children: Vec<Element>,
}

impl Element {
    /// Reads a whole document.
    pub fn parse(text: &str) -> Result<Self, Malformed> {
        Reader::new(text.as_bytes()).read_document()
    }

    /// Trims the text after its first `exact_length` bytes, and removes the children that another one hides.
    fn close(&mut self, exact_length: usize) {
        self.text.truncate(self.text.trim_end().len().max(exact_length));
        let is_foreign = |child: &Element| child.namespace.is_some() && child.namespace != self.namespace;
        if self.children.iter().any(is_foreign) {
            let own_children = self.children.iter().filter(|child| !is_foreign(child));
            let own_names: HashSet<String> = own_children.map(|child| child.name.to_ascii_lowercase()).collect();
            self.children.retain(|child| !is_foreign(child) || !own_names.contains(&child.name.to_ascii_lowercase()));
        }
    }

    /// Whether the element has this name.
    pub fn is(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name)
    }

    /// The children with this name.
    pub fn all<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a Element> + Clone {
        self.children.iter().filter(move |child| child.is(name))
    }

    /// The first child with this name.
    pub fn child(&self, name: &str) -> Option<&Element> {
        self.all(name).next()
    }

    /// The text of the first child with this name; empty when there is none.
    pub fn text_of(&self, name: &str) -> &str {
        self.child(name).map_or("", |child| &child.text)
    }

    /// The value of an attribute.
    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.attributes.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
    }
}

/// A streaming reader for documents of any size. An element is first opened, with only its attributes; the caller then
/// either reads its whole subtree or opens its children one at a time.
pub struct Reader<R> {
    events: NsReader<CountingReader<R>>,
    buffer: Vec<u8>,
    depth: usize,
    parts: usize,
    /// The last namespace read, which the following elements usually share.
    namespace: Option<Arc<str>>,
    is_cdata_exact: bool,
    /// The length of the current text up to the end of its last CDATA section, if `is_cdata_exact`.
    exact_length: usize,
}

impl<R: BufRead> Reader<R> {
    /// A reader of UTF-8.
    pub fn new(input: R) -> Self {
        let mut events = NsReader::from_reader(CountingReader { input, line: 1, bytes_read: 0 });
        events.config_mut().expand_empty_elements = true;
        Self { events, buffer: Vec::new(), depth: 0, parts: 0, namespace: None, is_cdata_exact: false, exact_length: 0 }
    }

    /// Keeps the white space inside CDATA sections, even at the start or end of an element's text.
    pub fn with_exact_cdata(self) -> Self {
        Self { is_cdata_exact: true, ..self }
    }

    /// Reads the whole document.
    pub fn read_document(mut self) -> Result<Element, Malformed> {
        let root = self.root()?;
        let root = self.complete(root)?;
        self.finish()?;
        Ok(root)
    }

    /// Returns the current line number.
    pub fn line(&self) -> u64 {
        self.events.get_ref().line
    }

    /// Opens the root element.
    pub fn root(&mut self) -> Result<Element, Malformed> {
        self.open_child()?.ok_or_else(|| Malformed::new("there is no XML element"))
    }

    /// Opens the next child of the innermost open element, or closes that element when it has no more.
    pub fn open_child(&mut self) -> Result<Option<Element>, Malformed> {
        (self.events.get_mut().bytes_read, self.parts) = (0, 0);
        self.next_child(&mut String::new())
    }

    /// Reads the rest of the element that was opened last.
    pub fn complete(&mut self, mut element: Element) -> Result<Element, Malformed> {
        let mut exact_length = 0;
        loop {
            let child = self.next_child(&mut element.text)?;
            exact_length = exact_length.max(std::mem::take(&mut self.exact_length));
            let Some(child) = child else { break };
            element.children.push(self.complete(child)?);
        }
        element.close(exact_length);
        Ok(element)
    }

    /// Checks that nothing follows the root element.
    pub fn finish(&mut self) -> Result<(), Malformed> {
        match self.open_child()? {
            None => Ok(()),
            Some(_) => Err(Malformed::at(self.line(), "another element follows the root element")),
        }
    }

    fn next_child(&mut self, text: &mut String) -> Result<Option<Element>, Malformed> {
        self.step(text).map_err(|cause| Malformed::at(self.line(), cause))
    }

    fn step(&mut self, text: &mut String) -> Result<Option<Element>, String> {
        let append =
            |text: &mut String, part: &str| text.push_str(if text.is_empty() { part.trim_start() } else { part });
        // A high surrogate, and the length of `text` after the U+FFFD that stands for it until its pair follows.
        let mut high_surrogate: Option<(u16, usize)> = None;
        loop {
            self.buffer.clear();
            match self.events.read_event_into(&mut self.buffer).map_err(describe_xml_error)? {
                Event::Start(_) if self.depth == MAX_DEPTH => {
                    return Err(format!("elements are nested more than {MAX_DEPTH} deep"));
                }
                Event::Start(start) | Event::Empty(start) => {
                    self.depth += 1;
                    self.parts += 1 + start.attributes().with_checks(false).take(MAX_PARTS).count();
                    if self.parts > MAX_PARTS {
                        return Err(format!("one record has more than {MAX_PARTS} elements and attributes"));
                    }
                    let mut element = parse_start_tag(&start).map_err(describe_xml_error)?;
                    if let (ResolveResult::Bound(uri), _) = self.events.resolver().resolve_element(start.name()) {
                        self.namespace.take_if(|last| **last != *uri.0);
                        element.namespace = Some(self.namespace.get_or_insert_with(|| uri.0.into()).clone());
                    }
                    return Ok(Some(element));
                }
                Event::End(_) => {
                    self.depth -= 1;
                    return Ok(None);
                }
                Event::Eof if self.depth == 0 => return Ok(None),
                Event::Eof => return Err("the XML ends before its elements are closed".into()),
                Event::DocType(_) => return Err("XML with a DOCTYPE is not accepted".into()),
                Event::Text(part) if self.depth == 0 && !part.trim().is_empty() => {
                    return Err("there is text outside any XML element".into());
                }
                Event::Text(part) => append(text, &part.xml10_content()),
                Event::CData(part) if self.is_cdata_exact => {
                    text.push_str(&part.xml10_content());
                    self.exact_length = text.len();
                }
                Event::CData(part) => append(text, &part.xml10_content()),
                Event::GeneralRef(reference) => match (reference.resolve_char_ref(), resolve_xml_entity(&reference)) {
                    (Ok(Some(character)), _) => append(text, character.encode_utf8(&mut [0; 4])),
                    (_, Some(entity)) => append(text, entity),
                    _ => {
                        let unit = parse_surrogate(&reference).ok_or(UNESCAPED_AMPERSAND)?;
                        let high = high_surrogate.take().filter(|(_, length)| *length == text.len());
                        match high.and_then(|(high, _)| char::decode_utf16([high, unit]).next()?.ok()) {
                            Some(character) => {
                                text.pop();
                                text.push(character);
                            }
                            None => {
                                text.push(char::REPLACEMENT_CHARACTER);
                                high_surrogate = Some((unit, text.len()));
                            }
                        }
                    }
                },
                Event::Comment(_) | Event::Decl(_) | Event::PI(_) => {}
            }
        }
    }
}

/// Streams the records of a document of any size and structure. Other elements stay in memory, within the limits.
pub struct Records<R> {
    reader: Reader<R>,
    open: Vec<Element>,
    /// The byte and part counts at the start of each open element, restored when it is returned as a record.
    saved_counters: Vec<(usize, usize)>,
    root: Option<Element>,
    has_root: bool,
}

impl<R: BufRead> Records<R> {
    /// A reader of UTF-8.
    pub fn new(input: R) -> Self {
        Self { reader: Reader::new(input), open: Vec::new(), saved_counters: Vec::new(), root: None, has_root: false }
    }

    /// Returns the current line number.
    pub fn line(&self) -> u64 {
        self.reader.line()
    }

    /// Returns the next complete element that `is_record` accepts.
    pub fn next(&mut self, is_record: impl Fn(&Element) -> bool) -> Result<Option<Element>, Malformed> {
        loop {
            if self.has_root && self.open.is_empty() {
                return self.reader.finish().map(|()| None);
            }
            let (mut outside, counters) = (String::new(), (self.reader.events.get_ref().bytes_read, self.reader.parts));
            let text = self.open.last_mut().map_or(&mut outside, |open| &mut open.text);
            if let Some(child) = self.reader.next_child(text)? {
                if text.len() > MAX_RECORD_BYTES {
                    return Err(Malformed::at(self.line(), "there is too much text between the records"));
                }
                self.has_root = true;
                self.open.push(child);
                self.saved_counters.push(counters);
                continue;
            }
            let Some((mut closed, counters)) = self.open.pop().zip(self.saved_counters.pop()) else { return Ok(None) };
            closed.close(0);
            match self.open.last_mut() {
                _ if is_record(&closed) => {
                    (self.reader.events.get_mut().bytes_read, self.reader.parts) = counters;
                    return Ok(Some(closed));
                }
                Some(parent) => parent.children.push(closed),
                None => self.root = Some(closed),
            }
        }
    }

    /// Returns the root element without its records. Call after the last record.
    pub fn remainder(self) -> Option<Element> {
        self.root
    }
}

/// Replaces the characters in `text` that XML forbids with spaces.
pub fn sanitize_text(text: &str) -> std::borrow::Cow<'_, str> {
    let is_illegal = |c: char| (c < ' ' && !c.is_ascii_whitespace()) || matches!(c, '\u{c}' | '\u{fffe}' | '\u{ffff}');
    if text.contains(is_illegal) { text.replace(is_illegal, " ").into() } else { text.into() }
}

/// Parses a reference such as `#55357` or `#xD83D` to a UTF-16 surrogate. XML forbids these, but Java writes them.
fn parse_surrogate(reference: &str) -> Option<u16> {
    let number = reference.strip_prefix('#')?;
    let unit = number.strip_prefix('x').map_or_else(|| number.parse(), |digits| u16::from_str_radix(digits, 16));
    unit.ok().filter(|unit| (0xd800..0xe000).contains(unit))
}

/// Describes `error`, using its source for the cause. Omits the tags and entities that `quick_xml` quotes, because
/// after an unescaped `<` or `&` they can be a person's address or name.
fn describe_xml_error(error: quick_xml::Error) -> String {
    use IllFormedError::{MismatchedEndTag, MissingEndTag, UnclosedReference, UnmatchedEndTag};
    use quick_xml::Error::{Encoding, Escape, IllFormed, Io};
    match &error {
        Io(cause) => cause.to_string(),
        Encoding(_) => "the text is not UTF-8".into(),
        Escape(_) | IllFormed(UnclosedReference) => UNESCAPED_AMPERSAND.into(),
        IllFormed(MismatchedEndTag { .. } | MissingEndTag(_) | UnmatchedEndTag(_)) => {
            "bad XML: an end tag does not match its start tag; in a value, write < as &lt;".into()
        }
        _ => format!("bad XML: {}", std::error::Error::source(&error).unwrap_or(&error)),
    }
}

fn parse_start_tag(start: &BytesStart) -> Result<Element, quick_xml::Error> {
    let mut element = Element { name: start.local_name().into_inner().to_owned(), ..Element::default() };
    for attribute in start.attributes() {
        let attribute = attribute?;
        let value = attribute.normalized_value(XmlVersion::Implicit1_0)?;
        element.attributes.push((attribute.key.0.to_owned(), value.into_owned()));
    }
    Ok(element)
}

/// Counts lines, and enforces `MAX_RECORD_BYTES` before a record is fully in memory.
struct CountingReader<R> {
    input: R,
    line: u64,
    bytes_read: usize,
}

impl<R: BufRead> BufRead for CountingReader<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.bytes_read > MAX_RECORD_BYTES {
            return Err(io::Error::other(format!("one record is larger than {} MiB", MAX_RECORD_BYTES >> 20)));
        }
        self.input.fill_buf()
    }

    fn consume(&mut self, amount: usize) {
        if amount > 0
            && let Ok(buffered) = self.input.fill_buf()
        {
            self.line += buffered[..amount].iter().filter(|&&byte| byte == b'\n').count() as u64;
        }
        self.bytes_read += amount;
        self.input.consume(amount);
    }
}

impl<R: BufRead> Read for CountingReader<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let amount = self.fill_buf()?.read(into)?;
        self.consume(amount);
        Ok(amount)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_split_by_entities_and_cdata_reads_whole() {
        let root =
            Element::parse("<n:a k='x &amp; y'><B> Ash &amp; Oak&#233; <![CDATA[<1>]]>\n</B><c/></n:a>").unwrap();
        assert_eq!((root.name.as_str(), root.attribute("k")), ("a", Some("x & y")));
        assert_eq!(root.text_of("b"), "Ash & Oaké <1>");
        assert_eq!(root.children.len(), 2);
    }

    #[test]
    fn an_element_of_another_namespace_does_not_shadow_one_of_its_parents() {
        let root = Element::parse("<a xmlns:x='urn:x'><x:id>1</x:id><id>2</id><x:only>3</x:only></a>").unwrap();
        assert_eq!((root.text_of("id"), root.text_of("only"), root.children.len()), ("2", "3", 2));
    }

    #[test]
    fn a_declared_encoding_is_honoured() {
        use crate::formats::text;
        let latin1 = b"<?xml version='1.0' encoding = \"ISO-8859-1\"?><a>Mu\xf1oz</a>";
        let mut streamed = String::new();
        text::decoding(&latin1[..], text::Charset::default()).read_to_string(&mut streamed).unwrap();
        for decoded in [streamed, text::decode(latin1).unwrap().into_owned()] {
            assert_eq!(Element::parse(&decoded).unwrap().text, "Muñoz");
        }
    }

    #[test]
    fn broken_documents_are_refused_with_line_and_cause() {
        let deep = "<a>".repeat(MAX_DEPTH + 1);
        for (text, expected) in [
            ("<a>\n<b>", "line 2: the XML ends before"),
            ("<!DOCTYPE a [<!ENTITY e 'x'>]><a>&e;</a>", "DOCTYPE"),
            ("<a>\n\n&nope;</a>", "line 3: an & starts no known"),
            ("<a/><b/>", "another element follows the root"),
            ("<a>Imke <imke@example.com></a>", "an end tag does not match"),
            ("<a>Ash & Oak</a>", "write it as &amp;"),
            ("<a b='1' b='2'/>", "duplicated attribute"),
            ("<a><!-- open", "comment not closed"),
            ("plain words", "outside any XML element"),
            (deep.as_str(), "nested more than"),
        ] {
            let error = Element::parse(text).unwrap_err().to_string();
            assert!(error.contains(expected) && !error.contains("imke"), "{text}: {error}");
        }
    }
}
