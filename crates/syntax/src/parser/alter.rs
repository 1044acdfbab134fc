//! ALTER and COMMENT ON.

use super::{Parser, Result};
use crate::ast::Ident;
use crate::statement::{
    ColumnChange, CommentSubject, DatabaseChange, NewPartition, Owner, PropertyChange, Setting,
    Statement, TableChange, ViewChange,
};

impl Parser<'_> {
    pub(super) fn alter(&mut self) -> Result<Statement> {
        Ok(if self.eat_database() {
            Statement::AlterDatabase { name: self.name()?, change: self.database_change()? }
        } else if self.eat("VIEW") {
            Statement::AlterView { view: self.path()?, change: self.view_change()? }
        } else {
            self.expect("TABLE")?;
            Statement::AlterTable { table: self.path()?, change: self.table_change()? }
        })
    }

    pub(super) fn comment_on(&mut self) -> Result<Statement> {
        self.expect("ON")?;
        let subject = if self.eat_database() {
            CommentSubject::Database(self.name()?)
        } else if self.eat("TABLE") {
            CommentSubject::Table(self.path()?)
        } else if self.eat("VIEW") {
            CommentSubject::View(self.path()?)
        } else {
            self.expect("COLUMN")?;
            let mut table = self.path()?;
            let Some(column) = table.pop().filter(|_| !table.is_empty()) else {
                return Err(self.expected("'.' and the name of a column"));
            };
            CommentSubject::Column { table, column }
        };
        self.expect("IS")?;
        let text = (!self.eat("NULL")).then(|| self.string()).transpose()?;
        Ok(Statement::CommentOn { subject, text })
    }

    fn database_change(&mut self) -> Result<DatabaseChange> {
        let sets = self.set_or_unset()?;
        if sets && self.eat("OWNER") {
            return self.owner().map(DatabaseChange::SetOwner);
        }
        self.expect("DBPROPERTIES")?;
        self.property_change(sets).map(DatabaseChange::Properties)
    }

    fn view_change(&mut self) -> Result<ViewChange> {
        if self.eat_phrase(&["RENAME", "TO"])? {
            return self.path().map(ViewChange::Rename);
        }
        if self.sees("(") || self.sees("AS") {
            let columns = self.view_columns()?;
            return Ok(ViewChange::Define(Box::new(self.view_definition(columns)?)));
        }
        let sets = self.set_or_unset()?;
        if sets && self.eat("OWNER") {
            return self.owner().map(ViewChange::SetOwner);
        }
        self.expect("TBLPROPERTIES")?;
        self.property_change(sets).map(ViewChange::Properties)
    }

    fn table_change(&mut self) -> Result<TableChange> {
        Ok(if self.eat("ADD") {
            self.addition()?
        } else if self.eat("DROP") {
            self.removal()?
        } else if self.eat_phrase(&["REPLACE", "COLUMNS"])? {
            let columns = self.parenthesized_list(Self::column_definition)?;
            TableChange::Columns(ColumnChange::Replace(columns))
        } else if self.eat("CHANGE") {
            let (old, new) = (self.altered_column()?, self.column_definition()?);
            TableChange::Columns(ColumnChange::Change { old, new })
        } else if self.eat("ALTER") {
            let column = self.altered_column()?;
            let sets = self.expect_choice(&[("SET", true), ("DROP", false)])?;
            TableChange::Columns(if sets && self.eat("COMMENT") {
                ColumnChange::Comment { column, text: Some(self.string()?) }
            } else if sets && self.eat_storage_advice()? {
                while self.eat_storage_advice()? {}
                ColumnChange::StorageAdvice(column)
            } else {
                self.expect("DEFAULT")?;
                ColumnChange::Default {
                    column,
                    value: sets.then(|| self.default_value()).transpose()?,
                }
            })
        } else if self.eat_phrase(&["RECOVER", "PARTITIONS"])? {
            TableChange::RecoverPartitions
        } else if self.eat_phrase(&["ARCHIVE", "PARTITIONS"])? {
            TableChange::ArchivePartitions
        } else if self.eat_phrase(&["RENAME", "TO"])? {
            TableChange::Rename(self.path()?)
        } else if let Some(sort_by) = self.sort_by()? {
            TableChange::SortBy(sort_by)
        } else {
            let partitions = self.optional_partition_filter()?;
            let sets = self.set_or_unset()?;
            let sets_of_table = sets && partitions.is_none();
            if sets_of_table && self.eat("OWNER") {
                TableChange::SetOwner(self.owner()?)
            } else if sets_of_table && self.eat_phrase(&["COLUMN", "STATS"])? {
                TableChange::SetColumnStats { column: self.name()?, values: self.properties()? }
            } else {
                TableChange::Set { partitions, setting: self.setting(sets)? }
            }
        })
    }

    fn addition(&mut self) -> Result<TableChange> {
        let is_one_column = self.eat("COLUMN");
        let if_not_exists = self.if_not_exists()?;
        let columns = if is_one_column {
            vec![self.column_definition()?]
        } else if self.eat("COLUMNS") {
            self.parenthesized_list(Self::column_definition)?
        } else if self.eat("RANGE") {
            return Ok(TableChange::AddRange { range: Box::new(self.range()?), if_not_exists });
        } else {
            let mut partitions = vec![self.new_partition()?];
            while self.sees("PARTITION") {
                partitions.push(self.new_partition()?);
            }
            let format = self.clause(&["SET", "FILEFORMAT"], Self::format_name)?;
            return Ok(TableChange::AddPartitions { partitions, if_not_exists, format });
        };
        Ok(TableChange::Columns(ColumnChange::Add { columns, if_not_exists }))
    }

    fn new_partition(&mut self) -> Result<NewPartition> {
        let spec = self.partition_spec()?;
        let location = self.clause(&["LOCATION"], Self::text)?;
        Ok(NewPartition { spec, location, caching: self.caching()? })
    }

    fn removal(&mut self) -> Result<TableChange> {
        let if_exists = self.if_exists()?;
        if self.eat("RANGE") {
            let range = Box::new(self.range()?);
            return Ok(TableChange::DropRange { range, if_exists, purge: self.eat("PURGE") });
        }
        if !if_exists && !self.sees("PARTITION") {
            return Ok(TableChange::Columns(ColumnChange::Drop(self.altered_column()?)));
        }
        let filter = self.partition_filter()?;
        Ok(TableChange::DropPartitions { filter, if_exists, purge: self.eat("PURGE") })
    }

    fn altered_column(&mut self) -> Result<Ident> {
        self.eat("COLUMN");
        self.name()
    }

    fn set_or_unset(&mut self) -> Result<bool> {
        self.expect_choice(&[("SET", true), ("UNSET", false)])
    }

    fn setting(&mut self, sets: bool) -> Result<Setting> {
        Ok(if self.eat("TBLPROPERTIES") {
            Setting::Properties(self.property_change(sets)?)
        } else if self.eat("SERDEPROPERTIES") {
            Setting::SerdeProperties(self.property_change(sets)?)
        } else if sets && self.eat("LOCATION") {
            Setting::Location(self.text()?)
        } else if sets && self.eat("FILEFORMAT") {
            Setting::FileFormat(self.format_name()?)
        } else if sets && self.eat("SERDE") {
            let class = self.text()?;
            let properties = self.clause(&["WITH", "SERDEPROPERTIES"], Self::properties)?;
            Setting::Serde { class, properties: properties.unwrap_or_default() }
        } else if sets && self.eat_phrase(&["ROW", "FORMAT", "DELIMITED"])? {
            Setting::RowFormat(self.delimiters()?)
        } else if sets && let Some(caching) = self.caching()? {
            Setting::Caching(caching)
        } else {
            return Err(self.unexpected());
        })
    }

    fn property_change(&mut self, sets: bool) -> Result<PropertyChange> {
        if sets {
            return self.properties().map(PropertyChange::Set);
        }
        let if_exists = self.if_exists()?;
        Ok(PropertyChange::Unset { keys: self.parenthesized_list(Self::text)?, if_exists })
    }

    fn owner(&mut self) -> Result<Owner> {
        let is_role = self.expect_choice(&[("USER", false), ("ROLE", true)])?;
        Ok(Owner { name: self.name_as_written()?, is_role })
    }
}
