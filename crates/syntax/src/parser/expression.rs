//! Expressions, by precedence climbing.

use super::{Parser, Result};
use crate::ast::{
    BinaryOperator, Expr, ExprKind, IntervalUnit, IsTest, LikeOperator, Literal, UnaryOperator,
};
use crate::display::Precedence;
use crate::keywords;
use crate::lexer::TokenKind;

/// What can follow a complete operand.
#[derive(Clone, Copy)]
enum Infix {
    Or,
    DoublePipe,
    And,
    Is,
    Between,
    In,
    Like(LikeOperator),
    Binary(BinaryOperator),
    Factorial,
}

/// Longer spellings come before their prefixes.
const INFIXES: &[(&[&str], Infix)] = &[
    (&["OR"], Infix::Or),
    (&["||"], Infix::DoublePipe),
    (&["AND"], Infix::And),
    (&["&&"], Infix::And),
    (&["IS"], Infix::Is),
    (&["BETWEEN"], Infix::Between),
    (&["IN"], Infix::In),
    (&["LIKE"], Infix::Like(LikeOperator::Like)),
    (&["ILIKE"], Infix::Like(LikeOperator::ILike)),
    (&["REGEXP"], Infix::Like(LikeOperator::Regexp)),
    (&["RLIKE"], Infix::Like(LikeOperator::Regexp)),
    (&["IREGEXP"], Infix::Like(LikeOperator::IRegexp)),
    (&["="], Infix::Binary(BinaryOperator::Equal)),
    (&["!", "="], Infix::Binary(BinaryOperator::NotEqual)),
    (&["!"], Infix::Factorial),
    (&["<", "=", ">"], Infix::Binary(BinaryOperator::NotDistinctFrom)),
    (&["<", "="], Infix::Binary(BinaryOperator::LessOrEqual)),
    (&["<", ">"], Infix::Binary(BinaryOperator::NotEqual)),
    (&["<"], Infix::Binary(BinaryOperator::Less)),
    (&[">", "="], Infix::Binary(BinaryOperator::GreaterOrEqual)),
    (&[">"], Infix::Binary(BinaryOperator::Greater)),
    (&["+"], Infix::Binary(BinaryOperator::Add)),
    (&["-"], Infix::Binary(BinaryOperator::Subtract)),
    (&["*"], Infix::Binary(BinaryOperator::Multiply)),
    (&["/"], Infix::Binary(BinaryOperator::Divide)),
    (&["%"], Infix::Binary(BinaryOperator::Modulo)),
    (&["DIV"], Infix::Binary(BinaryOperator::IntDivide)),
    (&["&"], Infix::Binary(BinaryOperator::BitAnd)),
    (&["|"], Infix::Binary(BinaryOperator::BitOr)),
    (&["^"], Infix::Binary(BinaryOperator::BitXor)),
];

impl Infix {
    fn precedence(self, is_plsql: bool) -> Precedence {
        match self {
            Self::DoublePipe if is_plsql => Precedence::Additive,
            Self::Or => Precedence::Or,
            Self::DoublePipe => Precedence::DoublePipe,
            Self::And => Precedence::And,
            Self::Is | Self::Between | Self::In => Precedence::Test,
            Self::Like(_) => Precedence::Like,
            Self::Binary(operator) => operator.precedence(),
            Self::Factorial => Precedence::Factorial,
        }
    }
}

