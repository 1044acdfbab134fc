//! The row keys that a scan must read, as ranges of bytes. It may read more, as it tests each row too.

use nyala_expr::{Column, Expr, Op};
use nyala_functions::Comparison;
use nyala_types::{Type, Value};

/// HBase has no longer key, and refuses to be asked for one.
const MAX_KEY_BYTES: usize = i16::MAX as usize;

/// It ends before `end`, or never.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct KeyRange {
    pub start: Vec<u8>,
    pub end: Option<Vec<u8>>,
}

/// Its ranges are in order, not empty, and do not overlap.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeySet(pub(crate) Vec<KeyRange>);

/// The key that comes next.
fn after(key: &[u8]) -> Vec<u8> {
    [key, &[0]].concat()
}

/// The first key that is beyond all those with this prefix.
fn beyond(prefix: &[u8]) -> Option<Vec<u8>> {
    let last = prefix.iter().rposition(|byte| *byte != u8::MAX)?;
    Some([&prefix[..last], &[prefix[last] + 1]].concat())
}

impl KeyRange {
    fn reaches(&self, key: &[u8]) -> bool {
        self.end.as_deref().is_none_or(|end| key < end)
    }

    fn ends_before(&self, other: &Self) -> bool {
        self.end.as_deref().is_some_and(|end| other.reaches(end))
    }

    pub fn is_one_key(&self) -> bool {
        self.end.as_deref().and_then(|end| end.strip_suffix(&[0])) == Some(&self.start)
    }

    /// A range that holds all its keys, and whose bounds HBase takes. There an empty end is none.
    pub fn bounds(&self) -> (&[u8], Vec<u8>) {
        let end = match self.end.as_deref() {
            Some(end) if end.len() > MAX_KEY_BYTES => beyond(&end[..MAX_KEY_BYTES]),
            _ => self.end.clone(),
        };
        (&self.start[..self.start.len().min(MAX_KEY_BYTES)], end.unwrap_or_default())
    }
}

impl KeySet {
    pub fn all() -> Self {
        Self::between(Vec::new(), None)
    }

    pub(crate) fn between(start: Vec<u8>, end: Option<Vec<u8>>) -> Self {
        Self::of(vec![KeyRange { start, end }])
    }

    fn of(mut ranges: Vec<KeyRange>) -> Self {
        let can_exist = |key: &[u8]| (1..=MAX_KEY_BYTES).contains(&key.len());
        ranges.retain(|it| it.reaches(&it.start) && (!it.is_one_key() || can_exist(&it.start)));
        ranges.sort_by(|a, b| a.start.cmp(&b.start));
        ranges.dedup_by(|later, earlier| {
            let overlaps = earlier.reaches(&later.start);
            if overlaps && earlier.ends_before(later) {
                earlier.end = later.end.take();
            }
            overlaps
        });
        Self(ranges)
    }

    /// `key` is the row key's column, which must be one that can be searched.
    pub fn allowed_by(predicates: &[Expr], key: &Column) -> Self {
        predicates.iter().fold(Self::all(), |all, term| all.and(&Self::allowed_by_term(term, key)))
    }

    fn allowed_by_term(term: &Expr, key: &Column) -> Self {
        let is_key = |operand: &Expr| operand.without_widening().as_column() == Some(key.id);
        let found = match (&term.op, &term.args[..]) {
            (Op::And, terms) => Some(Self::allowed_by(terms, key)),
            (Op::Or, terms) => Some(Self::of(
                terms.iter().flat_map(|it| Self::allowed_by_term(it, key).0).collect(),
            )),
            (Op::In, [operand, list @ ..]) if is_key(operand) => {
                let values = list.iter().map(Expr::as_literal).collect::<Option<Vec<_>>>();
                values.map(|values| Self::of_values(values, &key.ty))
            }
            (Op::Compare(comparison), [operand, other]) if is_key(operand) => {
                other.as_literal().and_then(|value| Self::compared(*comparison, value, &key.ty))
            }
            (_, [operand, pattern]) if term.is_call_of("like") && is_key(operand) => {
                pattern.as_literal().and_then(Value::as_bytes).map(|pattern| {
                    let prefix =
                        pattern.split(|byte| b"%_\\".contains(byte)).next().unwrap_or_default();
                    Self::between(prefix.to_vec(), beyond(prefix))
                })
            }
            _ => None,
        };
        found.unwrap_or_else(Self::all)
    }

