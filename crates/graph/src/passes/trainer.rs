//! Passes that turn the user's program into the trainer's.

use super::context::Context;
use crate::infer::infer;
use crate::op::NONE;
use crate::program::grad_name;
use crate::{GraphError, Mode, Op, OpKind, Program, Programs, Slice, VarKind};

type Done = Result<(), GraphError>;

/// Removes the schedules: the servers run those, and send their factors with the weights.
pub(super) fn delete_learning_rate_pass(programs: &mut Programs, _: &Context) -> Done {
    programs.main.ops_mut().retain(|op| !is_learning_rate(op));
    Ok(())
}

/// Removes the update ops, their schedules and their state: the servers run those.
pub(super) fn delete_optimizer_pass(programs: &mut Programs, _: &Context) -> Done {
    programs.main.ops_mut().retain(|op| !is_update(op) && !is_learning_rate(op));
    programs.main.drop_unused_vars();
    Ok(())
}

/// Fuses each table's lookups into one pull, and sends its gradient with show and click counts.
pub(super) fn distributed_ops_pass(programs: &mut Programs, context: &Context) -> Done {
    let main = &mut programs.main;
    pull_tables(main)?;
    if !context.layout.mode.is_geo() {
        for table in names_of(main, VarKind::Table) {
            let inputs = [table.clone(), grad_name(&table)].into_iter().chain(main.click.clone());
            main.ops_mut().push(Op::new(OpKind::PushSparse, inputs, NONE));
        }
    }
    Ok(())
}

/// Receives the dense parameters before each batch, and sends gradients or deltas after it.
pub(super) fn append_send_ops_pass(programs: &mut Programs, context: &Context) -> Done {
    let main = &mut programs.main;
    let recv = recv_op(main, context.slices.clone());
    let send = |max_staleness| {
        Op::new(
            OpKind::Send { max_staleness },
            recv.outputs.iter().map(|name| grad_name(name)),
            NONE,
        )
    };
    let sends = match context.layout.mode {
        Mode::Sync | Mode::HalfAsync => vec![send(0), Op::new(OpKind::SendBarrier, NONE, NONE)],
        Mode::Async { max_staleness } => vec![send(max_staleness)],
        Mode::Geo { k_steps, max_staleness } => {
            let trained = [recv.outputs.clone(), names_of(main, VarKind::Table)].concat();
            vec![Op::new(OpKind::SendDelta { k_steps, max_staleness }, trained, NONE)]
        }
    };
    main.ops_mut().extend(sends);
    main.ops_mut().insert(0, recv);
    Ok(())
}

/// Leaves tables with a shape but no memory.
pub(super) fn fake_init_ops_pass(programs: &mut Programs, _: &Context) -> Done {
    let tables = names_of(&programs.startup, VarKind::Table);
    for op in programs.startup.ops_mut().iter_mut().filter(|op| tables.contains(&op.outputs[0])) {
        op.kind = OpKind::FakeInit;
    }
    Ok(())
}

/// Takes the dense starting values from the servers, which draw them from the seed.
pub(super) fn init_from_server_pass(programs: &mut Programs, context: &Context) -> Done {
    let recv = recv_op(&programs.startup, context.slices.clone());
    programs.startup.ops_mut().retain(|op| !recv.outputs.contains(&op.outputs[0]));
    programs.startup.ops_mut().push(recv);
    Ok(())
}

/// Drops the initialisers of the optimizer state that went to the servers.
pub(super) fn delete_extra_optimizer_state_pass(programs: &mut Programs, _: &Context) -> Done {
    programs.startup.ops_mut().retain(|op| !matches!(op.kind, OpKind::InitState { .. }));
    programs.startup.drop_unused_vars();
    Ok(())
}

pub(super) fn is_update(op: &Op) -> bool {
    matches!(op.kind, OpKind::Update { .. })
}

pub(super) fn is_learning_rate(op: &Op) -> bool {
    matches!(op.kind, OpKind::LearningRate { .. })
}

pub(super) fn recv_op(program: &Program, slices: Vec<Slice>) -> Op {
    Op::new(OpKind::Recv { slices }, NONE, names_of(program, VarKind::Parameter))
}

/// Puts the inputs first, then one pull a table, and makes lookups read the pulled rows.
pub(super) fn pull_tables(program: &mut Program) -> Done {
    let (mut head, mut body): (Vec<Op>, Vec<Op>) =
        std::mem::take(program.ops_mut()).into_iter().partition(|op| op.kind == OpKind::Data);
    for table in names_of(program, VarKind::Table) {
        let rows = format!("{table}@rows");
        let mut lookups: Vec<(String, Option<u64>)> = Vec::new();
        for op in &mut body {
            let paddings = match op.kind.paddings() {
                Some(paddings) => paddings,
                None if matches!(op.kind, OpKind::NoGrad | OpKind::L1Decay { .. }) => Vec::new(),
                None => continue,
            };
            if op.inputs[0] != table {
                continue;
            }
            op.inputs[0].clone_from(&rows);
            for (ids, padding) in op.inputs[1..].iter().zip(paddings) {
                let lookup = (ids.clone(), padding);
                if !lookups.contains(&lookup) {
                    lookups.push(lookup);
                }
            }
        }
        let (ids, padding): (Vec<String>, _) = lookups.into_iter().unzip();
        let pull = Op::new(OpKind::PullSparse { padding }, [table].into_iter().chain(ids), [&rows]);
        program.declare(&rows, infer(program, &pull)?)?;
        head.push(pull);
    }
    *program.ops_mut() = [head, body].concat();
    Ok(())
}

fn names_of(program: &Program, kind: VarKind) -> Vec<String> {
    program.vars_of(kind).map(|(name, _)| name.clone()).collect()
}
