/// State that decays towards zero would pass through subnormal numbers, which are slow.
#[inline(always)]
pub(crate) fn flush(value: f32) -> f32 {
    if value.abs() < 1e-34 { 0.0 } else { value }
}
