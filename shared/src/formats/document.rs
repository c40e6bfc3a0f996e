//! A common tree representation for JSON and XML messages.
//!
//! Oracle's services quote numbers in some releases only, and write a one-item list as a single object. Parsing JSON
//! into the same tree as XML normalizes these variants.

use jiter::{Jiter, JiterError, Peek};

use super::Malformed;
use super::xml::{Element, MAX_DEPTH, MAX_PARTS};

/// Limits memory use, because each array item gets a copy of the array's name.
const MAX_NAME_BYTES: usize = 200;

/// Returns whether `text` starts like XML.
pub fn is_xml(text: &str) -> bool {
    text.trim_start().starts_with('<')
}

/// Reads XML or JSON into a nameless element. Its children are the XML root, or the JSON object's members, or the
/// JSON array's items; an array inside becomes one child per item.
pub fn parse(text: &str) -> Result<Element, Malformed> {
    if is_xml(text) {
        return Ok(Element { children: vec![Element::parse(text)?], ..Element::default() });
    }
    if !text.trim_start().starts_with(['{', '[']) {
        return Err(Malformed::new(if text.trim().is_empty() { "it is empty" } else { "it is neither XML nor JSON" }));
    }
    let (mut json, mut children) = (Jiter::new(text.as_bytes()), Vec::new());
    let mut read = || {
        let first = json.peek()?;
        parse_json_value(&mut json, first, String::new(), &mut children, (0, &mut 0))?;
        Ok(json.finish()?)
    };
    read().map_err(|error| match error {
        ParseError::Syntax(error) => Malformed::new(format!("bad JSON: {}", error.description(&json))),
        ParseError::TooDeep => Malformed::new(format!("values are nested more than {MAX_DEPTH} deep")),
        ParseError::TooMany => Malformed::new(format!("it has more than {MAX_PARTS} values")),
        ParseError::LongName => Malformed::new(format!("a name is longer than {MAX_NAME_BYTES} bytes")),
    })?;
    Ok(match children.pop() {
        Some(object) if text.trim_start().starts_with('{') => object,
        last => Element { children: children.into_iter().chain(last).collect(), ..Element::default() },
    })
}

/// Returns the outermost element, including `element`, with a child named `member`. This skips envelopes.
pub fn find_parent<'a>(element: &'a Element, member: &str) -> Option<&'a Element> {
    find_parents(element, member).into_iter().next()
}

/// Returns all such elements, so that a caller that expects one message can reject several instead of losing some.
pub fn find_parents<'a>(element: &'a Element, member: &str) -> Vec<&'a Element> {
    match element.child(member) {
        Some(_) => vec![element],
        None => element.children.iter().flat_map(|child| find_parents(child, member)).collect(),
    }
}

enum ParseError {
    Syntax(JiterError),
    TooDeep,
    TooMany,
    LongName,
}

impl From<JiterError> for ParseError {
    fn from(error: JiterError) -> Self {
        Self::Syntax(error)
    }
}

/// Adds the value that begins with `first`, and counts it among the document's `parts`.
fn parse_json_value(
    json: &mut Jiter,
    first: Peek,
    name: String,
    into: &mut Vec<Element>,
    (depth, parts): (usize, &mut usize),
) -> Result<(), ParseError> {
    let mut element = Element { name, ..Element::default() };
    *parts += 1;
    match first {
        _ if *parts > MAX_PARTS => return Err(ParseError::TooMany),
        _ if element.name.len() > MAX_NAME_BYTES => return Err(ParseError::LongName),
        Peek::Array | Peek::Object if depth == MAX_DEPTH => return Err(ParseError::TooDeep),
        Peek::Array => {
            let mut item = json.known_array()?;
            while let Some(first) = item {
                parse_json_value(json, first, element.name.clone(), into, (depth + 1, parts))?;
                item = json.array_step()?;
            }
            return Ok(());
        }
        Peek::Object => {
            let mut member = json.known_object()?.map(String::from);
            while let Some(name) = member {
                let first = json.peek()?;
                parse_json_value(json, first, name, &mut element.children, (depth + 1, parts))?;
                member = json.next_key()?.map(String::from);
            }
        }
        Peek::String => element.text = json.known_str()?.trim().into(),
        Peek::Null => json.known_null()?,
        Peek::True | Peek::False => element.text = json.known_bool(first)?.to_string(),
        // Keep a number's original text: an amount of `12.50` must not reach a customer as `12.5`.
        _ => element.text = String::from_utf8_lossy(json.known_number_bytes(first)?).into(),
    }
    into.push(element);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_and_xml_forms_of_one_message_read_alike() {
        let json = r#"{"m":{"id":7,"due":12.50,"to":[{"kind":"SMS "},{"kind":null}]}}"#;
        let xml = "<m><id>7</id><due>12.50</due><to><kind>SMS </kind></to><to><kind/></to></m>";
        assert_eq!(parse(json).unwrap(), parse(xml).unwrap());
        assert_eq!(find_parent(&parse(json).unwrap(), "ID").unwrap().text_of("due"), "12.50");
    }

    #[test]
    fn a_top_level_array_gives_one_child_per_item() {
        let items = parse(r#"[{"a":1},{"a":2}]"#).unwrap().children;
        assert_eq!(items.iter().map(|item| item.text_of("a")).collect::<Vec<_>>(), ["1", "2"]);
    }
}
