//! One column of a row group, written out a row at a time.

use parquet::basic::Type;
use parquet::column::page::PageReader;
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::{
    BoolType, ByteArrayType, DataType, DoubleType, FixedLenByteArrayType, FloatType, Int32Type,
    Int64Type, Int96Type,
};
use parquet::errors::Result;
use parquet::schema::types::ColumnDescPtr;

use super::LIST_SEPARATOR;
use super::guard::{CheckedPages, inconsistent};
use super::value::{Meaning, WriteText};
use crate::window::MAX_LINE_BYTES;

const ROWS_PER_READ: usize = 256;

pub(super) trait ColumnText: Send {
    /// Appends the next row's value, which is nothing for a null.
    fn write_next(&mut self, text: &mut Vec<u8>) -> Result<()>;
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

pub(super) fn open(column: ColumnDescPtr, pages: Box<dyn PageReader>) -> Box<dyn ColumnText> {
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
    let pages = CheckedPages { pages, is_list: column.max_rep_level() > 0 };
    open(column, pages)
}

fn typed<T: DataType<T: WriteText>>(
    column: ColumnDescPtr,
    pages: CheckedPages,
) -> Box<dyn ColumnText> {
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
    fn has_row(&mut self) -> Result<bool> {
        if self.next_level == self.levels {
            let Typed { definitions, repetitions, values, .. } = self;
            definitions.clear();
            repetitions.clear();
            values.clear();
            (_, _, self.levels) = self.reader.read_records(
                ROWS_PER_READ,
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
    fn write_next(&mut self, text: &mut Vec<u8>) -> Result<()> {
        let too_few = || inconsistent("a column has fewer values than its row group has rows");
        if !self.has_row()? {
            return Err(too_few());
        }
        let start = text.len();
        loop {
            if self.definitions.get(self.next_level).is_none_or(|&level| level == self.present) {
                self.values.get(self.next_value).ok_or_else(too_few)?.write(self.meaning, text);
                self.next_value += 1;
            }
            self.next_level += 1;
            let is_last = self.repetitions.get(self.next_level).is_none_or(|&level| level == 0);
            // The caller refuses a row that is too long.
            if is_last || text.len() - start > MAX_LINE_BYTES {
                return Ok(());
            }
            text.push(LIST_SEPARATOR);
        }
    }

    fn expect_end(&mut self) -> Result<()> {
        if self.has_row()? {
            return Err(inconsistent("a column has more values than its row group has rows"));
        }
        Ok(())
    }
}
