//! The deep models against the same networks in PyTorch, as `scripts/record_torch.py` recorded them.

use std::collections::BTreeMap;
use std::sync::Arc;

use oarlock_compute::{Communicator, Executor, Feed, PADDING, Plan, RowIndex, Target};
use oarlock_graph::{Layout, Mode, Program, Programs, Rule, inference_program, trainer_programs};
use serde::Deserialize;

use crate::Job;

type Tensors = BTreeMap<String, Vec<f32>>;

/// It has one table, whose row `k` belongs to key `k`.
#[derive(Deserialize)]
struct Recording {
    job: String,
    ids: BTreeMap<String, Vec<Vec<u32>>>,
    floats: Tensors,
    weights: Tensors,
    training: Tensors,
    loss: f32,
    gradients: Tensors,
    running: Tensors,
    inference: Tensors,
}

const TABLE: &str = "embedding";

struct Batch<'a> {
    recording: &'a Recording,
    plan: &'a Plan,
    /// Each lookup's offsets and rows.
    lookups: Vec<(Vec<u32>, Vec<u32>)>,
}

impl<'a> Batch<'a> {
    fn new(recording: &'a Recording, plan: &'a Plan) -> Self {
        let lookup = |&(input, padding): &(usize, Option<u64>)| {
            let bags = &recording.ids[&plan.inputs[input].name];
            let offsets = (0..=bags.len()).map(|end| bags[..end].concat().len() as u32);
            let row = |&key: &u32| if padding == Some(key.into()) { PADDING } else { key };
            (offsets.collect(), bags.iter().flatten().map(row).collect())
        };
        Self { recording, plan, lookups: plan.tables[0].lookups.iter().map(lookup).collect() }
    }
}

impl Feed for Batch<'_> {
    fn rows(&self) -> usize {
        self.lookups[0].0.len() - 1
    }

    fn floats(&self, input: usize) -> &[f32] {
        &self.recording.floats[&self.plan.inputs[input].name]
    }

    fn distinct_keys(&self, table: usize) -> usize {
        self.recording.weights[TABLE].len() / self.plan.tables[table].dim
    }

    fn row_index(&self, _: usize, lookup: usize) -> RowIndex<'_> {
        let (offsets, rows) = &self.lookups[lookup];
        RowIndex { offsets, rows, weights: &[] }
    }
}

struct Server<'a> {
    weights: &'a Tensors,
    plan: &'a Plan,
    received: Tensors,
}

impl Communicator for Server<'_> {
    fn recv(&mut self, weights: &mut [f32]) -> bool {
        for (name, range) in &self.plan.parameters {
            weights[range.clone()].copy_from_slice(&self.weights[name]);
        }
        true
    }

    fn pull_sparse(&mut self, _: usize, rows: &mut [f32]) {
        rows.copy_from_slice(&self.weights[TABLE]);
    }

    fn send(&mut self, target: Target, gradient: &[f32]) {
        let name = match target {
            Target::Parameter(parameter) => &self.plan.parameters[parameter].0,
            Target::Table(_) => TABLE,
        };
        self.received.insert(name.to_owned(), gradient.to_vec());
    }

    fn update(&mut self, _: Target, _: Rule, _: &[f32]) {
        unreachable!("sync trainers have no update ops");
    }
}

/// The outputs, the loss if there is one, and what the server received.
fn run(recording: &Recording, program: Program) -> (Tensors, Option<f32>, Tensors) {
    let scope = oarlock_compute::Scope::for_inference(&program, &program.tables());
    let plan = Arc::new(Plan::new(program, scope).unwrap());
    let (batch, mut executor) = (Batch::new(recording, &plan), Executor::new(plan.clone()));
    let mut server = Server { weights: &recording.weights, plan: &plan, received: Tensors::new() };
    executor.run(&batch, &mut server).unwrap();
    let fetch = |var: &String| executor.fetch(&batch, var).unwrap();
    let outputs = plan.program.outputs.iter().map(|out| (out.name.clone(), fetch(&out.var).into()));
    (outputs.collect(), plan.program.loss.as_ref().map(|loss| fetch(loss)[0]), server.received)
}

#[track_caller]
fn assert_close(found: &Tensors, recorded: &Tensors) {
    assert_eq!(Vec::from_iter(found.keys()), Vec::from_iter(recorded.keys()));
    for ((name, found), recorded) in found.iter().zip(recorded.values()) {
        let mut pairs = found.iter().zip(recorded);
        let is_close = pairs.all(|(a, b)| (a - b).abs() <= 2e-6 + 1e-4 * b.abs());
        assert!(
            is_close && found.len() == recorded.len(),
            "{name}: {found:?} against {recorded:?}"
        );
    }
}

fn compare(name: &str) {
    let path = format!("{}/tests/recordings/{name}.json", env!("CARGO_MANIFEST_DIR"));
    let recording: Recording = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, &recording.job).unwrap();
    let job = Job::load(&file, &[]).unwrap();
    let (net, loss) = job.model.build(&job.data).unwrap();
    let origin = Programs::minimize_with(net, loss, &job.training).unwrap();

    let layout = Layout { mode: Mode::Sync, servers: 1, trainers: 1, server_threads: 1 };
    let trainer = trainer_programs(&origin, layout).unwrap().programs.main;
    let (outputs, loss, mut gradients) = run(&recording, trainer);
    assert_close(&outputs, &recording.training);
    assert!((loss.unwrap() / recording.loss - 1.0).abs() < 1e-5, "{loss:?}");

    let rule_of = |name: &String| origin.main.rule_of(name).unwrap();
    let observations = gradients.extract_if(.., |name, _| rule_of(name).is_running());
    let running = observations.map(|(name, observation)| {
        let mut statistic = recording.weights[&name].clone();
        oarlock_table::update(rule_of(&name), &mut statistic, &mut [], &observation);
        (name, statistic)
    });
    assert_close(&running.collect(), &recording.running);
    assert_close(&gradients, &recording.gradients);
    assert_close(&run(&recording, inference_program(&origin, 1).unwrap()).0, &recording.inference);
}

macro_rules! recorded {
    ($($name:ident),*) => {
        $(#[test]
        fn $name() {
            compare(stringify!($name));
        })*
    };
}

recorded!(dcn_v2, dcn_v2_low_rank, dlrm, din, mmoe, esmm);
