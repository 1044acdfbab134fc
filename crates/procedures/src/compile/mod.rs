//! From a syntax tree to a program: blocks, declarations and names. It asks the catalog nothing, since a
//! routine may make its own tables.

mod steps;

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Arc;

use itertools::Itertools;
use nyala_catalog::FunctionName;
use nyala_engine::{Error, Result};
use nyala_syntax::ast::{self, Ident, Position};
use nyala_syntax::procedural::{self as tree, Declaration, DeclaredType, Mode};

use crate::datum::Declared;
use crate::exception::{self, Identity};
use crate::program::{
    Address, Attribute, Handler, Instruction, Mentions, Op, Parameter, Program, Reference, Shape,
    SlotId, Sql, Target, Term,
};

#[derive(Default)]
struct Compiler {
    program: Program,
    /// Innermost last, as are the next two.
    scopes: Vec<Scope>,
    loops: Vec<steps::Loop>,
    /// Where each handler that is being compiled keeps its exception.
    handling: Vec<SlotId>,
    line: u32,
}

#[derive(Default)]
struct Scope {
    /// That of a routine, which can qualify its variables.
    label: Option<String>,
    names: HashMap<String, Meaning>,
}

#[derive(Clone)]
enum Meaning {
    Variable { slot: SlotId, is_constant: bool },
    Cursor(Arc<CursorDefinition>),
    Exception(Identity),
}

struct CursorDefinition {
    slot: SlotId,
    /// Each with its default.
    parameters: Vec<(Target, Option<Arc<Term>>)>,
    query: Arc<Sql>,
}

pub(crate) fn routine(name: &FunctionName, routine: &tree::Routine) -> Result<Arc<Program>> {
    let mut compiler = Compiler::new(name.to_string(), &name.database, 0);
    compiler.scopes[0].label = Some(name.function.clone());
    for (variable, mode) in &routine.parameters {
        if routine.returns.is_some() && *mode != Mode::In {
            return Err(unsupported(variable.name.at, "An OUT parameter of a function"));
        }
        let (name, slot) = (variable.name.name.clone(), compiler.declare(variable)?);
        let has_default = variable.initial.is_some();
        compiler.program.parameters.push(Parameter { name, mode: *mode, slot, has_default });
    }
    if let Some(ty) = &routine.returns {
        let shape = compiler.shape(ty)?;
        compiler.program.result = Some(compiler.hidden(shape, None));
    }
    routine.called.iter().try_for_each(|name| steps::refuse_package(name))?;
    compiler.block_in_scope(&routine.body)?;
    if routine.returns.is_some() {
        let message = format!("Function {name} ended without RETURN");
        compiler.emit(Op::Raise { identity: exception::NO_RETURN, message });
    }
    Ok(compiler.finish())
}

/// Its parameters are the placeholders of an EXECUTE IMMEDIATE.
pub(crate) fn block(
    database: &str,
    block: &tree::Block,
    placeholders: usize,
) -> Result<Arc<Program>> {
    let mut compiler = Compiler::new("the block".to_owned(), database, placeholders);
    compiler.block_in_scope(block).map(|()| compiler.finish())
}

pub(crate) fn call(
    database: &str,
    call: &tree::ProcedureCall,
    placeholders: usize,
) -> Result<Arc<Program>> {
    let mut compiler = Compiler::new(String::new(), database, placeholders);
    compiler.call(call, true).map(|()| compiler.finish())
}

fn error_at(at: Position, message: impl Display) -> Error {
    Error::analysis(format!("{message} (line {}, column {})", at.line, at.column))
}

fn unsupported(at: Position, what: impl Display) -> Error {
    error_at(at, format!("{what} is not supported"))
}

fn dotted(path: &[Ident]) -> String {
    path.iter().map(|part| &part.name).join(".")
}

impl Compiler {
    fn new(title: String, database: &str, placeholders: usize) -> Self {
        let program = Program { title, database: database.into(), ..Program::default() };
        let mut compiler =
            Self { program, scopes: vec![Scope::default()], line: 1, ..Self::default() };
        for name in (1..=placeholders).map(|number| format!(":{number}")) {
            let slot = compiler.hidden(Shape::Declared(Declared::Any), None);
            compiler.scopes[0]
                .names
                .insert(name.clone(), Meaning::Variable { slot, is_constant: true });
            compiler.program.parameters.push(Parameter {
                name,
                mode: Mode::In,
                slot,
                has_default: false,
            });
        }
        compiler
    }

    fn finish(mut self) -> Arc<Program> {
        self.emit(Op::Return);
        Arc::new(self.program)
    }

    fn here(&self) -> Address {
        self.program.code.len()
    }

    fn emit(&mut self, op: Op) -> Address {
        self.program.code.push(Instruction { op, line: self.line });
        self.here() - 1
    }

    /// Makes these instructions go to the next one when they are done.
    fn land(&mut self, sources: impl IntoIterator<Item = Address>) {
        let here = self.here();
        for source in sources {
            if let Op::Jump(end)
            | Op::SkipHandlers(end)
            | Op::Branch { end, .. }
            | Op::Count { end, .. }
            | Op::NextRow { end, .. } = &mut self.program.code[source].op
            {
                *end = here;
            }
        }
    }

