//! Comparisons, three-valued logic and conditionals. No step can fail, so every branch is computed.

use nyala_expr::Expr;
use nyala_functions::Comparison;

use super::{Term, Translator};
use crate::program::{Operation, Ref, Step};

/// A longer list is looked up.
const MAX_COMPARED_ITEMS: usize = 4;

fn truth(value: Ref, is_valid: Option<Ref>) -> Term {
    Term { value, is_valid, bounds: Some(0..=1) }
}

impl<'a> Translator<'a> {
    pub(super) fn not(&mut self, truth: Ref) -> Ref {
        let one = self.step(Step::Integer(1));
        self.binary(Operation::Xor, truth, one)
    }

    /// Whether a BOOLEAN term is `wanted`, and so not NULL.
    pub fn is(&mut self, term: &Term, wanted: bool) -> Ref {
        let value = if wanted { term.value } else { self.not(term.value) };
        self.both(Some(value), term.is_valid).unwrap_or(value)
    }

    pub(super) fn compare(
        &mut self,
        comparison: Comparison,
        [left, right]: [&'a Expr; 2],
    ) -> Option<Term> {
        let (a, b) = if left.ty == right.ty {
            (self.term(left)?, self.term(right)?)
        } else {
            let scale = left.ty.exact_digits()?.1.max(right.ty.exact_digits()?.1);
            (self.at_scale(left, scale)?, self.at_scale(right, scale)?)
        };
        let value = match comparison {
            Comparison::Equal => self.binary(Operation::Equal, a.value, b.value),
            Comparison::NotEqual => {
                let is_equal = self.binary(Operation::Equal, a.value, b.value);
                self.not(is_equal)
            }
            Comparison::Less => self.binary(Operation::Less, a.value, b.value),
            Comparison::LessOrEqual => self.binary(Operation::LessOrEqual, a.value, b.value),
            Comparison::Greater => self.binary(Operation::Less, b.value, a.value),
            Comparison::GreaterOrEqual => self.binary(Operation::LessOrEqual, b.value, a.value),
            Comparison::Distinct | Comparison::NotDistinct => return None,
        };
        Some(truth(value, self.both(a.is_valid, b.is_valid)))
    }

    pub(super) fn membership(&mut self, needle: &'a Expr, list: &'a [Expr]) -> Option<Term> {
        if list.len() > MAX_COMPARED_ITEMS || needle.ty.is_floating_point() {
            return None;
        }
        let tests = list.iter().map(|item| self.compare(Comparison::Equal, [needle, item]));
        let tests: Vec<_> = tests.collect::<Option<_>>()?;
        self.connect(true, &tests)
    }

    /// OR if TRUE is `decisive`, and AND if FALSE is.
    pub(super) fn connective(&mut self, decisive: bool, terms: &'a [Expr]) -> Option<Term> {
        let terms: Vec<_> = terms.iter().map(|term| self.term(term)).collect::<Option<_>>()?;
        self.connect(decisive, &terms)
    }

    fn connect(&mut self, decisive: bool, terms: &[Term]) -> Option<Term> {
        let deciding = Vec::from_iter(terms.iter().map(|term| self.is(term, decisive)));
        let is_decided = deciding.into_iter().reduce(|a, b| self.binary(Operation::Or, a, b))?;
        let are_valid = terms.iter().fold(None, |all, term| self.both(all, term.is_valid));
        let is_valid = are_valid.map(|all| self.binary(Operation::Or, all, is_decided));
        Some(truth(if decisive { is_decided } else { self.not(is_decided) }, is_valid))
    }

    pub(super) fn negation(&mut self, inner: &'a Expr) -> Option<Term> {
        let term = self.term(inner)?;
        Some(truth(self.not(term.value), term.is_valid))
    }

    pub(super) fn null_test(&mut self, inner: &'a Expr) -> Option<Term> {
        let is_valid = self.term(inner)?.is_valid;
        let is_valid = self.or_always(is_valid);
        Some(truth(self.not(is_valid), None))
    }

    pub(super) fn case(&mut self, args: &'a [Expr]) -> Option<Term> {
        let (branches, [otherwise]) = args.as_chunks::<2>() else { return None };
        let otherwise = self.term(otherwise)?;
        branches.iter().try_rfold(otherwise, |otherwise, [test, then]| {
            let (test, then) = (self.term(test)?, self.term(then)?);
            let test = self.is(&test, true);
            Some(self.choose(test, then, otherwise))
        })
    }

    pub(super) fn coalesce(&mut self, args: &'a [Expr]) -> Option<Term> {
        let (last, earlier) = args.split_last()?;
        let last = self.term(last)?;
        earlier.iter().try_rfold(last, |otherwise, arg| {
            let term = self.term(arg)?;
            let Some(test) = term.is_valid else { return Some(term) };
            Some(self.choose(test, Term { is_valid: None, ..term }, otherwise))
        })
    }

    fn or_always(&mut self, is_valid: Option<Ref>) -> Ref {
        is_valid.unwrap_or_else(|| self.step(Step::Integer(1)))
    }

    fn choose(&mut self, test: Ref, a: Term, b: Term) -> Term {
        let is_valid = a.is_valid.or(b.is_valid).map(|_| {
            let [then, otherwise] = [a.is_valid, b.is_valid].map(|it| self.or_always(it));
            self.step(Step::Choose { test, then, otherwise })
        });
        let bounds = a.bounds.zip(b.bounds);
        Term {
            value: self.step(Step::Choose { test, then: a.value, otherwise: b.value }),
            is_valid,
            bounds: bounds.map(|(a, b)| *a.start().min(b.start())..=*a.end().max(b.end())),
        }
    }
}
