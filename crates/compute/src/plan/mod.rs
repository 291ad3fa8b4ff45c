//! Resolves a program's names to buffers once, so that running it looks nothing up.

pub(crate) mod backend;
mod sizing;

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use oarlock_graph::{DType, GraphError, Op, OpKind, Program, Programs, Shape, VarKind};

use self::backend::Placed;
pub(crate) use self::sizing::Sizing;
use crate::kernels::Misfit;
use crate::{ComputeError, Instructions, Precision, Scope, Target};

/// A program ready to run, and what it needs from its surroundings.
pub struct Plan {
    pub program: Program,
    pub inputs: Vec<InputPlan>,
    /// In name order, which is their order on the servers too.
    pub tables: Vec<TablePlan>,
    /// Each parameter's name and place in the flat weights that `recv` fills.
    pub parameters: Vec<(String, Range<usize>)>,
    /// The optimizer state that the start-up program made, by variable.
    pub states: BTreeMap<String, Vec<f32>>,
    pub(crate) instructions: Vec<Instruction>,
    pub(crate) values: HashMap<String, Value>,
    /// One for each instruction, and then one for each tensor that another process sends.
    pub(crate) buffers: usize,
    /// Whether it only scores, in which case no row's outputs may depend on its batch.
    pub(crate) is_scoring: bool,
    /// What callers read after a run.
    pub(crate) fetched: Vec<Value>,
    pub(crate) processor: Instructions,
    pub(crate) precision: Precision,
    /// `None` on the CPU.
    pub(crate) placed: Option<Arc<dyn Placed>>,
    /// If its ops work along the batch, so that another plan runs for each number of rows.
    pub(crate) sizing: Option<Sizing>,
}

#[derive(Debug)]
pub struct InputPlan {
    pub name: String,
    pub dtype: DType,
    pub width: usize,
}

#[derive(Debug)]
pub struct TablePlan {
    pub name: String,
    pub dim: usize,
    /// The inputs that hold its keys, each with its padding id. Empty if the program never reads it.
    pub lookups: Vec<(usize, Option<u64>)>,
}

/// One op of the program, in the same order.
#[derive(Debug)]
pub(crate) struct Instruction {
    pub inputs: Vec<Value>,
    pub action: Action,
}

#[derive(Debug)]
pub(crate) enum Action {
    /// The op's result is an input or an alias, so there is nothing to do.
    Nothing,
    /// Fills the buffer with the instruction's own number.
    Compute(Shape),
    /// Pools or lays out rows, or scatters their gradient, through these lookups of the table.
    Lookup {
        table: usize,
        lookups: Vec<usize>,
    },
    Recv,
    /// Writes the batch's hash, on the host.
    Hash {
        len: usize,
    },
    Pull {
        table: usize,
    },
    /// Hands each input, a gradient, to the communicator.
    Send(Vec<Target>),
    Update(Target),
    /// Stops, and gives the inputs to the caller for this stage.
    HandOver(usize),
    /// Fills these buffers with what the caller brings back.
    TakeOver(Vec<(usize, Shape)>),
}

#[derive(Debug, Clone)]
pub(crate) struct Value {
    pub place: Place,
    pub shape: Shape,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Place {
    Input(usize),
    Weights(Range<usize>),
    Buffer(usize),
}

impl Plan {
    /// Runs the start-up program, and plans the main one in the scope that it makes.
    pub fn start(Programs { main, startup }: Programs) -> Result<Self, ComputeError> {
        Self::new(main, Scope::start(&startup)?)
    }

    pub fn new(program: Program, scope: Scope) -> Result<Self, ComputeError> {
        program.verify()?;
        let sizing = program.works_along_batch().then(Sizing::default);
        Ok(Self { sizing, ..Self::verified(program, scope)? })
    }

    fn verified(program: Program, scope: Scope) -> Result<Self, ComputeError> {
        let table = |(name, dim)| TablePlan { name, dim, lookups: Vec::new() };
        let mut end = 0;
        let parameter = |(name, len): (String, usize)| {
            end += len;
            (name, end - len..end)
        };
        let mut plan = Self {
            program: Program::default(),
            inputs: Vec::new(),
            tables: scope.tables.into_iter().map(table).collect(),
            parameters: scope.parameters.into_iter().map(parameter).collect(),
            states: scope.states,
            instructions: Vec::new(),
            values: HashMap::new(),
            buffers: program.ops().len(),
            is_scoring: program.loss.is_none()
                && !(program.outputs.is_empty() && program.losses.is_empty()),
            fetched: Vec::new(),
            processor: Instructions::chosen().map_err(ComputeError::Processor)?,
            precision: Precision::F32,
            placed: None,
            sizing: None,
        };
        for index in 0..program.ops().len() {
            let instruction = plan.resolve(&program, index)?;
            plan.instructions.push(instruction);
        }
        Ok(Self { program, ..plan })
    }

