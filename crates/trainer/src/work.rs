//! What a pass runs: a planned program, bound to a data set or to batches that are fed.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use oarlock_compute::{Device, InputPlan, Plan, Scope};
use oarlock_data::{Batch, Column, DataError, Dataset};
use oarlock_graph::{DType, OpKind, OutputKind, Program, Rule};
use oarlock_metrics::TaskKind;
use oarlock_table::Workers;
use oarlock_wire::Failure;
use oarlock_wire::proto::tensor::Encoding;
use oarlock_wire::tensor::Buffers;
use parking_lot::Mutex;

use crate::items::Items;

/// How far ahead a test pass fetches rows; they do not change meanwhile.
const TEST_PREFETCH: u32 = 2;

pub struct Work {
    pub(crate) plan: Arc<Plan>,
    pub(crate) source: Option<(Arc<Dataset>, Reading)>,
    /// The variables whose values go back to the program that fed the batch.
    pub(crate) fetch: Vec<String>,
    /// Is shown each batch of the data set with those values, on the thread that computed it.
    pub(crate) observer: Option<Observer>,
    pub(crate) rate_factor: Mutex<Option<f32>>,
    /// Whether the learning rates fall towards the end of each epoch.
    pub(crate) anneals: bool,
    /// In a test of a retrieval model.
    pub(crate) items: Option<Items>,
    pub(crate) exchange: Exchange,
    /// For each of the program's inputs, its column in the batches.
    pub(crate) columns: Vec<usize>,
    /// The column that is added to the click counters.
    pub(crate) click: Option<usize>,
    /// For each table, the first table with the same lookups, whose deduplicated keys it shares.
    pub(crate) key_sets: Vec<usize>,
    /// For each dense share, its runs of the flat dense weights, in message order.
    pub(crate) slices: Vec<Vec<Range<usize>>>,
    /// For each share, those of its dense gradients.
    pub(crate) gradient_buffers: Vec<Buffers>,
    /// Progress shows the AUC of the first task alone, if it has one.
    pub(crate) scores_in_training: usize,
    /// Of pulled rows and of their gradients.
    pub(crate) encodings: (Encoding, Encoding),
}

pub type Observer = Arc<dyn Fn(&Batch, Vec<Vec<f32>>) -> Result<(), Failure> + Send + Sync>;

#[derive(Debug, Clone, Copy)]
pub struct Reading {
    pub batch_size: usize,
    pub seed: u64,
    pub shuffle: bool,
    pub skip_bad_rows: bool,
}

/// One group's dense slices, numbered so that a worker can tell that it already has them.
#[derive(Clone, Default)]
pub(crate) struct DenseMessage {
    pub number: u64,
    pub shares: Arc<[usize]>,
    pub bytes: Bytes,
}

/// What the program's closing ops do with a batch's result.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Exchange {
    Nothing,
    /// Gradients, and then a barrier.
    Steps,
    Gradients {
        max_staleness: u32,
    },
    /// With each table's rule.
    Deltas {
        k_steps: u32,
        max_staleness: u32,
        rules: Vec<Rule>,
    },
}

impl Work {
    /// With `half_precision`, rows travel as 16-bit floats.
    pub fn new(
        program: Program,
        scope: Scope,
        servers: usize,
        dataset: Arc<Dataset>,
        reading: Reading,
        half_precision: bool,
    ) -> Result<Self, Failure> {
        let plan = Plan::new(program, scope).map_err(Failure::other)?;
        let columns = plan.inputs.iter().map(|input| {
            let column = dataset
                .inputs()
                .iter()
                .position(|column| column.is_called(&input.name))
                .ok_or_else(|| {
                let names: Vec<&str> =
                    dataset.inputs().iter().map(|column| column.name.as_str()).collect();
                Failure::usage(format!(
                    "the model reads `{}`, but the data has only {}",
                    input.name,
                    names.join(", ")
                ))
            })?;
            let found = dataset.inputs()[column].kind.width();
            let wanted = floats_of(input);
            if found == wanted {
                return Ok(column);
            }
            let describe = |width: Option<usize>| {
                width.map_or("ids".into(), |width| format!("{width} numbers"))
            };
            Err(Failure::usage(format!(
                "the model reads `{}` as {}, but the data has {}",
                input.name,
                describe(wanted),
                describe(found)
            )))
        });
        let columns = columns.collect::<Result<_, _>>()?;
        let work = Self::bound(plan, columns, servers, half_precision)?;
        Ok(Self { source: Some((dataset, reading)), ..work })
    }