    fn new_slot(&mut self) -> SlotId {
        self.program.slot_count += 1;
        self.program.slot_count - 1
    }

    fn hidden(&mut self, shape: Shape, initial: Option<Arc<Term>>) -> SlotId {
        let slot = self.new_slot();
        self.emit(Op::Declare { slot, shape, is_required: false, initial });
        slot
    }

    fn scoped<T>(&mut self, compile: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.scopes.push(Scope::default());
        compile(self).inspect(|_| _ = self.scopes.pop())
    }

    fn define(&mut self, name: &Ident, meaning: Meaning) -> Result<()> {
        match self.scopes.last_mut().and_then(|it| it.names.insert(name.name.clone(), meaning)) {
            Some(_) => Err(error_at(name.at, format!("'{}' is declared twice", name.name))),
            None => Ok(()),
        }
    }

    fn block_in_scope(&mut self, block: &tree::Block) -> Result<()> {
        block.declarations.iter().try_for_each(|it| self.declaration(it))?;
        let start = self.here();
        self.steps(&block.steps)?;
        let (guards, slot, mut skips) = (start..self.here(), self.new_slot(), Vec::new());
        self.handling.push(slot);
        for handler in &block.handlers {
            skips.push(self.emit(Op::SkipHandlers(0)));
            let catches =
                handler.exceptions.iter().map(|name| self.exception(name)).try_collect()?;
            let start = self.here();
            self.steps(&handler.steps)?;
            let code = start..self.here();
            self.program.handlers.push(Handler { guards: guards.clone(), catches, code, slot });
        }
        self.handling.pop();
        self.land(skips);
        Ok(())
    }

    fn declaration(&mut self, declaration: &Declaration) -> Result<()> {
        match declaration {
            Declaration::Variable(variable) => {
                if (variable.is_constant || variable.is_required) && variable.initial.is_none() {
                    let Ident { name, at } = &variable.name;
                    return Err(error_at(*at, format!("'{name}' needs an initial value")));
                }
                self.declare(variable).map(drop)
            }
            Declaration::Exception(name) => {
                self.define(name, Meaning::Exception(Identity::unique()))
            }
            Declaration::ErrorCode { exception: name, code } => {
                if !exception::can_occur(*code) {
                    return Err(unsupported(
                        name.at,
                        format!("The error {code}, which nyala never raises,"),
                    ));
                }
                match self.scopes.last_mut().and_then(|scope| scope.names.get_mut(&name.name)) {
                    Some(Meaning::Exception(identity)) => *identity = Identity::Code(*code),
                    _ => {
                        return Err(error_at(
                            name.at,
                            format!("'{}' is no exception of this block", name.name),
                        ));
                    }
                }
                Ok(())
            }
            Declaration::Cursor { name, parameters, query } => {
                let definition = self.scoped(|compiler| {
                    let parameters =
                        parameters.iter().map(|it| compiler.cursor_parameter(it)).try_collect()?;
                    Ok(CursorDefinition {
                        slot: compiler.new_slot(),
                        parameters,
                        query: compiler.sql(query)?,
                    })
                })?;
                self.emit(Op::Close { cursor: definition.slot, must_be_open: false });
                self.define(name, Meaning::Cursor(Arc::new(definition)))
            }
        }
    }

    fn cursor_parameter(
        &mut self,
        parameter: &tree::Variable,
    ) -> Result<(Target, Option<Arc<Term>>)> {
        let default = parameter.initial.as_ref().map(|term| self.term(term)).transpose()?;
        let slot = self.declare(&tree::Variable { initial: None, ..parameter.clone() })?;
        Ok((Target { slot, field: None, name: parameter.name.name.clone() }, default))
    }

    fn declare(&mut self, variable: &tree::Variable) -> Result<SlotId> {
        let tree::Variable { name, ty, is_constant, is_required, initial } = variable;
        self.line = name.at.line;
        let initial = initial.as_ref().map(|term| self.term(term)).transpose()?;
        let (slot, shape) = (self.new_slot(), self.shape(ty)?);
        self.emit(Op::Declare { slot, shape, is_required: *is_required, initial });
        self.define(name, Meaning::Variable { slot, is_constant: *is_constant }).map(|()| slot)
    }

    fn shape(&self, ty: &DeclaredType) -> Result<Shape> {
        Ok(match ty {
            DeclaredType::Sql(ty) => Shape::Declared(Declared::Sql(ty.clone())),
            DeclaredType::Number { whole_digits } => {
                Shape::Declared(Declared::Number(*whole_digits))
            }
            DeclaredType::Like(path) => match (self.variable(path), &path[..]) {
                (Some((target, _)), _) => Shape::Like(target),
                (None, [table @ .., column]) if !table.is_empty() => {
                    Shape::Column { table: table.to_vec(), column: column.clone() }
                }
                _ => return Err(self.undeclared(path)),
            },
            DeclaredType::RowOf(path) => match (self.meaning(&path[0].name), path.len()) {
                (Some(Meaning::Cursor(cursor)), 1) => Shape::Query(Arc::clone(&cursor.query)),
                _ => Shape::Table(path.clone()),
            },
        })
    }

