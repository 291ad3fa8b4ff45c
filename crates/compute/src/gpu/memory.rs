//! One executor's buffers on a GPU, and the queue that runs its batches.
//!
//! Each executor has a queue of its own, so one thread's copies overlap another's kernels.

use std::sync::Arc;
use std::time::{Duration, Instant};

use oarlock_graph::{Loss, OpKind};

use super::count::{Count, Unit};
use super::driver::{Driver, Fault, Queue};
use super::sparse::Csr;
use super::steps::{Launch, Product, Step};
use super::trace::{Arguments, Scalar};
use super::{Compiled, check_not_forked, failure};
use crate::kernels::{self, Draws, Misfit, Operand, Setting, check_indices};
use crate::plan::backend::{Backend, read};
use crate::plan::{Place, Value};
use crate::{Communicator, ComputeError, Feed, Plan};

/// Vulkan allows 65,535 along an axis.
const MOST_WORKGROUPS_ACROSS: usize = 1 << 15;
/// Kernels number positions in 32 bits, and cuBLAS in 31.
const MOST_FLOATS: usize = i32::MAX as usize;

pub(super) struct Memory<D: Driver> {
    program: Arc<Compiled<D>>,
    /// Opened by the first batch, which can report a fault. It is dropped before the buffers.
    queue: Option<D::Queue>,
    /// The program's, and last the host's flat weights.
    buffers: Vec<Buffer<D>>,
    /// Counts the changes of the weights, from 1.
    version: u64,
    matrices: Vec<Csr>,
    transpose: (Csr, Vec<u32>),
    /// The instructions since the last `finish` whose second input must be classes or places.
    unchecked: Vec<usize>,
    waited: Duration,
}

/// Each side is kept with its capacity.
struct Buffer<D: Driver> {
    device: Option<(D::Buffer, usize)>,
    host: Option<D::Staging>,
    len: usize,
    is_on_host: bool,
    /// Of the weights or the constant that the device holds; 0 for none.
    version: u64,
}

impl<D: Driver> Memory<D> {
    pub fn new(program: Arc<Compiled<D>>) -> Self {
        let empty = |_| Buffer { device: None, host: None, len: 0, is_on_host: false, version: 0 };
        Self {
            queue: None,
            buffers: (0..=program.steps.buffers).map(empty).collect(),
            version: 1,
            matrices: vec![Csr::default(); program.steps.selections.len()],
            transpose: Default::default(),
            unchecked: Vec::new(),
            waited: Duration::ZERO,
            program,
        }
    }

    pub fn host_weights(&mut self, len: usize) -> Result<&mut [f32], ComputeError> {
        let weights = self.weights();
        if let Err(fault) = self.stage(weights, len) {
            return Err(self.failure(fault, "the dense weights"));
        }
        Ok(self.buffers[weights].host.as_mut().map_or(&mut [], |host| &mut host[..len]))
    }

    fn run_on_host(
        &mut self,
        plan: &Plan,
        index: usize,
        feed: &dyn Feed,
    ) -> Result<(), ComputeError> {
        let (op, inputs) = (&plan.program.ops()[index], &plan.instructions[index].inputs);
        // A gradient needs only the shape of what was taken from.
        let unread = usize::from(matches!(op.kind, OpKind::TakeGrad { .. }));
        self.finish(plan, feed, &Vec::from_iter(&inputs[unread..]))?;
        let operands = inputs.iter().map(|value| Operand {
            values: read(self, feed, value).unwrap_or_default(),
            shape: &value.shape,
        });
        let (rows, shape) = (feed.rows(), &plan.values[&op.outputs[0]].shape);
        let mut out = vec![0.0; shape.len(rows)];
        kernels::run(
            &op.kind,
            operands,
            Setting { rows, shape, scratch: &mut Vec::new() },
            &mut out,
        )
        .map_err(|misfit| plan.misfit(index, misfit))?;
        let buffer =
            self.fill(index, out.len()).ok_or_else(|| plan.out_of_memory(index, out.len()));
        buffer.map(|buffer| buffer.copy_from_slice(&out))
    }