impl Parser<'_> {
    pub(crate) fn expr(&mut self) -> Result<Expr> {
        self.expr_above(Precedence::Lowest)
    }

    fn operand(&mut self, floor: Precedence) -> Result<Box<Expr>> {
        self.nested(|parser| parser.expr_above(floor)).map(Box::new)
    }

    /// An expression whose operators all bind more tightly than `floor`.
    pub(super) fn expr_above(&mut self, floor: Precedence) -> Result<Expr> {
        let outer_deepest = std::mem::replace(&mut self.deepest, self.depth);
        let at = self.peek().at;
        let kind = self.prefix()?;
        let mut left = self.subscripts(Expr { kind, at })?;
        while let Some((infix, negated, length)) = self.peek_infix()
            && infix.precedence(self.notes.is_plsql) > floor
        {
            if let (Infix::Or, ExprKind::Or(terms))
            | (Infix::DoublePipe, ExprKind::DoublePipe(terms))
            | (Infix::And, ExprKind::And(terms)) = (infix, &mut left.kind)
            {
                self.skip(length);
                terms.push(*self.operand(infix.precedence(self.notes.is_plsql))?);
            } else {
                // All that has been read so far moves one level down.
                self.reach(self.deepest + 1)?;
                self.skip(length);
                left = Expr { kind: self.infix(left, infix, negated)?, at };
            }
        }
        self.deepest = self.deepest.max(outer_deepest);
        Ok(left)
    }

    /// The next operator, whether NOT comes before it, and how many tokens they take.
    fn peek_infix(&self) -> Option<(Infix, bool, usize)> {
        if self.peek().is_any(&[",", ")"]) {
            return None;
        }
        let negated = self.peek().is("NOT");
        let start = usize::from(negated);
        let (spelling, infix) = INFIXES.iter().find(|(spelling, _)| {
            spelling.iter().enumerate().all(|(offset, text)| self.ahead(start + offset).is(text))
        })?;
        let takes_not = matches!(infix, Infix::Between | Infix::In | Infix::Like(_));
        (takes_not || !negated).then_some((*infix, negated, start + spelling.len()))
    }

    fn infix(&mut self, left: Expr, infix: Infix, negated: bool) -> Result<ExprKind> {
        let floor = infix.precedence(self.notes.is_plsql);
        let operand = Box::new(left);
        Ok(match infix {
            Infix::Or => ExprKind::Or(vec![*operand, *self.operand(floor)?]),
            Infix::DoublePipe => ExprKind::DoublePipe(vec![*operand, *self.operand(floor)?]),
            Infix::And => ExprKind::And(vec![*operand, *self.operand(floor)?]),
            Infix::Is => self.is_test(operand)?,
            Infix::Between => {
                let low = self.operand(floor)?;
                self.expect("AND")?;
                ExprKind::Between { operand, low, high: self.operand(floor)?, negated }
            }
            Infix::In if self.sees_subquery() => {
                ExprKind::InSubquery { operand, query: self.subquery()?, negated }
            }
            Infix::In => {
                let list = self.nested(|parser| parser.parenthesized_list(Self::expr))?;
                ExprKind::InList { operand, list, negated }
            }
            Infix::Like(operator) => {
                ExprKind::Like { operator, operand, pattern: self.operand(floor)?, negated }
            }
            Infix::Binary(operator) => {
                ExprKind::Binary { operator, left: operand, right: self.operand(floor)? }
            }
            Infix::Factorial => ExprKind::Unary { operator: UnaryOperator::Factorial, operand },
        })
    }

    fn is_test(&mut self, operand: Box<Expr>) -> Result<ExprKind> {
        let negated = self.eat("NOT");
        if self.eat_phrase(&["DISTINCT", "FROM"])? {
            let operator = match negated {
                true => BinaryOperator::NotDistinctFrom,
                false => BinaryOperator::DistinctFrom,
            };
            let right = self.operand(Precedence::Comparison)?;
            return Ok(ExprKind::Binary { operator, left: operand, right });
        }
        let test = self.expect_choice(&[
            ("NULL", IsTest::Null),
            ("TRUE", IsTest::True),
            ("FALSE", IsTest::False),
            ("UNKNOWN", IsTest::Unknown),
        ])?;
        Ok(ExprKind::Is { operand, test, negated })
    }

    fn prefix(&mut self) -> Result<ExprKind> {
        if self.notes.is_plsql
            && let Some(operand) = self.plsql_operand()?
        {
            Ok(operand)
        } else if let Some(literal) = self.literal()? {
            Ok(ExprKind::Literal(literal))
        } else if self.sees_subquery() {
            self.subquery().map(ExprKind::Subquery)
        } else if self.peek().is("(") {
            Ok(self.parenthesized(Self::expr)?.kind)
        } else if self.eat_quietly(&["NOT"]) || self.eat_quietly(&["!"]) {
            self.operand(Precedence::Not).map(ExprKind::Not)
        } else if self.eat_quietly(&["-"]) {
            self.unary(UnaryOperator::Minus)
        } else if self.eat_quietly(&["+"]) {
            self.unary(UnaryOperator::Plus)
        } else if self.eat_quietly(&["~"]) {
            self.unary(UnaryOperator::BitNot)
        } else if self.eat_quietly(&["EXISTS"]) {
            self.subquery().map(ExprKind::Exists)
        } else if self.eat_quietly(&["CASE"]) {
            self.nested(Self::case)
        } else if self.eat_quietly(&["CAST", "("]) {
            self.nested(Self::cast)
        } else if self.eat_quietly(&["INTERVAL"]) {
            self.interval()
        } else {
            self.column_or_call()
        }
    }

    fn literal(&mut self) -> Result<Option<Literal>> {
        let token = self.peek();
        let before_string = self.ahead(1).kind == TokenKind::String;
        Ok(Some(match token.kind {
            TokenKind::Number => Literal::Number(self.advance().text.to_owned()),
            TokenKind::String => Literal::String(self.string()?.into_bytes()),
            _ if self.eat_quietly(&["NULL"]) => Literal::Null,
            _ if self.eat_quietly(&["TRUE"]) => Literal::Boolean(true),
            _ if self.eat_quietly(&["FALSE"]) => Literal::Boolean(false),
            _ if before_string && self.eat_quietly(&["DATE"]) => Literal::Date(self.string()?),
            _ if before_string && self.eat_quietly(&["TIMESTAMP"]) => {
                Literal::Timestamp(self.string()?)
            }
            _ => return Ok(None),
        }))
    }

    fn unary(&mut self, operator: UnaryOperator) -> Result<ExprKind> {
        let operand = self.operand(Precedence::Unary)?;
        Ok(match (operator, &operand.kind) {
            // The sign is part of the literal, so that -128 is a TINYINT.
            (UnaryOperator::Minus, ExprKind::Literal(Literal::Number(number))) => {
                let negated = number.strip_prefix('-').map_or(format!("-{number}"), str::to_owned);
                ExprKind::Literal(Literal::Number(negated))
            }
            _ => ExprKind::Unary { operator, operand },
        })
    }

    fn column_or_call(&mut self) -> Result<ExprKind> {
        let token = self.peek();
        let name = if token.is_any(&["LEFT", "RIGHT"]) && self.ahead(1).is("(") {
            vec![self.take_as_name()?]
        } else if self.sees_name() {
            self.path()?
        } else {
            return Err(self.expected("an expression"));
        };
        let is_called = self.peek().is("(");
        self.notes.note(&name, is_called);
        if is_called {
            self.nested(|parser| parser.call(name))
        } else if name.len() == 1 && token.is_any(keywords::BARE_FUNCTIONS) {
            Ok(ExprKind::Call(super::call::plain(name, Vec::new())))
        } else {
            Ok(ExprKind::Path(name))
        }
    }

    fn case(&mut self) -> Result<ExprKind> {
        let operand = if self.sees("WHEN") { None } else { Some(Box::new(self.expr()?)) };
        let mut branches = Vec::new();
        while let Some(condition) = self.clause(&["WHEN"], Self::expr)? {
            self.expect("THEN")?;
            branches.push((condition, self.expr()?));
        }
        if branches.is_empty() {
            return Err(self.unexpected());
        }
        let otherwise = self.clause(&["ELSE"], Self::expr)?.map(Box::new);
        self.expect("END")?;
        Ok(ExprKind::Case { operand, branches, otherwise })
    }

    fn cast(&mut self) -> Result<ExprKind> {
        let operand = Box::new(self.expr()?);
        self.expect("AS")?;
        let ty = self.data_type()?;
        let format = self.clause(&["FORMAT"], Self::format_as_written)?;
        self.expect(")")?;
        Ok(ExprKind::Cast { operand, ty, format })
    }

    /// A format has escapes of its own, so it keeps its backslashes.
    fn format_as_written(&mut self) -> Result<Vec<u8>> {
        let literal = self.peek().text;
        self.string()?;
        Ok(super::unquoted(literal).into())
    }

    fn interval(&mut self) -> Result<ExprKind> {
        let mut amount = self.operand(Precedence::Factorial)?;
        // The standard quotes the amount.
        if let ExprKind::Literal(literal) = &mut amount.kind
            && let Literal::String(text) = literal
            && let Ok(number) = String::from_utf8_lossy(text).trim().parse::<i64>()
        {
            *literal = Literal::Number(number.to_string());
        }
        let word = self.peek().text;
        let singular = word.strip_suffix(['s', 'S']).unwrap_or(word);
        for unit in IntervalUnit::ALL {
            if singular.eq_ignore_ascii_case(unit.keyword()) {
                self.advance();
                return Ok(ExprKind::Interval { amount, unit });
            }
            self.expected.push(unit.keyword());
        }
        Err(self.unexpected())
    }
}
