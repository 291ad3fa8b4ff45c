use std::sync::Arc;
use std::time::Duration;

use oarlock_graph::{DType, Loss, OpKind};

use crate::kernels::{self, all_finite};
use crate::plan::backend::{Backend, read};
use crate::plan::{Action, Place, Value};
use crate::{Communicator, ComputeError, Feed, Plan, cpu};

/// Runs one program again and again. Buffers grow to the largest batch and are then reused.
pub struct Executor {
    general: Arc<Plan>,
    /// That, or its form for the last batch's rows.
    plan: Arc<Plan>,
    backend: Box<dyn Backend>,
}

/// Where a split program stops until another process has done its part.
pub struct Handover {
    pub stage: usize,
    pub tensors: Vec<Vec<f32>>,
    /// The op to go on from.
    pub next: usize,
}

/// An input whose numbers or factors are large enough to cause an overflow, and the largest of them.
fn largest_input<'a>(plan: &'a Plan, feed: &impl Feed) -> Option<(&'a str, f32)> {
    const LARGE: f32 = 1e6;
    let numbers = (0..plan.inputs.len()).filter(|&input| plan.inputs[input].dtype != DType::Ids);
    let numbers = numbers.map(|input| (input, feed.floats(input)));
    let factors = plan.tables.iter().enumerate().flat_map(|(table, plan)| {
        let lookups = plan.lookups.iter().enumerate();
        lookups.map(move |(lookup, &(input, _))| (input, feed.row_index(table, lookup).weights))
    });
    let is_large = |values: &[f32]| values.iter().fold(false, |is, it| is | (it.abs() >= LARGE));
    let (input, values) = numbers.chain(factors).find(|(_, values)| is_large(values))?;
    let value = values.iter().copied().max_by(|a, b| a.abs().total_cmp(&b.abs()))?;
    Some((&plan.inputs[input].name, value))
}

