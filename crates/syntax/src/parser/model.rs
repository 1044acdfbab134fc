//! The statements about models, each from after its word MODEL.

use super::{Parser, Result};
use crate::statement::{CreateModel, ModelStatement, Source, Statement};

impl Parser<'_> {
    pub(super) fn create_model(&mut self, or_replace: bool) -> Result<Statement> {
        let (if_not_exists, name) = (!or_replace && self.if_not_exists()?, self.path()?);
        self.expect("USING")?;
        let algorithm = self.name()?;
        let options = self.clause(&["OPTIONS"], |parser| {
            parser.parenthesized_list(|parser| {
                let name = parser.name()?;
                parser.expect("=")?;
                Ok((name, parser.expr()?))
            })
        })?;
        let options = options.unwrap_or_default();
        self.refuse_repeated(options.iter().map(|(name, _)| name))?;
        self.expect("AS")?;
        let source = self.source()?;
        let create = CreateModel { name, or_replace, if_not_exists, algorithm, options, source };
        Ok(Statement::Model(ModelStatement::Create(Box::new(create))))
    }

    pub(super) fn evaluate_model(&mut self) -> Result<Statement> {
        self.expect("MODEL")?;
        let name = self.path()?;
        self.expect("ON")?;
        Ok(Statement::Model(ModelStatement::Evaluate { name, source: self.source()? }))
    }

    fn source(&mut self) -> Result<Source> {
        let (start, query) = (self.cursor, Box::new(self.query()?));
        Ok(Source { query, text: self.text_since(start).to_owned() })
    }
}
