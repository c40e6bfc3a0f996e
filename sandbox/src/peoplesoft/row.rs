//! One row of a rowset, with the rows below it.

/// A row.
#[derive(Clone, Debug, Default)]
pub struct Row {
    /// The record's name.
    pub record: String,
    /// Its fields, in order.
    pub fields: Vec<(String, String)>,
    /// The `AUDIT_ACTN` of the PSCAMA after it.
    pub action: String,
    /// The rows below it.
    pub children: Vec<Row>,
}

impl Row {
    /// A row of any record, with a blank action.
    pub fn new(record: &str, fields: &[(&str, &str)]) -> Self {
        let fields = fields.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        Self { record: record.into(), fields, ..Self::default() }
    }

    /// The same row with an audit action.
    pub fn with_action(self, action: &str) -> Self {
        Self { action: action.into(), ..self }
    }

    /// The same row with further rows below it.
    pub fn with_children(mut self, children: impl IntoIterator<Item = Self>) -> Self {
        self.children.extend(children);
        self
    }

    /// A field's value; blank if it is absent.
    pub fn get(&self, field: &str) -> &str {
        self.fields.iter().find(|(name, _)| name == field).map_or("", |(_, value)| value)
    }

    /// A person with primary names, each given as action, date and last name.
    pub fn person(id: &str, names: &[(&str, &str, &str)]) -> Self {
        let key = [("EMPLID", id), ("NAME_TYPE", "PRI")];
        let names = names.iter().map(|&(action, date, name)| {
            Self::new("NAMES", &[key[0], key[1], ("EFFDT", date), ("LAST_NAME", name)]).with_action(action)
        });
        Self::new("PERSON", &key[..1]).with_children([Self::new("NAME_TYPE_VW", &key).with_children(names)])
    }

    /// An assignment with jobs, each given as action, date, sequence and department.
    pub fn assignment(id: &str, number: &str, jobs: &[(&str, &str, &str, &str)]) -> Self {
        let key = [("EMPLID", id), ("EMPL_RCD", number)];
        Self::new("PER_ORG_ASGN", &key).with_children(jobs.iter().map(|&(action, date, sequence, department)| {
            Self::new("JOB", &[key[0], key[1], ("EFFDT", date), ("EFFSEQ", sequence), ("DEPTID", department)])
                .with_action(action)
        }))
    }

    /// A person's profile with items, each given as action, date, content type, item and qualifier.
    pub fn profile(id: &str, items: &[(&str, &str, &str, &str, &str)]) -> Self {
        let profile = format!("P{id}");
        let items = items.iter().map(|&(action, date, content, item, qualifier)| {
            let number =
                [content, item, qualifier].concat().bytes().fold(0u32, |sum, b| sum.wrapping_mul(31) ^ u32::from(b));
            let fields = [
                ("JPM_PROFILE_ID", &*profile),
                ("JPM_CAT_TYPE", content),
                ("JPM_CAT_ITEM_ID", item),
                ("JPM_CAT_ITEM_QUAL", qualifier),
                ("JPM_CAT_ITEM_QUAL2", ""),
                ("EFFDT", date),
                ("JPM_ITEM_KEY_ID", &number.to_string()),
            ];
            Self::new("JPM_JP_ITEMS", &fields).with_action(action)
        });
        Self::new("JPM_PROFILE", &[("JPM_PROFILE_ID", &profile), ("JPM_PROFILE_USAGE", "P"), ("EMPLID", id)])
            .with_children(items)
    }
}