    fn step(&mut self, step: &Step, feed: &dyn Feed) -> Result<(), Fault> {
        match *step {
            Step::Weights { ref range, to } if self.buffers[to].version != self.version => {
                self.reserve(to, range.len())?;
                let (weights, buffer) = (self.buffers[self.weights()].floats(), &self.buffers[to]);
                open(&mut self.queue, &self.program)?
                    .upload(&weights[range.clone()], buffer.device())?;
                self.buffers[to].version = self.version;
            }
            Step::Constant { ref words, to } if self.buffers[to].version == 0 => {
                self.write(to, words)?;
                self.buffers[to].version = 1;
            }
            Step::Weights { .. } | Step::Constant { .. } => {}
            Step::Input { input, to } => {
                self.write(to, bytemuck::cast_slice(feed.floats(input)))?
            }
            Step::Upload(buffer) => self.upload(buffer)?,
            Step::Draws { stream, hash, to } => {
                let Draws { first, step } = Draws::new(stream, self.buffers[hash].floats());
                self.write(to, &[first, step])?;
            }
            Step::Select(number) => {
                let selection = &self.program.steps.selections[number];
                self.matrices[number].select(selection, feed, |at| self.buffers[at].floats());
            }
            Step::Matrix { selection, to } => {
                let matrix = std::mem::take(&mut self.matrices[selection]);
                self.write_matrix(&matrix, &to)?;
                self.matrices[selection] = matrix;
            }
            Step::Transpose { selection, columns, to } => {
                let (mut matrix, mut rows) = std::mem::take(&mut self.transpose);
                matrix.transpose(&self.matrices[selection], self.count(columns, feed), &mut rows);
                self.write_matrix(&matrix, &to)?;
                self.write(to[2], &rows)?;
                self.transpose = (matrix, rows);
            }
            Step::Launch(ref launch) => self.launch(launch, feed)?,
            Step::TensorCores(Product { m, k, n, sides, output }) => {
                let (m, k) = (self.count(m, feed), self.count(k, feed));
                self.reserve(output, m.saturating_mul(n))?;
                let device = |buffer: usize| self.buffers[buffer].device();
                let sides =
                    sides.map(|(at, is_transposed, stride)| (device(at), is_transposed, stride));
                let product = Product { m, k, n, sides, output: device(output) };
                open(&mut self.queue, &self.program)?.multiply(product)?;
                self.buffers[output].is_on_host = false;
            }
        }
        Ok(())
    }

    fn launch(&mut self, launch: &Launch, feed: &dyn Feed) -> Result<(), Fault> {
        let Launch { kernel, ref bindings, output, items, per_group, times } = *launch;
        self.reserve(output.buffer, self.count(output.len, feed))?;
        self.buffers[output.buffer].is_on_host = false;
        let groups = self.count(items, feed).div_ceil(per_group) * times;
        if groups == 0 {
            return Ok(());
        }
        let mut arguments: Arguments = [0; _];
        for (argument, scalar) in arguments.iter_mut().zip(&bindings.scalars) {
            *argument = match *scalar {
                Scalar::Bits(bits) => bits,
                Scalar::Count(count) => self.count(count, feed) as u32,
            };
        }
        let down = groups.div_ceil(MOST_WORKGROUPS_ACROSS);
        let buffers = Vec::from_iter(bindings.buffers.iter().map(|&at| self.buffers[at].device()));
        let (kernel, groups) =
            (&self.program.kernels[kernel], [groups.div_ceil(down) as u32, down as u32]);
        open(&mut self.queue, &self.program)?.launch(kernel, &buffers, &arguments, groups)
    }

    fn count(&self, Count { factor, unit }: Count, feed: &dyn Feed) -> usize {
        factor.saturating_mul(match unit {
            Unit::One => 1,
            Unit::Rows => feed.rows(),
            Unit::Keys(table) => feed.distinct_keys(table),
            Unit::Runs(offsets) => self.buffers[offsets].len - 1,
        })
    }

