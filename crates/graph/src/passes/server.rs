//! Passes that build one server's programs, starting from empty ones.

use super::context::Context;
use super::trainer::is_learning_rate;
use crate::op::NONE;
use crate::program::{grad_name, state_def, state_name};
use crate::{Block, GraphError, Op, OpKind, Program, Programs, Rule, Shape, VarDef, VarKind};

type Done = Result<(), GraphError>;

/// Adds the serving loop with this server's place in the job.
pub(super) fn add_listen_and_serv_pass(programs: &mut Programs, context: &Context) -> Done {
    let layout = context.layout;
    let serve = OpKind::ListenAndServ {
        server: context.index,
        servers: layout.servers,
        trainers: layout.trainers,
        mode: layout.mode,
        threads: 1,
        blocks: Vec::new(),
    };
    programs.main.ops_mut().push(Op::new(serve, NONE, NONE));
    Ok(())
}

/// Sets how many threads answer pulls and apply pushes.
pub(super) fn add_rpc_global_flags_pass(programs: &mut Programs, context: &Context) -> Done {
    if let Some(OpKind::ListenAndServ { threads, .. }) = serving_op(&mut programs.main) {
        *threads = context.layout.server_threads;
    }
    Ok(())
}

/// Adds one update block for each owned slice and each table. It first merges the batches
/// that make the update.
pub(super) fn add_optimizer_pass(programs: &mut Programs, context: &Context) -> Done {
    let main = &mut programs.main;
    add_learning_rate_block(main, context);
    for (name, def, rule) in owned(context)? {
        let (gradient, merged) = (grad_name(&name), format!("{name}@merged"));
        main.declare(&gradient, VarDef::new(VarKind::Received, def.shape.clone()))?;
        main.declare(&merged, VarDef::new(VarKind::Tensor, def.shape.clone()))?;
        let mut ops = vec![Op::new(OpKind::MergeLanes, [&gradient], [&merged])];
        let mut inputs = vec![name.clone(), merged];
        if let Some(state) = state_def(rule, def.shape.width()) {
            main.vars.insert(state_name(&name), state);
            inputs.push(state_name(&name));
        }
        ops.push(Op::new(OpKind::Update { rule }, inputs, [&name]));
        main.declare(&name, def)?;
        add_block(main, ops);
    }
    Ok(())
}

/// Adds one block for each owned slice and each table that adds the trainers' deltas.
pub(super) fn add_geo_optimizer_pass(programs: &mut Programs, context: &Context) -> Done {
    let main = &mut programs.main;
    add_learning_rate_block(main, context);
    for (name, def, rule) in owned(context)? {
        // Stale deltas could take a variance below zero, so a statistic travels whole, and replaces
        // the server's.
        let update = if rule.is_running() {
            OpKind::Update { rule: Rule::running(0.0, 1.0) }
        } else {
            OpKind::AddDelta { rule }
        };
        let delta = format!("{name}@delta");
        main.declare(&delta, VarDef::new(VarKind::Received, def.shape.clone()))?;
        main.declare(&name, def)?;
        add_block(main, vec![Op::new(update, [&name, &delta], [&name])]);
    }
    Ok(())
}

/// Makes each table a hash table whose rows hold weights, optimizer state and counters.
pub(super) fn large_scale_sparse_pass(programs: &mut Programs, context: &Context) -> Done {
    for (table, def) in context.origin.main.vars_of(VarKind::Table) {
        let shards = format!("{table}@shards");
        let def = VarDef::new(VarKind::HashTable { of: table.clone() }, def.shape.clone());
        programs.main.declare(&shards, def.clone())?;
        programs.startup.declare(&shards, def)?;
        let policy = context.origin.main.policies.get(table);
        programs.main.policies.extend(policy.map(|policy| (shards.clone(), policy.clone())));
        programs.startup.ops_mut().push(Op::new(initialiser(context, table)?, NONE, [&shards]));
        for op in programs.main.blocks.iter_mut().flat_map(|block| &mut block.ops) {
            if op.outputs.first() == Some(table) {
                op.inputs = vec![shards.clone(), op.inputs[1].clone()];
                op.outputs = vec![shards.clone()];
            }
        }
    }
    Ok(())
}

/// Copies the initialiser of everything that the main program declares, cut to the owned slices.
pub(super) fn build_pserver_startup_program_pass(
    programs: &mut Programs,
    context: &Context,
) -> Done {
    for (name, def, rule) in owned(context)? {
        let whole = match &def.kind {
            VarKind::Slice { of, .. } => of.clone(),
            _ => name.clone(),
        };
        let state = state_name(&name);
        for (var, init) in
            [(name, initialiser(context, &whole)?), (state, OpKind::InitState { rule })]
        {
            if let Some(def) = programs.main.vars.get(&var) {
                programs.startup.vars.insert(var.clone(), def.clone());
                programs.startup.ops_mut().push(Op::new(init, NONE, [var]));
            }
        }
    }
    Ok(())
}

/// Removes the stand-ins that hash tables replaced.
pub(super) fn delete_unused_in_main_pass(programs: &mut Programs, _: &Context) -> Done {
    programs.main.drop_unused_vars();
    Ok(())
}

/// Removes the initialisers of those stand-ins.
pub(super) fn delete_unused_in_startup_pass(programs: &mut Programs, _: &Context) -> Done {
    programs.startup.keep_startup_of(&programs.main);
    Ok(())
}

/// This server's slices and then every table, each with the rule that updates it.
fn owned(context: &Context) -> Result<Vec<(String, VarDef, Rule)>, GraphError> {
    let main = &context.origin.main;
    let rule_of = |name: &String| {
        main.rule_of(name).ok_or_else(|| GraphError::variable(name, "has no update op"))
    };
    let mut owned = Vec::new();
    for slice in context.slices.iter().filter(|slice| slice.server == context.index) {
        let kind = VarKind::Slice { of: slice.parameter.clone(), offset: slice.offset };
        owned.push((
            slice.name(),
            VarDef::new(kind, Shape::fixed(&[slice.len])),
            rule_of(&slice.parameter)?,
        ));
    }
    for (name, def) in main.vars_of(VarKind::Table) {
        owned.push((name.clone(), def.clone(), rule_of(name)?));
    }
    Ok(owned)
}

fn initialiser(context: &Context, name: &String) -> Result<OpKind, GraphError> {
    let op = context.origin.startup.ops().iter().find(|op| op.outputs[0] == *name);
    op.map(|op| op.kind.clone()).ok_or_else(|| GraphError::variable(name, "has no initialiser"))
}

fn add_learning_rate_block(main: &mut Program, context: &Context) {
    let ops: Vec<Op> =
        context.origin.main.ops().iter().filter(|op| is_learning_rate(op)).cloned().collect();
    if !ops.is_empty() {
        add_block(main, ops);
    }
}

fn add_block(main: &mut Program, ops: Vec<Op>) {
    let index = main.blocks.len();
    main.blocks.push(Block { ops });
    if let Some(OpKind::ListenAndServ { blocks, .. }) = serving_op(main) {
        blocks.push(index);
    }
}

fn serving_op(main: &mut Program) -> Option<&mut OpKind> {
    main.ops_mut().first_mut().map(|op| &mut op.kind)
}
