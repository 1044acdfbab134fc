//! PL/SQL's procedures, functions and blocks, with their declarations.

use nyala_types::Type;

use super::{Parser, Result};
use crate::ast::Ident;
use crate::procedural::{
    Block, Declaration, DeclaredType, Handler, Mode, Routine, RoutineStatement, Variable,
};
use crate::statement::Statement;

const MAX_DIGITS: u64 = 38;
/// For a length that counts characters.
const MAX_CHARACTER_BYTES: u64 = 4;
const MAX_VARCHAR_BYTES: u64 = 65535;

const ORACLES_TYPES: &[(&str, Type)] = &[
    ("BINARY_DOUBLE", Type::Double),
    ("BINARY_FLOAT", Type::Float),
    ("BINARY_INTEGER", Type::Int),
    ("CLOB", Type::String),
    ("PLS_INTEGER", Type::Int),
];

impl Parser<'_> {
    /// Whether the function whose name comes next is in PL/SQL, which says RETURN for RETURNS.
    pub(super) fn sees_procedural_function(&self) -> bool {
        let after_name = self.cursor + if self.ahead(1).is(".") { 3 } else { 1 };
        self.token(self.after_list(after_name).unwrap_or(after_name)).is("RETURN")
    }

    /// From after the word PROCEDURE or FUNCTION. The statement began with the token at `start`.
    pub(super) fn create_routine(
        &mut self,
        start: usize,
        is_function: bool,
        or_replace: bool,
    ) -> Result<Statement> {
        let routine = self.in_plsql(|parser| {
            let name = parser.path()?;
            let parameters = parser.routine_parameters()?;
            let returns = is_function.then(|| parser.return_type()).transpose()?;
            while parser.eat_quietly(&["AUTHID", "CURRENT_USER"])
                || parser.eat_quietly(&["DETERMINISTIC"])
            {}
            parser.expect_choice(&[("IS", ()), ("AS", ())])?;
            let body = parser.block(name.last())?;
            let (called, text) = (parser.notes.take_called(), parser.text_since(start).to_owned());
            Ok(Box::new(Routine { name, parameters, returns, body, called, text }))
        })?;
        self.eat_slash();
        Ok(Statement::Routine(RoutineStatement::Create { routine, or_replace }))
    }

    /// `None` unless a block or CALL is next.
    pub(super) fn runnable(&mut self) -> Result<Option<RoutineStatement>> {
        if self.eat("CALL") {
            let call = self.in_plsql(Self::procedure_call)?;
            return Ok(Some(RoutineStatement::Call(Box::new(call))));
        }
        if !self.eat("DECLARE") && !self.sees("BEGIN") {
            return Ok(None);
        }
        if self.ahead(1).is_any(&["", ";", "TRANSACTION", "WORK"]) {
            return Err(self.error_at(self.peek().at, "transactions are not supported"));
        }
        let block = self.in_plsql(|parser| parser.block(None))?;
        self.eat_slash();
        Ok(Some(RoutineStatement::Run(Box::new(block))))
    }

    /// SQL*Plus wants one after each block.
    fn eat_slash(&mut self) {
        self.eat_quietly(&[";", "/"]);
    }

    fn return_type(&mut self) -> Result<DeclaredType> {
        self.expect("RETURN")?;
        self.declared_type()
    }

    fn routine_parameters(&mut self) -> Result<Vec<(Variable, Mode)>> {
        let parameters = self.sees("(").then(|| self.possibly_empty_list(Self::routine_parameter));
        let parameters = parameters.transpose()?.unwrap_or_default();
        self.refuse_repeated(parameters.iter().map(|(parameter, _)| &parameter.name))?;
        Ok(parameters)
    }

    fn routine_parameter(&mut self) -> Result<(Variable, Mode)> {
        let name = self.name()?;
        let mode = match (self.eat("IN"), self.eat("OUT")) {
            (true, true) => Mode::InOut,
            (false, true) => Mode::Out,
            (_, false) => Mode::In,
        };
        self.eat_quietly(&["NOCOPY"]);
        Ok((self.variable(name, mode == Mode::In)?, mode))
    }

    /// From its declarations to its END.
    pub(super) fn block(&mut self, name: Option<&Ident>) -> Result<Block> {
        let mut block = Block::default();
        while !self.eat("BEGIN") {
            block.declarations.push(self.naming_the_unsupported(Self::declaration)?);
        }
        block.steps = self.steps()?;
        if self.eat("EXCEPTION") {
            self.expect("WHEN")?;
            block.handlers.push(self.handler()?);
            while block.handlers.last().is_some_and(|it| !it.exceptions.is_empty())
                && self.eat("WHEN")
            {
                block.handlers.push(self.handler()?);
            }
        }
        self.expect("END")?;
        self.closing_name(name).map(|()| block)
    }

    pub(super) fn closing_name(&mut self, opening: Option<&Ident>) -> Result<()> {
        match opening.filter(|_| self.sees_name()) {
            Some(opening) => match self.name()? {
                closing if closing.name == opening.name => Ok(()),
                closing => Err(self.error_at(closing.at, format!("this ends '{}'", opening.name))),
            },
            None => Ok(()),
        }
    }

    fn handler(&mut self) -> Result<Handler> {
        let mut exceptions = Vec::new();
        if !self.eat("OTHERS") {
            exceptions.push(self.name()?);
            while self.eat("OR") {
                exceptions.push(self.name()?);
            }
        }
        self.expect("THEN")?;
        Ok(Handler { exceptions, steps: self.steps()? })
    }

    fn declaration(&mut self) -> Result<Declaration> {
        self.refuse_declaration()?;
        let declaration = if self.eat("CURSOR") {
            let name = self.name()?;
            let parameters = self.routine_parameters()?.into_iter().map(|(it, _)| it).collect();
            self.expect("IS")?;
            Declaration::Cursor { name, parameters, query: self.embedded_query()? }
        } else if self.eat_quietly(&["PRAGMA", "EXCEPTION_INIT"]) {
            self.parenthesized(Self::error_code)?
        } else {
            match self.name()? {
                name if self.eat("EXCEPTION") => Declaration::Exception(name),
                name => {
                    let is_constant = self.eat("CONSTANT");
                    Declaration::Variable(self.variable(name, is_constant)?)
                }
            }
        };
        self.expect(";").map(|()| declaration)
    }

    fn error_code(&mut self) -> Result<Declaration> {
        let exception = self.name()?;
        self.expect(",")?;
        let (sign, at) = (if self.eat("-") { -1 } else { 1 }, self.peek().at);
        let code = i32::try_from(self.whole_number()?);
        let code = code.map_err(|_| self.error_at(at, "no error has this code"))?;
        Ok(Declaration::ErrorCode { exception, code: sign * code })
    }

    fn variable(&mut self, name: Ident, is_constant: bool) -> Result<Variable> {
        let (ty, is_required) = (self.declared_type()?, self.eat_phrase(&["NOT", "NULL"])?);
        let has_value = self.eat_quietly(&[":", "="]) || self.eat("DEFAULT");
        let initial = has_value.then(|| self.term()).transpose()?;
        Ok(Variable { name, ty, is_constant, is_required, initial })
    }

    fn declared_type(&mut self) -> Result<DeclaredType> {
        let at = self.peek().at;
        let checked = if self.ahead(1).is_any(&[".", "%"]) {
            let path = self.path()?;
            self.expect("%")?;
            return Ok(match self.expect_choice(&[("TYPE", false), ("ROWTYPE", true)])? {
                true => DeclaredType::RowOf(path),
                false => DeclaredType::Like(path),
            });
        } else if self.eat("NUMBER") {
            match self.sees("(").then(|| self.parenthesized(Self::decimal_digits)).transpose()? {
                None => return Ok(DeclaredType::Number { whole_digits: None }),
                Some((digits @ 1..=MAX_DIGITS, 0)) => {
                    return Ok(DeclaredType::Number { whole_digits: Some(digits as u8) });
                }
                Some((precision, scale)) => Type::decimal(precision, scale),
            }
        } else if self.eat("INTEGER") {
            return Ok(DeclaredType::Number { whole_digits: Some(MAX_DIGITS as u8) });
        } else if self.eat("VARCHAR2") || self.eat_quietly(&["NVARCHAR2"]) {
            match self.sees("(") {
                true => Type::varchar(self.parenthesized(Self::length_in_bytes)?),
                false => Ok(Type::String),
            }
        } else if let Some((_, ty)) = ORACLES_TYPES.iter().find(|(it, _)| self.eat_quietly(&[it])) {
            Ok(ty.clone())
        } else {
            Ok(self.data_type()?)
        };
        checked.map(DeclaredType::Sql).map_err(|invalid| self.error_at(at, invalid.to_string()))
    }

    fn length_in_bytes(&mut self) -> Result<u64> {
        let length = self.whole_number()?;
        Ok(match self.eat_choice(&[("BYTE", false), ("CHAR", true)]) {
            Some(true) => length.saturating_mul(MAX_CHARACTER_BYTES).min(MAX_VARCHAR_BYTES),
            _ => length,
        })
    }
}
