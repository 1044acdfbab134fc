//! The size of a join.

use nyala_expr::{Column, ColumnId, Expr, JoinKind};
use nyala_plan::{Operator, Plan, split_conditions};
use nyala_types::Type;

use super::{ColumnEstimate, Estimator, combinations};

/// Even where every key has a match by the figures, some rows usually have none.
const MIN_UNMATCHED_SHARE: f64 = 0.1;
const MANY_ROWS_PER_KEY: f64 = 4.0;

pub(crate) struct JoinEstimate<'a> {
    pub rows: [f64; 2],
    pub keys: &'a [[ColumnEstimate; 2]],
    /// The share of pairs that pass the other conditions.
    pub other_share: f64,
}

impl JoinEstimate<'_> {
    pub fn rows(&self, kind: JoinKind) -> f64 {
        let [left, right] = self.rows;
        let values = self.key_values();
        let pairs = left * right / values * self.other_share;
        let matched = |side: usize| {
            let found = self.distinct(1 - side).min(self.rows[1 - side]) / values;
            (self.rows[side] * found.min(1.0)).min(pairs)
        };
        let unmatched = |side: usize| self.rows[side] - matched(side);
        let anti = |side: usize| unmatched(side).max(self.rows[side] * MIN_UNMATCHED_SHARE);
        let rows = match kind {
            JoinKind::Inner => pairs,
            JoinKind::LeftOuter => pairs + unmatched(0),
            JoinKind::RightOuter => pairs + unmatched(1),
            JoinKind::FullOuter => pairs + unmatched(0) + unmatched(1),
            JoinKind::LeftSemi => matched(0),
            JoinKind::RightSemi => matched(1),
            JoinKind::LeftAnti => anti(0),
            JoinKind::RightAnti => anti(1),
            JoinKind::LeftMark(_) | JoinKind::LeftSingle => left,
            JoinKind::RightMark(_) => right,
        };
        rows.clamp(1.0, 1e30)
    }

    fn side(&self, side: usize) -> impl Iterator<Item = ColumnEstimate> {
        self.keys.iter().map(move |key| key[side].within(self.rows[side]))
    }

    fn distinct(&self, side: usize) -> f64 {
        combinations(self.side(side), |key| (key.distinct, key.source.remaining_rows))
            .min(self.rows[side])
    }

    /// The number of key values that the two sides' rows are spread over.
    ///
    /// The side with fewer values is assumed to have only values that the other has. But two sides
    /// that were both filtered are two samples of the smaller domain, and overlap only by chance.
    fn key_values(&self) -> f64 {
        let [left, right] = [0, 1]
            .map(|side| combinations(self.side(side), |key| (key.domain, key.source.all_rows)));
        let mut values = self.distinct(0).max(self.distinct(1));
        if let [[a, b]] = self.keys {
            values = values.max(a.domain_within(b).max(b.domain_within(a)));
        }
        if self.keys.len() > 1 {
            // A compound key is unique in one table, but the figures do not say in which.
            let widest = self.keys.iter().map(|[a, b]| a.domain.min(b.domain)).fold(1.0, f64::max);
            let independent: f64 = self.keys.iter().map(|[a, b]| a.domain.max(b.domain)).product();
            values = (left * right).sqrt().min(independent).max(widest);
        }
        let if_by_chance = values.max(left.min(right)).max(1.0);
        // Where both sides repeat their keys, too low an estimate does the most harm, and filters
        // that leave few keys have often left the same ones.
        let repeats = |side: usize| self.rows[side] > self.distinct(side) * MANY_ROWS_PER_KEY;
        match repeats(0) && repeats(1) {
            true => (if_by_chance * self.distinct(0).max(self.distinct(1))).sqrt(),
            false => if_by_chance,
        }
    }
}

impl Estimator {
    /// The estimates of a join's keys, and the share of pairs that its other conditions keep.
    pub(crate) fn join_conditions(
        &self,
        conditions: &[Expr],
        right: &Plan,
        left_rows: f64,
    ) -> (Vec<[ColumnEstimate; 2]>, f64) {
        let (keys, others) = split_conditions(conditions, &right.column_set());
        let keys = keys
            .iter()
            .map(|key| [self.of(key.left, left_rows), self.of(key.right, right.estimated_rows)]);
        let others: Vec<_> = others.into_iter().cloned().collect();
        (keys.collect(), self.share_of_all(&others, left_rows.max(right.estimated_rows)))
    }

    pub(super) fn join(&mut self, plan: &Plan) -> f64 {
        let (Operator::Join(join), [left, right]) = (&plan.operator, &plan.inputs[..]) else {
            return 0.0;
        };
        let conditions = join.all_conditions();
        let (keys, other_share) = self.join_conditions(&conditions, right, left.estimated_rows);
        let input_rows = [left.estimated_rows.max(1.0), right.estimated_rows.max(1.0)];
        let estimate = JoinEstimate { rows: input_rows, keys: &keys, other_share };
        let rows = estimate.rows(join.kind);

        let is_kept = [join.kind.keeps_unmatched_left(), join.kind.keeps_unmatched_right()];
        for (side, semi) in [JoinKind::LeftSemi, JoinKind::RightSemi].into_iter().enumerate() {
            let surviving =
                if is_kept[side] { rows.min(input_rows[side]) } else { estimate.rows(semi) };
            self.sample(
                &plan.inputs[side].columns(),
                input_rows[side],
                surviving / input_rows[side],
            );
        }
        let (key_exprs, _) = split_conditions(&conditions, &right.column_set());
        for (key, [a, b]) in key_exprs.iter().zip(&keys) {
            for (expr, _) in
                [key.left, key.right].into_iter().zip(is_kept).filter(|(_, kept)| !kept)
            {
                if let Some(column) = expr.as_column().and_then(|id| self.columns.get_mut(&id)) {
                    column.distinct = column.distinct.min(a.distinct).min(b.distinct);
                }
            }
        }
        self.declare_mark(join.kind.mark());
        rows
    }

    /// Makes a mark join's column known, which the search for an order needs before the join exists.
    pub(crate) fn declare_mark(&mut self, mark: Option<ColumnId>) {
        self.new_source(mark.map(|id| Column { id, ty: Type::Boolean }).as_slice(), 2.0);
    }
}
