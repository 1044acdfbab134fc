//! The forms in which Parquet is written for Hive, and under PARQUET_TIMESTAMP_TYPE.

use bytes::Bytes;
use nyala_options::TimestampType;
use parquet::basic::Type as Physical;
use parquet::file::reader::{FileReader, SerializedFileReader};

use super::sample_files::sample_table;
use super::*;

fn encode(fixture: &Fixture, columns: &[ArrayRef], options: WriteOptions) -> crate::Result<Bytes> {
    let mut writer =
        FileWriter::new(&FileFormat::Parquet, &fixture.table.clone().into(), &options)?;
    writer.write(&batch_of(columns))?;
    writer.flush_if_holding(0)?;
    writer.write(&batch_of(columns).slice(1, columns[0].len() - 1))?;
    Ok([writer.take_bytes(), writer.finish()?].concat().into())
}

#[tokio::test]
async fn hive_gets_int96_and_fixed_decimals_at_any_depth() {
    let (mut fixture, rows) = sample_table().await;
    let types = fixture.table.columns.iter().map(|column| &column.ty).enumerate();
    let mut columns: Vec<_> =
        types.map(|(at, ty)| ty.array_of(rows.iter().map(|row| &row[at]))).collect();
    let mut widths = Vec::new();
    for precision in [1, 2, 3, 7, 9, 10, 12, 18, 19, 38] {
        let most = 10_i128.pow(precision.into()) - 1;
        let list = Value::Nested([Value::Decimal(-most), Value::Null, Value::Decimal(most)].into());
        let ty = Type::Array(decimal(precision, 1).into());
        columns.push(ty.array_of(std::iter::repeat_n(&list, rows.len())));
        let name = format!("d{precision}");
        fixture.table.columns.push(nyala_catalog::Column { name, ty, comment: None });
    }
    let options = WriteOptions { is_for_hive: true, ..WriteOptions::default() };
    let file = encode(&fixture, &columns, options).unwrap();
    fixture.replace_files("data", &file);
    let written = rows_of(&batch_of(&columns));
    assert_eq!(fixture.filter(Vec::new()).await.rows(), [&written[..], &written[1..]].concat());

    let (reader, mut int96_leaves) = (SerializedFileReader::new(file).unwrap(), Vec::new());
    for chunk in reader.metadata().row_group(1).columns() {
        if chunk.column_type() == Physical::INT96 && chunk.statistics().is_none() {
            int96_leaves.push(chunk.column_path().string());
        } else if chunk.column_descr().type_precision() > 0 {
            widths.push(chunk.column_descr().type_length());
        }
    }
    assert_eq!(int96_leaves, ["m", "o.key_value.value.y.list.element"]);
    assert_eq!(widths, [4, 16, 1, 1, 2, 4, 4, 5, 6, 8, 9, 16]);
}

#[tokio::test]
async fn the_option_chooses_the_form_of_timestamps() {
    use TimestampType::{Int96, Micros, Millis, Nanos};
    let fixture = Fixture::new(FileFormat::Parquet, &[Type::Timestamp]).await;
    let written = |form, micros| {
        let options =
            WriteOptions { is_for_hive: true, timestamp_type: Some(form), ..Default::default() };
        encode(&fixture, &[Type::Timestamp.array_of([&Value::Timestamp(micros)])], options)
    };
    for (form, expected) in [(Int96, -1), (Millis, -1000), (Micros, -1), (Nanos, -1)] {
        let file = written(form, -1).unwrap();
        fixture.replace_files(&format!("{form:?}"), &file);
        assert_eq!(fixture.filter(Vec::new()).await.rows(), [[Value::Timestamp(expected)]]);
        let reader = SerializedFileReader::new(file).unwrap();
        let is_int96 = reader.metadata().row_group(0).column(0).column_type() == Physical::INT96;
        assert_eq!(is_int96, form == Int96);
    }
    let error = written(Nanos, *nyala_functions::parse::TIMESTAMP_RANGE.end()).unwrap_err();
    assert!(error.to_string().contains("only the years 1678 to 2261"), "{error}");
}
