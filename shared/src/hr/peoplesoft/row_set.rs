//! Applies audit actions to stored rows, in time linear in the number of rows and changes.

use std::collections::{HashMap, HashSet};

use super::{Action, Row, Rules};

/// The field that distinguishes profile items with the same keys and date.
pub(super) const ITEM_ID: &str = "JPM_ITEM_KEY_ID";

/// Sibling rows, indexed by [`Rules::get_identity`].
pub(super) struct RowSet<'a> {
    rules: &'a Rules,
    /// `None` is a removed row, so that indexes stay valid.
    nodes: Vec<Option<Node<'a>>>,
    indexes: HashMap<String, usize>,
}

struct Node<'a> {
    row: Row,
    /// The children of `row`, which move here when a change first refers to them.
    children: Option<RowSet<'a>>,
}

impl Node<'_> {
    fn into_row(self) -> Row {
        match self.children {
            Some(children) => Row { children: children.into_rows(), ..self.row },
            None => self.row,
        }
    }
}

impl<'a> RowSet<'a> {
    /// Indexes `rows`. Of rows with the same identity, which a change of `keys` can produce, the last is kept.
    pub fn new(rules: &'a Rules, rows: Vec<Row>) -> Self {
        let mut set = Self { rules, nodes: Vec::with_capacity(rows.len()), indexes: HashMap::new() };
        rows.into_iter().for_each(|row| set.insert(row));
        set
    }

    pub fn into_rows(self) -> Vec<Row> {
        self.nodes.into_iter().flatten().map(Node::into_row).collect()
    }

    /// Adds `row` with its children, replacing any row with the same identity.
    pub fn insert(&mut self, row: Row) {
        self.nodes.push(None);
        self.store(self.nodes.len() - 1, Node { row, children: None });
    }

    pub fn contains(&self, row: &Row) -> bool {
        self.indexes.contains_key(&self.rules.get_identity(row))
    }

    /// Removes the row with the identity of `row`.
    pub fn remove(&mut self, row: &Row) -> Option<Row> {
        let index = *self.indexes.get(&self.rules.get_identity(row))?;
        self.take(index).map(Node::into_row)
    }

    /// Applies the audit actions of `changes`, which are the sibling rows of one transaction.
    pub fn apply(&mut self, changes: &[Row]) {
        let rules = self.rules;
        // Remove rows with old keys first, so that two rows can swap dates.
        let mut moved_rows = Vec::new();
        for change in changes.iter().filter(|change| change.action == Action::K) {
            let mut old = self.remove(change).unwrap_or_else(|| change.copy_without_children(Action::K));
            let removals = change.children.iter().filter(|child| matches!(child.action, Action::K | Action::D));
            let removals: HashSet<String> = removals.map(|child| rules.get_identity(child)).collect();
            old.children.retain(|child| !removals.contains(&rules.get_identity(child)));
            moved_rows.push(old);
        }
        for change in changes.iter().filter(|change| !matches!(change.action, Action::K | Action::O)) {
            let found = self.find(change, changes).and_then(|index| Some((index, self.take(index)?)));
            if change.action == Action::D {
                continue;
            }
            let (index, mut node) = found.unwrap_or_else(|| {
                self.nodes.push(None);
                (self.nodes.len() - 1, Node { row: change.copy_without_children(Action::Blank), children: None })
            });
            merge_fields(&mut node.row, change);
            let moved_index = (change.action == Action::N)
                .then(|| moved_rows.iter().position(|old| old.record == change.record))
                .flatten();
            if moved_index.is_some() || !change.children.is_empty() {
                let children =
                    node.children.get_or_insert_with(|| Self::new(rules, std::mem::take(&mut node.row.children)));
                if let Some(mut old) = moved_index.map(|index| moved_rows.remove(index)) {
                    copy_parent_keys(rules, &mut old.children, change);
                    children.apply(&old.children);
                }
                children.apply(&change.children);
            }
            self.store(index, node);
        }
    }

    fn take(&mut self, index: usize) -> Option<Node<'a>> {
        self.nodes[index].take().inspect(|node| {
            self.indexes.remove(&self.rules.get_identity(&node.row));
        })
    }

    fn store(&mut self, index: usize, node: Node<'a>) {
        if let Some(replaced_index) = self.indexes.insert(self.rules.get_identity(&node.row), index) {
            self.nodes[replaced_index] = None;
        }
        self.nodes[index] = Some(node);
    }

    /// Returns the index of the row that `change` refers to. `siblings` are the rows received with it.
    fn find(&self, change: &Row, siblings: &[Row]) -> Option<usize> {
        let get_index = |row: &Row| self.indexes.get(&self.rules.get_identity(row)).copied();
        let find_unique = |is_match: &dyn Fn(usize, &Row) -> bool| {
            let mut matches = (0..self.nodes.len()).filter(|&index| {
                self.nodes[index].as_ref().is_some_and(|it| it.row.record == change.record && is_match(index, &it.row))
            });
            matches.next().filter(|_| matches.next().is_none())
        };
        get_index(change).or_else(|| match change.action {
            Action::C if !change.get(ITEM_ID).is_empty() => {
                find_unique(&|_, row| row.get(ITEM_ID) == change.get(ITEM_ID))
            }
            Action::C if !self.rules.keys.contains_key(&change.record) => {
                find_unique(&|_, row| change.fields.iter().all(|field| field.2 || row.get(&field.0) == field.1))
                    .or_else(|| {
                        let originals = siblings.iter().filter(|sibling| sibling.action == Action::O);
                        let originals: HashSet<usize> = originals.filter_map(get_index).collect();
                        find_unique(&|index, _| originals.contains(&index))
                    })
                    .or_else(|| find_unique(&|_, _| true))
            }
            _ => None,
        })
    }
}

/// Copies the keys of `parent` to its descendant `rows`, which repeat them.
fn copy_parent_keys(rules: &Rules, rows: &mut [Row], parent: &Row) {
    for row in rows {
        for field in &mut row.fields {
            if rules.is_key(&parent.record, &field.0) && !parent.get(&field.0).is_empty() {
                field.1 = parent.get(&field.0).into();
            }
        }
        copy_parent_keys(rules, &mut row.children, parent);
    }
}

/// Merges `change` into `row`. Omitted fields are kept, and an unchanged row clears no field.
fn merge_fields(row: &mut Row, change: &Row) {
    if matches!(change.action, Action::A | Action::N) {
        return row.fields.clone_from(&change.fields);
    }
    for new in change.fields.iter().filter(|new| change.action == Action::C || new.2 || !new.1.is_empty()) {
        match row.fields.iter_mut().find(|old| old.0 == new.0) {
            Some(old) => old.clone_from(new),
            None => row.fields.push(new.clone()),
        }
    }
}