impl Executor {
    pub fn new(plan: Arc<Plan>) -> Self {
        let backend = match plan.placed.clone() {
            Some(placed) => placed.backend(),
            None => Box::new(cpu::Memory::new(&plan)),
        };
        Self { general: plan.clone(), plan, backend }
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
        self.size_for(feed.rows())?;
        let plan = &*Arc::clone(&self.plan);
        let mut is_checked = false;
        for (index, (instruction, op)) in
            plan.instructions.iter().zip(plan.program.ops()).enumerate().skip(from)
        {
            if !is_checked && matches!(instruction.action, Action::Send(_) | Action::Update(_)) {
                self.check_results(feed, communicator, index)?;
                is_checked = true;
            }
            match (&instruction.action, &op.kind) {
                (Action::Nothing, _) => {}
                (Action::Recv, _) => self.backend.recv(plan, communicator)?,
                (&Action::Pull { table }, _) => {
                    let len = feed.distinct_keys(table) * plan.tables[table].dim;
                    communicator.pull_sparse(table, self.fill(index, index, len)?);
                }
                (&Action::Hash { len }, _) => {
                    kernels::write_batch_hash(feed.batch_hash(), self.fill(index, index, len)?);
                }
                (&Action::HandOver(stage), _) => {
                    self.check(
                        feed,
                        communicator,
                        &Vec::from_iter(&instruction.inputs),
                        &[],
                        index,
                    )?;
                    let tensors =
                        instruction.inputs.iter().map(|value| self.read(feed, value).to_vec());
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
                        let (floats, _) = bytes.as_ref().as_chunks();
                        let buffer = self.fill(index, *buffer, floats.len())?;
                        buffer
                            .iter_mut()
                            .zip(floats)
                            .for_each(|(to, from)| *to = f32::from_le_bytes(*from));
                    }
                }
                (Action::Send(targets), _) => {
                    for (target, gradient) in targets.iter().zip(&instruction.inputs) {
                        communicator.send(*target, self.read(feed, gradient));
                    }
                }
                (Action::Update(target), OpKind::Update { rule }) => {
                    communicator.update(*target, *rule, self.read(feed, &instruction.inputs[0]));
                }
                _ => self.backend.compute(plan, index, feed)?,
            }
        }
        if !is_checked {
            self.check_results(feed, communicator, plan.instructions.len())?;
        }
        Ok(None)
    }

    /// The value of a variable after the last run on `feed`. Only the program's outputs and losses,
    /// and the plan's `fetch`, are sure to have one.
    pub fn fetch<'a>(&'a self, feed: &'a impl Feed, name: &str) -> Option<&'a [f32]> {
        read(&*self.backend, feed, self.plan.values.get(name)?)
    }

    /// The name of its GPU, if it has one, and how long it has waited for that since the last call.
    pub fn take_gpu_wait(&mut self) -> Option<(&str, Duration)> {
        Some((self.plan.placed.as_ref()?.gpu(), self.backend.take_waited()))
    }

    fn size_for(&mut self, rows: usize) -> Result<(), ComputeError> {
        let Some(sizing) = &self.general.sizing else { return Ok(()) };
        let plan = sizing.plan(&self.general, rows)?;
        if let Some(placed) = plan.placed.clone().filter(|_| !Arc::ptr_eq(&plan, &self.plan)) {
            // The communicator brings only the weights that have changed.
            let weights = self.backend.floats(&Place::Weights(0..plan.weights_len()));
            self.backend = placed.backend_with(weights.unwrap_or_default())?;
        }
        self.plan = plan;
        Ok(())
    }

    fn fill(
        &mut self,
        index: usize,
        buffer: usize,
        len: usize,
    ) -> Result<&mut [f32], ComputeError> {
        self.backend.fill(buffer, len).ok_or_else(|| self.plan.out_of_memory(index, len))
    }

    fn read<'a>(&'a self, feed: &'a impl Feed, value: &Value) -> &'a [f32] {
        read(&*self.backend, feed, value).expect("`check` has brought it to the host")
    }

    /// Checks everything that leaves the executor, once the first `done` instructions have run.
    fn check_results(
        &mut self,
        feed: &impl Feed,
        communicator: &impl Communicator,
        done: usize,
    ) -> Result<(), ComputeError> {
        let Plan { program, instructions, values, fetched, .. } = &*Arc::clone(&self.plan);
        let named = program.loss.iter().chain(program.outputs.iter().map(|output| &output.var));
        let gradients = instructions[done..].iter().flat_map(|instruction| &instruction.inputs);
        let results = Vec::from_iter(named.filter_map(|name| values.get(name)).chain(gradients));
        self.check(feed, communicator, &results, fetched, done)
    }

    /// Brings `results` and `others` to the host. Only if a result is not finite does it look
    /// through every buffer, for the op where the fault began.
    fn check(
        &mut self,
        feed: &impl Feed,
        communicator: &impl Communicator,
        results: &[&Value],
        others: &[Value],
        done: usize,
    ) -> Result<(), ComputeError> {
        let plan = &*Arc::clone(&self.plan);
        self.backend.finish(plan, feed, &Vec::from_iter(results.iter().copied().chain(others)))?;
        let largest = largest_input(plan, feed);
        // Optimizers square a gradient, and a server could not tell which value was to blame.
        let limit =
            if largest.is_some() && !plan.is_scoring { f32::MAX.sqrt() } else { f32::INFINITY };
        let is_sound = |values: &[f32]| {
            communicator.all_finite(values)
                && (limit.is_infinite() || values.iter().all(|it| it.abs() < limit))
        };
        if results.iter().all(|value| is_sound(self.read(feed, value))) {
            return Ok(());
        }
        let (program, mut source) = (&plan.program, None);
        for op in &program.ops()[..done] {
            let outputs =
                Vec::from_iter(op.outputs.iter().filter_map(|name| plan.values.get(name)));
            self.backend.finish(plan, feed, &outputs)?;
            if !outputs.iter().all(|value| all_finite(self.read(feed, value))) {
                source = Some(op);
                break;
            }
        }
        let blamed = largest.map(|(name, value)| {
            format!(
                "the input `{name}` holds {value:e}; scale such values to about 1, or correct them"
            )
        });
        Err(ComputeError::NotFinite {
            op: source.map_or_else(|| "the program".into(), |op| program.describe(op)),
            advice: blamed.unwrap_or_else(|| {
                match source.map(|op| &op.kind) {
                    Some(OpKind::Loss { loss: Loss::Log }) => {
                        "log_loss takes a probability, so apply a sigmoid first"
                    }
                    Some(OpKind::Unary { .. }) => "keep its input in range with `clip`",
                    Some(OpKind::Grad { of, .. }) if matches!(**of, OpKind::Unary { .. }) => {
                        "keep the function's input away from 0 with `clip`"
                    }
                    _ => "lower the learning rate, or scale down large dense inputs",
                }
                .into()
            }),
        })
    }
}
