//! The syntax that only nested types need: UNNEST, LATERAL VIEW and subscripts.

use super::{Parser, Result};
use crate::ast::{Expr, ExprKind, Ident, TableCall, TableRef, TableSource};
use crate::lexer::TokenKind;

impl Parser<'_> {
    /// What follows the word UNNEST in FROM.
    pub(super) fn zipped_arrays(&mut self) -> Result<TableRef> {
        let arrays = self.parenthesized_list(Self::path)?;
        let at = self.peek().at;
        let aliases = if self.peek().is("AS") && self.ahead(1).is("(") {
            self.advance();
            self.parenthesized_list(Self::name)?
        } else {
            self.alias()?.into_iter().collect()
        };
        if !aliases.is_empty() && aliases.len() != arrays.len() {
            let message = "The number of arrays doesn't match with the number of aliases";
            return Err(self.error_at(at, message));
        }
        Ok(TableRef::new(TableSource::Unnest { arrays, aliases }, None))
    }

    /// What follows the words LATERAL VIEW.
    pub(super) fn lateral_view(&mut self) -> Result<TableRef> {
        let outer = self.eat_quietly(&["OUTER"]);
        let function = self.path()?;
        let view = self.table_call(function, outer)?;
        let alias = if self.peek().is("AS") { None } else { self.alias()? };
        let mut table = TableRef::new(TableSource::LateralView(view), alias);
        if self.eat("AS") {
            table.columns = self.comma_list(Self::name)?;
        }
        Ok(table)
    }

    /// What follows the name of a table function.
    pub(super) fn table_call(
        &mut self,
        function: Vec<Ident>,
        outer: bool,
    ) -> Result<Box<TableCall>> {
        let args = self.nested(|parser| parser.possibly_empty_list(Self::expr))?;
        Ok(Box::new(TableCall { outer, function, args }))
    }

    /// Takes the `[index]` and `.field` that follow an operand.
    pub(super) fn subscripts(&mut self, mut operand: Expr) -> Result<Expr> {
        let is_name = |kind| matches!(kind, TokenKind::Word | TokenKind::QuotedName);
        while self.peek().is("[") || self.peek().is(".") && is_name(self.ahead(1).kind) {
            // All that has been read so far moves one level down.
            self.reach(self.deepest + 1)?;
            let at = operand.at;
            let parent = Box::new(operand);
            let kind = if self.advance().is(".") {
                ExprKind::Field { parent, name: self.take_as_name()? }
            } else {
                let index = Box::new(self.nested(Self::expr)?);
                self.expect("]")?;
                ExprKind::Subscript { collection: parent, index }
            };
            operand = Expr { kind, at };
        }
        Ok(operand)
    }
}
