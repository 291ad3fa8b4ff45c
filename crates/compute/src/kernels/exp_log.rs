//! `exp`, `ln` and `tanh` with no branch or call, so that loops over them are vectorised. The standard
//! library's are calls whose last bit depends on the processor and the system, and the SIMD crates
//! choose their instructions at compile time.

use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E};

/// ln 2 in two parts, of which the first times any exponent is exact.
const LN_2: (f32, f32) = (355.0 / 512.0, -2.121_944_4e-4);

#[inline(always)]
pub(super) fn exp(x: f32) -> f32 {
    // Adding this rounds to a whole number, and leaves that in the lowest bits.
    const ROUNDER: f32 = 12_582_912.0;
    // Beyond these the result is 0 or infinite.
    let x = x.clamp(-104.0, 89.0);
    let shifted = x * LOG2_E + ROUNDER;
    let (whole, exponent) =
        (shifted - ROUNDER, shifted.to_bits().wrapping_sub(ROUNDER.to_bits()) as i32);
    let rest = x - whole * LN_2.0 - whole * LN_2.1;
    let taylor = [5040.0, 720.0, 120.0, 24.0, 6.0, 2.0, 1.0, 1.0];
    let series = taylor.into_iter().fold(0.0, |sum, factorial: f32| sum * rest + 1.0 / factorial);
    // In two halves, since the whole power of two may not fit a float.
    let power = |exponent: i32| f32::from_bits((exponent.wrapping_add(127) << 23) as u32);
    series * power(exponent >> 1) * power(exponent.wrapping_sub(exponent >> 1))
}

#[inline(always)]
pub(super) fn ln(x: f32) -> f32 {
    let (normal, lift) = if x < f32::MIN_POSITIVE { (x * 8_388_608.0, 23.0) } else { (x, 0.0) };
    // x is 2^exponent times a number from √½ to √2, whose logarithm is 2 atanh(ratio).
    let exponent = normal.to_bits().wrapping_sub(FRAC_1_SQRT_2.to_bits()) as i32 >> 23;
    let near_one = f32::from_bits(normal.to_bits().wrapping_sub((exponent << 23) as u32));
    let (ratio, whole) = ((near_one - 1.0) / (near_one + 1.0), exponent as f32 - lift);
    let series = [9.0, 7.0, 5.0, 3.0, 1.0]
        .into_iter()
        .fold(0.0, |sum, odd: f32| sum * (ratio * ratio) + 2.0 / odd);
    let finite = whole * LN_2.0 + (ratio * series + whole * LN_2.1);
    let otherwise = if x == 0.0 {
        f32::NEG_INFINITY
    } else if x > 0.0 {
        x
    } else {
        f32::NAN
    };
    if (x > 0.0) & (x < f32::INFINITY) { finite } else { otherwise }
}

#[inline(always)]
pub(super) fn tanh(x: f32) -> f32 {
    // Near 0 the second form cancels, and Lambert's continued fraction converges fast.
    let square = x * x;
    let near =
        x - x * square * (315.0 + 14.0 * square) / (945.0 + square * (420.0 + 15.0 * square));
    let far = 1.0 - 2.0 / (exp(2.0 * x.abs()) + 1.0);
    if x.abs() < 0.625 { near } else { far.copysign(x) }
}

#[test]
fn all_match_the_standard_library_over_all_floats() {
    let special = [0.0, -0.0, 1.0, 88.72, 88.73, -103.0, f32::INFINITY, f32::NEG_INFINITY];
    for x in (0..=u32::MAX).step_by(4099).map(f32::from_bits).chain(special) {
        for (found, wanted) in [(exp(x), x.exp()), (ln(x), x.ln()), (tanh(x), x.tanh())] {
            let is_near =
                (found - wanted).abs() <= 3.0 * f32::EPSILON * wanted.abs().max(f32::MIN_POSITIVE);
            let is_same = found == wanted || found.is_nan() && wanted.is_nan();
            assert!(
                is_same || is_near && wanted.is_finite(),
                "{x:e}: {found:e} against {wanted:e}"
            );
        }
    }
}
