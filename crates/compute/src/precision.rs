/// How exactly training multiplies by a layer's weights.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// In 32-bit floats throughout.
    #[default]
    F32,
    /// Both sides are rounded to bfloat16. Sums and the weights themselves stay 32-bit.
    Bf16,
}
