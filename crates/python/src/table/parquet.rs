//! Writes a table as Parquet. The same values always give the same bytes, so a job can resume.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use oarlock::{Error, ErrorKind};
use parquet::basic::{LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::data_type::{BoolType, ByteArrayType, DataType, DoubleType, FloatType, Int64Type};
use parquet::errors::Result;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::types::Type;
use xxhash_rust::xxh3::Xxh3;

use super::{Field, Items, Table, span};
use crate::blocking::is_interrupted;

const GROUP_ROWS: usize = 1 << 17;

pub(super) fn write(table: &Table, path: &Path) -> oarlock::Result<()> {
    write_groups(table, path).map_err(|error| {
        let kind = if is_interrupted() { ErrorKind::Interrupted } else { ErrorKind::Other };
        let path = path.display();
        Error::new(
            kind,
            format!("cannot write {path}: {error}; set TMPDIR to a folder with room for the table"),
        )
    })
}

fn write_groups(table: &Table, path: &Path) -> Result<()> {
    let fields = table.fields.iter().map(|field| declare(field).map(Arc::new));
    let schema =
        Type::group_type_builder("rows").with_fields(fields.collect::<Result<_>>()?).build()?;
    let properties =
        WriterProperties::builder().set_dictionary_enabled(false).set_created_by("oarlock".into());
    let sink = Hashed(BufWriter::new(File::create(path)?), Xxh3::new());
    let mut file = SerializedFileWriter::new(sink, schema.into(), properties.build().into())?;
    for start in (0..table.rows).step_by(GROUP_ROWS) {
        let mut group = file.next_row_group()?;
        for field in &table.fields {
            if is_interrupted() {
                return Err(io::Error::from(io::ErrorKind::Interrupted).into());
            }
            let Some(column) = group.next_column()? else { break };
            write_column(field, start..table.rows.min(start + GROUP_ROWS), column)?;
        }
        group.close()?;
    }
    // A job's fingerprint reads only a file's two ends, and must see a change in the middle.
    file.flush()?;
    let hash = format!("{:016x}", file.inner().1.digest());
    file.append_key_value_metadata(KeyValue::new("xxh3".into(), hash));
    Ok(file.into_inner()?.flush()?)
}

fn declare(field: &Field) -> Result<Type> {
    let (physical, logical) = match field.items {
        Items::Flags(_) => (Physical::BOOLEAN, None),
        Items::Text(..) => (Physical::BYTE_ARRAY, None),
        Items::Signed(_) => (Physical::INT64, None),
        Items::Unsigned(_) => (Physical::INT64, Some(LogicalType::integer(64, false))),
        Items::Micros(_) => {
            (Physical::INT64, Some(LogicalType::timestamp(false, TimeUnit::MICROS)))
        }
        Items::Nanos(_) => (Physical::INT64, Some(LogicalType::timestamp(false, TimeUnit::NANOS))),
        Items::Single(_) => (Physical::FLOAT, None),
        Items::Double(_) => (Physical::DOUBLE, None),
    };
    let repetition =
        if field.lists.is_some() { Repetition::REPEATED } else { Repetition::OPTIONAL };
    let declared = Type::primitive_type_builder(field.name, physical);
    declared.with_logical_type(logical).with_repetition(repetition).build()
}

fn write_column(field: &Field, rows: Range<usize>, column: SerializedColumnWriter) -> Result<()> {
    match field.items {
        Items::Flags(flags) => write_as::<BoolType>(field, rows, column, |at| flags[at] != 0),
        Items::Text(bytes, offsets) => {
            // One copy, which the items share.
            let items = field
                .lists
                .map_or(rows.clone(), |lists| lists[rows.start] as usize..lists[rows.end] as usize);
            let first = offsets[items.start] as usize;
            let text = Bytes::copy_from_slice(&bytes[first..offsets[items.end] as usize]);
            write_as::<ByteArrayType>(field, rows, column, |at| {
                let Range { start, end } = span(offsets, at);
                text.slice(start - first..end - first).into()
            })
        }
        Items::Signed(all) | Items::Unsigned(all) | Items::Micros(all) | Items::Nanos(all) => {
            write_as::<Int64Type>(field, rows, column, |at| all[at])
        }
        Items::Single(all) => write_as::<FloatType>(field, rows, column, |at| all[at]),
        Items::Double(all) => write_as::<DoubleType>(field, rows, column, |at| all[at]),
    }
}

fn write_as<T: DataType>(
    field: &Field,
    rows: Range<usize>,
    mut column: SerializedColumnWriter,
    item: impl Fn(usize) -> T::T,
) -> Result<()> {
    let (mut values, mut defined, mut repeated) = (Vec::new(), Vec::new(), Vec::new());
    for row in rows {
        let earlier = values.len();
        values.extend(field.items_of(row).map(&item));
        let count = values.len() - earlier;
        defined.resize(defined.len() + count.max(1), i16::from(count > 0));
        repeated.push(0);
        repeated.resize(defined.len(), 1);
    }
    column.typed::<T>().write_batch(&values, Some(&defined), Some(&repeated))?;
    column.close()
}

struct Hashed(BufWriter<File>, Xxh3);

impl Write for Hashed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.0.write(bytes)?;
        self.1.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
