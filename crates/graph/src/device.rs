//! Which process of a heter job runs an op.

use crate::{GraphError, Op};

/// Where the ops inside a [`device_guard`](crate::Builder::device_guard) run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// On the trainer that read the batch.
    Trainer,
    /// On a heter worker of this stage, counted from 1.
    Heter(usize),
}

/// A backward op has the place of the op that it differentiates.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Place {
    /// It needs the data, a table or the servers.
    #[default]
    Bound,
    Guarded(Device),
    /// Outside every guard, in the layer that begins with this matrix product.
    Layer(usize),
}

/// Each op's stage, where 0 is the trainer's. A program with no guard has its layers dealt out in
/// order; one with guards keeps on the trainer whatever they leave out.
pub(crate) fn stages_of(ops: &[Op], stages: usize) -> Result<Vec<usize>, GraphError> {
    let is_guarded = ops.iter().any(|op| matches!(op.place, Place::Guarded(_)));
    let mut layers: Vec<usize> = ops
        .iter()
        .filter_map(|op| if let Place::Layer(layer) = op.place { Some(layer) } else { None })
        .collect();
    layers.sort_unstable();
    layers.dedup();
    let stage_of = |op: &Op| match op.place {
        Place::Guarded(Device::Heter(stage)) => stage,
        Place::Layer(layer) if !is_guarded => {
            1 + layers.partition_point(|&other| other < layer) * stages / layers.len()
        }
        _ => 0,
    };
    let found: Vec<usize> = ops.iter().map(stage_of).collect();
    let idle = (1..=stages).find(|stage| !found.contains(stage));
    let problem = match (found.iter().find(|&&stage| stage > stages), idle) {
        (None, None) => return Ok(found),
        (Some(stage), _) => format!("the model has a `device_guard` for stage {stage}; start more"),
        (_, Some(stage)) if is_guarded => {
            format!("no `device_guard` puts an op on stage {stage}; start fewer")
        }
        _ => format!("the model has only {} dense layers to share out; start fewer", layers.len()),
    };
    Err(GraphError::setting(
        "STAGE_NUM",
        format!("gives {stages} stages of heter workers, but {problem}"),
    ))
}
