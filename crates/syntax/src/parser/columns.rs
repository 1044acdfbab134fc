//! A table's columns and keys, with what Impala writes of them for Kudu.

use super::{Parser, Result};
use crate::ast::{Expr, Ident};
use crate::statement::{ColumnDefinition, ColumnOptions, ColumnSource, Constraint, CreateTable};

impl Parser<'_> {
    pub(super) fn columns_and_constraints(&mut self, table: &mut CreateTable) -> Result<()> {
        let mut columns = Vec::new();
        while columns.is_empty() || self.eat(",") {
            if !columns.is_empty() && (self.ahead(1).is("KEY") || self.sees_primary_key()) {
                table.constraints.push(self.constraint()?);
                continue;
            }
            let mut column = self.column_definition()?;
            if self.sees_primary_key() {
                let is_unique = self.primary_key()?;
                let (columns, references) = (vec![column.name.clone()], None);
                table.constraints.push(Constraint {
                    columns,
                    references,
                    enforced: false,
                    is_only_declared: false,
                    is_unique,
                });
                self.column_options(&mut column)?;
            }
            columns.push(column);
        }
        table.source = ColumnSource::List(columns);
        Ok(())
    }

    pub(super) fn sees_primary_key(&self) -> bool {
        self.peek().is("PRIMARY") && self.ahead(1).is("KEY")
            || self.peek().is("NON") && self.ahead(1).is("UNIQUE")
    }

    /// Says whether it is unique.
    fn primary_key(&mut self) -> Result<bool> {
        let is_unique = !self.eat_quietly(&["NON", "UNIQUE"]);
        self.expect("PRIMARY")?;
        self.expect("KEY").map(|()| is_unique)
    }

    pub(super) fn constraint(&mut self) -> Result<Constraint> {
        let is_foreign = self.eat_phrase(&["FOREIGN", "KEY"])?;
        let is_unique = !is_foreign && self.primary_key()?;
        let columns = self.parenthesized_list(Self::name)?;
        let mut references = None;
        if is_foreign {
            self.expect("REFERENCES")?;
            references = Some((self.path()?, self.parenthesized_list(Self::name)?));
        }
        let enabled = self.eat_choice(&[("DISABLE", false), ("ENABLE", true)]);
        let validated = self.eat_choice(&[("NOVALIDATE", false), ("VALIDATE", true)]);
        let relied = self.eat_choice(&[("RELY", false), ("NORELY", false)]);
        let [enforced, is_only_declared] =
            [true, false].map(|word| [enabled, validated, relied].contains(&Some(word)));
        Ok(Constraint { columns, references, enforced, is_only_declared, is_unique })
    }

    pub(super) fn column_definition(&mut self) -> Result<ColumnDefinition> {
        let (name, ty) = (self.name()?, self.data_type()?);
        let mut column =
            ColumnDefinition { name, ty, comment: None, options: ColumnOptions::default() };
        self.column_options(&mut column).map(|()| column)
    }

    /// They may come in any order.
    fn column_options(
        &mut self,
        ColumnDefinition { comment, options, .. }: &mut ColumnDefinition,
    ) -> Result<()> {
        loop {
            if comment.is_none() && self.sees("COMMENT") {
                *comment = self.comment()?;
            } else if options.is_required.is_none() && self.eat_quietly(&["NOT", "NULL"]) {
                options.is_required = Some(true);
            } else if options.is_required.is_none() && self.eat_quietly(&["NULL"]) {
                options.is_required = Some(false);
            } else if options.default.is_none() && self.eat_quietly(&["DEFAULT"]) {
                options.default = Some(self.default_value()?);
            } else if self.eat_storage_advice()? {
                options.has_storage_advice = true;
            } else {
                return Ok(());
            }
        }
    }

    pub(super) fn eat_storage_advice(&mut self) -> Result<bool> {
        if self.eat_quietly(&["ENCODING"]) || self.eat_quietly(&["COMPRESSION"]) {
            self.name().map(|_| true)
        } else if self.eat_quietly(&["BLOCK_SIZE"]) {
            self.whole_number().map(|_| true)
        } else {
            Ok(false)
        }
    }

    /// It stops before NOT NULL.
    pub(super) fn default_value(&mut self) -> Result<Box<Expr>> {
        self.bound().map(Box::new)
    }

    /// What follows PARTITION BY.
    pub(super) fn hashes_and_ranges(&mut self, table: &mut CreateTable) -> Result<()> {
        while self.eat("HASH") {
            let columns: Vec<Ident> =
                if self.sees("(") { self.parenthesized_list(Self::name)? } else { Vec::new() };
            table.hashed.get_or_insert_default().extend(columns);
            self.clause(&["PARTITIONS"], Self::whole_number)?;
            if !self.eat(",") {
                return Ok(());
            }
        }
        self.expect("RANGE")?;
        table.ranges =
            Some(self.range_partitions(table.constraints.first().map(|key| &key.columns[..]))?);
        Ok(())
    }
}
