//! Gradient clipping, as ops between the backward ops and the updates.

use std::fmt;

use crate::{GraphError, OpKind, Program};

/// Limits each batch's gradients before they leave the trainer.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum GradientClip {
    /// Keeps every value within this of zero.
    Value(f32),
    /// Scales each parameter's or table's gradient down to at most this Euclidean norm.
    Norm(f32),
    /// Scales all gradients alike, down to at most this norm together.
    GlobalNorm(f32),
}

impl GradientClip {
    /// Replaces each of `gradients` by the name of its clipped form.
    pub(crate) fn append(
        self,
        program: &mut Program,
        gradients: &mut [String],
    ) -> Result<(), GraphError> {
        let (Self::Value(limit) | Self::Norm(limit) | Self::GlobalNorm(limit)) = self;
        if !(limit > 0.0 && limit.is_finite()) {
            let problem = format!("is {limit}; it must be finite and above 0");
            return Err(GraphError::setting("clip", problem));
        }
        let together = if let Self::GlobalNorm(_) = self { gradients.len().max(1) } else { 1 };
        for group in gradients.chunks_mut(together) {
            let norm = match self {
                Self::Value(_) => None,
                _ => Some(program.emit_backward(
                    OpKind::Norm,
                    &Vec::from_iter(group.iter().map(String::as_str)),
                )?),
            };
            for gradient in group {
                *gradient = match &norm {
                    Some(norm) => {
                        program.emit_backward(OpKind::ClipByNorm { limit }, &[gradient, norm])
                    }
                    None => program.emit_backward(OpKind::ClipByValue { limit }, &[gradient]),
                }?;
            }
        }
        Ok(())
    }
}

impl fmt::Display for GradientClip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Value(limit) => write!(f, "value {limit}"),
            Self::Norm(limit) => write!(f, "norm {limit}"),
            Self::GlobalNorm(limit) => write!(f, "global_norm {limit}"),
        }
    }
}
