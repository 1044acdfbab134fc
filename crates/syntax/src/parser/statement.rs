//! The first word of every statement, and the rest of the shorter ones.

use super::query::under;
use super::{Parser, Result};
use crate::ast::{Expr, Ident, Insert, JoinedTable, Query, QueryBody, TableSource, WithClause};
use crate::lexer::TokenKind;
use crate::statement::{
    AccessStatement, CallableKind, ComputeStats, FunctionKind, FunctionStatement, Load,
    LoadJobStatement, ModelStatement, PartitionFilter, PartitionSpec, RoutineStatement, Set, Show,
    Statement, ViewStatement,
};

/// Each has a copy of the FROM clause.
const MAX_INSERTS: usize = 100;

type Rule<'a> = fn(&mut Parser<'a>) -> Result<Statement>;

impl<'a> Parser<'a> {
    pub(crate) fn statement(&mut self) -> Result<Statement> {
        if let Some(runnable) = self.runnable()? {
            return Ok(Statement::Routine(runnable));
        }
        let rule = self.eat_choice::<Rule<'a>>(&[
            ("ALTER", Self::alter),
            ("COMMENT", Self::comment_on),
            ("COMPUTE", Self::compute_stats),
            ("CREATE", Self::create),
            ("DELETE", Self::delete),
            ("DESC", Self::describe),
            ("DESCRIBE", Self::describe),
            ("DROP", Self::drop),
            ("EVALUATE", Self::evaluate_model),
            ("EXPLAIN", Self::explain),
            ("GRANT", Self::grant),
            ("INVALIDATE", Self::invalidate),
            ("KILL", |parser| parser.expect("QUERY").and(parser.text()).map(Statement::Kill)),
            ("LOAD", Self::load),
            ("OPTIMIZE", |parser| {
                parser.expect("TABLE").and(parser.path()).map(Statement::Optimize)
            }),
            ("PAUSE", |parser| parser.about_load_job(LoadJobStatement::Pause)),
            ("REFRESH", Self::refresh),
            ("RESUME", |parser| parser.about_load_job(LoadJobStatement::Resume)),
            ("REVOKE", Self::revoke),
            ("SET", |parser| parser.set().map(Statement::Set)),
            ("SHOW", |parser| match parser.show_access()? {
                Some(statement) => Ok(Statement::Access(statement)),
                None if parser.eat_phrase(&["LOAD", "JOBS"])? => {
                    Ok(Statement::LoadJob(LoadJobStatement::Show))
                }
                None if parser.eat_phrase(&["MATERIALIZED", "VIEWS"])? => {
                    let database = parser.clause(&["IN"], Self::name)?;
                    Ok(Statement::MaterializedView(ViewStatement::Show { database }))
                }
                None if parser.eat_quietly(&["CREATE", "FUNCTION"])
                    || parser.eat_quietly(&["CREATE", "AGGREGATE", "FUNCTION"]) =>
                {
                    parser.show_create(CallableKind::Function)
                }
                None if parser.eat_quietly(&["CREATE", "PROCEDURE"]) => {
                    parser.show_create(CallableKind::Procedure)
                }
                None => parser.show().map(Statement::Show),
            }),
            ("TRUNCATE", Self::truncate),
            ("UNSET", |parser| parser.unset().map(Statement::Set)),
            ("UPDATE", Self::update),
            ("USE", |parser| parser.name().map(Statement::Use)),
        ]);
        rule.unwrap_or(Self::query_or_insert)(self)
    }

    fn show_create(&mut self, kind: CallableKind) -> Result<Statement> {
        Ok(Statement::Function(FunctionStatement::ShowCreate(kind, self.path()?)))
    }

    fn explain(&mut self) -> Result<Statement> {
        if let Some(runnable) = self.runnable()? {
            return Ok(Statement::Routine(RoutineStatement::Explain(Box::new(runnable))));
        }
        let at = self.peek().at;
        let rule = self.eat_choice::<Rule<'a>>(&[
            ("CREATE", Self::create),
            ("DELETE", Self::delete),
            ("UPDATE", Self::update),
        ]);
        let statement = rule.unwrap_or(Self::query_or_insert)(self)?;
        match &statement {
            Statement::Query(_) | Statement::Insert(_) | Statement::Update(_) => {}
            Statement::CreateTable(create) if create.query().is_some() => {}
            _ => {
                let message = "EXPLAIN takes a query, a statement that changes rows, or a CREATE TABLE AS SELECT";
                return Err(self.error_at(at, message));
            }
        }
        Ok(Statement::Explain(Box::new(statement)))
    }

    fn query_or_insert(&mut self) -> Result<Statement> {
        let with = self.with_clauses()?;
        if self.eat_quietly(&["FROM"]) {
            return self.multi_insert(with);
        }
        Ok(match self.eat_choice(&[("INSERT", false), ("UPSERT", true)]) {
            Some(is_upsert) => Statement::Insert(Box::new(self.insert(with, is_upsert)?)),
            None => Statement::Query(Box::new(under(with, self.query_after_with()?))),
        })
    }

    fn multi_insert(&mut self, with: Vec<WithClause>) -> Result<Statement> {
        let from = self.joined_tables()?;
        let is_lateral_view =
            |joined: &JoinedTable| matches!(joined.table.source, TableSource::LateralView(_));
        let mut inserts = Vec::new();
        self.expect("INSERT")?;
        while inserts.is_empty() || self.eat("INSERT") {
            let at = self.peek().at;
            if inserts.len() == MAX_INSERTS {
                let message = format!("a statement may have at most {MAX_INSERTS} inserts");
                return Err(self.error_at(at, message));
            }
            let mut insert = self.insert(with.clone(), false)?;
            match &mut insert.query.body {
                QueryBody::Select(select) if select.from.iter().all(is_lateral_view) => {
                    select.from.splice(..0, from.iter().cloned());
                }
                _ => return Err(self.error_at(at, "this INSERT needs one SELECT without FROM")),
            }
            inserts.push(insert);
        }
        Ok(match inserts.len() {
            1 => Statement::Insert(Box::new(inserts.remove(0))),
            _ => Statement::MultiInsert(inserts),
        })
    }

    fn insert(&mut self, with: Vec<WithClause>, is_upsert: bool) -> Result<Insert> {
        let mut hints = self.hints()?;
        let overwrite = self.expect_choice(
            &[("INTO", false), ("OVERWRITE", true)][..if is_upsert { 1 } else { 2 }],
        )?;
        self.eat("TABLE");
        let table = self.path()?;
        let has_columns = self.sees("(") && !self.sees_subquery();
        let columns = has_columns.then(|| self.possibly_empty_list(Self::name)).transpose()?;
        let partition =
            self.clause(&["PARTITION"], |parser| parser.parenthesized_list(Self::insert_key))?;
        hints.extend(self.hints()?);
        // With no columns to fill, the query may be left out: that is one row of NULLs.
        let query = match self.at_end() && columns.as_ref().is_some_and(Vec::is_empty) {
            true => Query::of(QueryBody::Values(vec![Vec::new()])),
            false => self.query()?,
        };
        let partition = partition.unwrap_or_default();
        Ok(Insert {
            table,
            overwrite,
            is_upsert,
            hints,
            columns,
            partition,
            query: under(with, query),
        })
    }

    fn insert_key(&mut self) -> Result<(Ident, Option<Expr>)> {
        Ok((self.name()?, self.clause(&["="], Self::expr)?))
    }

    fn set(&mut self) -> Result<Set> {
        let all = self.eat("ALL");
        if all || self.at_end() {
            return Ok(Set::List { all });
        }
        let name = self.name()?;
        self.expect("=")?;
        if self.peek().kind == TokenKind::String {
            return Ok(Set::Assign { name, value: self.string()? });
        }
        // A bare value, such as `1.5g` or `Europe/Paris`, can be several tokens.
        let start = self.cursor;
        while !self.at_end() {
            self.advance();
        }
        Ok(Set::Assign { name, value: self.text_since(start).trim_matches('`').to_owned() })
    }

    fn unset(&mut self) -> Result<Set> {
        if self.eat("ALL") { Ok(Set::ResetAll) } else { self.name().map(Set::Reset) }
    }

    fn compute_stats(&mut self) -> Result<Statement> {
        let incremental = self.eat("INCREMENTAL");
        self.expect("STATS")?;
        let table = self.path()?;
        let partition = if incremental { self.optional_partition_filter()? } else { None };
        let columns = self.sees("(").then(|| self.possibly_empty_list(Self::name)).transpose()?;
        let sample = if incremental { None } else { self.table_sample()? };
        Ok(Statement::ComputeStats(ComputeStats { table, incremental, columns, partition, sample }))
    }

    fn drop(&mut self) -> Result<Statement> {
        if self.eat_database() {
            let if_exists = self.if_exists()?;
            let name = self.name()?;
            let cascade = self.eat_choice(&[("CASCADE", true), ("RESTRICT", false)]);
            Ok(Statement::DropDatabase { name, if_exists, cascade: cascade.unwrap_or(false) })
        } else if self.eat("TABLE") {
            let if_exists = self.if_exists()?;
            let table = self.path()?;
            Ok(Statement::DropTable { table, if_exists, purge: self.eat("PURGE") })
        } else if self.eat("ROLE") {
            Ok(Statement::Access(AccessStatement::DropRole(self.name()?)))
        } else if self.function_words()?.is_some() {
            self.drop_function(CallableKind::Function)
        } else if let Some(kind) = self.callable_kind() {
            self.drop_function(kind)
        } else if self.eat_phrase(&["LOAD", "JOB"])? {
            self.drop_load_job()
        } else if self.eat_phrase(&["MATERIALIZED", "VIEW"])? {
            let (if_exists, view) = (self.if_exists()?, self.path()?);
            Ok(Statement::MaterializedView(ViewStatement::Drop { view, if_exists }))
        } else if self.eat("VIEW") {
            Ok(Statement::DropView { if_exists: self.if_exists()?, view: self.path()? })
        } else {
            let incremental = self.eat("INCREMENTAL");
            self.expect("STATS")?;
            let table = self.path()?;
            let partition = incremental.then(|| self.partition_filter()).transpose()?;
            Ok(Statement::DropStats { table, partition })
        }
    }

    pub(super) fn eat_database(&mut self) -> bool {
        self.eat("DATABASE") || self.eat("SCHEMA")
    }

    pub(super) fn if_exists(&mut self) -> Result<bool> {
        self.eat_phrase(&["IF", "EXISTS"])
    }

    pub(super) fn if_not_exists(&mut self) -> Result<bool> {
        self.eat_phrase(&["IF", "NOT", "EXISTS"])
    }

    fn load(&mut self) -> Result<Statement> {
        self.expect("DATA")?;
        self.expect("INPATH")?;
        let (source, overwrite) = (self.text()?, self.eat("OVERWRITE"));
        self.expect("INTO")?;
        self.expect("TABLE")?;
        let table = self.path()?;
        let partition = self.sees("PARTITION").then(|| self.partition_spec()).transpose()?;
        Ok(Statement::Load(Load { source, overwrite, table, partition }))
    }

    pub(super) fn partition_spec(&mut self) -> Result<PartitionSpec> {
        self.expect("PARTITION")?;
        self.parenthesized_list(|parser| {
            let key = parser.name()?;
            parser.expect("=")?;
            Ok((key, parser.expr()?))
        })
    }

    pub(super) fn partition_filter(&mut self) -> Result<PartitionFilter> {
        self.expect("PARTITION")?;
        self.parenthesized_list(Self::expr)
    }

    pub(super) fn optional_partition_filter(&mut self) -> Result<Option<PartitionFilter>> {
        self.sees("PARTITION").then(|| self.partition_filter()).transpose()
    }

    fn truncate(&mut self) -> Result<Statement> {
        self.eat("TABLE");
        Ok(Statement::Truncate { if_exists: self.if_exists()?, table: self.path()? })
    }

    fn refresh(&mut self) -> Result<Statement> {
        if self.eat_quietly(&["MATERIALIZED", "VIEW"]) {
            return self.path().map(ViewStatement::Refresh).map(Statement::MaterializedView);
        }
        let table = self.path()?;
        let mut partitions = Vec::new();
        while self.sees("PARTITION") {
            partitions.push(self.partition_spec()?);
        }
        if matches!(&table[..], [word] if word.name == "functions") && self.sees_name() {
            return self.name().map(Statement::RefreshFunctions);
        }
        Ok(Statement::Refresh { table, partitions })
    }

    fn invalidate(&mut self) -> Result<Statement> {
        self.expect("METADATA")?;
        Ok(Statement::InvalidateMetadata((!self.at_end()).then(|| self.path()).transpose()?))
    }

    fn show(&mut self) -> Result<Show> {
        Ok(if self.eat("DATABASES") || self.eat("SCHEMAS") {
            Show::Databases { pattern: self.pattern()? }
        } else if self.eat("TABLES") {
            Show::Tables { database: self.clause(&["IN"], Self::name)?, pattern: self.pattern()? }
        } else if self.eat("VIEWS") {
            Show::Views { database: self.clause(&["IN"], Self::name)?, pattern: self.pattern()? }
        } else if self.eat("PARTITIONS") {
            Show::Partitions {
                table: self.path()?,
                condition: self.clause(&["WHERE"], Self::expr)?,
            }
        } else if self.eat_phrase(&["RANGE", "PARTITIONS"])? {
            Show::Ranges(self.path()?)
        } else if let Some(kind) = self.function_kind()? {
            let database = self.clause(&["IN"], Self::name)?;
            Show::Functions { kind, database, pattern: self.pattern()? }
        } else if self.eat_phrase(&["FILES", "IN"])? {
            Show::Files { table: self.path()?, partition: self.optional_partition_filter()? }
        } else if self.eat_phrase(&["TABLE", "STATS"])? {
            Show::TableStats(self.path()?)
        } else if self.eat_phrase(&["COLUMN", "STATS"])? {
            Show::ColumnStats(self.path()?)
        } else {
            self.expect("CREATE")?;
            let of_table = self.expect_choice(&[("TABLE", true), ("VIEW", false)])?;
            let table = self.path()?;
            Show::Create {
                table,
                with_statistics: of_table && self.eat_phrase(&["WITH", "STATS"])?,
            }
        })
    }

    fn function_kind(&mut self) -> Result<Option<FunctionKind>> {
        Ok(if self.eat_phrase(&["AGGREGATE", "FUNCTIONS"])? {
            Some(FunctionKind::Aggregate)
        } else if self.eat_phrase(&["ANALYTIC", "FUNCTIONS"])? {
            Some(FunctionKind::Analytic)
        } else {
            self.eat_choice(&[
                ("FUNCTIONS", FunctionKind::Scalar),
                ("MODELS", FunctionKind::Model),
                ("PROCEDURES", FunctionKind::Procedure),
            ])
        })
    }

    fn pattern(&mut self) -> Result<Option<String>> {
        let has_pattern = self.eat("LIKE") || self.peek().kind == TokenKind::String;
        has_pattern.then(|| self.string()).transpose()
    }

    fn describe(&mut self) -> Result<Statement> {
        // A table may have that name.
        if !self.ahead(1).is_any(&["", ";", "."]) && self.eat_quietly(&["MODEL"]) {
            return self.path().map(ModelStatement::Describe).map(Statement::Model);
        }
        let of_database = self.eat_database();
        let detailed = self.eat("FORMATTED") || self.eat("EXTENDED");
        Ok(match of_database {
            true => Statement::DescribeDatabase { name: self.name()?, detailed },
            false => Statement::Describe { path: self.path()?, detailed },
        })
    }
}
