//! pslib's update rules for sparse rows. They take the sum of a step's gradients, not their mean.

use crate::field::{Bound, Field};

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Pslib {
    pub kind: PslibKind,
    /// Weights are clamped to these after each step.
    pub min_bound: f32,
    pub max_bound: f32,
}

/// `per_row` keeps one mean in place of a float for each weight. `show_scale` divides the gradient
/// by the key's shows in the step.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum PslibKind {
    Naive,
    Adagrad { initial_g2sum: f32, show_scale: bool, per_row: bool },
    AdagradV2 { show_scale: bool },
    Adam { beta1: f32, beta2: f32, epsilon: f32, per_row: bool },
}

impl PslibKind {
    pub(crate) fn adagrad(per_row: bool) -> Self {
        Self::Adagrad { initial_g2sum: 3.0, show_scale: true, per_row }
    }

    pub(crate) fn adam(per_row: bool) -> Self {
        Self::Adam { beta1: 0.9, beta2: 0.999, epsilon: 1e-8, per_row }
    }
}

impl Pslib {
    pub(crate) fn name(&self) -> &'static str {
        match self.kind {
            PslibKind::Naive => "pslib_naive",
            PslibKind::Adagrad { per_row: true, .. } => "pslib_adagrad",
            PslibKind::Adagrad { per_row: false, .. } => "pslib_std_adagrad",
            PslibKind::AdagradV2 { .. } => "pslib_adagrad_v2",
            PslibKind::Adam { per_row: false, .. } => "pslib_adam",
            PslibKind::Adam { per_row: true, .. } => "pslib_shared_adam",
        }
    }

    pub(crate) fn state_len(&self, weights: usize) -> usize {
        match self.kind {
            PslibKind::Naive => 0,
            PslibKind::Adagrad { per_row: true, .. } | PslibKind::AdagradV2 { .. } => 1,
            PslibKind::Adagrad { per_row: false, .. } => weights,
            PslibKind::Adam { per_row: true, .. } => 4,
            PslibKind::Adam { per_row: false, .. } => 2 * weights + 2,
        }
    }

    pub(crate) fn fields(&mut self) -> Vec<(&'static str, Field<'_>)> {
        use Field::{Flag, Number};
        let mut fields = match &mut self.kind {
            PslibKind::Naive => vec![],
            PslibKind::Adagrad { initial_g2sum, show_scale, .. } => vec![
                ("initial_g2sum", Number(initial_g2sum, Bound::Positive)),
                ("show_scale", Flag(show_scale)),
            ],
            PslibKind::AdagradV2 { show_scale } => vec![("show_scale", Flag(show_scale))],
            PslibKind::Adam { beta1, beta2, epsilon, .. } => vec![
                ("beta1", Number(beta1, Bound::Fraction)),
                ("beta2", Number(beta2, Bound::Fraction)),
                ("epsilon", Number(epsilon, Bound::Positive)),
            ],
        };
        fields.push(("min_bound", Number(&mut self.min_bound, Bound::NotPositive)));
        fields.push(("max_bound", Number(&mut self.max_bound, Bound::NotNegative)));
        fields
    }
}
