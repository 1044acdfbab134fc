use nyala_types::{Field, Type, Value};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

fn any_type() -> impl Strategy<Value = Type> {
    let decimals = [9, 38].map(|precision| Type::Decimal { precision, scale: 2 });
    prop::sample::select([&PLAIN_TYPES[..], &decimals].concat()).prop_recursive(3, 8, 3, |part| {
        let named = |(at, ty)| Field::new(format!("f{at}"), ty);
        prop_oneof![
            part.clone().prop_map(|item| Type::Array(item.into())),
            (part.clone(), part.clone())
                .prop_map(|(key, value)| Type::Map(key.into(), value.into())),
            vec(part, 0..3)
                .prop_map(move |it| Type::Struct(it.into_iter().enumerate().map(named).collect())),
        ]
    })
}

fn value_of(ty: &Type) -> BoxedStrategy<Value> {
    let nested = |parts: Vec<Value>| Value::Nested(parts.into());
    let members = Vec::from_iter(ty.parts().into_iter().map(value_of));
    let present = match ty {
        Type::Null => Just(Value::Null).boxed(),
        Type::Boolean => any::<bool>().prop_map(Value::Boolean).boxed(),
        Type::Float | Type::Double => any::<f32>().prop_map(|it| Value::Float(it.into())).boxed(),
        Type::Decimal { .. } => any::<i16>().prop_map(|it| Value::Decimal(it.into())).boxed(),
        Type::String | Type::Binary => vec(any::<u8>(), 0..20).prop_map(Value::string).boxed(),
        Type::Date => any::<i32>().prop_map(Value::Date).boxed(),
        Type::Timestamp => any::<i64>().prop_map(Value::Timestamp).boxed(),
        Type::Array(item) => vec(value_of(item), 0..3).prop_map(nested).boxed(),
        Type::Map(..) => vec(members.prop_map(nested), 0..3).prop_map(nested).boxed(),
        Type::Struct(_) => members.prop_map(nested).boxed(),
        _ => any::<i8>().prop_map(|it| Value::Int(it.into())).boxed(),
    };
    prop_oneof![1 => Just(Value::Null), 3 => present].boxed()
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(11), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_slice_of_any_type_is_read_as_it_was_written(
        (ty, values) in any_type().prop_flat_map(|ty| (Just(ty.clone()), vec(value_of(&ty), 1..6)))
    ) {
        let writer = ColumnWriter::new(&ty.array_of(&values).slice(1, values.len() - 1));
        let mut request = Request::new(0);
        (0..values.len() - 1).fold(request.ty(&ty), |request, row| request.value(&writer, row));

        let (mut reader, mut builder) = (Reader(&request.0[1..]), ColumnBuilder::new(&ty.to_arrow()));
        prop_assert_eq!(reader.ty().unwrap(), ty);
        values[1..].iter().for_each(|_| builder.read(&mut reader).unwrap());
        prop_assert!(builder.read(&mut reader).is_err());
        let array = builder.finish().unwrap();
        let read = Vec::from_iter((0..array.len()).map(|row| Value::from_array(&array, row)));
        prop_assert_eq!(&read, &values[1..]);
    }
}

#[test]
fn without_a_class_path_the_flag_is_named() {
    static PROGRAM: Program =
        Program { main_class: "", sources: &[], flag: "--path", needs: "jars" };
    let settings = Settings { class_path: None, options: Vec::new(), scratch: "".into() };
    let error = Launcher::new(&PROGRAM, settings).start(Patience { stopped: &[], limit: None });
    assert_eq!(
        error.unwrap_err().to_string(),
        "nyala was started without --path, which names jars"
    );
}
