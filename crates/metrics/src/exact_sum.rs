/// Adds floats without rounding, so that their order changes no bit: each joins a whole number in
/// the bin of its exponent.
#[derive(Debug, Clone)]
pub(crate) struct ExactSum(Vec<i128>);

impl Default for ExactSum {
    fn default() -> Self {
        Self(vec![0; 1 << 11])
    }
}

impl ExactSum {
    /// Subnormal numbers count as 0.
    pub fn add(&mut self, value: f64) {
        let bits = value.abs().to_bits();
        let mantissa = i128::from(bits & ((1 << 52) - 1) | 1 << 52);
        self.0[(bits >> 52) as usize] += if value < 0.0 { -mantissa } else { mantissa };
    }

    pub fn total(&self) -> f64 {
        let filled = (0..).zip(&self.0).filter(|&(_, &sum)| sum != 0);
        filled
            .map(|(exponent, &sum)| f64::from_bits(exponent << 52) * (sum as f64 * f64::EPSILON))
            .sum()
    }
}

#[test]
fn large_values_do_not_swallow_small_ones() {
    let mut sum = ExactSum::default();
    [1e30, 0.0, 1.5, -1e30, -0.25].into_iter().for_each(|value| sum.add(value));
    assert_eq!(sum.total(), 1.25);
}
