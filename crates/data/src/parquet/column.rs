//! One column of a row group, written out a row at a time.

use parquet::basic::Type;
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::{
    BoolType, ByteArrayType, DataType, DoubleType, FixedLenByteArrayType, FloatType, Int32Type,
    Int64Type, Int96Type,
};
use parquet::errors::{ParquetError, Result};
use parquet::schema::types::ColumnDescPtr;

use super::guard::inconsistent;
use super::pages::Pages;
use super::value::{Meaning, WriteText};
use crate::text::{LIST_SEPARATOR, MAX_LINE_BYTES};

const ROWS_PER_READ: u64 = 256;

pub(super) trait ColumnText: Send {
    /// Appends the next row's value, which is nothing for a null. It decodes no further than
    /// the `wanted` rows, of which this is the first.
    fn write_next(&mut self, wanted: u64, text: &mut Vec<u8>) -> Result<()>;
    /// Every row that was wanted must have been written.
    fn skip(&mut self, rows: u64) -> Result<()>;
    fn expect_end(&mut self) -> Result<()>;
}

struct Typed<T: DataType> {
    reader: ColumnReaderImpl<T>,
    meaning: Meaning,
    /// The definition level of a value that is not null.
    present: i16,
    /// A level for each value or null. Empty where the schema makes them all the same.
    definitions: Vec<i16>,
    repetitions: Vec<i16>,
    values: Vec<T::T>,
    levels: usize,
    next_level: usize,
    next_value: usize,
}

pub(super) fn open(column: ColumnDescPtr, pages: Pages) -> Box<dyn ColumnText> {
    let open = match column.physical_type() {
        Type::BOOLEAN => typed::<BoolType>,
        Type::INT32 => typed::<Int32Type>,
        Type::INT64 => typed::<Int64Type>,
        Type::INT96 => typed::<Int96Type>,
        Type::FLOAT => typed::<FloatType>,
        Type::DOUBLE => typed::<DoubleType>,
        Type::BYTE_ARRAY => typed::<ByteArrayType>,
        Type::FIXED_LEN_BYTE_ARRAY => typed::<FixedLenByteArrayType>,
    };
    open(column, pages)
}

fn typed<T: DataType<T: WriteText>>(column: ColumnDescPtr, pages: Pages) -> Box<dyn ColumnText> {
    Box::new(Typed::<T> {
        meaning: Meaning::of(&column),
        present: column.max_def_level(),
        reader: ColumnReaderImpl::new(column, Box::new(pages)),
        definitions: Vec::new(),
        repetitions: Vec::new(),
        values: Vec::new(),
        levels: 0,
        next_level: 0,
        next_value: 0,
    })
}

impl<T: DataType> Typed<T> {
    fn has_row(&mut self, wanted: u64) -> Result<bool> {
        if self.next_level == self.levels {
            let Typed { definitions, repetitions, values, .. } = self;
            definitions.clear();
            repetitions.clear();
            values.clear();
            (_, _, self.levels) = self.reader.read_records(
                wanted.min(ROWS_PER_READ) as usize,
                Some(definitions),
                Some(repetitions),
                values,
            )?;
            (self.next_level, self.next_value) = (0, 0);
        }
        Ok(self.levels > 0)
    }
}

impl<T: DataType<T: WriteText>> ColumnText for Typed<T> {
    fn write_next(&mut self, wanted: u64, text: &mut Vec<u8>) -> Result<()> {
        if !self.has_row(wanted)? {
            return Err(too_few());
        }
        let start = text.len();
        loop {
            // The caller refuses a row that is too long.
            let has_room = text.len() - start <= MAX_LINE_BYTES;
            if self.definitions.get(self.next_level).is_none_or(|&level| level == self.present) {
                let value = self.values.get(self.next_value).ok_or_else(too_few)?;
                if has_room {
                    value.write(self.meaning, text);
                }
                self.next_value += 1;
            }
            self.next_level += 1;
            if self.repetitions.get(self.next_level).is_none_or(|&level| level == 0) {
                return Ok(());
            }
            text.extend(has_room.then_some(LIST_SEPARATOR));
        }
    }

    fn skip(&mut self, rows: u64) -> Result<()> {
        let skipped = self.reader.skip_records(rows.try_into()?)?;
        if skipped as u64 == rows { Ok(()) } else { Err(too_few()) }
    }

    fn expect_end(&mut self) -> Result<()> {
        if self.has_row(1)? {
            return Err(inconsistent("a column has more values than its row group has rows"));
        }
        Ok(())
    }
}

fn too_few() -> ParquetError {
    inconsistent("a column has fewer values than its row group has rows")
}
