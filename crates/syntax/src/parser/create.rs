//! CREATE DATABASE, CREATE TABLE and CREATE VIEW.

use nyala_types::Role;

use super::{Parser, Result};
use crate::ast::{Hint, Ident};
use crate::lexer::TokenKind;
use crate::statement::{
    AccessStatement, Caching, ColumnSource, CreateDatabase, CreateTable, CreateView, FormatName,
    RowFormat, SortBy, Statement, Text, ViewDefinition, ViewStatement,
};

impl Parser<'_> {
    pub(super) fn create(&mut self) -> Result<Statement> {
        let start = self.cursor - 1;
        let hints = self.hints()?;
        let or_replace = self.eat_quietly(&["OR", "REPLACE"]);
        self.eat_quietly(&["EDITIONABLE"]);
        self.refuse_creation()?;
        if let Some(role) = self.function_words()? {
            match role == Role::Scalar && self.sees_procedural_function() {
                true => self.create_routine(start, true, or_replace),
                false => self.create_function(role, or_replace),
            }
        } else if self.eat("PROCEDURE") {
            self.create_routine(start, false, or_replace)
        } else if self.eat("MODEL") {
            self.create_model(or_replace)
        } else if or_replace {
            Err(self.unexpected())
        } else if self.eat_database() {
            self.create_database().map(Statement::CreateDatabase)
        } else if self.eat("ROLE") {
            Ok(Statement::Access(AccessStatement::CreateRole(self.name()?)))
        } else if self.eat_phrase(&["LOAD", "JOB"])? {
            self.create_load_job()
        } else if self.eat("VIEW") {
            Ok(Statement::CreateView(Box::new(self.create_view()?)))
        } else if self.eat_phrase(&["MATERIALIZED", "VIEW"])? {
            Ok(Statement::MaterializedView(ViewStatement::Create(Box::new(self.create_view()?))))
        } else {
            Ok(Statement::CreateTable(Box::new(self.create_table(hints)?)))
        }
    }

    pub(super) fn comment(&mut self) -> Result<Option<String>> {
        self.clause(&["COMMENT"], Self::string)
    }

    pub(super) fn properties(&mut self) -> Result<Vec<(Text, Text)>> {
        self.parenthesized_list(|parser| {
            let key = parser.text()?;
            parser.expect("=")?;
            Ok((key, parser.text()?))
        })
    }

    fn create_database(&mut self) -> Result<CreateDatabase> {
        Ok(CreateDatabase {
            if_not_exists: self.if_not_exists()?,
            name: self.name()?,
            comment: self.comment()?,
            location: self.clause(&["LOCATION"], Self::text)?,
            managed_location: self.clause(&["MANAGEDLOCATION"], Self::text)?,
            properties: self
                .clause(&["WITH", "DBPROPERTIES"], Self::properties)?
                .unwrap_or_default(),
        })
    }

    fn create_view(&mut self) -> Result<CreateView> {
        let if_not_exists = self.if_not_exists()?;
        let name = self.path()?;
        let columns = self.view_columns()?;
        let comment = self.comment()?;
        let properties = self.clause(&["TBLPROPERTIES"], Self::properties)?.unwrap_or_default();
        let definition = self.view_definition(columns)?;
        Ok(CreateView { name, if_not_exists, comment, properties, definition })
    }

    pub(super) fn view_columns(&mut self) -> Result<Vec<(Ident, Option<String>)>> {
        match self.sees("(") {
            true => self.parenthesized_list(|parser| Ok((parser.name()?, parser.comment()?))),
            false => Ok(Vec::new()),
        }
    }

    pub(super) fn view_definition(
        &mut self,
        columns: Vec<(Ident, Option<String>)>,
    ) -> Result<ViewDefinition> {
        self.expect("AS")?;
        let start = self.cursor;
        let query = self.query()?;
        Ok(ViewDefinition { columns, query, sql: self.text_since(start).to_owned() })
    }

    fn create_table(&mut self, hints: Vec<Hint>) -> Result<CreateTable> {
        let external = self.eat("EXTERNAL");
        self.expect("TABLE")?;
        let mut table = CreateTable {
            external,
            if_not_exists: self.if_not_exists()?,
            name: self.path()?,
            ..CreateTable::default()
        };
        if self.sees("(") {
            self.parenthesized(|parser| parser.columns_and_constraints(&mut table))?;
        }
        let mut query_keys = Vec::new();
        while self.table_clause(&mut table, &mut query_keys)? {}
        if !query_keys.is_empty() || table.lacks_columns() && self.sees("AS") {
            self.expect("AS")?;
            if let Some(key) = table.partition_keys.first() {
                let message = "the query gives the keys their types: write PARTITIONED BY (a, b)";
                return Err(self.error_at(key.name.at, message));
            }
            let query = Box::new(self.query()?);
            table.source = ColumnSource::Query { query, partition_keys: query_keys, hints };
        }
        Ok(table)
    }

    /// Takes one clause that has not been given yet, if there is one. They may come in any order.
    fn table_clause(
        &mut self,
        table: &mut CreateTable,
        query_keys: &mut Vec<Ident>,
    ) -> Result<bool> {
        if table.lacks_columns() && query_keys.is_empty() && self.eat("LIKE") {
            table.source = match self.ahead(1).kind {
                TokenKind::String if self.eat("ORC") => ColumnSource::LikeOrc(self.text()?),
                TokenKind::String => {
                    self.expect("PARQUET")?;
                    ColumnSource::LikeParquet(self.text()?)
                }
                _ => ColumnSource::LikeTable(self.path()?),
            };
        } else if table.partition_keys.is_empty()
            && query_keys.is_empty()
            && self.eat_phrase(&["PARTITIONED", "BY"])?
        {
            if table.lacks_columns() && self.ahead(2).is_any(&[",", ")"]) {
                *query_keys = self.parenthesized_list(Self::name)?;
            } else {
                table.partition_keys = self.parenthesized_list(Self::column_definition)?;
            }
        } else if table.lacks_columns() && table.constraints.is_empty() && self.sees_primary_key() {
            table.constraints.push(self.constraint()?);
        } else if table.ranges.is_none()
            && table.hashed.is_none()
            && self.eat_phrase(&["PARTITION", "BY"])?
        {
            self.hashes_and_ranges(table)?;
        } else if table.buckets.is_none() && self.eat_phrase(&["CLUSTERED", "BY"])? {
            let columns = self.parenthesized_list(Self::name)?;
            if table.sort_by.is_none() {
                table.sort_by = self.sort_by()?;
            }
            self.expect("INTO")?;
            table.buckets = Some((columns, self.whole_number()?));
            self.expect("BUCKETS")?;
        } else if table.sort_by.is_none() && self.sees("SORT") {
            table.sort_by = self.sort_by()?;
        } else if table.comment.is_none() && self.sees("COMMENT") {
            table.comment = self.comment()?;
        } else if table.row_format.is_none()
            && table.serde.is_none()
            && self.eat_phrase(&["ROW", "FORMAT"])?
        {
            match self.expect_choice(&[("DELIMITED", true), ("SERDE", false)])? {
                true => table.row_format = Some(self.delimiters()?),
                false => table.serde = Some(self.text()?),
            }
        } else if table.serde_properties.is_empty()
            && self.eat_phrase(&["WITH", "SERDEPROPERTIES"])?
        {
            table.serde_properties = self.properties()?;
        } else if table.stored_as.is_none() && self.eat("STORED") {
            self.expect_choice(&[("AS", ()), ("BY", ())])?;
            table.stored_as = Some(self.format_name()?);
        } else if table.location.is_none() && self.eat("LOCATION") {
            table.location = Some(self.text()?);
        } else if table.properties.is_empty() && self.eat("TBLPROPERTIES") {
            table.properties = self.properties()?;
        } else {
            let Some(caching) = self.caching()? else { return Ok(false) };
            table.caching = Some(caching);
        }
        Ok(true)
    }

    pub(super) fn sort_by(&mut self) -> Result<Option<SortBy>> {
        self.clause(&["SORT", "BY"], |parser| {
            let z_order = parser.eat_choice(&[("LEXICAL", false), ("ZORDER", true)]) == Some(true);
            Ok(SortBy { columns: parser.possibly_empty_list(Self::name)?, z_order })
        })
    }

    pub(super) fn delimiters(&mut self) -> Result<RowFormat> {
        Ok(RowFormat {
            field_delimiter: self.clause(&["FIELDS", "TERMINATED", "BY"], Self::delimiter)?,
            escape: self.clause(&["ESCAPED", "BY"], Self::delimiter)?,
            line_delimiter: self.clause(&["LINES", "TERMINATED", "BY"], Self::delimiter)?,
        })
    }

    pub(super) fn format_name(&mut self) -> Result<FormatName> {
        if self.eat("INPUTFORMAT") {
            let input = self.text()?;
            self.expect("OUTPUTFORMAT")?;
            return Ok(FormatName::Classes { input, output: self.text()? });
        }
        if self.peek().kind == TokenKind::String {
            return self.text().map(FormatName::Handler);
        }
        // Some of these names are reserved words.
        let is_word = self.peek().kind == TokenKind::Word;
        Ok(FormatName::Keyword(if is_word { self.take_as_name()? } else { self.name()? }))
    }

    pub(super) fn caching(&mut self) -> Result<Option<Caching>> {
        if !self.eat_quietly(&["CACHED", "IN"]) {
            return Ok(self.eat_quietly(&["UNCACHED"]).then_some(Caching::Uncached));
        }
        let pool = self.string()?;
        if self.eat_quietly(&["WITH", "REPLICATION", "="]) {
            self.whole_number()?;
        }
        let has_index = self.eat_quietly(&["WITH", "INDEX"]);
        let indexed = if has_index { self.parenthesized_list(Self::name)? } else { Vec::new() };
        Ok(Some(Caching::In { pool, indexed }))
    }

    fn delimiter(&mut self) -> Result<u8> {
        let Text { value, at } = self.text()?;
        RowFormat::parse_delimiter(&value).ok_or_else(|| {
            self.error_at(at, "a delimiter must be one character, or a number from -128 to 127")
        })
    }
}

impl CreateTable {
    fn lacks_columns(&self) -> bool {
        matches!(&self.source, ColumnSource::List(columns) if columns.is_empty())
    }
}