    /// For batches that have one column for each of its [`inputs`](Self::inputs).
    pub fn fed(
        program: Program,
        scope: Scope,
        servers: usize,
        fetch: Vec<String>,
        half_precision: bool,
    ) -> Result<Self, Failure> {
        let plan = Plan::new(program, scope).map_err(Failure::other)?;
        let columns = (0..plan.inputs.len()).collect();
        Ok(Self { fetch, ..Self::bound(plan, columns, servers, half_precision)? })
    }

    /// Has it show `observer` each batch, and the values of `fetch`.
    pub fn observed(self, fetch: Vec<String>, observer: Observer) -> Self {
        Self { fetch, observer: Some(observer), ..self }
    }

    pub fn annealed(self, anneals: bool) -> Self {
        Self { anneals, ..self }
    }

    /// Has it score its queries by where they rank the right ones of these items.
    pub fn ranking(self, items: Option<Items>) -> Self {
        Self { items, ..self }
    }

    /// Multiplies the learning rates for the batches that it computes from now on.
    pub fn set_rate_factor(&self, factor: Option<f32>) {
        *self.rate_factor.lock() = factor;
    }

    /// Moves it from the CPU to `device`, before it first runs.
    pub fn on(mut self, device: &Device) -> Result<Self, Failure> {
        let plan = Arc::get_mut(&mut self.plan).expect("no executor has it yet");
        plan.move_to(device, &self.fetch).map_err(Failure::other)?;
        Ok(self)
    }

    /// Each one's name, and its floats a row unless it holds ids.
    pub fn inputs(&self) -> impl Iterator<Item = (&str, Option<usize>)> {
        self.plan.inputs.iter().map(|input| (input.name.as_str(), floats_of(input)))
    }

    pub fn empty_batch(&self) -> Batch {
        let column = |(_, floats)| match floats {
            Some(_) => Column::Floats(Vec::new()),
            None => Column::Ids { offsets: vec![0], keys: Vec::new(), weights: Vec::new() },
        };
        Batch { columns: self.inputs().map(column).collect(), ..Batch::default() }
    }

    fn bound(
        plan: Plan,
        columns: Vec<usize>,
        servers: usize,
        half_precision: bool,
    ) -> Result<Self, Failure> {
        let click = plan
            .program
            .click
            .as_ref()
            .and_then(|name| plan.input(name))
            .map(|input| columns[input]);
        let key_sets = (0..plan.tables.len()).map(|table| plan.first_alike(table)).collect();
        let slices = slices_by_server(&plan, servers)
            .ok_or_else(|| Failure::other("the program's `recv` op does not fit its parameters"))?;
        let exchange = Exchange::of(&plan);
        let is_half =
            half_precision && matches!(exchange, Exchange::Steps | Exchange::Gradients { .. });
        let encodings =
            if is_half { (Encoding::F16, Encoding::Bf16) } else { (Encoding::F32, Encoding::F32) };
        let first_task = tasks(&plan.program).into_iter().next();
        let scores_in_training =
            usize::from(first_task.is_some_and(|(_, kind)| kind == TaskKind::Binary));
        Ok(Self {
            scores_in_training,
            plan: Arc::new(plan),
            source: None,
            fetch: Vec::new(),
            observer: None,
            rate_factor: Mutex::default(),
            anneals: false,
            items: None,
            exchange,
            columns,
            click,
            key_sets,
            slices,
            gradient_buffers: (0..servers).map(|_| Buffers::default()).collect(),
            encodings,
        })
    }