    /// The first table with the same lookups as this one, and so with the same keys and index.
    pub fn first_alike(&self, table: usize) -> usize {
        let is_alike = |other: &TablePlan| other.lookups == self.tables[table].lookups;
        self.tables.iter().position(is_alike).unwrap_or(table)
    }

    /// Floats in all dense parameters.
    pub fn weights_len(&self) -> usize {
        self.parameters.last().map_or(0, |(_, range)| range.end)
    }

    /// The state that the update of this parameter, or of one row of this table, starts from.
    pub fn starting_state(&self, name: &str) -> &[f32] {
        let is_update = |op: &&Op| matches!(op.kind, OpKind::Update { .. }) && op.outputs == [name];
        let state = self.program.ops().iter().find(is_update).and_then(|op| op.inputs.get(2));
        state.and_then(|state| self.states.get(state)).map_or(&[], Vec::as_slice)
    }

    pub fn input(&self, name: &str) -> Option<usize> {
        self.inputs.iter().position(|input| input.name == name)
    }

    pub(crate) fn out_of_memory(&self, index: usize, floats: usize) -> ComputeError {
        ComputeError::OutOfMemory { op: self.program.describe(&self.program.ops()[index]), floats }
    }

    pub(crate) fn misfit(&self, index: usize, misfit: Misfit) -> ComputeError {
        let (op, x) = (&self.program.ops()[index], &self.instructions[index].inputs[0].shape);
        let len = match op.kind {
            OpKind::Take { axis } => x.axes()[axis].fixed(),
            OpKind::Nonzero { count } => count.fixed(),
            _ => x.last(),
        };
        let (op, len) = (self.program.describe(op), len.unwrap_or(1));
        match misfit {
            Misfit::Class(class) => ComputeError::BadClass { op, class, classes: len },
            Misfit::Index(index) => ComputeError::BadIndex { op, index, len },
            Misfit::Count(found) => ComputeError::BadCount { op, found, wanted: len },
        }
    }

    /// For each instruction, whether its result is the same in all batches of one size.
    pub(crate) fn constants(&self) -> Vec<bool> {
        let mut constants = Vec::new();
        for Instruction { inputs, action } in &self.instructions {
            let is_constant =
                |it: &Value| it.place.buffer().and_then(|at| constants.get(at)) == Some(&true);
            constants.push(matches!(action, Action::Compute(_)) && inputs.iter().all(is_constant));
        }
        constants
    }

