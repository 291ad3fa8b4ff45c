//! Writes small Parquet files, for the tests and the benchmark.

use std::sync::Arc;

use parquet::basic::Compression;
use parquet::column::writer::ColumnWriter;
use parquet::data_type::ByteArray;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

/// `fields` is a schema's body, of optional or repeated fields that are int64, double or binary.
/// A row has the texts of each field's values.
pub fn write(
    fields: &str,
    rows: &[Vec<Vec<String>>],
    group_rows: usize,
    codec: Compression,
) -> Vec<u8> {
    write_with(fields, rows, group_rows, WriterProperties::builder().set_compression(codec).build())
}

pub fn write_with(
    fields: &str,
    rows: &[Vec<Vec<String>>],
    group_rows: usize,
    properties: WriterProperties,
) -> Vec<u8> {
    let schema = Arc::new(parse_message_type(&format!("message rows {{ {fields} }}")).unwrap());
    let mut file = SerializedFileWriter::new(Vec::new(), schema, properties.into()).unwrap();
    for rows in rows.chunks(group_rows) {
        let mut group = file.next_row_group().unwrap();
        for field in 0.. {
            let Some(mut column) = group.next_column().unwrap() else { break };
            let cells = || rows.iter().map(|row| &row[field]);
            let levels = cells().flat_map(|cell| {
                (0..cell.len().max(1)).map(|at| (i16::from(!cell.is_empty()), i16::from(at > 0)))
            });
            let (defined, repeated): (Vec<_>, Vec<_>) = levels.unzip();
            let (defined, repeated, texts) =
                (Some(&defined[..]), Some(&repeated[..]), cells().flatten());
            match column.untyped() {
                ColumnWriter::Int64ColumnWriter(writer) => {
                    let values = texts.map(|text| text.parse::<i128>().unwrap() as i64);
                    writer.write_batch(&values.collect::<Vec<_>>(), defined, repeated)
                }
                ColumnWriter::DoubleColumnWriter(writer) => {
                    let values = texts.map(|text| text.parse().unwrap());
                    writer.write_batch(&values.collect::<Vec<_>>(), defined, repeated)
                }
                ColumnWriter::ByteArrayColumnWriter(writer) => {
                    let values = texts.map(|text| ByteArray::from(text.as_str()));
                    writer.write_batch(&values.collect::<Vec<_>>(), defined, repeated)
                }
                _ => panic!("the field has another type"),
            }
            .unwrap();
            column.close().unwrap();
        }
        group.close().unwrap();
    }
    file.into_inner().unwrap()
}
