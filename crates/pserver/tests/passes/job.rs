//! A trainer, its heter workers and one server, joined by function calls.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::sync::Arc;

use oarlock_compute::{Communicator, Executor, Feed, Plan, RowIndex, Target};
use oarlock_graph::{
    Activation, Builder, GraphError, Initializer, Layout, Mode, Optimizer, PassDriver, Rewritten,
    Rule, Schedule, Training, Var, VarKind,
};
use oarlock_pserver::{Gradient, ServerPlan, Weights};
use oarlock_storage::saved::ParameterInfo;
use oarlock_table::{Counts, RowGradients, Workers, update, update_rows};

const ROWS: usize = 4;
const KEYS: [u64; 3] = [7, 8, 9];
const DIM: usize = 2;
const STEPS: u64 = 4;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

#[derive(Debug, Clone, Copy)]
pub struct Job {
    pub mode: Mode,
    pub stages: usize,
}

#[derive(Debug)]
pub struct Outcome {
    /// Those that ran, for any role.
    pub passes: BTreeSet<&'static str>,
    pub losses: Vec<f32>,
    /// By the trainer and the heter workers.
    pub floats_held: usize,
    pub server_threads: usize,
}

/// Written with ops that can be fused.
fn model() -> std::result::Result<(Builder, Var), GraphError> {
    let mut net = Builder::new(1);
    let (click, user, item) = (net.label("click")?, net.ids("user")?, net.ids("item")?);
    let table = net.table("rows", DIM, Initializer::uniform(0.5))?;
    let rows = [net.embedding(table, [user])?, net.embedding(table, [item])?];
    let x = net.concat(&rows, 1)?;
    let weight = net.parameter("w", &[2 * DIM, 3], Initializer::uniform(0.5))?;
    let bias = net.parameter("b", &[3], Initializer::constant(0.1))?;
    let hidden = net.matmul(x, weight).and_then(|x| net.add(x, bias)).and_then(|x| net.tanh(x))?;
    let logit = net.fc("head", hidden, 1, Activation::Identity)?;
    let loss = net.logit_loss(logit, click).and_then(|losses| net.mean(losses))?;
    Ok((net, loss))
}

impl Job {
    pub fn run(self, driver: PassDriver) -> Result<Outcome> {
        let mut passes = BTreeSet::new();
        let mut noted = |rewritten: Rewritten| {
            passes.extend(rewritten.passes.iter().map(|pass| pass.name));
            rewritten.programs
        };
        let adagrad = Optimizer::adagrad(0.1).with("initial_accumulator_value", 0.01)?;
        let adagrad = adagrad.with_schedule(Schedule::exponential(1, 0.5))?;
        let (net, loss) = model()?;
        noted(driver.model(&net, loss)?);
        let origin = driver.minimize(net, loss, &Training::new(adagrad.clone(), adagrad))?;
        let layout = Layout { mode: self.mode, servers: 1, trainers: 1, server_threads: 2 };

        let parameters = origin.main.vars_of(VarKind::Parameter);
        let parameters = Vec::from_iter(
            parameters
                .map(|(name, def)| ParameterInfo { name: name.clone(), len: def.shape.width() }),
        );
        let plan = ServerPlan::compile(&noted(driver.server(&origin, layout, 0)?), &parameters)?;
        let (server_threads, workers) = (plan.threads, Workers::new(plan.threads));
        let mut server = Weights::start(plan, None);

        let mut processes = vec![noted(driver.trainer(&origin, layout, self.stages)?)];
        for stage in 1..=self.stages {
            processes.push(noted(driver.heter_worker(&origin, layout, self.stages, stage)?));
        }
        let plans = processes.into_iter().map(|programs| Ok(Arc::new(Plan::start(programs)?)));
        let plans = plans.collect::<Result<Vec<_>>>()?;
        let mut executors = Vec::from_iter(plans.iter().cloned().map(Executor::new));

        let mut link = Link::new(plans[0].clone(), self.mode.is_geo());
        let mut losses = Vec::new();
        for step in 0..STEPS {
            link.pull(&mut server, &workers, step)?;
            run_batch(&plans, &mut executors, &mut link)?;
            let loss = origin.main.loss.as_ref().and_then(|loss| executors[0].fetch(&Batch, loss));
            losses.push(loss.ok_or("the trainer has no loss")?[0]);
            link.push(&mut server, &workers, step)?;
        }
        let floats_held = plans.iter().zip(&executors).map(floats_held).sum();
        Ok(Outcome { passes, losses, floats_held, server_threads })
    }
}

/// The first of each is the trainer's, and the others are the stages'.
fn run_batch(plans: &[Arc<Plan>], executors: &mut [Executor], link: &mut Link) -> Result<()> {
    let bytes = |tensors: Vec<Vec<f32>>| {
        let bytes = |floats: Vec<f32>| floats.into_iter().flat_map(f32::to_le_bytes).collect();
        tensors.into_iter().map(bytes).collect::<Vec<Vec<u8>>>()
    };
    let (mut next, mut received) = (vec![0; plans.len()], Vec::new());
    while let Some(sent) = executors[0].advance(next[0], &received, &Batch, link)? {
        let stage = sent.stage;
        if !plans[stage].inputs.is_empty() {
            return Err("a heter worker has no data to read".into());
        }
        let held = plans[stage].parameters.iter().map(|(name, _)| executors[0].fetch(&Batch, name));
        let weights = held.collect::<Option<Vec<_>>>().ok_or("the trainer lacks weights")?.concat();
        let mut from_trainer = Link { dense: weights, ..Link::new(plans[stage].clone(), false) };
        let answer = executors[stage].advance(
            next[stage],
            &bytes(sent.tensors),
            &Batch,
            &mut from_trainer,
        )?;
        let answer = answer.ok_or("a heter worker gave no answer")?;
        (next[0], next[stage], received) = (sent.next, answer.next, bytes(answer.tensors));
    }
    if next[1..].contains(&0) { Err("a heter worker had nothing to do".into()) } else { Ok(()) }
}

