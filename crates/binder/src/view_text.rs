//! A view's query as text that means the same whichever database is current.

use nyala_catalog::{EXPANDS_NESTED_PROPERTY, Table, TableKind};
use nyala_syntax::ast::{Ident, Position};
use nyala_syntax::quote_name;

use crate::Binder;
use crate::scope::Names;

impl Binder<'_> {
    /// As it was written, with the database before the name of each table and user's function. Empty for
    /// a stored table.
    pub fn qualified_text(mut self, view: &Table) -> String {
        let TableKind::View { sql, database } = &view.kind else { return String::new() };
        self.names = Names::new(database, view.is_enabled(EXPANDS_NESTED_PROPERTY));
        if let Ok(query) = nyala_syntax::parse_query(sql) {
            // A view that has lost a table is shown too. Its text still fails at that table.
            self.query(&query, crate::query::Ordered::No).ok();
        }
        let (prefix, mut text) = (format!("{}.", quote_name(database)), String::new());
        for (line, characters) in (1..).zip(sql.split_inclusive('\n')) {
            for (column, character) in (1..).zip(characters.chars()) {
                if self.unqualified_tables.contains(&Position { line, column }) {
                    text.push_str(&prefix);
                }
                text.push(character);
            }
        }
        text
    }

    pub(crate) fn note_unqualified(&mut self, table: &Ident) {
        if self.open_views.is_empty() && self.open_functions.is_empty() {
            self.unqualified_tables.insert(table.at);
        }
    }
}
