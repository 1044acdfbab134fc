//! The statements about users' functions, each from after its word FUNCTION.

use nyala_types::{Field, Parameters, Prototype, Role, Type};

use super::{Parser, Result};
use crate::ast::Ident;
use crate::lexer::TokenKind;
use crate::statement::{
    CallableKind, CreateFunction, FunctionSource, FunctionStatement, Statement,
};

/// They name the parts of a function for Impala's C++ interface.
const IMPALAS_CLAUSES: [&str; 8] = [
    "CLOSE_FN",
    "FINALIZE_FN",
    "INIT_FN",
    "INTERMEDIATE",
    "MERGE_FN",
    "PREPARE_FN",
    "SERIALIZE_FN",
    "UPDATE_FN",
];

impl Parser<'_> {
    /// Takes `[AGGREGATE] FUNCTION`, and says which it was.
    pub(super) fn function_words(&mut self) -> Result<Option<Role>> {
        Ok(match self.eat_phrase(&["AGGREGATE", "FUNCTION"])? {
            true => Some(Role::Aggregate),
            false => self.eat("FUNCTION").then_some(Role::Scalar),
        })
    }

    pub(super) fn create_function(&mut self, role: Role, or_replace: bool) -> Result<Statement> {
        let if_not_exists = !or_replace && self.if_not_exists()?;
        let name = self.path()?;
        let has_prototype = role == Role::Aggregate || self.sees("(");
        let (prototype, names) = has_prototype.then(|| self.prototype(role)).transpose()?.unzip();
        self.refuse_impalas_clause()?;
        let source = match prototype.as_ref().zip(names) {
            Some((prototype, names)) if role != Role::Aggregate && self.sees("RETURN") => {
                self.sql_body(prototype, names)?
            }
            None if self.eat("AS") => self.hive_class()?,
            _ => self.file_and_symbol()?,
        };
        let create = CreateFunction { name, or_replace, if_not_exists, prototype, source };
        Ok(Statement::Function(FunctionStatement::Create(Box::new(create))))
    }

    /// DROP, SHOW and GRANT go on alike for these.
    pub(super) fn callable_kind(&mut self) -> Option<CallableKind> {
        self.eat_choice(&[("PROCEDURE", CallableKind::Procedure), ("MODEL", CallableKind::Model)])
    }

    pub(super) fn drop_function(&mut self, kind: CallableKind) -> Result<Statement> {
        let (if_exists, name) = (self.if_exists()?, self.path()?);
        let has_types = kind == CallableKind::Function && self.sees("(");
        let parameters = has_types.then(|| self.parameters()).transpose()?;
        let parameters = parameters.map(|(parameters, _)| parameters);
        Ok(Statement::Function(FunctionStatement::Drop { kind, name, parameters, if_exists }))
    }

    /// With the names of those parameters that have one.
    pub(crate) fn prototype(&mut self, role: Role) -> Result<(Prototype, Vec<Ident>)> {
        let (parameters, names) = self.parameters()?;
        self.expect("RETURNS")?;
        if role == Role::Aggregate || !self.eat("TABLE") {
            return Ok((Prototype { role, parameters, returns: self.data_type()? }, names));
        }
        let columns =
            self.parenthesized_list(|parser| Ok((parser.name()?, parser.data_type()?)))?;
        self.refuse_repeated(columns.iter().map(|(name, _)| name))?;
        let columns = columns.into_iter().map(|(name, ty)| Field::new(name.name, ty));
        Ok((Prototype::of_table(parameters, columns.collect()), names))
    }

    fn parameters(&mut self) -> Result<(Parameters, Vec<Ident>)> {
        if self.eat_quietly(&["(", ")"]) {
            return Ok(Default::default());
        }
        self.parenthesized(|parser| {
            let (names, types): (Vec<_>, _) =
                parser.comma_list(Self::parameter)?.into_iter().unzip();
            let parameters = Parameters { types, repeats: parser.eat_quietly(&["..", "."]) };
            Ok((parameters, names.into_iter().flatten().collect()))
        })
    }

    fn parameter(&mut self) -> Result<(Option<Ident>, Type)> {
        let has_name = self.ahead(1).kind == TokenKind::Word && !self.ahead(1).is("PRECISION");
        Ok((has_name.then(|| self.name()).transpose()?, self.data_type()?))
    }

    pub(super) fn refuse_repeated<'n>(
        &self,
        mut names: impl Iterator<Item = &'n Ident>,
    ) -> Result<()> {
        let mut seen = std::collections::HashSet::new();
        match names.find(|name| !seen.insert(&name.name)) {
            Some(name) => Err(self.error_at(name.at, format!("'{}' is named twice", name.name))),
            None => Ok(()),
        }
    }

    fn sql_body(&mut self, prototype: &Prototype, names: Vec<Ident>) -> Result<FunctionSource> {
        let at = self.advance().at;
        if names.len() < prototype.parameters.types.len() || prototype.parameters.repeats {
            let message = "in a SQL function each parameter has a name, and none repeats";
            return Err(self.error_at(at, message));
        }
        self.refuse_repeated(names.iter())?;
        let start = self.cursor;
        match prototype.role {
            Role::Table => self.query().map(drop)?,
            _ => self.expr().map(drop)?,
        }
        let parameters = names.into_iter().map(|name| name.name).collect();
        Ok(FunctionSource::Sql { text: self.text_since(start).to_owned(), parameters })
    }

    fn hive_class(&mut self) -> Result<FunctionSource> {
        let class = self.string()?;
        let jars = self.clause(&["USING"], |parser| {
            parser.comma_list(|parser| parser.expect("JAR").and_then(|()| parser.text()))
        })?;
        Ok(FunctionSource::Class { class, jars: jars.unwrap_or_default() })
    }

    fn file_and_symbol(&mut self) -> Result<FunctionSource> {
        self.expect("LOCATION")?;
        let location = self.text()?;
        self.refuse_impalas_clause()?;
        self.expect("SYMBOL")?;
        self.expect("=")?;
        let symbol = self.string()?;
        self.refuse_impalas_clause()?;
        Ok(FunctionSource::File { location, symbol })
    }

    fn refuse_impalas_clause(&self) -> Result<()> {
        let token = self.peek();
        if !token.is_any(&IMPALAS_CLAUSES) {
            return Ok(());
        }
        let message = format!(
            "{} is part of Impala's C++ interface, which nyala lacks: one SYMBOL names a whole \
             function. docs/porting-functions.md says how to port it",
            token.text.to_uppercase()
        );
        Err(self.error_at(token.at, message))
    }
}
