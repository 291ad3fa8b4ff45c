use std::ops::Range;
use std::sync::Arc;

use oarlock_compute::{Communicator, Executor, Feed, PADDING, Plan, RowIndex, Scope, Target};
use oarlock_graph::{
    Builder, DType, GraphError, Initializer, Layout, Mode, Optimizer, Program, Programs, Rule, Var,
    trainer_programs,
};

pub const ROWS: usize = 3;
pub const DIM: usize = 4;
pub const KEYS: usize = 5;
pub const PADDING_ID: u64 = 0;

pub type Built = Result<Var, GraphError>;

/// Values in ±[0.3, 1], clear of the ReLU's corner and of division by zero.
pub fn values(len: usize, salt: usize) -> Vec<f32> {
    let value = |at: usize| {
        (0.3 + 0.7 * ((at * 37 + salt * 11) % 41) as f32 / 41.0)
            * if (at * 7 + salt) % 5 < 2 { -1.0 } else { 1.0 }
    };
    (0..len).map(value).collect()
}

pub struct Batch(Vec<Vec<f32>>, Arc<Plan>);

impl Feed for Batch {
    fn rows(&self) -> usize {
        ROWS
    }
    fn floats(&self, input: usize) -> &[f32] {
        &self.0[input]
    }
    fn distinct_keys(&self, _: usize) -> usize {
        KEYS
    }
    fn row_index(&self, table: usize, lookup: usize) -> RowIndex<'_> {
        match self.1.tables[table].lookups[lookup].1 {
            Some(_) => RowIndex {
                offsets: &[0, 3, 4, 6],
                rows: &[1, PADDING, 2, PADDING, 4, 4],
                weights: &[0.5, 9.0, -2.0, 9.0, 1.5, 0.25],
            },
            None => RowIndex { offsets: &[0, 3, 3, 4], rows: &[0, 3, 3, 1], weights: &[] },
        }
    }
}

/// Dense weights followed by the table's rows, and their gradients.
pub struct Store {
    pub plan: Arc<Plan>,
    pub weights: Vec<f32>,
    pub gradients: Vec<f32>,
    /// The weights that are running statistics, whose gradients are observations.
    pub statistics: Vec<Range<usize>>,
}

impl Communicator for Store {
    fn recv(&mut self, weights: &mut [f32]) -> bool {
        weights.copy_from_slice(&self.weights[..weights.len()]);
        true
    }
    fn pull_sparse(&mut self, _: usize, rows: &mut [f32]) {
        rows.copy_from_slice(&self.weights[self.plan.weights_len()..]);
    }
    fn send(&mut self, target: Target, gradient: &[f32]) {
        let start = match target {
            Target::Parameter(parameter) => self.plan.parameters[parameter].1.start,
            Target::Table(_) => self.plan.weights_len(),
        };
        self.gradients[start..start + gradient.len()].copy_from_slice(gradient);
    }
    fn update(&mut self, _: Target, _: Rule, _: &[f32]) {
        unreachable!("sync trainers have no update ops");
    }
}

pub fn minimize(net: Builder, loss: Var) -> Programs {
    Programs::minimize(net, loss, Optimizer::sgd(0.1), Optimizer::sgd(0.1)).unwrap()
}

pub fn training_program(origin: &Programs) -> Program {
    let layout = Layout { mode: Mode::Sync, servers: 1, trainers: 1, server_threads: 1 };
    trainer_programs(origin, layout).unwrap().programs.main
}

pub fn for_training(origin: &Programs) -> (Executor, Batch, Store) {
    prepare(origin, training_program(origin))
}

/// Of a sync trainer's program or an inference program, whose scopes are alike.
pub fn plan(origin: &Programs, program: Program) -> Plan {
    let scope = Scope::for_inference(&program, &origin.main.tables());
    Plan::new(program, scope).unwrap()
}

pub fn prepare(origin: &Programs, program: Program) -> (Executor, Batch, Store) {
    let plan = Arc::new(plan(origin, program));
    let inputs = plan.inputs.iter().map(|input| match input.dtype {
        DType::Int => vec![1.0, 0.0, 1.0],
        _ => values(ROWS * input.width, 3),
    });
    let len = plan.weights_len() + plan.tables.len() * KEYS * DIM;
    let is_statistic = |name| origin.main.rule_of(name).unwrap().is_running();
    let statistics = plan.parameters.iter().filter(|(name, _)| is_statistic(name));
    let statistics: Vec<_> = statistics.map(|(_, range)| range.clone()).collect();
    let mut weights = values(len, 1);
    statistics.iter().cloned().flatten().for_each(|at| weights[at] = weights[at].abs());
    let store = Store { plan: plan.clone(), weights, gradients: vec![f32::NAN; len], statistics };
    (Executor::new(plan.clone()), Batch(inputs.collect(), plan), store)
}

pub fn parameter(net: &mut Builder, name: &str, dims: &[usize]) -> Built {
    net.parameter(name, dims, Initializer::constant(0.0))
}