    fn resolve(&mut self, program: &Program, index: usize) -> Result<Instruction, ComputeError> {
        let op = &program.ops()[index];
        let unsupported = || ComputeError::Unsupported { op: program.describe(op) };
        let mut reads = &op.inputs[..];
        let mut place = Some(Place::Buffer(index));
        let action = match &op.kind {
            OpKind::Data => {
                let def = program.var(&op.outputs[0])?;
                place = Some(Place::Input(self.inputs.len()));
                self.inputs.push(InputPlan {
                    name: op.outputs[0].clone(),
                    dtype: def.dtype,
                    width: def.shape.width(),
                });
                Action::Nothing
            }
            OpKind::Reshape { .. }
            | OpKind::Cast { dtype: DType::F32 }
            | OpKind::StopGradient
            | OpKind::Running { .. } => {
                place = Some(self.values.get(&op.inputs[0]).ok_or_else(unsupported)?.place.clone());
                Action::Nothing
            }
            OpKind::Recv { .. } => {
                (reads, place) = (&[], None);
                op.outputs.iter().try_for_each(|name| self.bind_parameter(program, name))?;
                Action::Recv
            }
            OpKind::PullSparse { padding } => {
                reads = &[];
                let table = self.table(program, &op.inputs[0]).ok_or_else(unsupported)?;
                let ids = op.inputs[1..].iter().map(|name| self.input(name));
                let ids: Vec<usize> = ids.collect::<Option<_>>().ok_or_else(unsupported)?;
                if !self.tables[table].lookups.is_empty() {
                    return Err(unsupported());
                }
                self.tables[table].lookups = ids.into_iter().zip(padding.iter().copied()).collect();
                Action::Pull { table }
            }
            kind if let Some(paddings) = kind.paddings() => {
                let is_backward =
                    matches!(kind, OpKind::EmbeddingGrad { .. } | OpKind::SequenceGrad { .. });
                reads =
                    if is_backward { &op.inputs[op.inputs.len() - 1..] } else { &op.inputs[..1] };
                let table = self.table(program, &op.inputs[0]).ok_or_else(unsupported)?;
                let lookups = op.inputs[1..].iter().zip(paddings).map(|(ids, padding)| {
                    let wanted = (self.input(ids)?, padding);
                    self.tables[table].lookups.iter().position(|lookup| *lookup == wanted)
                });
                Action::Lookup {
                    table,
                    lookups: lookups.collect::<Option<_>>().ok_or_else(unsupported)?,
                }
            }
            OpKind::PushSparse | OpKind::Update { .. } => {
                (reads, place) = (&op.inputs[1..2], None);
                let target = self.target(program, &op.inputs[0]).ok_or_else(unsupported)?;
                if op.kind == OpKind::PushSparse {
                    Action::Send(vec![target])
                } else {
                    op.inputs[2..].iter().try_for_each(|state| self.check_state(program, state))?;
                    Action::Update(target)
                }
            }
            OpKind::Send { .. } if op.inputs.len() != self.parameters.len() => {
                return Err(unsupported());
            }
            OpKind::Send { .. } => {
                Action::Send((0..op.inputs.len()).map(Target::Parameter).collect())
            }
            OpKind::BatchHash => Action::Hash { len: program.var(&op.outputs[0])?.shape.width() },
            &OpKind::HeterSend { stage } => Action::HandOver(stage),
            OpKind::HeterRecv { .. } => {
                place = None;
                let taken = op.outputs.iter().map(|name| self.add_buffer(program, name));
                Action::TakeOver(taken.collect::<Result<_, _>>()?)
            }
            // These two decide when batches start, so the trainer's scheduler carries them out.
            OpKind::SendBarrier | OpKind::SendDelta { .. } => {
                reads = &[];
                Action::Nothing
            }
            OpKind::Init { .. }
            | OpKind::InitState { .. }
            | OpKind::FakeInit
            | OpKind::Standardize { .. }
            | OpKind::LearningRate { .. }
            | OpKind::ListenAndServ { .. }
            | OpKind::MergeLanes
            | OpKind::AddDelta { .. } => return Err(unsupported()),
            _ => Action::Compute(program.var(&op.outputs[0])?.shape.clone()),
        };
        let inputs = reads.iter().map(|name| self.values.get(name).cloned()).collect::<Option<_>>();
        let inputs = inputs.ok_or_else(unsupported)?;
        if let (Some(place), Some(name)) = (place, op.outputs.first()) {
            self.values
                .insert(name.clone(), Value { place, shape: program.var(name)?.shape.clone() });
        }
        Ok(Instruction { inputs, action })
    }

    fn bind_parameter(&mut self, program: &Program, name: &str) -> Result<(), ComputeError> {
        let shape = program.var(name)?.shape.clone();
        let found =
            self.parameters.iter().find(|(own, at)| own == name && at.len() == shape.width());
        let (_, range) = found.ok_or_else(|| ComputeError::NotStarted { name: name.into() })?;
        self.values.insert(name.to_owned(), Value { place: Place::Weights(range.clone()), shape });
        Ok(())
    }

    fn check_state(&self, program: &Program, name: &String) -> Result<(), ComputeError> {
        let is_made = self.states.get(name).map(Vec::len) == Some(program.var(name)?.shape.width());
        is_made.then_some(()).ok_or_else(|| ComputeError::NotStarted { name: name.clone() })
    }

    fn add_buffer(&mut self, program: &Program, name: &str) -> Result<(usize, Shape), GraphError> {
        let (buffer, shape) = (self.buffers, program.var(name)?.shape.clone());
        self.buffers += 1;
        self.values
            .insert(name.to_owned(), Value { place: Place::Buffer(buffer), shape: shape.clone() });
        Ok((buffer, shape))
    }

    /// The number of the table that `name` is, or holds rows of.
    fn table(&self, program: &Program, name: &str) -> Option<usize> {
        let def = program.vars.get(name)?;
        let name = match &def.kind {
            VarKind::Rows { table } => table,
            _ => name,
        };
        self.tables.iter().position(|table| table.name == name && table.dim == def.shape.width())
    }

    fn target(&self, program: &Program, name: &str) -> Option<Target> {
        let parameter = self.parameters.iter().position(|(parameter, _)| parameter == name);
        parameter.map(Target::Parameter).or_else(|| self.table(program, name).map(Target::Table))
    }
}

impl Place {
    pub fn buffer(&self) -> Option<usize> {
        if let Self::Buffer(buffer) = *self { Some(buffer) } else { None }
    }
}
