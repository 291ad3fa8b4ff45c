//! Turns a plan into the copies and launches that run it, once, before any batch.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use cubecl::prelude::KernelDefinition;
use oarlock_graph::{OpKind, Slot, VarKind};

use super::count::{Count, Unit};
use super::trace::value::{Uint, Value};
use super::trace::{Bindings, THREADS, Tensor, thread, trace, when, workgroup};
use crate::plan::{self, Action, Instruction, Place};
use crate::{ComputeError, Plan};

pub(super) enum Step {
    /// Copies these of the flat weights, unless the buffer already holds them.
    Weights {
        range: Range<usize>,
        to: usize,
    },
    /// Copies once.
    Constant {
        words: Vec<u32>,
        to: usize,
    },
    Input {
        input: usize,
        to: usize,
    },
    /// Copies a buffer that the host has filled.
    Upload(usize),
    /// Two words that seed an op's draws, from the batch's hash in the host's buffer.
    Draws {
        stream: u64,
        hash: usize,
        to: usize,
    },
    /// Makes the matrix of this selection on the host.
    Select(usize),
    /// Copies that matrix: its offsets and entries.
    Matrix {
        selection: usize,
        to: [usize; 2],
    },
    /// Copies its transpose, with rows cut into runs, and then the offsets of each row's runs.
    Transpose {
        selection: usize,
        columns: Count,
        to: [usize; 3],
    },
    Launch(Launch),
    TensorCores(Product<Count, usize>),
}

/// Which rows each result takes.
#[derive(PartialEq)]
pub(super) enum Selection {
    /// A result for each example and slot.
    Bags { table: usize, lookups: Vec<usize>, slots: Vec<Slot> },
    /// A result for each place of each example's sequence.
    Places { table: usize, lookup: usize, max_len: usize },
    /// `count` other examples for each, drawn from the batch's hash in the host's buffer.
    Negatives { count: usize, stream: u64, hash: usize },
}

impl Selection {
    pub fn slots(&self) -> usize {
        if let Self::Bags { slots, .. } = self { slots.len() } else { 1 }
    }
}

pub(super) struct Launch {
    pub kernel: usize,
    pub bindings: Bindings,
    pub output: Tensor,
    /// It takes `items / per_group`, rounded up, times `times` workgroups.
    pub items: Count,
    pub per_group: usize,
    pub times: usize,
}

/// `[m, k]` times `[k, n]`. Each side is packed bf16, with whether it is stored transposed, and its
/// stride.
pub(super) struct Product<Size, Buffer> {
    pub m: Size,
    pub k: Size,
    pub n: usize,
    pub sides: [(Buffer, bool, usize); 2],
    pub output: Buffer,
}

/// How the operands of large products are read.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Products {
    F32,
    /// Rounded to bf16 by the f32 kernel.
    Rounded,
    TensorCores,
}

#[derive(Default)]
pub(super) struct Steps {
    /// For each instruction.
    pub steps: Vec<Vec<Step>>,
    /// For each of the plan's buffers that the device computes.
    pub computed: HashMap<usize, Tensor>,
    /// The instructions that sort or scatter, which the host does between two runs of kernels.
    pub on_host: HashSet<usize>,
    pub selections: Vec<Selection>,
    /// Buffers are numbered after the plan's own, which keep their numbers if the host fills them.
    pub buffers: usize,
}

/// Gathers the steps. `ops` says what each op needs of it.
pub(super) struct Lowering<'a> {
    pub plan: &'a Plan,
    pub products: Products,
    pub done: Steps,
    /// The bf16 copy of each buffer, by its row width.
    pub packed: HashMap<(usize, usize), Tensor>,
    /// The buffers of each selection's matrix and transpose, once copied.
    pub matrices: HashMap<usize, [Tensor; 2]>,
    pub transposes: HashMap<usize, [Tensor; 3]>,
    uploaded: HashMap<Place, usize>,
    kernels: Vec<KernelDefinition>,
}

/// Adds one op's steps, and gives its result. `None` if no GPU can run it.
pub(super) type LowerOp =
    fn(&mut Lowering, &Instruction, &OpKind, &[Tensor], Count) -> Option<Tensor>;

