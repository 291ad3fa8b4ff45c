use std::sync::Arc;

use oarlock_graph::{GraphError, Loss, OpKind, Rule, VarKind};

use crate::Plan;
use crate::kernels::sequence::{self, Sequences};
use crate::kernels::{self, Operand, RowIndex, Setting, all_finite};
use crate::plan::{Action, Instruction, Place, Value};

/// Runs one program again and again. Buffers grow to the largest batch and are then reused.
pub struct Executor {
    plan: Arc<Plan>,
    memory: Memory,
    scratch: Vec<f32>,
}

struct Memory {
    weights: Vec<f32>,
    buffers: Vec<Vec<f32>>,
}

/// One batch, with its keys already deduplicated. Numbers refer to the [`Plan`]'s lists.
pub trait Feed {
    fn rows(&self) -> usize;
    /// `rows * width` values.
    fn floats(&self, input: usize) -> &[f32];
    fn distinct_keys(&self, table: usize) -> usize;
    fn row_index(&self, table: usize, lookup: usize) -> RowIndex<'_>;
    /// Stands for the batch's place in the job, from which training's random ops draw.
    fn batch_hash(&self) -> u64 {
        0
    }
}

/// Carries out the ops that reach beyond the batch. Gradients passed to it are finite.
pub trait Communicator {
    /// Brings the flat dense weights up to date. They are as the last call left them.
    fn recv(&mut self, weights: &mut [f32]);
    /// Fills one row for each distinct key.
    fn pull_sparse(&mut self, table: usize, rows: &mut [f32]);
    /// Adds a gradient to the batch's push.
    fn send(&mut self, target: Target, gradient: &[f32]);
    /// Applies a gradient to this trainer's own copy.
    fn update(&mut self, target: Target, rule: Rule, gradient: &[f32]);
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Target {
    Parameter(usize),
    Table(usize),
}

/// Where a split program stops until another process has done its part.
pub struct Handover {
    pub stage: usize,
    pub tensors: Vec<Vec<f32>>,
    /// The op to go on from.
    pub next: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum ComputeError {
    #[error("a value that is not finite came from `{op}`; {advice}")]
    NotFinite { op: String, advice: &'static str },
    #[error("`{op}` was given the class {class}, but classes are whole numbers from 0 to {}", classes - 1)]
    BadClass { op: String, class: f32, classes: usize },
    #[error("no memory for the {floats} floats of `{op}`; use a smaller batch_size or model")]
    OutOfMemory { op: String, floats: usize },
    #[error("`{op}` cannot run here; the program is damaged, or was not rewritten for a trainer")]
    Unsupported { op: String },
    #[error("the tensors that came for `{op}` are not of its sizes")]
    Misfit { op: String },
    #[error(transparent)]
    Graph(#[from] GraphError),
}

impl Executor {
    pub fn new(plan: Arc<Plan>) -> Self {
        let buffers = vec![Vec::new(); plan.buffers];
        let memory = Memory { weights: vec![0.0; plan.weights_len()], buffers };
        Self { plan, memory, scratch: Vec::new() }
    }

    /// Runs a program that is not split on one batch of at least one row.
    pub fn run(
        &mut self,
        feed: &impl Feed,
        communicator: &mut impl Communicator,
    ) -> Result<(), ComputeError> {
        match self.advance(0, &[] as &[&[u8]], feed, communicator)? {
            Some(_) => Err(ComputeError::Unsupported { op: "heter_send".into() }),
            None => Ok(()),
        }
    }

    /// Runs from op `from` to the next `heter_send`, or to the end. A `heter_recv` on the way takes
    /// the little-endian floats in `received`.
    pub fn advance(
        &mut self,
        from: usize,
        received: &[impl AsRef<[u8]>],
        feed: &impl Feed,
        communicator: &mut impl Communicator,
    ) -> Result<Option<Handover>, ComputeError> {
        let plan = Arc::clone(&self.plan);
        let mut is_checked = false;
        for (index, (instruction, op)) in
            plan.instructions.iter().zip(plan.program.ops()).enumerate().skip(from)
        {
            if !is_checked && matches!(instruction.action, Action::Send(_) | Action::Update(_)) {
                self.check_results(feed, index)?;
                is_checked = true;
            }
            match (&instruction.action, &op.kind) {
                (Action::Nothing, _) => {}
                (Action::Recv, _) => communicator.recv(&mut self.memory.weights),
                (&Action::HandOver(stage), _) => {
                    self.check(feed, instruction.inputs.iter(), index)?;
                    let tensors = instruction
                        .inputs
                        .iter()
                        .map(|value| self.memory.read(feed, value).to_vec());
                    return Ok(Some(Handover {
                        stage,
                        tensors: tensors.collect(),
                        next: index + 1,
                    }));
                }
                (Action::TakeOver(buffers), _) => {
                    let sizes = buffers.iter().map(|(_, shape)| 4 * shape.len(feed.rows()));
                    if !sizes.eq(received.iter().map(|bytes| bytes.as_ref().len())) {
                        return Err(ComputeError::Misfit { op: plan.program.describe(op) });
                    }
                    for ((buffer, _), bytes) in buffers.iter().zip(received) {
                        let (buffer, (floats, _)) =
                            (&mut self.memory.buffers[*buffer], bytes.as_ref().as_chunks());
                        buffer.clear();
                        buffer.extend(floats.iter().copied().map(f32::from_le_bytes));
                    }
                }
                (Action::Send(targets), _) => {
                    for (target, gradient) in targets.iter().zip(&instruction.inputs) {
                        communicator.send(*target, self.memory.read(feed, gradient));
                    }
                }
                (Action::Update(target), OpKind::Update { rule }) => {
                    communicator.update(
                        *target,
                        *rule,
                        self.memory.read(feed, &instruction.inputs[0]),
                    );
                }
                _ => {
                    let mut out = std::mem::take(&mut self.memory.buffers[index]);
                    let filled = self.fill(index, feed, communicator, &mut out);
                    self.memory.buffers[index] = out;
                    filled?;
                }
            }
        }
        if !is_checked {
            self.check_results(feed, plan.instructions.len())?;
        }
        Ok(None)
    }

    /// The value of a variable after the last run on `feed`.
    pub fn fetch<'a>(&'a self, feed: &'a impl Feed, name: &str) -> Option<&'a [f32]> {
        self.plan.values.get(name).map(|value| self.memory.read(feed, value))
    }

    fn fill(
        &mut self,
        index: usize,
        feed: &impl Feed,
        communicator: &mut impl Communicator,
        out: &mut Vec<f32>,
    ) -> Result<(), ComputeError> {
        let Self { plan, memory, scratch } = self;
        let (Instruction { inputs, action }, op) =
            (&plan.instructions[index], &plan.program.ops()[index]);
        let rows = feed.rows();
        let mut resize = |floats: usize| {
            let reserved = out.try_reserve(floats.saturating_sub(out.len()));
            reserved
                .map_err(|_| ComputeError::OutOfMemory { op: plan.program.describe(op), floats })?;
            out.resize(floats, 0.0);
            Ok::<(), ComputeError>(())
        };
        match (action, &op.kind) {
            (&Action::Pull { table }, _) => {
                resize(feed.distinct_keys(table) * plan.tables[table].dim)?;
                communicator.pull_sparse(table, out);
            }
            (
                Action::Lookup { table, lookups },
                OpKind::Embedding { slots } | OpKind::EmbeddingGrad { slots },
            ) => {
                let (dim, input) = (plan.tables[*table].dim, memory.read(feed, &inputs[0]));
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
                let (dim, input) = (plan.tables[*table].dim, memory.read(feed, &inputs[0]));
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
            (Action::Compute(shape), OpKind::BatchHash) => {
                resize(shape.width())?;
                kernels::write_batch_hash(feed.batch_hash(), out);
            }
            (Action::Compute(shape), kind) => {
                let is_rows =
                    matches!(plan.program.vars[&op.outputs[0]].kind, VarKind::Rows { .. });
                resize(if is_rows {
                    memory.read(feed, &inputs[0]).len()
                } else {
                    shape.len(rows)
                })?;
                let operands = inputs
                    .iter()
                    .map(|value| Operand { values: memory.read(feed, value), shape: &value.shape });
                let setting = Setting { rows, is_scoring: plan.is_scoring, shape, scratch };
                kernels::run(kind, operands, setting, out).map_err(|class| {
                    let classes = inputs[0].shape.last().unwrap_or(1);
                    ComputeError::BadClass { op: plan.program.describe(op), class, classes }
                })?;
            }
            _ => return Err(ComputeError::Unsupported { op: plan.program.describe(op) }),
        }
        Ok(())
    }

    /// Checks everything that leaves the executor, once the first `done` instructions have run.
    fn check_results(&self, feed: &impl Feed, done: usize) -> Result<(), ComputeError> {
        let Plan { program, instructions, values, .. } = &*self.plan;
        let named = program.loss.iter().chain(program.outputs.iter().map(|output| &output.var));
        let gradients = instructions[done..].iter().flat_map(|instruction| &instruction.inputs);
        self.check(feed, named.filter_map(|name| values.get(name)).chain(gradients), done)
    }

    /// Only on a fault does it look through every buffer, for the op where the fault began.
    fn check<'a>(
        &self,
        feed: &impl Feed,
        mut results: impl Iterator<Item = &'a Value>,
        done: usize,
    ) -> Result<(), ComputeError> {
        let Plan { program, values, .. } = &*self.plan;
        if results.all(|value| all_finite(self.memory.read(feed, value))) {
            return Ok(());
        }
        let is_faulty = |name: &String| {
            values.get(name).is_some_and(|value| !all_finite(self.memory.read(feed, value)))
        };
        let source = program.ops()[..done].iter().find(|op| op.outputs.iter().any(is_faulty));
        Err(ComputeError::NotFinite {
            op: source.map_or_else(|| "the program".into(), |op| program.describe(op)),
            advice: match source.map(|op| &op.kind) {
                Some(OpKind::Loss { loss: Loss::Log }) => {
                    "log_loss takes a probability, so apply a sigmoid first"
                }
                Some(OpKind::Unary { .. }) => "keep its input in range with `clip`",
                Some(OpKind::Grad { of, .. }) if matches!(**of, OpKind::Unary { .. }) => {
                    "keep the function's input away from 0 with `clip`"
                }
                _ => "lower the learning rate, or scale down large dense inputs",
            },
        })
    }
}

impl Memory {
    fn read<'a>(&'a self, feed: &'a impl Feed, value: &Value) -> &'a [f32] {
        match &value.place {
            Place::Input(input) => feed.floats(*input),
            Place::Weights(range) => &self.weights[range.clone()],
            Place::Buffer(buffer) => &self.buffers[*buffer],
        }
    }
}
