//! The ops that only training has, and what inference runs in their place.

use std::collections::BTreeMap;

use crate::{GraphError, OpKind, Program, Rule};

/// A parameter that follows an observation, which travels to the servers as a gradient does.
pub(crate) struct Statistic {
    pub observation: String,
    pub rule: Rule,
}

/// By parameter.
pub(crate) fn statistics(program: &Program) -> BTreeMap<String, Statistic> {
    let statistics = program.ops().iter().filter_map(|op| match (&op.kind, &op.inputs[..]) {
        (&OpKind::Running { rule }, [parameter, observation]) => {
            Some((parameter.clone(), Statistic { observation: observation.clone(), rule }))
        }
        _ => None,
    });
    statistics.collect()
}

/// Leaves nothing that reads the batch's hash or statistics, so pruning then drops those too.
pub(crate) fn to_inference_forms(program: &mut Program) {
    for op in &mut program.blocks[0].ops {
        match op.kind {
            OpKind::StopGradient | OpKind::Dropout { .. } | OpKind::Running { .. } => {
                op.inputs.truncate(1);
                op.kind = OpKind::Reshape { shape: program.vars[&op.outputs[0]].shape.clone() };
            }
            OpKind::BatchNorm { epsilon } => {
                op.inputs.remove(1);
                op.kind = OpKind::Normalize { epsilon };
            }
            _ => {}
        }
    }
}

/// Refuses a result that depends on an op with no inference form.
pub(crate) fn check_inferable(program: &Program, name: &str, var: &str) -> Result<(), GraphError> {
    let mut needed = program.clone();
    needed.prune([var.to_owned()]);
    if needed.ops().iter().any(|op| matches!(op.kind, OpKind::SampleNegatives { .. })) {
        let problem = "depends on `sample_negatives`, which only training runs; pass such a value to `minimize` alone";
        return Err(GraphError::variable(name, problem));
    }
    Ok(())
}
