use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::Int64Array;
use nyala_types::{Type, Value};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::*;

fn value_of(ty: &Type, number: i64) -> Value {
    match ty {
        Type::Boolean => Value::Boolean(number % 2 == 0),
        Type::Int => Value::Int((number as i32).into()),
        Type::Double => Value::Float(number as f64),
        Type::Decimal { .. } => Value::Decimal(i128::from(number) * 1000),
        Type::String => Value::string(format!("{number:x}")),
        _ => Value::Int(number),
    }
}

#[test]
fn every_index_numbers_keys_as_a_map_does() {
    let wide = Type::Decimal { precision: 30, scale: 0 };
    let all_types = [Type::Boolean, Type::Int, Type::BigInt, Type::Double, wide, Type::String];
    let random = &mut StdRng::seed_from_u64(11);
    let mut indexes_seen = std::collections::HashSet::new();
    for _ in 0..400 {
        let types = (0..random.random_range(1..4)).map(|_| all_types.choose(random).unwrap());
        let types: Vec<_> = types.collect();
        let mut groups = Groups::new(types.iter().map(|ty| ty.to_arrow()), 0);
        let (mut expected, mut numbers) = (HashMap::new(), Vec::new());
        let mut base = *[0, 0, -40, i64::MIN, i64::MAX - 300].choose(random).unwrap();
        for _ in 0..8 {
            let spread = *[0, 0, 2, 2, 9, 100, i64::MAX].choose(random).unwrap();
            let null_share = *[0.0, 0.0, 0.0, 0.2, 1.0].choose(random).unwrap();
            let mut row = || {
                base = base.saturating_add(random.random_range(0..2));
                let mut value = |ty| match random.random_bool(null_share) {
                    true => Value::Null,
                    false => value_of(ty, base.saturating_add(random.random_range(0..=spread))),
                };
                types.iter().map(|ty| value(ty)).collect::<Vec<_>>()
            };
            let rows: Vec<_> = (0..30).map(|_| row()).collect();
            let column = |(at, ty): (usize, &&Type)| ty.array_of(rows.iter().map(|row| &row[at]));
            let keys: Vec<_> = types.iter().enumerate().map(column).collect();
            groups.find_or_add(&keys, rows.len(), &mut numbers);
            indexes_seen.insert(std::mem::discriminant(&groups.index));
            for (row, number) in rows.into_iter().zip(&numbers) {
                let next = expected.len();
                assert_eq!(*expected.entry(row).or_insert(next), *number);
            }
        }
        assert_eq!(groups.count(), expected.len());
        let keys = groups.take_keys();
        for (row, number) in expected {
            assert_eq!(Vec::from_iter(keys.iter().map(|key| Value::from_array(key, number))), row);
        }
    }
    assert_eq!(indexes_seen.len(), 3);
}

#[test]
fn keys_with_the_same_tag_stay_apart_and_keep_their_numbers() {
    let column = |keys: &[i64]| -> [ArrayRef; 1] { [Arc::new(Int64Array::from(keys.to_vec()))] };
    let random = &mut StdRng::seed_from_u64(12);
    let mut keys: Vec<i64> = (0..300_000).map(|_| random.random()).collect();
    keys.sort_unstable();
    let mut first_with_tag = HashMap::new();
    let mut tagged = hashed::tags_of(&column(&keys), keys.len()).into_iter().zip(keys);
    let (a, b) =
        tagged.find_map(|(tag, key)| Some((first_with_tag.insert(tag, key)?, key))).unwrap();

    // In the second case the keys are numbered before there is a hash table.
    for first in [&[][..], &[a, b, i64::MAX]] {
        let (mut groups, mut numbers) = (Groups::new([DataType::Int64], 0), Vec::new());
        groups.find_or_add(&column(first), first.len(), &mut numbers);
        for _ in 0..2 {
            groups.find_or_add(&column(&[a, b, b, a]), 4, &mut numbers);
            assert_eq!(numbers, [0, 1, 1, 0]);
        }
    }
}
