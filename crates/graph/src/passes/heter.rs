//! Passes that share a trainer's program out among the stages of heter workers.
//!
//! The ops are put in runs of one stage each. The trainer sends a stage what its next run reads
//! and does not yet have, and receives what anyone else will read. A stage's `recv` takes its weights
//! from the trainer too, when they have changed. So any worker of a stage can take any batch.

use std::collections::BTreeSet;

use super::context::Context;
use super::trainer::recv_op;
use crate::op::NONE;
use crate::{Device, GraphError, Op, OpKind, Place, Program, Programs, VarKind};

type Done = Result<(), GraphError>;

struct Run {
    stage: usize,
    ops: Vec<Op>,
    takes: Vec<String>,
    gives: Vec<String>,
}

/// Replaces each run of a heter stage's ops by an exchange of the tensors at its edges.
pub(super) fn split_trainer_ops_pass(programs: &mut Programs, context: &Context) -> Done {
    let main = &mut programs.main;
    let runs =
        runs(main, context.stages)?.into_iter().flat_map(|Run { stage, ops, takes, gives }| {
            match stage {
                0 => ops,
                _ => vec![
                    Op::new(OpKind::HeterSend { stage }, takes, NONE),
                    Op::new(OpKind::HeterRecv { stage }, NONE, gives),
                ],
            }
        });
    *main.ops_mut() = runs.collect();
    main.drop_unused_vars();
    Ok(())
}

/// Keeps this stage's runs, each between receiving its inputs and sending its results.
pub(super) fn split_heter_worker_ops_pass(programs: &mut Programs, context: &Context) -> Done {
    let mut main = Program { vars: programs.main.vars.clone(), ..Program::default() };
    for run in
        runs(&programs.main, context.stages)?.into_iter().filter(|run| run.stage == context.index)
    {
        main.ops_mut().push(Op::new(OpKind::HeterRecv { stage: 0 }, NONE, run.takes));
        main.ops_mut().extend(run.ops);
        main.ops_mut().push(Op::new(OpKind::HeterSend { stage: 0 }, run.gives, NONE));
    }
    main.drop_unused_vars();
    let others = main.vars.values_mut().filter(|def| def.kind != VarKind::Parameter);
    others.for_each(|def| def.kind = VarKind::Tensor);
    let recv = recv_op(&main, Vec::new());
    main.ops_mut().insert(0, recv);
    programs.main = main;
    Ok(())
}

/// Drops the start-up of all that the split program does not hold. A heter worker is left with its
/// own stage's weights, which come from the trainers.
pub(super) fn delete_startup_useless_ops_var_pass(
    Programs { main, startup }: &mut Programs,
    context: &Context,
) -> Done {
    for op in startup.ops_mut() {
        op.outputs.retain(|name| main.vars.contains_key(name));
        if let OpKind::Recv { slices } = &mut op.kind {
            slices.retain(|_| context.index == 0);
        }
    }
    startup.keep_startup_of(main);
    Ok(())
}

/// Each op's stage, where 0 is the trainer's. A program with no guard has its layers dealt out in
/// order; one with guards keeps on the trainer whatever they leave out.
pub(super) fn stages_of(ops: &[Op], stages: usize) -> Result<Vec<usize>, GraphError> {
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

fn runs(program: &Program, stages: usize) -> Result<Vec<Run>, GraphError> {
    let staged: Vec<(usize, &Op)> =
        stages_of(program.ops(), stages)?.into_iter().zip(program.ops()).collect();
    let mut runs = order(&staged);
    let results: Vec<String> =
        program.output_vars().into_iter().chain(program.loss.clone()).collect();
    for stage in 1..=stages {
        let elsewhere = staged.iter().filter(|(other, _)| *other != stage);
        let wanted: BTreeSet<&String> =
            elsewhere.flat_map(|(_, op)| &op.inputs).chain(&results).collect();
        let mut held: BTreeSet<String> =
            program.vars_of(VarKind::Parameter).map(|(name, _)| name.clone()).collect();
        for run in runs.iter_mut().filter(|run| run.stage == stage) {
            for op in &run.ops {
                run.takes
                    .extend(op.inputs.iter().filter(|&name| held.insert(name.clone())).cloned());
                run.gives.extend(op.outputs.iter().filter(|name| wanted.contains(name)).cloned());
                held.extend(op.outputs.iter().cloned());
            }
        }
    }
    Ok(runs)
}

/// Stays on a stage for as long as any of its ops is ready, which makes the exchanges few.
fn order(staged: &[(usize, &Op)]) -> Vec<Run> {
    let run = |stage, ops| Run { stage, ops, takes: Vec::new(), gives: Vec::new() };
    // What changes anything beyond the batch stays last, so that a batch can be started again.
    let has_effect = |op: &Op| op.outputs.is_empty() || matches!(op.kind, OpKind::Update { .. });
    let (last, mut waiting): (Vec<_>, Vec<_>) =
        staged.iter().copied().partition(|(_, op)| has_effect(op));
    let mut missing: BTreeSet<&String> = waiting.iter().flat_map(|(_, op)| &op.outputs).collect();
    let mut runs = Vec::new();
    while let Some(&(stage, _)) = waiting.first() {
        let ready = waiting.extract_if(.., |&mut (own, op)| {
            let is_ready = own == stage && !op.inputs.iter().any(|name| missing.contains(name));
            for name in op.outputs.iter().filter(|_| is_ready) {
                missing.remove(name);
            }
            is_ready
        });
        runs.push(run(stage, ready.map(|(_, op)| op.clone()).collect()));
    }
    runs.push(run(0, last.into_iter().map(|(_, op)| op.clone()).collect()));
    runs
}
