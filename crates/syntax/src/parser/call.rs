//! Function calls: their special spellings, and the OVER clause.

use super::{Parser, Result};
use crate::ast::{Call, Expr, ExprKind, Frame, FrameBound, FrameUnits, Ident, Literal, Over};
use crate::lexer::TokenKind;

pub(super) fn plain(name: Vec<Ident>, args: Vec<Expr>) -> Box<Call> {
    Box::new(Call { name, args, star: false, distinct: false, ignore_nulls: false, over: None })
}

impl Parser<'_> {
    /// Parses what follows the name of a function.
    pub(super) fn call(&mut self, name: Vec<Ident>) -> Result<ExprKind> {
        let mut call = plain(name, Vec::new());
        self.parenthesized(|parser| parser.arguments(&mut call))?;
        if self.ahead(2).is("(") && self.eat_quietly(&["WITHIN", "GROUP"]) {
            self.parenthesized(|parser| parser.within_group(&mut call))?;
        }
        // Without OVER, the words belong to the call whose argument this is.
        if self.ahead(1).is("NULLS") && self.ahead(2).is("OVER") {
            call.ignore_nulls |= self.ignore_nulls();
        }
        if self.eat_quietly(&["OVER"]) {
            call.over = Some(self.parenthesized(Self::over)?);
        }
        Ok(ExprKind::Call(call))
    }

    fn arguments(&mut self, call: &mut Call) -> Result<()> {
        if self.sees(")") {
            return Ok(());
        }
        call.distinct = self.eat_quietly(&["DISTINCT"]);
        if !call.distinct {
            self.eat_quietly(&["ALL"]);
            call.star = self.eat_quietly(&["*"]);
            if call.star {
                return Ok(());
            }
        }
        let function = call.name.last_mut().expect("a path has a part");
        call.args = match function.name.as_str() {
            "extract" if self.peek().kind == TokenKind::Word && self.ahead(1).is("FROM") => {
                let Ident { name, at } = self.take_as_name()?;
                let unit = Expr { kind: ExprKind::Literal(Literal::String(name.into())), at };
                self.expect("FROM")?;
                vec![self.expr()?, unit]
            }
            "trim" | "utf8_trim" => self.trim_arguments(function)?,
            "substring" | "substr" => self.substring_arguments()?,
            _ => self.comma_list(Self::expr)?,
        };
        call.ignore_nulls = self.ignore_nulls();
        Ok(())
    }

    /// `percentile_cont(share) WITHIN GROUP (ORDER BY x DESC)` becomes `percentile_cont(x, share, TRUE)`.
    fn within_group(&mut self, call: &mut Call) -> Result<()> {
        let (at, keys) = (self.peek().at, self.order_by()?);
        let is_percentile = |it: &Ident| matches!(&*it.name, "percentile_cont" | "percentile_disc");
        match <[_; 1]>::try_from(keys) {
            Ok([key]) if call.name.last().is_some_and(is_percentile) && call.args.len() == 1 => {
                call.args.insert(0, key.expr);
                let kind = ExprKind::Literal(Literal::Boolean(true));
                call.args.extend(key.descending.then_some(Expr { kind, at }));
                Ok(())
            }
            _ => Err(self.error_at(at, "WITHIN GROUP takes one ORDER BY key, after percentile_cont(share) or percentile_disc(share)")),
        }
    }

    fn ignore_nulls(&mut self) -> bool {
        !self.eat_quietly(&["RESPECT", "NULLS"]) && self.eat_quietly(&["IGNORE", "NULLS"])
    }

    /// `TRIM(side characters FROM text)` becomes a call of `ltrim`, `rtrim` or `btrim`.
    fn trim_arguments(&mut self, function: &mut Ident) -> Result<Vec<Expr>> {
        let is_column = self.ahead(1).is_any(&[")", ",", ".", "||"]);
        let side = [("LEADING", "ltrim"), ("TRAILING", "rtrim"), ("BOTH", "btrim")]
            .into_iter()
            .find(|(word, _)| !is_column && self.eat_quietly(&[word]));
        let mut args = match side {
            Some(_) if self.sees("FROM") => Vec::new(),
            Some(_) => vec![self.expr()?],
            None => self.comma_list(Self::expr)?,
        };
        if side.is_some() || args.len() == 1 && self.sees("FROM") {
            self.expect("FROM")?;
            args.insert(0, self.expr()?);
            function.name = function.name.replace("trim", side.map_or("btrim", |(_, name)| name));
        }
        Ok(args)
    }

    fn substring_arguments(&mut self) -> Result<Vec<Expr>> {
        let mut args = self.comma_list(Self::expr)?;
        if args.len() == 1 && self.eat("FROM") {
            args.push(self.expr()?);
            args.extend(self.clause(&["FOR"], Self::expr)?);
        }
        Ok(args)
    }

    fn over(&mut self) -> Result<Over> {
        let partition_by =
            self.clause(&["PARTITION", "BY"], |parser| parser.comma_list(Self::expr))?;
        let order_by = self.order_by()?;
        let units = self.eat_choice(&[("ROWS", FrameUnits::Rows), ("RANGE", FrameUnits::Range)]);
        let frame = units.map(|units| self.frame(units)).transpose()?;
        Ok(Over { partition_by: partition_by.unwrap_or_default(), order_by, frame })
    }

    fn frame(&mut self, units: FrameUnits) -> Result<Frame> {
        if !self.eat("BETWEEN") {
            return Ok(Frame { units, start: self.frame_bound()?, end: FrameBound::CurrentRow });
        }
        let start = self.frame_bound()?;
        self.expect("AND")?;
        Ok(Frame { units, start, end: self.frame_bound()? })
    }

    fn frame_bound(&mut self) -> Result<FrameBound> {
        if self.eat_phrase(&["CURRENT", "ROW"])? {
            return Ok(FrameBound::CurrentRow);
        }
        let distance = if self.eat("UNBOUNDED") { None } else { Some(Box::new(self.expr()?)) };
        Ok(match self.expect_choice(&[("PRECEDING", true), ("FOLLOWING", false)])? {
            true => distance.map_or(FrameBound::UnboundedPreceding, FrameBound::Preceding),
            false => distance.map_or(FrameBound::UnboundedFollowing, FrameBound::Following),
        })
    }
}
