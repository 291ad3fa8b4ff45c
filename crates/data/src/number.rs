//! Reads short numbers eight or sixteen digits at a time.
//!
//! The `leading_*` functions cover the common spellings and return `None` for the rest, which the
//! standard library then reads or refuses. Where they do answer, they agree with it to the bit.

use std::str::FromStr;

const EACH_BYTE: u64 = 0x0101_0101_0101_0101;
const POWERS_OF_TEN: [u64; 9] =
    [1, 10, 100, 1_000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000];
const FLOAT_POWERS_OF_TEN: [f32; 8] = [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7];

pub(crate) const AN_ID: &str = "an id (a whole number from -2^63 to 2^64 - 1)";

/// [`id`], or a signed hash as the unsigned one of the same bits.
#[inline]
pub(crate) fn signed_id(text: &[u8]) -> Option<u64> {
    id(text).or_else(|| parse(text).map(i64::cast_unsigned))
}

/// All of `text` as an id.
#[inline]
pub(crate) fn id(text: &[u8]) -> Option<u64> {
    match leading_integer(text, 0) {
        Some((value, end)) if end == text.len() => Some(value),
        _ => parse(text),
    }
}

/// All of `text` as a finite number.
#[inline]
pub(crate) fn float(text: &[u8]) -> Option<f32> {
    match leading_decimal(text, 0) {
        Some((value, end)) if end == text.len() => Some(value),
        _ => finite_f32(text),
    }
}

/// The unsigned integer at `text[at..]`, and where its digits end.
#[inline(always)]
pub(crate) fn leading_integer(text: &[u8], at: usize) -> Option<(u64, usize)> {
    #[cfg(target_arch = "x86_64")]
    #[allow(unsafe_code)]
    // SAFETY: every x86-64 processor has SSE2.
    if let Some(found) = unsafe { short_integer(text, at) } {
        return Some(found);
    }
    let first = digit_values(text, at);
    let count = digit_count(first);
    if count < 8 {
        return (count > 0).then(|| (combine(first, count), at + count));
    }
    let second = digit_values(text, at + 8);
    let count = digit_count(second);
    if count < 8 {
        let value = combine(first, 8) * POWERS_OF_TEN[count] + combine(second, count);
        return Some((value, at + 8 + count));
    }
    let third = digit_values(text, at + 16);
    let count = digit_count(third);
    let value = (combine(first, 8) * POWERS_OF_TEN[8] + combine(second, 8))
        .checked_mul(POWERS_OF_TEN[count])?
        .checked_add(combine(third, count))?;
    (count < 8).then_some((value, at + 16 + count))
}

/// [`leading_integer`] for up to 15 digits with 16 bytes of `text` on either side, in one vector.
/// It makes a multislot row about 15% faster to parse.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "sse2")]
#[inline]
fn short_integer(text: &[u8], at: usize) -> Option<(u64, usize)> {
    use std::arch::x86_64::*;
    const KEEP_LAST: &[u8] = [[0; 16], [0x0f; 16]].as_flattened();
    let load = |bytes: &[u8; 16]| {
        let bits = u128::from_le_bytes(*bytes);
        _mm_set_epi64x((bits >> 64) as i64, bits as i64)
    };
    let around: &[u8; 32] = text.get(at.checked_sub(16)?..)?.first_chunk()?;
    let values = _mm_xor_si128(load(around.last_chunk()?), _mm_set1_epi8(b'0' as i8));
    let above_nine = _mm_movemask_epi8(_mm_adds_epu8(values, _mm_set1_epi8(0x76)));
    let count = above_nine.trailing_zeros() as usize;
    if !(1..16).contains(&count) {
        return None;
    }
    let ending = |bytes: &[u8]| bytes[count..].first_chunk().map(load);
    let digits = _mm_and_si128(ending(around)?, ending(KEEP_LAST)?);
    let pairs = _mm_srli_epi16::<8>(_mm_mullo_epi16(digits, _mm_set1_epi16(10 << 8 | 1)));
    let fours = _mm_madd_epi16(pairs, _mm_set1_epi32(1 << 16 | 100));
    let eights = _mm_madd_epi16(_mm_packs_epi32(fours, fours), _mm_set1_epi32(1 << 16 | 10_000));
    let halves = _mm_cvtsi128_si64(eights) as u64;
    Some(((halves & 0xffff_ffff) * POWERS_OF_TEN[8] + (halves >> 32), at + count))
}

