//! The paged search for every person's entry.

use std::ops::ControlFlow;

use ldap3::adapters::{Adapter, EntriesOnly, PagedResults};
use ldap3::{ResultEntry, Scope};
use tieline_shared::hr::directory::attribute::canonicalize_name;
use tieline_shared::runtime::Result;

use super::ReconcileError;
use super::summary::{EntrySummary, Summarizer};
use crate::entry::Entry;
use crate::server::{Server, convert_ldap_error, convert_result_code, result_code};
use crate::settings::Directory;

const PAGE_ENTRIES: i32 = 500;

/// Summarizes each entry that has a number or is a person. Fails unless every entry with a number was read.
pub async fn read_entries(
    server: &Server,
    directory: &Directory,
    summarizer: &Summarizer<'_>,
) -> Result<Vec<EntrySummary>> {
    let summarize =
        |entry: Entry| (!directory.rules.mapping.excludes(&entry.dn)).then(|| summarizer.summarize_entry(entry));
    let mut entries: Vec<EntrySummary> = Vec::new();
    if search_people(server, directory, &summarizer.attribute_names, |entry| entries.extend(summarize(entry))).await? {
        return Ok(entries);
    }
    // This scan splits its search to stay under the size limit, but finds only the entries that have a number.
    entries.retain(|entry| entry.people.is_empty());
    let scan = server.scan(directory, |entry| {
        entries.extend(summarize(entry));
        ControlFlow::Continue(())
    });
    if scan.await? { Ok(entries) } else { Err(ReconcileError::SizeLimit.into()) }
}

/// Returns `false` if the server's size limit truncated the result.
async fn search_people(
    server: &Server,
    directory: &Directory,
    attribute_names: &[String],
    mut visit: impl FnMut(Entry),
) -> Result<bool> {
    let filter = format!("(|({}=*)(objectClass=person))", directory.match_attribute);
    for base in &directory.bases {
        let adapters: Vec<Box<dyn Adapter<_, _>>> =
            vec![Box::new(EntriesOnly::new()), Box::new(PagedResults::new(PAGE_ENTRIES))];
        let mut ldap = server.ldap();
        let search = ldap.streaming_search_with(adapters, base, Scope::Subtree, &filter, attribute_names.to_vec());
        let mut search = search.await.map_err(convert_ldap_error)?;
        while let Some(found) = search.next().await.map_err(convert_ldap_error)? {
            visit(parse_entry(found).ok_or(ReconcileError::MalformedEntry)?);
        }
        match search.finish().await.rc {
            result_code::SIZE_LIMIT => return Ok(false),
            code => convert_result_code(code)?,
        }
    }
    Ok(true)
}

/// Moves the values out of the response, without the two hash maps that `ldap3::SearchEntry` builds for each entry.
fn parse_entry(found: ResultEntry) -> Option<Entry> {
    let [dn, attributes] = <[_; 2]>::try_from(found.0.expect_constructed()?).ok()?;
    let mut entry = Entry { dn: String::from_utf8(dn.expect_primitive()?).ok()?, attributes: Default::default() };
    for attribute in attributes.expect_constructed()? {
        let [name, values] = <[_; 2]>::try_from(attribute.expect_constructed()?).ok()?;
        let name = canonicalize_name(str::from_utf8(&name.expect_primitive()?).ok()?);
        let values = values.expect_constructed()?.into_iter().filter_map(|value| value.expect_primitive());
        entry.attributes.insert(name, values.collect());
    }
    Some(entry)
}