    pub(crate) fn has_stages(&self) -> bool {
        self.plan.program.ops().iter().any(|op| matches!(op.kind, OpKind::HeterSend { .. }))
    }

    pub(crate) fn slices_of<'a>(
        &'a self,
        shares: &'a [usize],
    ) -> impl Iterator<Item = &'a Range<usize>> {
        shares.iter().flat_map(|&share| &self.slices[share])
    }

    pub(crate) fn dense_len(&self, shares: &[usize]) -> usize {
        self.slices_of(shares).map(Range::len).sum()
    }

    /// Copies one group's slices from its message to their places in the flat weights.
    pub(crate) fn place_dense(
        &self,
        message: &DenseMessage,
        weights: &mut [f32],
        workers: &Workers,
    ) {
        let mut bytes = &message.bytes[..];
        for range in self.slices_of(&message.shares) {
            let slice;
            (slice, bytes) = bytes.split_at(4 * range.len());
            let place = bytemuck::cast_slice_mut(&mut weights[range.clone()]);
            workers.zip([(place, slice)], <[u8]>::copy_from_slice);
        }
    }
}

impl Exchange {
    fn of(plan: &Plan) -> Self {
        let ops = plan.program.ops();
        let exchange = ops.iter().rev().find_map(|op| match op.kind {
            OpKind::SendBarrier => Some(Self::Steps),
            OpKind::Send { max_staleness } => Some(Self::Gradients { max_staleness }),
            OpKind::SendDelta { k_steps, max_staleness } => Some(Self::Deltas {
                k_steps,
                max_staleness,
                rules: plan
                    .tables
                    .iter()
                    .filter_map(|table| plan.program.rule_of(&table.name))
                    .collect(),
            }),
            _ => None,
        });
        exchange.unwrap_or(Self::Nothing)
    }

    /// How many of a lane's batches may have had their rows read, and not be applied yet.
    pub fn depth(&self) -> u32 {
        1 + match *self {
            Self::Nothing => TEST_PREFETCH,
            Self::Steps => 0,
            Self::Gradients { max_staleness } | Self::Deltas { max_staleness, .. } => max_staleness,
        }
    }
}

fn floats_of(input: &InputPlan) -> Option<usize> {
    (input.dtype != DType::Ids).then_some(input.width)
}

fn slices_by_server(plan: &Plan, servers: usize) -> Option<Vec<Vec<Range<usize>>>> {
    let mut by_server = vec![Vec::new(); servers];
    for op in plan.program.ops() {
        let OpKind::Recv { slices } = &op.kind else { continue };
        for slice in slices {
            let (_, whole) = plan.parameters.iter().find(|(name, _)| *name == slice.parameter)?;
            let start = whole.start.checked_add(slice.offset)?;
            by_server
                .get_mut(slice.server)?
                .push(start..start.checked_add(slice.len).filter(|&end| end <= whole.end)?);
        }
    }
    Some(by_server)
}

pub(crate) fn data_failure(error: DataError) -> Failure {
    if error.is_usage() { Failure::usage(error) } else { Failure::other(error) }
}

/// The name and kind of each output that has a label, and then of each named loss.
pub fn tasks(program: &Program) -> Vec<(String, TaskKind)> {
    let kind = |kind| match kind {
        OutputKind::Probability => TaskKind::Binary,
        OutputKind::Estimate => TaskKind::Regression,
        OutputKind::Classes => TaskKind::Multiclass,
        OutputKind::Query => TaskKind::Retrieval,
    };
    let scored = program.outputs.iter().filter(|output| output.label.is_some());
    let losses = program.losses.iter().map(|loss| (loss.name.clone(), TaskKind::Loss));
    scored.map(|output| (output.name.clone(), kind(output.kind))).chain(losses).collect()
}
