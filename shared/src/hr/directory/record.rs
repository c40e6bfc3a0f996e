use serde::{Deserialize, Serialize};

/// One person's tags and values, in order. An absent tag is unspecified; an empty tag means no value.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaggedRecord(pub Vec<(String, String)>);

impl TaggedRecord {
    /// Returns the first value of `tag`, matched case-insensitively.
    pub fn get(&self, tag: &str) -> Option<&str> {
        self.all(tag).next()
    }

    /// Every value of a tag.
    pub fn all<'a>(&'a self, tag: &str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |(name, _)| name.eq_ignore_ascii_case(tag)).map(|(_, value)| value.as_str())
    }
}

impl<T: Into<String>, V: Into<String>> FromIterator<(T, V)> for TaggedRecord {
    fn from_iter<I: IntoIterator<Item = (T, V)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(tag, value)| (tag.into(), value.into())).collect())
    }
}