fn floats_held((plan, executor): (&Arc<Plan>, &Executor)) -> usize {
    let tensors = plan.program.vars_of(VarKind::Tensor);
    let tensors = tensors.filter_map(|(name, _)| executor.fetch(&Batch, name));
    // A reshaped tensor shares its buffer.
    let buffers = BTreeMap::from_iter(tensors.map(|floats| (floats.as_ptr(), floats.len())));
    let states = plan.states.values().map(Vec::len);
    plan.weights_len() + buffers.into_values().chain(states).sum::<usize>()
}

struct Batch;

impl Feed for Batch {
    fn rows(&self) -> usize {
        ROWS
    }
    fn floats(&self, _: usize) -> &[f32] {
        &[1.0, 0.0, 1.0, 1.0]
    }
    fn distinct_keys(&self, _: usize) -> usize {
        KEYS.len()
    }
    fn row_index(&self, _: usize, lookup: usize) -> RowIndex<'_> {
        let rows = if lookup == 0 { &[0, 1, 0, 2] } else { &[1, 2, 2, 0] };
        RowIndex { offsets: &[0, 1, 2, 3, 4], rows, weights: &[] }
    }
}

/// What the trainer has of the server, and what it will send there.
struct Link {
    plan: Arc<Plan>,
    is_geo: bool,
    dense: Vec<f32>,
    /// In geo, each with its state.
    rows: Vec<f32>,
    states: Vec<Vec<f32>>,
    rate_factors: [f32; 2],
    /// Dense, then sparse: the gradients summed over the examples or, in geo, what was pulled.
    kept: [Vec<f32>; 2],
}

impl Link {
    fn new(plan: Arc<Plan>, is_geo: bool) -> Self {
        let states = plan.parameters.iter().map(|(name, _)| plan.starting_state(name).to_vec());
        Self {
            states: states.collect(),
            plan,
            is_geo,
            dense: Vec::new(),
            rows: Vec::new(),
            rate_factors: [1.0; 2],
            kept: Default::default(),
        }
    }

    fn pull(&mut self, server: &mut Weights, workers: &Workers, step: u64) -> Result<()> {
        self.dense = server.dense.iter().flat_map(|slice| slice.weights.clone()).collect();
        if self.dense.len() != self.plan.weights_len() || server.tables.len() != 1 {
            return Err("the server does not hold the trainer's weights".into());
        }
        let width = server.plan().tables[0].push_width();
        self.rows = vec![0.0; KEYS.len() * width];
        server.tables[0].pull(workers, &KEYS, width, &mut self.rows)?;
        self.rate_factors = server.plan().rate_factors(step);
        let kept = |pulled: &Vec<f32>| if self.is_geo { pulled.clone() } else { Vec::new() };
        self.kept = [&self.dense, &self.rows].map(kept);
        Ok(())
    }

    fn push(&mut self, server: &mut Weights, workers: &Workers, step: u64) -> Result<()> {
        if self.is_geo {
            for (pulled, now) in self.kept.iter_mut().zip([&self.dense, &self.rows]) {
                pulled.iter_mut().zip(now).for_each(|(pulled, now)| *pulled = now - *pulled);
            }
        }
        let ([dense, rows], examples) = (&self.kept, ROWS as f32);
        let counts = [Counts { show: 1, click: 0 }; KEYS.len()];
        let tables = &[RowGradients { keys: &KEYS, counts: &counts, values: rows, hints: &[] }];
        let (scale, rate_factor) = (1.0 / examples, 1.0);
        let gradient = Gradient {
            dense,
            tables,
            scale,
            examples,
            rate_factor,
            step_offset: 0,
            gives_records: false,
        };
        Ok(server.optimize(workers, &[0], gradient, step).map(drop)?)
    }
}

impl Communicator for Link {
    fn recv(&mut self, weights: &mut [f32]) -> bool {
        weights.copy_from_slice(&self.dense);
        true
    }

    fn pull_sparse(&mut self, _: usize, rows: &mut [f32]) {
        let held = self.rows.chunks(self.rows.len() / KEYS.len());
        rows.chunks_mut(DIM).zip(held).for_each(|(row, held)| row.copy_from_slice(&held[..DIM]));
    }

    fn send(&mut self, target: Target, gradient: &[f32]) {
        let sums = gradient.iter().map(|mean| mean * ROWS as f32);
        self.kept[usize::from(matches!(target, Target::Table(_)))].extend(sums);
    }

    fn update(&mut self, target: Target, rule: Rule, gradient: &[f32]) {
        match target {
            Target::Parameter(at) => {
                let weights = &mut self.dense[self.plan.parameters[at].1.clone()];
                update(rule.scaled(self.rate_factors[0]), weights, &mut self.states[at], gradient);
            }
            Target::Table(_) => {
                let rule = rule.scaled(self.rate_factors[1]);
                update_rows(rule, DIM, &mut self.rows, &[0, 1, 2], gradient);
            }
        }
    }
}
