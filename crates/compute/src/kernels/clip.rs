//! Gradient clipping. A value that is not finite stays so, for the executor to find.

/// Bits of an f64's mantissa that a sum of squares drops, which leaves room to add 2^40 of them.
const DROPPED_BITS: u32 = 29;
const KEPT_BITS: u32 = 52 - DROPPED_BITS;

/// The order of a table's rows depends on the number of servers, so the rows' sums of squares are
/// added exactly: as whole numbers, in one bin for each exponent.
pub(super) fn norm<'a>(rows: impl Iterator<Item = &'a [f32]>) -> f32 {
    let mut bins = [0_u64; 1 << 11];
    for row in rows {
        let bits = row.iter().map(|&x| f64::from(x) * f64::from(x)).sum::<f64>().abs().to_bits()
            >> DROPPED_BITS;
        bins[(bits >> KEPT_BITS) as usize] += bits & ((1 << KEPT_BITS) - 1) | 1 << KEPT_BITS;
    }
    let filled = (0..).zip(bins).filter(|&(_, sum)| sum > 0);
    let total: f64 =
        filled.map(|(exponent, sum)| f64::from_bits(exponent << 52) * sum as f64).sum();
    (total / f64::from(1 << KEPT_BITS)).sqrt() as f32
}

pub(super) fn by_norm(gradient: &[f32], norm: f32, limit: f32, out: &mut [f32]) {
    let scale = if norm > limit { limit / norm } else { 1.0 };
    out.iter_mut().zip(gradient).for_each(|(out, x)| *out = x * scale);
}

pub(super) fn by_value(gradient: &[f32], limit: f32, out: &mut [f32]) {
    for (out, &x) in out.iter_mut().zip(gradient) {
        *out = if x.is_finite() { x.clamp(-limit, limit) } else { x };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_norm_is_right_whatever_the_order_of_the_rows() {
        assert_eq!(norm([&[3.0, 0.0][..], &[0.0], &[-4.0, 12.0]].into_iter()), 13.0);
        let values: Vec<f32> =
            (1..3000).map(|at| (at as f32).sin() * 1.01_f32.powi(at % 700)).collect();
        assert_eq!(norm(values.chunks(3)), norm(values.chunks(3).rev()));
        assert!(!norm([&[1.0, f32::NAN][..]].into_iter()).is_finite());
    }
}