    fn weights(&self) -> usize {
        self.buffers.len() - 1
    }

    fn reserve(&mut self, buffer: usize, len: usize) -> Result<(), Fault> {
        let buffer = &mut self.buffers[buffer];
        buffer.len = len;
        let old = buffer.device.as_ref().map(|(_, capacity)| *capacity);
        if let Some(capacity) = grown(old, len)? {
            buffer.device = None;
            buffer.device =
                Some((open(&mut self.queue, &self.program)?.buffer(capacity)?, capacity));
        }
        Ok(())
    }

    fn stage(&mut self, buffer: usize, len: usize) -> Result<&mut [f32], Fault> {
        let buffer = &mut self.buffers[buffer];
        if let Some(capacity) = grown(buffer.host.as_ref().map(|host| host.len()), len)? {
            // Some room from the start, since freeing page-locked memory stalls every thread's queue.
            let capacity = capacity + capacity / 32;
            buffer.host = Some(open(&mut self.queue, &self.program)?.staging(capacity)?);
        }
        (buffer.len, buffer.is_on_host) = (len, true);
        Ok(buffer.host.as_mut().map_or(&mut [], |host| &mut host[..len]))
    }

    fn upload(&mut self, buffer: usize) -> Result<(), Fault> {
        self.reserve(buffer, self.buffers[buffer].len)?;
        let buffer = &self.buffers[buffer];
        open(&mut self.queue, &self.program)?.upload(buffer.floats(), buffer.device())
    }

    fn write(&mut self, buffer: usize, words: &[u32]) -> Result<(), Fault> {
        self.stage(buffer, words.len())?.copy_from_slice(bytemuck::cast_slice(words));
        self.upload(buffer)
    }

    fn write_matrix(&mut self, matrix: &Csr, to: &[usize]) -> Result<(), Fault> {
        let parts = [&matrix.offsets, matrix.entries.as_flattened()];
        to.iter().zip(parts).try_for_each(|(&to, words)| self.write(to, words))
    }

    fn download<'a>(&mut self, values: impl Iterator<Item = &'a Value>) -> Result<(), Fault> {
        let mut is_wanted = vec![false; self.buffers.len()];
        for value in values {
            let computed = value.place.buffer().and_then(|at| self.program.steps.computed.get(&at));
            if let Some(buffer) = computed.map(|tensor| tensor.buffer)
                && !self.buffers[buffer].is_on_host
            {
                self.stage(buffer, self.buffers[buffer].len)?;
                is_wanted[buffer] = true;
            }
        }
        let wanted = self.buffers.iter_mut().zip(is_wanted).filter(|(_, is_wanted)| *is_wanted);
        let mut downloads = Vec::from_iter(wanted.filter_map(|(buffer, _)| {
            Some((&buffer.device.as_ref()?.0, &mut buffer.host.as_mut()?[..buffer.len]))
        }));
        let start = Instant::now();
        open(&mut self.queue, &self.program)?.finish(&mut downloads)?;
        self.waited += start.elapsed();
        Ok(())
    }

    /// Also empties the queue and frees the device's buffers, so that the next batch starts clean.
    fn failure(&mut self, fault: Fault, task: &str) -> ComputeError {
        if let Some(queue) = self.queue.as_mut().filter(|_| !matches!(fault, Fault::TimedOut)) {
            let _ = queue.finish(&mut []);
        }
        let held = self.buffers.iter().flat_map(|buffer| &buffer.device).map(|(_, len)| 4 * len);
        let error = failure(self.program.driver.name(), fault, task, held.sum());
        self.buffers.iter_mut().for_each(|buffer| (buffer.device, buffer.version) = (None, 0));
        self.unchecked.clear();
        error
    }
}

