//! Parses and evaluates the expression in the last column of an attribute rule.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::{Domain, TaggedRecord, dn};

const MAX_DEPTH: usize = 32;
const MAX_VALUES: usize = 1000;

/// A parse error: the offending slice of the line, and a message.
pub type ParseError<'a> = (&'a str, String);

/// `None` if the record lacks the tag; an empty list if the tag is present but empty.
type Values = Option<Vec<Vec<u8>>>;

pub enum Expression {
    Tag(String),
    Literal(String),
    Join(Vec<Self>),
    Either(Vec<Self>),
    Call(Function, Box<Self>),
}

pub enum Function {
    ToLower,
    ToUpper,
    Trunc(String),
    TruncLeft(String),
    TruncRight(String),
    DnConvert,
    ToBase64,
    FromBase64,
}

struct Parser<'a, 'b> {
    rest: &'a str,
    tags: &'b [&'b str],
}

impl<'a> Parser<'a, '_> {
    fn consume_symbol(&mut self, symbol: char) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(symbol).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, symbol: char) -> Result<(), ParseError<'a>> {
        if self.consume_symbol(symbol) { Ok(()) } else { Err((self.rest, format!("expected `{symbol}`"))) }
    }

    fn parse_alternatives(&mut self, depth: usize) -> Result<Expression, ParseError<'a>> {
        let mut choices = Vec::new();
        while choices.is_empty() || self.consume_symbol('|') {
            let mut terms = vec![self.parse_term(depth)?];
            while self.consume_symbol('+') {
                terms.push(self.parse_term(depth)?);
            }
            choices.push(if terms.len() == 1 { terms.remove(0) } else { Expression::Join(terms) });
        }
        Ok(if choices.len() == 1 { choices.remove(0) } else { Expression::Either(choices) })
    }

    fn parse_literal(&mut self) -> Result<Option<String>, ParseError<'a>> {
        let start = self.rest.trim_start();
        let Some(quote) = ['"', '\''].into_iter().find(|&quote| self.consume_symbol(quote)) else { return Ok(None) };
        let (text, rest) = self.rest.split_once(quote).ok_or((start, "this quote is never closed".into()))?;
        self.rest = rest;
        Ok(Some(text.to_owned()))
    }

    fn parse_term(&mut self, depth: usize) -> Result<Expression, ParseError<'a>> {
        if depth > MAX_DEPTH {
            return Err((self.rest, format!("brackets nest more than {MAX_DEPTH} deep")));
        }
        if let Some(text) = self.parse_literal()? {
            return Ok(Expression::Literal(text));
        }
        if self.consume_symbol('(') {
            let inner = self.parse_alternatives(depth + 1)?;
            return self.expect(')').map(|()| inner);
        }
        let end = self.rest.find(|c: char| c.is_whitespace() || "()+|,:'\"".contains(c)).unwrap_or(self.rest.len());
        let name;
        (name, self.rest) = self.rest.split_at(end);
        if name.is_empty() {
            Err((name, "expected a tag, a quoted string or a function".into()))
        } else if self.consume_symbol('(') {
            self.call(name, depth)
        } else if self.tags.iter().any(|tag| tag.eq_ignore_ascii_case(name)) {
            Ok(Expression::Tag(name.to_owned()))
        } else {
            Err((name, format!("`{name}` is not among this rule's source tags")))
        }
    }

    fn call(&mut self, name: &'a str, depth: usize) -> Result<Expression, ParseError<'a>> {
        let argument = self.parse_alternatives(depth + 1)?;
        let function = match name.to_ascii_lowercase().as_str() {
            "tolower" => Function::ToLower,
            "toupper" => Function::ToUpper,
            "trunc" => Function::Trunc(self.parse_separator()?),
            "truncl" => Function::TruncLeft(self.parse_separator()?),
            "truncr" => Function::TruncRight(self.parse_separator()?),
            "dnconvert" => Function::DnConvert,
            "bin2b64" => Function::ToBase64,
            "b642bin" => Function::FromBase64,
            other if other.starts_with("plugin#") => return Err((name, "Java plug-ins cannot be run".into())),
            _ => {
                let known = "tolower, toupper, trunc, truncl, truncr, dnconvert, bin2b64 or b642bin";
                return Err((name, format!("unknown function `{name}`, expected {known}")));
            }
        };
        self.expect(')').map(|()| Expression::Call(function, Box::new(argument)))
    }

    fn parse_separator(&mut self) -> Result<String, ParseError<'a>> {
        self.expect(',')?;
        let start = self.rest.trim_start();
        self.parse_literal()?
            .filter(|text| !text.is_empty())
            .ok_or((start, "expected a quoted character such as '@'".into()))
    }
}