    pub(crate) fn of_values<'a>(values: impl IntoIterator<Item = &'a Value>, ty: &Type) -> Self {
        let equal =
            values.into_iter().filter_map(|value| Self::compared(Comparison::Equal, value, ty));
        Self::of(equal.flat_map(|set| set.0).collect())
    }

    pub(crate) fn from_to((low, high): &(Value, Value), ty: &Type) -> Self {
        let side =
            |comparison, value| Self::compared(comparison, value, ty).unwrap_or_else(Self::all);
        side(Comparison::GreaterOrEqual, low).and(&side(Comparison::LessOrEqual, high))
    }

    fn compared(comparison: Comparison, value: &Value, ty: &Type) -> Option<Self> {
        use Comparison::{Equal, Greater, GreaterOrEqual, Less, LessOrEqual};
        Some(match (comparison, value) {
            (Equal, Value::Bytes(key)) => Self::between(key.to_vec(), Some(after(key))),
            (Less, Value::Bytes(key)) => Self::between(Vec::new(), Some(key.to_vec())),
            (LessOrEqual, Value::Bytes(key)) => Self::between(Vec::new(), Some(after(key))),
            (Greater, Value::Bytes(key)) => Self::between(after(key), None),
            (GreaterOrEqual, Value::Bytes(key)) => Self::between(key.to_vec(), None),
            (_, &Value::Int(number)) => {
                let (number, bytes) = (i128::from(number), ty.width_bytes());
                match comparison {
                    Equal => Self::of_integers(number, number, bytes),
                    Less => Self::of_integers(i128::MIN, number - 1, bytes),
                    LessOrEqual => Self::of_integers(i128::MIN, number, bytes),
                    Greater => Self::of_integers(number + 1, i128::MAX, bytes),
                    GreaterOrEqual => Self::of_integers(number, i128::MAX, bytes),
                    _ => return None,
                }
            }
            _ => return None,
        })
    }

    /// As bytes, the negative numbers come after the others.
    fn of_integers(low: i128, high: i128, bytes: usize) -> Self {
        let limit = 1 << (8 * bytes - 1);
        let encoded = |number: i128| number.to_be_bytes()[size_of::<i128>() - bytes..].to_vec();
        let halves = [(low.max(0), high.min(limit - 1)), (low.max(-limit), high.min(-1))];
        let range =
            |(low, high)| KeyRange { start: encoded(low), end: Some(after(&encoded(high))) };
        Self::of(halves.into_iter().filter(|(low, high)| low <= high).map(range).collect())
    }

    pub(crate) fn and(&self, other: &Self) -> Self {
        let (few, many) = if self.0.len() <= other.0.len() { (self, other) } else { (other, self) };
        let mut common = Vec::new();
        for one in &few.0 {
            let first = many.0.partition_point(|range| !range.reaches(&one.start));
            for range in many.0[first..].iter().take_while(|range| one.reaches(&range.start)) {
                let end = if range.ends_before(one) { &range.end } else { &one.end };
                common.push(KeyRange {
                    start: (&range.start).max(&one.start).clone(),
                    end: end.clone(),
                });
            }
        }
        Self::of(common)
    }

    /// How many there are, unless some range holds several.
    pub fn key_count(&self) -> Option<usize> {
        self.0.iter().all(KeyRange::is_one_key).then_some(self.0.len())
    }

    /// Of each region, by the first keys of all.
    pub fn by_region<'a>(&'a self, starts: &'a [Vec<u8>]) -> impl Iterator<Item = Self> + 'a {
        let region = |(at, start): (usize, &Vec<u8>)| {
            Self::between(start.clone(), starts.get(at + 1).cloned())
        };
        starts.iter().enumerate().map(region).map(|region| self.and(&region))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// For EXPLAIN.
    pub fn describe(&self) -> String {
        let shown = |key: &[u8]| format!("'{}'", key.escape_ascii());
        match (self.key_count(), &self.0[..]) {
            (Some(count), _) => format!("{count} get(s)"),
            _ if *self == Self::all() => "all".to_owned(),
            (_, [KeyRange { start, end }]) => {
                format!(
                    "from {} until {}",
                    shown(start),
                    end.as_deref().map_or("the end".into(), shown)
                )
            }
            (_, ranges) => format!("{} ranges", ranges.len()),
        }
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::RecordBatch;
    use nyala_expr::{ColumnId, Evaluator, schema_of};
    use nyala_functions::Context;
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    /// Conditions that the set can follow exactly.
    fn conditions(key: Expr, values: Vec<Value>) -> impl Strategy<Value = Expr> {
        use Comparison::*;
        let (ty, operand) = (key.ty.clone(), key.clone());
        let literal = select(values).prop_map(move |value| Expr::literal(value, ty.clone()));
        let comparison =
            (select(vec![Equal, Less, LessOrEqual, Greater, GreaterOrEqual]), literal.clone())
                .prop_map(move |(comparison, value)| {
                    Expr::compare(comparison, operand.clone(), value)
                });
        let membership = vec(literal, 1..4).prop_map(move |list| {
            Expr::new(Op::In, [vec![key.clone()], list].concat(), Type::Boolean)
        });
        prop_oneof![comparison, membership].prop_recursive(3, 12, 3, |term| {
            prop_oneof![
                vec(term.clone(), 2..4).prop_map(Expr::and),
                vec(term, 2..4).prop_map(Expr::or)
            ]
        })
    }

    fn assert_exact(condition: Expr, key: &Column, rows: &[(Value, Vec<u8>)]) {
        let keys = key.ty.array_of(rows.iter().map(|(value, _)| value));
        let batch = RecordBatch::try_new(schema_of(std::slice::from_ref(key)), vec![keys]).unwrap();
        let evaluator = Evaluator::new(&condition, &[key.id], &Context::default()).unwrap();
        let (set, starts) =
            (KeySet::allowed_by(&[condition], key), [vec![], vec![0], vec![1, 0], vec![200]]);
        let ranges = Vec::from_iter(set.by_region(&starts).flat_map(|part| part.0));
        for ((value, bytes), passes) in rows.iter().zip(&evaluator.select(&batch).unwrap()) {
            let times = ranges.iter().filter(|it| it.start <= *bytes && it.reaches(bytes)).count();
            assert_eq!(times, usize::from(passes), "{value:?} in {set:?}");
        }
    }

    fn strings() -> Vec<Vec<u8>> {
        let bytes = [0, 1, 255];
        let pairs = bytes.iter().flat_map(|a| bytes.map(|b| vec![*a, b]));
        bytes.iter().map(|byte| vec![*byte]).chain(pairs).collect()
    }

    fn key_of(ty: Type) -> Column {
        Column { id: ColumnId(0), ty }
    }

    const NUMBERS: [i64; 9] = [-40_000, -32_768, -257, -1, 0, 1, 256, 32_767, 40_000];

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(11), failure_persistence: None, ..Config::default() })]

        #[test]
        fn each_string_that_passes_is_read_once_and_no_other(
            condition in conditions(key_of(Type::String).expr(), strings().iter().chain([&vec![]]).map(Value::string).collect())
        ) {
            let rows = Vec::from_iter(strings().into_iter().map(|key| (Value::string(&key), key)));
            assert_exact(condition, &key_of(Type::String), &rows);
        }

        #[test]
        fn so_is_each_integer(
            condition in conditions(key_of(Type::SmallInt).expr().cast(&Type::Int), NUMBERS.map(Value::Int).into())
        ) {
            let row = |number: &i64| (Value::Int(*number), (*number as i16).to_be_bytes().to_vec());
            assert_exact(condition, &key_of(Type::SmallInt), &Vec::from_iter(NUMBERS[1..8].iter().map(row)));
        }
    }

    #[test]
    fn a_pattern_gives_the_range_of_its_prefix() {
        let key = key_of(Type::String);
        let described = |pattern: &[u8]| {
            let args = vec![key.expr(), Expr::literal(Value::string(pattern), Type::String)];
            KeySet::allowed_by(&[Expr::call("like", args, Type::Boolean)], &key).describe()
        };
        assert_eq!(described(b"ab\xff_c%"), r"from 'ab\xff' until 'ac'");
        assert_eq!(described(b"%a"), "all");
    }
}
