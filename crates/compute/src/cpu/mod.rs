//! One executor's buffers in the host's memory. Ops run at once, on the calling thread.

mod layers;
mod reuse;

use oarlock_graph::{OpKind, VarKind};

use self::layers::{Layer, Step};
use self::reuse::Reuse;
use crate::kernels::sequence::{self, Sequences};
use crate::kernels::{self, Multiplier, Operand, Setting};
use crate::plan::backend::Backend;
use crate::plan::{Action, Instruction, Place, Value};
use crate::{Communicator, ComputeError, Feed, Plan};

pub(crate) struct Memory {
    weights: Vec<f32>,
    buffers: Vec<Vec<f32>>,
    scratch: Vec<f32>,
    steps: Vec<Step>,
    multiplier: Multiplier,
    /// For each instruction whose result no batch changes, the rows that it was last computed for.
    constants: Vec<Option<usize>>,
    reuse: Reuse,
}

impl Memory {
    pub fn new(plan: &Plan) -> Self {
        let (weights, buffers) = (vec![0.0; plan.weights_len()], vec![Vec::new(); plan.buffers]);
        let multiplier = Multiplier::new(plan.processor, plan.precision);
        let (steps, constants) = (layers::steps(plan), plan.constants());
        let is_kept = constants.into_iter().zip(&steps);
        let constants = is_kept.map(|(is, step)| (is && matches!(step, Step::Plain)).then_some(0));
        let constants = Vec::from_iter(constants);
        let reuse = Reuse::new(plan, &steps, &constants);
        Self { weights, buffers, scratch: Vec::new(), steps, multiplier, constants, reuse }
    }

    fn run(
        &mut self,
        plan: &Plan,
        index: usize,
        feed: &dyn Feed,
        out: &mut Vec<f32>,
        column_sums: &mut Vec<f32>,
    ) -> Result<(), ComputeError> {
        let Self { weights, buffers, scratch, steps, multiplier, .. } = self;
        let read = |value: &Value| match &value.place {
            Place::Input(input) => feed.floats(*input),
            Place::Weights(range) => &weights[range.clone()],
            Place::Buffer(buffer) => &buffers[*buffer],
        };
        let (Instruction { inputs, action }, op) =
            (&plan.instructions[index], &plan.program.ops()[index]);
        let rows = feed.rows();
        let mut resize =
            |floats| resize(out, floats).map(drop).ok_or_else(|| plan.out_of_memory(index, floats));
        match (action, &op.kind) {
            (Action::Compute(shape), _) if let Step::Product(layer) = &mut steps[index] => {
                resize(shape.len(rows))?;
                column_sums.resize(layer.column_sums.and(shape.last()).unwrap_or(0), 0.0);
                layer.run(plan, read, multiplier, column_sums, out);
            }
            (
                Action::Lookup { table, lookups },
                OpKind::Embedding { slots } | OpKind::EmbeddingGrad { slots },
            ) => {
                let (dim, input) = (plan.tables[*table].dim, read(&inputs[0]));
                let slots = kernels::Slots {
                    dim,
                    slots,
                    index: &|slot| feed.row_index(*table, lookups[slot]),
                };
                if matches!(op.kind, OpKind::Embedding { .. }) {
                    resize(rows * lookups.len() * dim)?;
                    kernels::pool(&slots, input, out);
                } else {
                    resize(feed.distinct_keys(*table) * dim)?;
                    kernels::scatter(&slots, input, out);
                }
            }
            (
                Action::Lookup { table, lookups },
                OpKind::Sequence { places }
                | OpKind::SequenceMask { places }
                | OpKind::SequenceGrad { places },
            ) => {
                let (dim, input) = (plan.tables[*table].dim, read(&inputs[0]));
                let (max_len, index) = (places.max_len, feed.row_index(*table, lookups[0]));
                let sequences = Sequences { dim, max_len, index };
                match op.kind {
                    OpKind::Sequence { .. } => {
                        resize(rows * max_len * dim)?;
                        sequence::lay_out(&sequences, input, out);
                    }
                    OpKind::SequenceMask { .. } => {
                        resize(rows * max_len)?;
                        sequence::mask(&sequences, out);
                    }
                    _ => {
                        resize(feed.distinct_keys(*table) * dim)?;
                        sequence::gather_gradient(&sequences, input, out);
                    }
                }
            }
            (Action::Compute(shape), kind) => {
                let is_rows =
                    matches!(plan.program.vars[&op.outputs[0]].kind, VarKind::Rows { .. });
                resize(if is_rows { read(&inputs[0]).len() } else { shape.len(rows) })?;
                let operands =
                    inputs.iter().map(|value| Operand { values: read(value), shape: &value.shape });
                let setting = Setting { rows, shape, scratch };
                kernels::run(kind, operands, setting, out)
                    .map_err(|misfit| plan.misfit(index, misfit))?;
            }
            _ => return Err(ComputeError::Unsupported { op: plan.program.describe(op) }),
        }
        Ok(())
    }
}

impl Backend for Memory {
    fn recv(&mut self, _: &Plan, communicator: &mut dyn Communicator) -> Result<(), ComputeError> {
        if communicator.recv(&mut self.weights) {
            for step in &mut self.steps {
                if let Step::Product(Layer { weights: Some(packed), .. }) = step {
                    packed.forget();
                }
            }
        }
        Ok(())
    }

    fn fill(&mut self, buffer: usize, len: usize) -> Option<&mut [f32]> {
        resize(&mut self.buffers[buffer], len)
    }

    fn compute(&mut self, plan: &Plan, index: usize, feed: &dyn Feed) -> Result<(), ComputeError> {
        let second = match &self.steps[index] {
            Step::Absorbed => return Ok(()),
            Step::Product(layer) => layer.column_sums,
            Step::Plain if self.constants[index] == Some(feed.rows()) => return Ok(()),
            Step::Plain => None,
        };
        let mut take = |buffer: usize| std::mem::take(&mut self.buffers[buffer]);
        let (mut out, mut column_sums) = (take(index), second.map(take).unwrap_or_default());
        self.reuse.lend(index, &mut out);
        let done = self.run(plan, index, feed, &mut out, &mut column_sums);
        self.buffers[index] = out;
        self.reuse.take_back(index, &mut self.buffers);
        if let Some(rows) = &mut self.constants[index] {
            *rows = if done.is_ok() { feed.rows() } else { 0 };
        }
        if let Some(second) = second {
            self.buffers[second] = column_sums;
        }
        done
    }

    fn floats(&self, place: &Place) -> Option<&[f32]> {
        match place {
            Place::Input(_) => None,
            Place::Weights(range) => Some(&self.weights[range.clone()]),
            Place::Buffer(buffer) => Some(&self.buffers[*buffer]),
        }
    }
}

fn resize(buffer: &mut Vec<f32>, len: usize) -> Option<&mut [f32]> {
    buffer.try_reserve(len.saturating_sub(buffer.len())).ok()?;
    buffer.resize(len, 0.0);
    Some(buffer)
}