impl Expression {
    /// Parses `text` as an expression that may reference only `tags`.
    pub fn parse<'a>(text: &'a str, tags: &[&str]) -> Result<Self, ParseError<'a>> {
        let mut parser = Parser { rest: text, tags };
        let expression = parser.parse_alternatives(0)?;
        if parser.rest.is_empty() { Ok(expression) } else { Err((parser.rest, "expected `+`, `|` or the end".into())) }
    }

    pub fn evaluate(&self, record: &TaggedRecord, domains: &[Domain]) -> Result<Values, &'static str> {
        let mut values = match self {
            Self::Tag(tag) => record.get(tag).map(|_| record.all(tag).map(Into::into).collect()),
            Self::Literal(text) => Some(vec![text.clone().into()]),
            Self::Join(terms) => join(terms, record, domains)?,
            Self::Either(choices) => {
                let mut found = None;
                for choice in choices {
                    found = choice.evaluate(record, domains)?.or(found);
                    if found.as_ref().is_some_and(|values| !values.is_empty()) {
                        break;
                    }
                }
                found
            }
            Self::Call(function, argument) => {
                let call = |values: Vec<_>| values.into_iter().map(|value| function.call(value, domains)).collect();
                argument.evaluate(record, domains)?.map(call).transpose()?
            }
        };
        values.iter_mut().for_each(|values| values.retain(|value| !value.is_empty()));
        Ok(values)
    }
}

/// Concatenates `terms`. Returns `None` if any is absent, and no value if all non-literal terms are empty.
fn join(terms: &[Expression], record: &TaggedRecord, domains: &[Domain]) -> Result<Values, &'static str> {
    let (mut joined, mut has_gap, mut has_data) = (vec![Vec::new()], false, false);
    for term in terms {
        let Some(values) = term.evaluate(record, domains)? else { return Ok(None) };
        if !matches!(term, Expression::Literal(_)) {
            has_gap |= values.is_empty();
            has_data |= !values.is_empty();
        }
        if joined.len() * values.len() > MAX_VALUES {
            return Err("`+` gives more than 1,000 values");
        }
        if !values.is_empty() {
            joined = joined.iter().flat_map(|start| values.iter().map(move |end| [&start[..], end].concat())).collect();
        }
    }
    Ok(Some(match (has_gap, has_data) {
        (false, _) => joined,
        (true, true) => joined.iter().map(|value| value.trim_ascii().to_vec()).collect(),
        (true, false) => Vec::new(),
    }))
}

impl Function {
    fn call(&self, value: Vec<u8>, domains: &[Domain]) -> Result<Vec<u8>, &'static str> {
        let text = str::from_utf8(&value).map_err(|_| "a text function was given binary data");
        Ok(match self {
            Self::ToLower => text?.to_lowercase().into(),
            Self::ToUpper => text?.to_uppercase().into(),
            Self::Trunc(separator) => text?.split_once(separator).map_or(text?, |(before, _)| before).into(),
            Self::TruncLeft(separator) => text?.split_once(separator).map_or(text?, |(_, after)| after).into(),
            Self::TruncRight(separator) => text?.rsplit_once(separator).map_or(text?, |(before, _)| before).into(),
            Self::DnConvert => {
                let name = text?;
                let moves =
                    domains.iter().filter_map(|domain| Some((dn::strip_container(name, &domain.source)?, domain)));
                match moves.min_by_key(|(parts, _)| parts.len()) {
                    Some((parts, domain)) => [&parts[..], &[&domain.destination]].concat().join(",").into(),
                    None => name.into(),
                }
            }
            Self::ToBase64 => BASE64_STANDARD.encode(&value).into(),
            Self::FromBase64 => BASE64_STANDARD.decode(&value).map_err(|_| "b642bin was not given base64")?,
        })
    }
}