impl<D: Driver> Backend for Memory<D> {
    fn recv(
        &mut self,
        plan: &Plan,
        communicator: &mut dyn Communicator,
    ) -> Result<(), ComputeError> {
        check_not_forked().map_err(ComputeError::Gpu)?;
        let has_changed = communicator.recv(self.host_weights(plan.weights_len())?);
        self.version += u64::from(has_changed);
        Ok(())
    }

    fn fill(&mut self, buffer: usize, len: usize) -> Option<&mut [f32]> {
        self.stage(buffer, len).ok()
    }

    fn compute(&mut self, plan: &Plan, index: usize, feed: &dyn Feed) -> Result<(), ComputeError> {
        let (program, op) = (self.program.clone(), &plan.program.ops()[index]);
        if let OpKind::Loss { loss: Loss::SoftmaxCrossEntropy } | OpKind::Take { .. } = op.kind {
            self.unchecked.push(index);
        }
        let done = program.steps.steps[index].iter().try_for_each(|step| self.step(step, feed));
        done.map_err(|fault| self.failure(fault, &format!("`{}`", plan.program.describe(op))))?;
        if program.steps.on_host.contains(&index) {
            self.run_on_host(plan, index, feed)
        } else {
            Ok(())
        }
    }

    fn finish(
        &mut self,
        plan: &Plan,
        feed: &dyn Feed,
        wanted: &[&Value],
    ) -> Result<(), ComputeError> {
        let unchecked = std::mem::take(&mut self.unchecked);
        let labels = unchecked.iter().map(|&index| &plan.instructions[index].inputs[1]);
        (self.download(wanted.iter().copied().chain(labels)))
            .map_err(|fault| self.failure(fault, "the batch's results"))?;
        unchecked.into_iter().try_for_each(|index| {
            let inputs = &plan.instructions[index].inputs;
            let labels = read(self, feed, &inputs[1]).unwrap_or_default();
            let checked = match plan.program.ops()[index].kind {
                OpKind::Take { axis } => {
                    check_indices(labels, inputs[0].shape.span(axis..axis + 1, 1))
                        .map_err(Misfit::Index)
                }
                _ => check_indices(labels, inputs[0].shape.last().unwrap_or(1))
                    .map_err(Misfit::Class),
            };
            checked.map_err(|misfit| plan.misfit(index, misfit))
        })
    }

    fn floats(&self, place: &Place) -> Option<&[f32]> {
        match place {
            Place::Input(_) => None,
            Place::Weights(range) => self.buffers[self.weights()].floats().get(range.clone()),
            Place::Buffer(at) => {
                let computed = self.program.steps.computed.get(at);
                let buffer = &self.buffers[computed.map_or(*at, |tensor| tensor.buffer)];
                buffer.is_on_host.then(|| buffer.floats())
            }
        }
    }

    fn take_waited(&mut self) -> Duration {
        std::mem::take(&mut self.waited)
    }
}

impl<D: Driver> Buffer<D> {
    fn floats(&self) -> &[f32] {
        self.host.as_ref().map_or(&[], |host| &host[..self.len])
    }

    fn device(&self) -> &D::Buffer {
        &self.device.as_ref().expect("an earlier step has filled it").0
    }
}

fn open<'a, D: Driver>(
    queue: &'a mut Option<D::Queue>,
    program: &Compiled<D>,
) -> Result<&'a mut D::Queue, Fault> {
    match queue {
        Some(queue) => Ok(queue),
        None => Ok(queue.insert(program.driver.queue()?)),
    }
}

/// The capacity to allocate, unless `len` fits the old one. A buffer that has to grow follows the
/// number of keys, and gets room for that to vary.
fn grown(old: Option<usize>, len: usize) -> Result<Option<usize>, Fault> {
    match old {
        _ if len > MOST_FLOATS => Err(Fault::TooLarge),
        Some(old) if len <= old => Ok(None),
        Some(_) => Ok(Some(len + len / 4)),
        None => Ok(Some(len.max(1))),
    }
}