pub(super) fn lower(
    plan: &Plan,
    products: Products,
    lower_op: LowerOp,
) -> Result<(Steps, Vec<KernelDefinition>), ComputeError> {
    let mut lowering = Lowering {
        plan,
        products,
        done: Steps { buffers: plan.buffers, ..Steps::default() },
        packed: HashMap::new(),
        matrices: HashMap::new(),
        transposes: HashMap::new(),
        uploaded: HashMap::new(),
        kernels: Vec::new(),
    };
    for (index, (instruction, op)) in plan.instructions.iter().zip(plan.program.ops()).enumerate() {
        lowering.done.steps.push(Vec::new());
        if !matches!(instruction.action, Action::Compute(_) | Action::Lookup { .. }) {
            continue;
        }
        let inputs = Vec::from_iter(instruction.inputs.iter().map(|input| lowering.operand(input)));
        let len = lowering.len_of(&plan.values[&op.outputs[0]]);
        match (lower_op(&mut lowering, instruction, &op.kind, &inputs, len), &op.kind) {
            (Some(result), _) => drop(lowering.done.computed.insert(index, result)),
            (None, OpKind::TakeGrad { .. } | OpKind::TopK { .. } | OpKind::Nonzero { .. }) => {
                lowering.done.on_host.insert(index);
            }
            (None, _) => return Err(ComputeError::Unsupported { op: plan.program.describe(op) }),
        }
    }
    Ok((lowering.done, lowering.kernels))
}

impl Lowering<'_> {
    pub fn push(&mut self, step: Step) {
        self.done.steps.last_mut().expect("an instruction is being lowered").push(step);
    }

    pub fn tensor(&mut self, len: impl Into<Count>) -> Tensor {
        self.done.buffers += 1;
        Tensor { buffer: self.done.buffers - 1, len: len.into() }
    }

    pub fn constant(&mut self, words: Vec<u32>) -> Tensor {
        let tensor = self.tensor(words.len());
        self.push(Step::Constant { words, to: tensor.buffer });
        tensor
    }

    /// A new tensor, with `value` of each position.
    pub fn map<T: Value>(
        &mut self,
        len: impl Into<Count>,
        value: impl FnOnce(Uint) -> T,
    ) -> Tensor {
        let output = self.tensor(len);
        self.for_each(output.len, output, |at| output.set(at, value(at)));
        output
    }

    /// Runs `body`, which writes to `output`, on a thread for each position below `items`.
    pub fn for_each(&mut self, items: Count, output: Tensor, body: impl FnOnce(Uint)) {
        self.launch(output, (items, THREADS, 1), || {
            let at = workgroup() * THREADS + thread();
            when(at.lt(items), || body(at));
        });
    }

    pub fn launch(
        &mut self,
        output: Tensor,
        (items, per_group, times): (Count, usize, usize),
        body: impl FnOnce(),
    ) {
        let (definition, bindings) = trace(body);
        self.kernels.push(definition);
        let kernel = self.kernels.len() - 1;
        self.push(Step::Launch(Launch { kernel, bindings, output, items, per_group, times }));
    }

    /// What the host holds goes to the device before the first op that reads it.
    fn operand(&mut self, value: &plan::Value) -> Tensor {
        let len = self.len_of(value);
        let computed = value.place.buffer().and_then(|buffer| self.done.computed.get(&buffer));
        let known = computed.map(|tensor| tensor.buffer);
        if let Some(buffer) = known.or(self.uploaded.get(&value.place).copied()) {
            return Tensor { buffer, len };
        }
        let to = value.place.buffer().unwrap_or_else(|| self.tensor(len).buffer);
        self.push(match value.place.clone() {
            Place::Input(input) => Step::Input { input, to },
            Place::Weights(range) => Step::Weights { range, to },
            Place::Buffer(buffer) => Step::Upload(buffer),
        });
        self.uploaded.insert(value.place.clone(), to);
        Tensor { buffer: to, len }
    }

    fn len_of(&self, value: &plan::Value) -> Count {
        let (ops, len) =
            (self.plan.program.ops(), Count::span(&value.shape, 0..value.shape.rank()));
        let source = value.place.buffer().and_then(|buffer| ops.get(buffer));
        match source.map(|op| &self.plan.program.vars[&op.outputs[0]].kind) {
            Some(VarKind::Rows { table }) => {
                let number = self.plan.tables.iter().position(|plan| plan.name == *table);
                len * Unit::Keys(number.expect("the plan has resolved its pull"))
            }
            _ => len,
        }
    }
}
