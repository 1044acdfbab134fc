//! The statements within a PL/SQL block.

use super::{Parser, Result};
use crate::ast::Ident;
use crate::procedural::{LoopKind, ProcedureCall, Step, StepKind, Term};

const ENDINGS: &[&str] = &["END", "ELSE", "ELSIF", "EXCEPTION", "WHEN", ""];
#[rustfmt::skip]
const SQL_STARTS: &[&str] = &[
    "ALTER", "COMMENT", "COMPUTE", "CREATE", "DELETE", "DROP", "FROM", "GRANT", "INSERT",
    "INVALIDATE", "LOAD", "OPTIMIZE", "REFRESH", "REVOKE", "SELECT", "SET", "TRUNCATE", "UNSET",
    "UPDATE", "UPSERT", "WITH",
];

type Branch = (Term, Vec<Step>);
type Rule<'a> = fn(&mut Parser<'a>) -> Result<StepKind>;

impl<'a> Parser<'a> {
    /// At least one.
    pub(super) fn steps(&mut self) -> Result<Vec<Step>> {
        self.nested(|parser| {
            let mut steps = Vec::new();
            while steps.is_empty() || !parser.peek().is_any(ENDINGS) {
                steps.push(parser.naming_the_unsupported(Self::step)?);
            }
            Ok(steps)
        })
    }

