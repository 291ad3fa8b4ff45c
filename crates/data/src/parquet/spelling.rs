//! The text of each Parquet value. Keys are made from it, so no spelling here may change.

use std::fmt::Display;
use std::io::Write;

use arrow_buffer::i256;
use chrono::{DateTime, NaiveTime};
use parquet::basic::{ConvertedType, LogicalType, TimeUnit};
use parquet::schema::types::ColumnDescriptor;

const SECONDS_PER_DAY: i64 = 86_400;
const NANOS_PER_SECOND: i64 = 1_000_000_000;
/// As many digits as an `i256` has.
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
            Meaning::Decimal { scale } => return put_decimal(text, self, scale),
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

impl WriteText for [u8] {
    fn write(&self, meaning: Meaning, text: &mut Vec<u8>) {
        match (meaning, self) {
            (Meaning::Decimal { scale }, bytes @ [first, ..]) if bytes.len() <= 32 => {
                let mut widened = [(first.cast_signed() >> 7).cast_unsigned(); 32];
                widened[32 - bytes.len()..].copy_from_slice(bytes);
                put_decimal(text, i256::from_be_bytes(widened), scale);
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

/// The number that the shortest spelling of `value` reads as, which is what a csv of it holds:
/// 0.1 rather than 0.10000000149. `None` if it takes the spelling to tell.
#[inline]
pub(super) fn as_written(value: f32) -> Option<f64> {
    let (exact, mut power) = (f64::from(value), 1.0);
    if exact == f64::from(value as i16) {
        return Some(exact);
    }
    if !(1e-9..1e6).contains(&exact.abs()) {
        return None;
    }
    // A float has at most one spelling of six digits, and at least one of nine.
    while exact.abs() * power < 1e5 {
        power *= 10.0;
    }
    for power in [power, 1e1 * power, 1e2 * power, 1e3 * power] {
        let scaled = exact.abs() * power;
        let digits = (scaled + 0.5) as i64 as f64;
        if (digits / power) as f32 == value.abs() {
            return (digits - scaled != 0.5).then(|| (digits / power).copysign(exact));
        }
    }
    None
}

fn put_decimal(text: &mut Vec<u8>, digits: impl Display, scale: usize) {
    let digits = digits.to_string();
    let (sign, digits) = digits.split_at(usize::from(digits.starts_with('-')));
    put(text, format_args!("{sign}{digits:0>width$}", width = scale + 1));
    if scale > 0 {
        text.insert(text.len() - scale, b'.');
    }
}

fn put<T: Display>(text: &mut Vec<u8>, value: T) {
    write!(text, "{value}").expect("a Vec takes any bytes");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_float_is_widened_as_its_spelling_is_read() {
        let rounded = (0..200_000).map(|count| count as f32 / 1000.0);
        let values = (0..u32::MAX).step_by(9973).map(f32::from_bits).chain(rounded);
        let known = values.filter_map(|value| Some((value, as_written(value)?)));
        let checked =
            known.inspect(|&(value, wide)| assert_eq!(Ok(wide), value.to_string().parse()));
        assert!(checked.count() > 250_000);
    }

    #[test]
    fn a_wide_decimal_keeps_its_sign_and_point() {
        let mut text = Vec::new();
        i256::from_i128(-5).to_be_bytes().write(Meaning::Decimal { scale: 2 }, &mut text);
        assert_eq!(text, b"-0.05");
    }
}
