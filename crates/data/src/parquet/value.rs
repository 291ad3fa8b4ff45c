//! The text of each Parquet value. Keys are made from it, so no spelling here may change.

use std::fmt::Display;
use std::io::Write;

use chrono::{DateTime, NaiveTime};
use parquet::basic::{ConvertedType, LogicalType, TimeUnit};
use parquet::data_type::{ByteArray, FixedLenByteArray, Int96};
use parquet::schema::types::ColumnDescriptor;

const SECONDS_PER_DAY: i64 = 86_400;
const NANOS_PER_SECOND: i64 = 1_000_000_000;
/// More digits than an `i128` has.
const MAX_SCALE: i32 = 76;

/// What a column's stored values stand for.
#[derive(Clone, Copy)]
pub(super) enum Meaning {
    Plain,
    Unsigned,
    Decimal { scale: usize },
    Date,
    Time { per_second: i64 },
    Timestamp { per_second: i64 },
    Uuid,
    Float16,
}

pub(super) trait WriteText {
    fn write(&self, meaning: Meaning, text: &mut Vec<u8>);
}

impl Meaning {
    /// The converted type is filled in from the logical one, wherever it has a counterpart.
    pub fn of(column: &ColumnDescriptor) -> Meaning {
        use ConvertedType::*;
        let per_second = |unit: &TimeUnit| match unit {
            TimeUnit::MILLIS => 1000,
            TimeUnit::MICROS => 1_000_000,
            TimeUnit::NANOS => NANOS_PER_SECOND,
        };
        match (column.logical_type_ref(), column.converted_type()) {
            (Some(LogicalType::Timestamp(time)), _) => {
                Meaning::Timestamp { per_second: per_second(&time.unit) }
            }
            (Some(LogicalType::Time(time)), _) => {
                Meaning::Time { per_second: per_second(&time.unit) }
            }
            (Some(LogicalType::Uuid), _) => Meaning::Uuid,
            (Some(LogicalType::Float16), _) => Meaning::Float16,
            (_, UINT_8 | UINT_16 | UINT_32 | UINT_64) => Meaning::Unsigned,
            (_, DECIMAL) => {
                Meaning::Decimal { scale: column.type_scale().clamp(0, MAX_SCALE) as usize }
            }
            (_, DATE) => Meaning::Date,
            (_, TIME_MILLIS) => Meaning::Time { per_second: 1000 },
            (_, TIME_MICROS) => Meaning::Time { per_second: 1_000_000 },
            (_, TIMESTAMP_MILLIS) => Meaning::Timestamp { per_second: 1000 },
            (_, TIMESTAMP_MICROS) => Meaning::Timestamp { per_second: 1_000_000 },
            _ => Meaning::Plain,
        }
    }
}

impl WriteText for bool {
    fn write(&self, _: Meaning, text: &mut Vec<u8>) {
        put(text, self);
    }
}

impl WriteText for i32 {
    fn write(&self, meaning: Meaning, text: &mut Vec<u8>) {
        match meaning {
            Meaning::Unsigned => i64::from(self.cast_unsigned()).write(meaning, text),
            _ => i64::from(*self).write(meaning, text),
        }
    }
}

impl WriteText for i64 {
    fn write(&self, meaning: Meaning, text: &mut Vec<u8>) {
        let instant = |per_second: i64| {
            let nanos = self.rem_euclid(per_second) * (NANOS_PER_SECOND / per_second);
            DateTime::from_timestamp(self.div_euclid(per_second), nanos as u32)
        };
        let written = match meaning {
            Meaning::Unsigned => {
                return text.extend(itoa::Buffer::new().format(self.cast_unsigned()).bytes());
            }
            Meaning::Decimal { scale } => return put_decimal(text, (*self).into(), scale),
            Meaning::Date => DateTime::from_timestamp(self.saturating_mul(SECONDS_PER_DAY), 0)
                .map(|day| put(text, day.date_naive())),
            Meaning::Time { per_second } => {
                instant(per_second).map(|time| put::<NaiveTime>(text, time.time()))
            }
            Meaning::Timestamp { per_second } => {
                instant(per_second).map(|time| put(text, time.naive_utc()))
            }
            _ => None,
        };
        if written.is_none() {
            text.extend(itoa::Buffer::new().format(*self).bytes());
        }
    }
}

/// Spark's and Impala's timestamps.
impl WriteText for Int96 {
    fn write(&self, _: Meaning, text: &mut Vec<u8>) {
        self.to_micros().write(Meaning::Timestamp { per_second: 1_000_000 }, text);
    }
}

/// Data frames write a missing number as NaN. A whole number has no point, like an integer's.
impl WriteText for f32 {
    fn write(&self, _: Meaning, text: &mut Vec<u8>) {
        if !self.is_nan() {
            put(text, self);
        }
    }
}

impl WriteText for f64 {
    fn write(&self, _: Meaning, text: &mut Vec<u8>) {
        if !self.is_nan() {
            put(text, self);
        }
    }
}

impl WriteText for ByteArray {
    fn write(&self, meaning: Meaning, text: &mut Vec<u8>) {
        match (meaning, self.data()) {
            (Meaning::Decimal { scale }, bytes @ [first, ..]) if bytes.len() <= 16 => {
                let sign = i128::from(first.cast_signed() >> 7);
                let digits = bytes.iter().fold(sign, |sum, &byte| sum << 8 | i128::from(byte));
                put_decimal(text, digits, scale);
            }
            (Meaning::Float16, &[low, high]) => {
                half::f16::from_le_bytes([low, high]).to_f32().write(meaning, text);
            }
            (Meaning::Uuid, bytes) => {
                for (index, byte) in bytes.iter().enumerate() {
                    text.extend(matches!(index, 4 | 6 | 8 | 10).then_some(b'-'));
                    put(text, format_args!("{byte:02x}"));
                }
            }
            (Meaning::Plain, bytes) if bytes.is_ascii() || str::from_utf8(bytes).is_ok() => {
                text.extend(bytes)
            }
            (_, bytes) => bytes.iter().for_each(|byte| put(text, format_args!("{byte:02x}"))),
        }
    }
}

impl WriteText for FixedLenByteArray {
    fn write(&self, meaning: Meaning, text: &mut Vec<u8>) {
        ByteArray::write(self, meaning, text);
    }
}

fn put_decimal(text: &mut Vec<u8>, digits: i128, scale: usize) {
    text.extend((digits < 0).then_some(b'-'));
    put(text, format_args!("{:0width$}", digits.unsigned_abs(), width = scale + 1));
    if scale > 0 {
        text.insert(text.len() - scale, b'.');
    }
}

fn put<T: Display>(text: &mut Vec<u8>, value: T) {
    write!(text, "{value}").expect("a Vec takes any bytes");
}
