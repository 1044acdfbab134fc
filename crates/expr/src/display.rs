//! Expressions as SQL-like text, for plans and messages.

use nyala_types::{Type, Value, text};

use crate::{ColumnId, Expr, Op};

/// Longer lists of terms, items or branches are cut to this many.
const MAX_LISTED: usize = 12;

/// How tightly an expression holds together, from the loosest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Binding {
    Or,
    And,
    Not,
    Predicate,
    Bits,
    Sum,
    Product,
    Atom,
}

impl Expr {
    pub fn display(&self, name_of: &dyn Fn(ColumnId) -> String) -> String {
        let whole = |expr: &Self| expr.display(name_of);
        let binding = self.binding();
        let operand = |expr: &Self| match expr.binding() > binding {
            true => whole(expr),
            false => format!("({})", whole(expr)),
        };
        let args = &self.args[..];
        match (&self.op, args) {
            (Op::Column(id), _) => name_of(*id),
            (Op::Literal(value), _) => literal(value, &self.ty),
            (Op::Cast, _) => format!("CAST({} AS {})", whole(&args[0]), self.ty),
            (Op::Call(name), [left, right]) if let Some((symbol, _)) = infix(name) => {
                let chained = left.binding() == binding && binding > Binding::Predicate;
                format!(
                    "{} {symbol} {}",
                    if chained { whole(left) } else { operand(left) },
                    operand(right)
                )
            }
            (Op::Call(name), [collection, index]) if &**name == "subscript" => {
                format!("{}[{}]", whole(collection), whole(index))
            }
            (Op::Call(name), _) if &**name == "count" && args.is_empty() => "count(*)".to_owned(),
            (Op::Call(name), _) => format!("{name}({})", list(args, ", ", whole)),
            (Op::User(function), _) => {
                format!("{}({})", function.declaration.name, list(args, ", ", whole))
            }
            (Op::Compare(comparison), _) => {
                format!("{} {} {}", operand(&args[0]), comparison.symbol(), operand(&args[1]))
            }
            (Op::And, _) => list(args, " AND ", operand),
            (Op::Or, _) => list(args, " OR ", operand),
            (Op::Not, [Self { op: Op::IsNull, args, .. }]) => {
                format!("{} IS NOT NULL", operand(&args[0]))
            }
            (Op::Not, _) => format!("NOT {}", operand(&args[0])),
            (Op::IsNull, _) => format!("{} IS NULL", operand(&args[0])),
            (Op::In, _) => format!("{} IN ({})", operand(&args[0]), list(&args[1..], ", ", whole)),
            (Op::Case, _) => {
                let (branches, otherwise) = args.as_chunks::<2>();
                let branch =
                    |[when, then]: &[Self; 2]| format!("WHEN {} THEN {}", whole(when), whole(then));
                format!(
                    "CASE {} ELSE {} END",
                    list(branches, " ", branch),
                    list(otherwise, "", whole)
                )
            }
            (Op::Field(name), _) => format!("{}.{name}", whole(&args[0])),
            (Op::DropParts, _) => whole(&args[0]),
            (Op::RowId, _) => "row_id()".to_owned(),
            (Op::Hold, _) => format!("hold({})", list(args, ", ", whole)),
            (Op::Held, _) => "held()".to_owned(),
            (Op::Coalesce, _) => format!("coalesce({})", list(args, ", ", whole)),
        }
    }

    fn binding(&self) -> Binding {
        match &self.op {
            Op::Or => Binding::Or,
            Op::And => Binding::And,
            Op::Not if self.args[0].op != Op::IsNull => Binding::Not,
            Op::Not | Op::Compare(_) | Op::IsNull | Op::In => Binding::Predicate,
            Op::Call(name) => infix(name).map_or(Binding::Atom, |(_, binding)| binding),
            _ => Binding::Atom,
        }
    }
}

fn infix(name: &str) -> Option<(&'static str, Binding)> {
    Some(match name {
        "multiply" => ("*", Binding::Product),
        "divide" => ("/", Binding::Product),
        "int_divide" => ("DIV", Binding::Product),
        "mod" => ("%", Binding::Product),
        "add" => ("+", Binding::Sum),
        "subtract" => ("-", Binding::Sum),
        "bitand" => ("&", Binding::Bits),
        "bitor" => ("|", Binding::Bits),
        "bitxor" => ("^", Binding::Bits),
        "like" => ("LIKE", Binding::Predicate),
        "ilike" => ("ILIKE", Binding::Predicate),
        "regexp" => ("REGEXP", Binding::Predicate),
        "iregexp" => ("IREGEXP", Binding::Predicate),
        _ => return None,
    })
}

fn literal(value: &Value, ty: &Type) -> String {
    let text = text::display(value, ty);
    match value {
        Value::Boolean(_) => text.to_uppercase(),
        Value::Bytes(_) => format!("'{}'", text.escape_debug()),
        Value::Date(_) | Value::Timestamp(_) => format!("{ty} '{text}'"),
        _ => text,
    }
}

fn list<T>(items: &[T], separator: &str, show: impl Fn(&T) -> String) -> String {
    let mut shown: Vec<_> = items.iter().take(MAX_LISTED).map(show).collect();
    if items.len() > MAX_LISTED {
        shown.push(format!("... {} more", items.len() - MAX_LISTED));
    }
    shown.join(separator)
}

#[cfg(test)]
mod tests {
    use nyala_functions::Comparison;

    use super::*;

    fn shown(expr: &Expr) -> String {
        expr.display(&|id| format!("c{}", id.0))
    }

    #[test]
    fn only_needed_parentheses_appear() {
        let column = || Expr::column(ColumnId(1), Type::BigInt);
        let minus = |a, b| Expr::call("subtract", vec![a, b], Type::BigInt);
        let difference = minus(minus(column(), Expr::bigint(1)), minus(column(), Expr::bigint(2)));
        let text = Expr::literal(Value::string("it's"), Type::String);
        let either = Expr::or(vec![column().null_test().negated(), text.null_test()]);
        let both = Expr::and(vec![Expr::compare(Comparison::Less, difference, column()), either]);
        assert_eq!(shown(&both), r"c1 - 1 - (c1 - 2) < c1 AND (c1 IS NOT NULL OR 'it\'s' IS NULL)");
    }

    #[test]
    fn a_long_list_is_cut_short() {
        let list = Expr::new(Op::In, (0..=100).map(Expr::bigint).collect(), Type::Boolean);
        assert_eq!(shown(&list), "0 IN (1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, ... 88 more)");
    }
}
