//! The sections and columns of a mapping file.

use super::expression::{Expression, ParseError};
use super::{Domain, Mapping, NamePart, Rule, attribute, dn};
use crate::formats::Malformed;
use crate::formats::text::lines;
use crate::hr::directory::dat::is_tag;

#[derive(Clone, Copy)]
enum Section {
    Domains,
    ExcludedDomains,
    Attributes,
    ExcludedAttributes,
}

#[derive(Default)]
struct MappingBuilder {
    mapping: Mapping,
    section: Option<Section>,
    excluded_attributes: Vec<String>,
    /// The line and column of the DN template.
    template_at: Option<(u64, usize)>,
}

pub fn parse(text: &str) -> Result<Mapping, Vec<Malformed>> {
    let (mut builder, mut errors) = (MappingBuilder::default(), Vec::new());
    let error = |line, column, cause| Malformed::at(line, format!("column {column}: {cause}"));
    for (line, number) in lines(text.trim_start_matches('\u{feff}')).zip(1..) {
        if let Err((fragment, cause)) = builder.parse_line(line, number) {
            errors.push(error(number, compute_column(fragment, line), cause));
        }
    }
    let MappingBuilder { mut mapping, excluded_attributes, template_at, .. } = builder;
    let is_excluded = |name: &String| excluded_attributes.iter().any(|excluded| excluded.eq_ignore_ascii_case(name));
    mapping.rules.retain(|rule| !is_excluded(&rule.target) && !rule.tags.iter().any(is_excluded));
    // Return before the completeness checks: an invalid line may be the rule that appears to be missing.
    if !errors.is_empty() {
        return Err(errors);
    }
    let Some((line, column)) = template_at else {
        return Err(vec![Malformed::new("DomainRules needs a rule `NONLDAP:container:DN template`")]);
    };
    for part in &mapping.template {
        if let NamePart::Value(name) = part
            && !mapping.rules.iter().any(|rule| rule.target.eq_ignore_ascii_case(name))
        {
            errors.push(error(line, column, format!("no attribute rule sets the naming attribute `{name}`")));
        }
    }
    if errors.is_empty() { Ok(mapping) } else { Err(errors) }
}

/// Returns the 1-based character column at which the slice `part` starts in `line`.
fn compute_column(part: &str, line: &str) -> usize {
    let offset = part.as_ptr().addr().saturating_sub(line.as_ptr().addr());
    line.char_indices().take_while(|(at, _)| *at < offset).count() + 1
}

fn check<'a>(text: &'a str, is_valid: bool, expected: &str) -> Result<&'a str, ParseError<'a>> {
    if is_valid { Ok(text) } else { Err((text, format!("expected {expected}"))) }
}

fn parse_container(text: &str) -> Result<String, ParseError<'_>> {
    check(text, dn::is_valid(text), "a DN such as ou=people,dc=example,dc=com")
        .map(|text| dn::split_rdns(text).join(","))
}

impl MappingBuilder {
    fn parse_line<'a>(&mut self, line: &'a str, number: u64) -> Result<(), ParseError<'a>> {
        let text = line.trim();
        match (text.to_ascii_lowercase().as_str(), self.section) {
            ("domainrules", _) => self.section = Some(Section::Domains),
            ("domainexclusionlist", _) => self.section = Some(Section::ExcludedDomains),
            ("attributerules", _) => self.section = Some(Section::Attributes),
            ("attributeexclusionlist", _) => self.section = Some(Section::ExcludedAttributes),
            // Ignore `###`: it ends a section, but so does the next heading, and it is also used as a comment divider.
            _ if text.is_empty() || text.starts_with('#') => {}
            (_, None) => return Err((text, "expected the heading DomainRules or AttributeRules".into())),
            (_, Some(Section::Domains)) => self.parse_domain(line, number)?,
            (_, Some(Section::ExcludedDomains)) => self.mapping.excluded.push(parse_container(text)?),
            (_, Some(Section::Attributes)) => self.mapping.rules.push(parse_rule(text, number)?),
            (_, Some(Section::ExcludedAttributes)) => {
                self.excluded_attributes
                    .push(check(text, attribute::is_valid_name(text), "one attribute's name")?.into());
            }
        }
        Ok(())
    }

    fn parse_domain<'a>(&mut self, line: &'a str, number: u64) -> Result<(), ParseError<'a>> {
        let (source, destination, template) = match line.split(':').map(str::trim).collect::<Vec<_>>()[..] {
            [source, destination] => (source, destination, &line[line.len()..]),
            [source, destination, template] => (source, destination, template),
            _ => return Err((line, "expected `source:container:DN template`".into())),
        };
        let destination = parse_container(destination)?;
        if !source.eq_ignore_ascii_case("NONLDAP") {
            self.mapping.domains.push(Domain { source: parse_container(source)?, destination });
            return Ok(());
        }
        if self.template_at.replace((number, compute_column(template, line))).is_some() {
            return Err((source, "a second NONLDAP rule could never apply".into()));
        }
        check(template, template.contains('%') && dn::is_valid(template), "a template such as uid=%,dc=example")?;
        self.mapping.template = dn::split_rdns(template).into_iter().map(parse_name_part).collect::<Result<_, _>>()?;
        let is_inside = dn::strip_container(template, &destination).is_some_and(|parts| !parts.is_empty());
        check(template, is_inside, &format!("a template that ends with its container, {destination}"))?;
        self.mapping.container = destination;
        Ok(())
    }
}

fn parse_name_part(part: &str) -> Result<NamePart, ParseError<'_>> {
    match part.split_once('=').map(|(name, value)| (name.trim(), value.trim())) {
        Some((name, "%")) => Ok(NamePart::Value(name.to_owned())),
        Some((_, value)) if value.contains('%') => {
            Err((value, "`%` must be the whole value, with a comma after it".into()))
        }
        _ => Ok(NamePart::Fixed(part.to_owned())),
    }
}

fn parse_rule(text: &str, line: u64) -> Result<Rule, ParseError<'_>> {
    let end = &text[text.len()..];
    let mut columns: Vec<&str> = text.splitn(8, ':').map(str::trim).collect();
    if columns.len() == 7 {
        columns.push(end);
    }
    let [sources, required, _, _, target, _, class, expression] = columns[..] else {
        return Err((end, format!("a rule has 7 or 8 fields between colons, and this one has {}", columns.len())));
    };
    let tags = sources.split(',').map(str::trim).filter(|_| !sources.is_empty());
    let tags: Vec<&str> = tags.map(|tag| check(tag, is_tag(tag), "a tag")).collect::<Result<_, _>>()?;
    check(required, required.bytes().all(|byte| byte.is_ascii_digit()), "a number or a blank")?;
    let target = if target.is_empty() && tags.len() == 1 { tags[0] } else { target };
    check(target, attribute::is_valid_name(target), "the destination attribute in the fifth field")?;
    check(class, class.is_empty() || attribute::is_valid_name(class), "an object class in the seventh field")?;
    let expression = match (expression, &tags[..]) {
        ("", [tag]) => Expression::Tag((*tag).to_owned()),
        ("", _) => return Err((expression, "a rule without exactly one tag needs an expression".into())),
        _ => Expression::parse(expression, &tags)?,
    };
    Ok(Rule {
        line,
        tags: tags.into_iter().map(Into::into).collect(),
        is_required: required.bytes().any(|digit| digit != b'0'),
        target: target.to_owned(),
        class: (!class.is_empty()).then(|| class.to_owned()),
        expression,
    })
}
