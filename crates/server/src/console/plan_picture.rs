//! Lays a plan out as boxes. As in EXPLAIN, the rows that stream come from straight below, and the
//! other inputs branch off to the right.

use nyala_history::{OperatorRecord, QueryRecord};

use super::format::percent;

pub(super) const BOX_WIDTH: usize = 236;
pub(super) const BOX_HEIGHT: usize = 82;
const COLUMN: usize = BOX_WIDTH + 20;
const ROW: usize = BOX_HEIGHT + 26;
const MARGIN: usize = 4;
/// A larger plan has only its table.
const MAX_OPERATORS: usize = 1000;

pub(super) struct Picture {
    pub width: usize,
    pub height: usize,
    pub boxes: Vec<OperatorBox>,
}

pub(super) struct OperatorBox {
    pub operator: OperatorRecord,
    pub x: usize,
    pub y: usize,
    /// Of the bar that shows its share of all operators' time.
    pub bar_width: f64,
    pub has_finding: bool,
    /// The path to its parent, and its width, which grows with the rows.
    pub edge: Option<(String, u32)>,
}

impl Picture {
    pub fn of(record: &QueryRecord) -> Option<Self> {
        let operators = &record.operators;
        // A record of an earlier release has no depths.
        if operators.is_empty()
            || operators.len() > MAX_OPERATORS
            || operators[1..].iter().any(|it| it.depth == 0)
        {
            return None;
        }
        let total_micros = operators.iter().map(|it| it.micros).sum();
        let (mut boxes, mut ancestors, mut column) = (Vec::<OperatorBox>::new(), Vec::new(), 0);
        for operator in operators {
            column +=
                usize::from(boxes.last().is_some_and(|last| last.operator.depth >= operator.depth));
            let (x, y) = (MARGIN + column * COLUMN, MARGIN + operator.depth * ROW);
            ancestors.truncate(operator.depth);
            let edge = ancestors.last().map(|&parent_x: &usize| {
                let (middle, top) = (x + BOX_WIDTH / 2, y - ROW);
                let path = match parent_x == x {
                    true => format!("M{middle} {y}V{}", top + BOX_HEIGHT),
                    false => {
                        format!("M{middle} {y}V{}H{}", top + BOX_HEIGHT / 2, parent_x + BOX_WIDTH)
                    }
                };
                (path, 1 + operator.rows.max(1).ilog10())
            });
            ancestors.push(x);
            boxes.push(OperatorBox {
                x,
                y,
                edge,
                bar_width: (percent(operator.micros, total_micros) * (BOX_WIDTH - 24) as f64
                    / 100.0)
                    .round(),
                has_finding: record.findings.iter().any(|it| it.operator == Some(operator.id)),
                operator: operator.clone(),
            });
        }
        let bottom = boxes.iter().map(|it| it.y).max()? + BOX_HEIGHT;
        Some(Self {
            width: column * COLUMN + BOX_WIDTH + 2 * MARGIN,
            height: bottom + MARGIN,
            boxes,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_boxes_meet() {
        let operators = [0, 1, 2, 2, 3, 1, 2]
            .map(|depth| OperatorRecord { depth, ..OperatorRecord::default() });
        let picture =
            Picture::of(&QueryRecord { operators: operators.into(), ..QueryRecord::default() })
                .unwrap();
        let places = Vec::from_iter(picture.boxes.iter().map(|it| (it.x / COLUMN, it.y / ROW)));
        assert_eq!(places, [(0, 0), (0, 1), (0, 2), (1, 2), (1, 3), (2, 1), (2, 2)]);
    }
}