/// The decimal of at most seven digits at `text[at..]`, and where it ends. Its digits and its power
/// of ten are both exact in an `f32`, so one division rounds correctly.
#[inline(always)]
pub(crate) fn leading_decimal(text: &[u8], mut at: usize) -> Option<(f32, usize)> {
    let negative = *text.get(at)? == b'-';
    if negative {
        at += 1;
    }
    let mut digits = digit_values(text, at);
    // One digit before the point is so common that a predicted branch beats counting.
    let whole = if digits & 0xff00 == u64::from(b'.' ^ b'0') << 8 && digits & 0xff < 10 {
        1
    } else {
        digit_count(digits)
    };
    if whole == 0 || whole == 8 {
        return None;
    }
    if (digits >> (8 * whole)) as u8 == b'.' ^ b'0' {
        at += 1;
        let before_point = (1 << (8 * whole)) - 1;
        digits = digits & before_point | digit_values(text, at) & !before_point;
    }
    let count = digit_count(digits);
    if count == 8 {
        return None;
    }
    let value = combine(digits, count) as i32 as f32 / FLOAT_POWERS_OF_TEN[(count - whole) & 7];
    Some((if negative { -value } else { value }, at + count))
}

/// Any number that is finite as an `f32`.
pub(crate) fn finite_f32(text: &[u8]) -> Option<f32> {
    parse(text).filter(|value: &f32| value.is_finite())
}

pub(crate) fn parse<T: FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}

/// Reads `1,5` as 1.5.
pub(crate) fn with_decimal_comma(text: &[u8]) -> Option<f64> {
    let comma = text.iter().position(|&byte| byte == b',')?;
    let mut buffer = [0; 64];
    let copy = buffer.get_mut(..text.len())?;
    copy.copy_from_slice(text);
    copy[comma] = b'.';
    parse(copy)
}

/// Eight bytes from `at`, first byte lowest, with each digit turned into its value. Bytes past the
/// end of `text` read as non-digits.
#[inline(always)]
fn digit_values(text: &[u8], at: usize) -> u64 {
    let word = match text.get(at..at + 8) {
        Some(bytes) => u64::from_le_bytes(bytes.try_into().expect("eight bytes")),
        None => last_bytes(text, at),
    };
    word ^ (EACH_BYTE * u64::from(b'0'))
}

#[cold]
fn last_bytes(text: &[u8], at: usize) -> u64 {
    let rest = text.get(at..).unwrap_or_default();
    match text.last_chunk() {
        Some(last) => u64::from_le_bytes(*last).unbounded_shr(64 - 8 * rest.len() as u32),
        None => rest.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)),
    }
}

/// How many bytes come before the first that is above 9. A carry can only spoil later bytes.
#[inline(always)]
fn digit_count(values: u64) -> usize {
    let above_nine = (values.wrapping_add(EACH_BYTE * 0x76) | values) & (EACH_BYTE * 0x80);
    above_nine.trailing_zeros() as usize / 8
}

/// The number that the first `count` digits spell: pairs, then fours, then all eight.
#[inline(always)]
fn combine(values: u64, count: usize) -> u64 {
    let digits = values.unbounded_shl(64 - 8 * count as u32);
    let pairs = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    fours.wrapping_mul(10_000 << 32 | 1) >> 32
}

/// The larger of two that are equally common, and 0 of none.
pub(crate) fn commonest(numbers: impl Iterator<Item = usize>) -> usize {
    let mut counts = std::collections::HashMap::new();
    numbers.for_each(|number| *counts.entry(number).or_insert(0) += 1);
    counts.into_iter().map(|(number, count)| (count, number)).max().map_or(0, |(_, number)| number)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 4000,
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn integers_agree_with_std(
            before in "[0-9 ]{0,30}", digits in "[0-9]{0,23}", after in "([ /:é][ -~é]{0,20})?",
        ) {
            let (text, at) = (format!("{before}{digits}{after}"), before.len());
            let expected = digits.parse().ok().map(|value| (value, at + digits.len()));
            prop_assert_eq!(leading_integer(text.as_bytes(), at), expected);
        }

        #[test]
        fn decimals_agree_with_std(text in "-?[0-9]{0,9}\\.?[0-9]{0,9}[ -~é]{0,3}") {
            if let Some((value, end)) = leading_decimal(text.as_bytes(), 0) {
                prop_assert_eq!(value.to_bits(), text[..end].parse::<f32>().unwrap().to_bits());
            }
        }
    }
}