    fn step(&mut self) -> Result<Step> {
        let label = self.eat_quietly(&["<", "<"]).then(|| self.label()).transpose()?;
        let (at, is_name) = (self.peek().at, self.ahead(1).is_any(&[":", "."]));
        let kind = if is_name {
            self.assignment_or_call()?
        } else if self.peek().is_any(&["LOOP", "WHILE", "FOR"]) {
            self.looping(label)?
        } else if self.eat("DECLARE") || self.sees("BEGIN") {
            StepKind::Block(self.block(label.as_ref())?)
        } else if self.peek().is_any(SQL_STARTS) && !self.ahead(1).is_any(&["(", ";"])
            || self.peek().is("SELECT")
        {
            StepKind::Sql(self.embedded_step()?)
        } else {
            self.refuse_step()?;
            let rule = self.eat_choice::<Rule<'a>>(&[
                ("CALL", |parser| parser.procedure_call().map(StepKind::Call)),
                ("CASE", Self::case_step),
                ("CLOSE", |parser| parser.name().map(StepKind::Close)),
                ("COMMIT", |parser| {
                    parser.eat("WORK");
                    Ok(StepKind::Nothing)
                }),
                ("CONTINUE", |parser| parser.leave(true)),
                ("EXECUTE", Self::execute_immediate),
                ("EXIT", |parser| parser.leave(false)),
                ("FETCH", Self::fetch_step),
                ("IF", Self::if_step),
                ("NULL", |_| Ok(StepKind::Nothing)),
                ("OPEN", Self::open_step),
                ("RAISE", |parser| parser.unless_at_end(Self::name).map(StepKind::Raise)),
                ("RETURN", |parser| parser.unless_at_end(Self::term).map(StepKind::Return)),
            ]);
            rule.unwrap_or(Self::assignment_or_call)(self)?
        };
        self.expect(";").map(|()| Step { kind, at })
    }

    fn label(&mut self) -> Result<Ident> {
        let label = self.name()?;
        self.expect(">")?;
        self.expect(">").map(|()| label)
    }

    fn unless_at_end<T>(&mut self, rule: fn(&mut Self) -> Result<T>) -> Result<Option<T>> {
        (!self.sees(";")).then(|| rule(self)).transpose()
    }

    fn assignment_or_call(&mut self) -> Result<StepKind> {
        let name = self.path()?;
        if self.eat_phrase(&[":", "="])? {
            return Ok(StepKind::Assign { target: name, value: self.term()? });
        }
        self.call_of(name).map(StepKind::Call)
    }

    pub(super) fn procedure_call(&mut self) -> Result<ProcedureCall> {
        let name = self.path()?;
        self.call_of(name)
    }

    fn call_of(&mut self, name: Vec<Ident>) -> Result<ProcedureCall> {
        let args = self.sees("(").then(|| self.possibly_empty_list(Self::argument)).transpose()?;
        Ok(ProcedureCall { name, args: args.unwrap_or_default() })
    }

    fn argument(&mut self) -> Result<(Option<Ident>, Term)> {
        let is_named = self.ahead(1).is("=") && self.ahead(2).is(">");
        let name = is_named.then(|| self.name()).transpose()?;
        self.skip(if is_named { 2 } else { 0 });
        Ok((name, self.term()?))
    }

    fn branch(&mut self) -> Result<Branch> {
        let condition = self.term()?;
        self.expect("THEN")?;
        Ok((condition, self.steps()?))
    }

    /// Up to the END with this word. Each branch after the first starts with `separator`.
    fn branches(
        &mut self,
        separator: &'static str,
        word: &'static str,
    ) -> Result<(Vec<Branch>, Option<Vec<Step>>)> {
        let mut branches = vec![self.branch()?];
        while self.eat(separator) {
            branches.push(self.branch()?);
        }
        let otherwise = self.clause(&["ELSE"], Self::steps)?;
        self.expect("END")?;
        self.expect(word).map(|()| (branches, otherwise))
    }

    fn if_step(&mut self) -> Result<StepKind> {
        let (branches, otherwise) = self.branches("ELSIF", "IF")?;
        Ok(StepKind::If { branches, otherwise: otherwise.unwrap_or_default() })
    }

    fn case_step(&mut self) -> Result<StepKind> {
        let selector = (!self.sees("WHEN")).then(|| self.term()).transpose()?;
        self.expect("WHEN")?;
        let (branches, otherwise) = self.branches("WHEN", "CASE")?;
        Ok(StepKind::Case { selector, branches, otherwise })
    }

    fn looping(&mut self, label: Option<Ident>) -> Result<StepKind> {
        let kind = match self.clause(&["WHILE"], Self::term)? {
            Some(condition) => LoopKind::While(condition),
            None => self.clause(&["FOR"], Self::iteration)?.unwrap_or(LoopKind::Endless),
        };
        self.expect("LOOP")?;
        let steps = self.steps()?;
        self.expect("END")?;
        self.expect("LOOP")?;
        self.closing_name(label.as_ref())?;
        Ok(StepKind::Loop { label, kind, steps })
    }

    fn iteration(&mut self) -> Result<LoopKind> {
        let name = self.name()?;
        self.expect("IN")?;
        if self.sees_subquery() {
            let query = self.parenthesized(Self::embedded_query)?;
            return Ok(LoopKind::Query { record: name, query });
        }
        if self.token(self.after_list(self.cursor + 1).unwrap_or(self.cursor + 1)).is("LOOP") {
            return Ok(LoopKind::Cursor { record: name, cursor: self.procedure_call()? });
        }
        let (is_reversed, low) = (self.eat("REVERSE"), self.term()?);
        self.expect("..")?;
        Ok(LoopKind::Range { index: name, is_reversed, low, high: self.term()? })
    }

    fn leave(&mut self, continues: bool) -> Result<StepKind> {
        let label = self.sees_name().then(|| self.name()).transpose()?;
        Ok(StepKind::Leave { continues, label, condition: self.clause(&["WHEN"], Self::term)? })
    }

    fn open_step(&mut self) -> Result<StepKind> {
        let cursor = self.procedure_call()?;
        match self.peek().is("FOR") {
            true => Err(self.unsupported("OPEN FOR, with a cursor variable,")),
            false => Ok(StepKind::Open(cursor)),
        }
    }

    fn fetch_step(&mut self) -> Result<StepKind> {
        let cursor = self.name()?;
        self.expect("INTO")?;
        Ok(StepKind::Fetch { cursor, into: self.comma_list(Self::path)? })
    }

    fn execute_immediate(&mut self) -> Result<StepKind> {
        self.expect("IMMEDIATE")?;
        let text = self.term()?;
        let into = self.clause(&["INTO"], |parser| parser.comma_list(Self::path))?;
        let using = self.clause(&["USING"], |parser| {
            parser.comma_list(|parser| {
                parser.eat_quietly(&["IN"]);
                match parser.peek().is("OUT") {
                    true => Err(parser.unsupported("USING OUT")),
                    false => parser.term(),
                }
            })
        })?;
        Ok(StepKind::Execute {
            text,
            into: into.unwrap_or_default(),
            using: using.unwrap_or_default(),
        })
    }
}
