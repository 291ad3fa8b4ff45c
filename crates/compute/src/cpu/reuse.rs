//! Hands the buffers of ops that only move values on to later such ops, while they are in the cache.
//! Other results stay, as the search for the op where an overflow began needs them.

use std::collections::HashMap;

use oarlock_graph::OpKind;

use super::layers::Step;
use crate::Plan;
use crate::plan::{Action, Place};

pub(super) struct Reuse {
    /// For each instruction, the pool that its buffer comes from.
    pool_of: Vec<Option<usize>>,
    /// For each instruction, the buffers that it is the last to read, each with its pool.
    spent: Vec<Vec<(usize, usize)>>,
    /// Each holds buffers of one size, which so need no clearing.
    pools: Vec<Vec<Vec<f32>>>,
}

impl Reuse {
    pub fn new(plan: &Plan, steps: &[Step], constants: &[Option<usize>]) -> Self {
        let (ops, instructions) = (plan.program.ops(), &plan.instructions);
        let (mut last_reader, mut is_kept) = (vec![None; plan.buffers], vec![false; plan.buffers]);
        for (at, (instruction, step)) in instructions.iter().zip(steps).enumerate() {
            let fused =
                if let Step::Product(it) = step { &instructions[it.op] } else { instruction };
            let reads = instruction.inputs.iter().chain(&fused.inputs);
            for buffer in reads.filter_map(|input| input.place.buffer()) {
                match (&instruction.action, step) {
                    (Action::Nothing, _) | (_, Step::Absorbed) => {}
                    (Action::Compute(_), _) => last_reader[buffer] = Some(at),
                    _ => is_kept[buffer] = true,
                }
            }
        }
        let outputs = plan.program.outputs.iter().map(|output| &output.var);
        let named = outputs.chain(&plan.program.loss).filter_map(|name| plan.values.get(name));
        for value in named.chain(&plan.fetched) {
            if let Place::Buffer(buffer) = value.place {
                is_kept[buffer] = true;
            }
        }
        let (mut pool_of, mut spent) = (vec![None; ops.len()], vec![Vec::new(); ops.len()]);
        let mut sizes = HashMap::new();
        for (at, instruction) in instructions.iter().enumerate() {
            if let (Action::Compute(shape), Some(reader)) = (&instruction.action, last_reader[at])
                && only_moves(&ops[at].kind)
                && !is_kept[at]
                && constants[at].is_none()
            {
                let next = sizes.len();
                let pool = *sizes.entry([1, 2].map(|rows| shape.len(rows))).or_insert(next);
                pool_of[at] = Some(pool);
                spent[reader].push((at, pool));
            }
        }
        Self { pool_of, spent, pools: vec![Vec::new(); sizes.len()] }
    }

    /// Before an instruction runs. A batch that failed may have left it its buffer.
    pub fn lend(&mut self, index: usize, buffer: &mut Vec<f32>) {
        if let Some(pool) = self.pool_of[index].filter(|_| buffer.is_empty()) {
            *buffer = self.pools[pool].pop().unwrap_or_default();
        }
    }

    /// After it has run.
    pub fn take_back(&mut self, index: usize, buffers: &mut [Vec<f32>]) {
        for &(buffer, pool) in &self.spent[index] {
            self.pools[pool].push(std::mem::take(&mut buffers[buffer]));
        }
    }
}

fn only_moves(kind: &OpKind) -> bool {
    use OpKind::{Concat, Gather, Pad, Slice, Transpose};
    matches!(kind, Transpose { .. } | Gather { .. } | Pad { .. } | Slice { .. } | Concat { .. })
}