    fn meaning(&self, name: &str) -> Option<&Meaning> {
        self.scopes.iter().rev().find_map(|scope| scope.names.get(name))
    }

    /// With whether it is constant.
    fn variable(&self, path: &[Ident]) -> Option<(Target, bool)> {
        let (first, rest) = path.split_first()?;
        let (meaning, rest) = match self.meaning(&first.name) {
            Some(meaning) => (meaning, rest),
            None => {
                let scope = self.scopes.iter().find(|it| it.label.as_ref() == Some(&first.name))?;
                (scope.names.get(&rest.first()?.name)?, &rest[1..])
            }
        };
        let (&Meaning::Variable { slot, is_constant }, ..=1) = (meaning, rest.len()) else {
            return None;
        };
        Some((
            Target { slot, field: rest.first().map(|it| it.name.clone()), name: dotted(path) },
            is_constant,
        ))
    }

    fn target(&self, path: &[Ident]) -> Result<Target> {
        match self.variable(path).ok_or_else(|| self.undeclared(path))? {
            (target, false) => Ok(target),
            (target, true) => {
                Err(error_at(path[0].at, format!("'{}' cannot be changed", target.name)))
            }
        }
    }

    fn cursor(&self, name: &Ident) -> Result<Arc<CursorDefinition>> {
        match self.meaning(&name.name) {
            Some(Meaning::Cursor(cursor)) => Ok(Arc::clone(cursor)),
            _ => Err(error_at(name.at, format!("'{}' is no cursor", name.name))),
        }
    }

    fn exception(&self, name: &Ident) -> Result<Identity> {
        match (self.meaning(&name.name), exception::predefined(&name.name)) {
            (Some(Meaning::Exception(identity)), _) => Ok(*identity),
            (_, Some(identity)) => Ok(identity),
            _ if exception::is_never_raised(&name.name) => Err(unsupported(
                name.at,
                format!("{}, which nyala never raises,", name.name.to_uppercase()),
            )),
            _ => Err(self.undeclared(std::slice::from_ref(name))),
        }
    }

    fn undeclared(&self, path: &[Ident]) -> Error {
        let known = self.scopes.iter().flat_map(|scope| scope.names.keys().map(String::as_str));
        let near =
            nyala_syntax::nearest(&path[0].name, known.sorted()).filter(|it| *it != path[0].name);
        let hint = near.map(|near| format!(". Did you mean '{near}'?")).unwrap_or_default();
        let Position { line, column } = path[0].at;
        Error::analysis(format!(
            "'{}' is not declared (line {line}, column {column}){hint}",
            dotted(path)
        ))
    }

    fn reference(&self, path: &[Ident]) -> Result<Option<Reference>> {
        let Ident { name, at } = &path[path.len() - 1];
        if let Some((cursor, attribute)) = name.split_once('%') {
            let cursor = Ident { name: cursor.to_owned(), at: *at };
            let cursor = (cursor.name != "sql").then(|| self.cursor(&cursor)).transpose()?;
            let attribute = match attribute {
                "found" => Attribute::Found,
                "notfound" => Attribute::NotFound,
                "isopen" => Attribute::IsOpen,
                _ => Attribute::RowCount,
            };
            return Ok(Some(Reference::Attribute(cursor.map(|it| it.slot), attribute)));
        }
        Ok(match (self.variable(path), name.as_str(), path.len()) {
            (Some((target, _)), ..) => Some(Reference::Variable(target)),
            (_, "sqlcode", 1) => Some(Reference::ErrorCode),
            (_, "sqlerrm", 1) => Some(Reference::ErrorMessage),
            (_, "nextval" | "currval", 2..) => return Err(unsupported(*at, "A sequence")),
            _ => steps::refuse_package(path).map(|()| None)?,
        })
    }

    /// In SQL, a name that is no variable may be a column.
    fn mentions(&self, paths: &[Vec<Ident>], is_sql: bool) -> Result<Mentions> {
        let mut mentions = Mentions::new();
        for path in paths.iter().unique_by(|path| dotted(path)) {
            match self.reference(path)? {
                Some(reference) => mentions.push((dotted(path), reference)),
                None if is_sql => {}
                None => return Err(self.undeclared(path)),
            }
        }
        Ok(mentions)
    }

    fn term(&self, term: &tree::Term) -> Result<Arc<Term>> {
        Ok(term_of(term.expr.clone(), self.mentions(&term.mentions, false)?))
    }

    fn sql(&self, sql: &tree::Embedded) -> Result<Arc<Sql>> {
        let (statement, mentions) =
            (sql.statement.as_ref().clone(), self.mentions(&sql.mentions, true)?);
        Ok(Arc::new(Sql::new(statement, &sql.text, mentions, !sql.into.is_empty())))
    }
}

fn term_of(expr: ast::Expr, mentions: Mentions) -> Arc<Term> {
    Arc::new(Term { expr, mentions, bound: Default::default() })
}
