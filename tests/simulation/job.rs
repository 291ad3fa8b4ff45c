//! A small job, and what its processes are made from.

use std::fmt::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use oarlock_compute::Scope;
use oarlock_data::{Batch, Column, Dataset, Features, Files, Format, Labels, Slot, SlotKind};
use oarlock_graph::{
    Activation, Builder, GraphError, Initializer, Layout, Mode, Optimizer, Programs, Training,
    VarKind, inference_program, server_programs, trainer_programs,
};
use oarlock_pserver::{CheckpointPolicy, Publishing, ServerConfig};
use oarlock_table::saved::{ParameterInfo, TableTotals};
use oarlock_trainer::{Reading, TrainerConfig, Work};
use oarlock_wire::proto::call::Request;
use oarlock_wire::proto::{EndDay, Pass, Publish, Save, Stop, Task};
use tempfile::TempDir;

use crate::world::Outcome;

const ROWS: u64 = 173;
const EPOCHS: u32 = 2;
const PATIENCE: Duration = Duration::from_secs(1800);

#[derive(Clone, Copy, PartialEq)]
pub enum Course {
    Files,
    Online,
    /// Two trainers feed their own batches.
    Fed,
}

pub struct Job {
    pub mode: Mode,
    pub course: Course,
    origin: Programs,
    dataset: Arc<Dataset>,
    expected: TableTotals,
    _folder: TempDir,
}

impl Job {
    pub fn new(mode: Mode, course: Course) -> Self {
        let (mut text, mut keys, mut expected) =
            (String::new(), Vec::new(), TableTotals::default());
        for row in 0..ROWS {
            let (click, ids) = example(row);
            writeln!(text, "1 {click} 3 {} {} {}", ids[0], ids[1], ids[2]).unwrap();
            keys.extend(ids);
            expected.shows += 3 * u64::from(EPOCHS);
            expected.clicks += 3 * click * u64::from(EPOCHS);
        }
        keys.sort();
        keys.dedup();
        expected.rows = keys.len() as u64;

        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("rows"), text).unwrap();
        let slot = |name: &str, kind| Slot { name: name.into(), kind };
        let format =
            Format::MultiSlot(vec![slot("click", SlotKind::Label), slot("ids", SlotKind::Sparse)]);
        let files = Files::open(&[folder.path().join("rows")], 0).unwrap();
        let features = Features::fit(&format, &files, 1).unwrap();
        let dataset = Arc::new(Dataset::new(files, &features, Labels::Required).unwrap());
        Self {
            mode,
            course,
            origin: model(course == Course::Online).unwrap(),
            dataset,
            expected,
            _folder: folder,
        }
    }

    pub fn server(
        &self,
        index: usize,
        servers: usize,
        incarnation: u64,
        output: &Path,
    ) -> ServerConfig {
        let parameters = self.origin.main.vars_of(VarKind::Parameter);
        ServerConfig {
            programs: server_programs(&self.origin, self.layout(servers), index).unwrap().programs,
            parameters: parameters
                .map(|(name, def)| ParameterInfo { name: name.clone(), len: def.shape.width() })
                .collect(),
            agreement: String::new(),
            output: output.into(),
            fresh: false,
            run: 1,
            incarnation,
            recovery_timeout: PATIENCE,
            checkpoints: CheckpointPolicy {
                every_steps: Some(3),
                every: PATIENCE,
                keep: 2,
                keep_days: 1,
            },
            publishing: Publishing::default(),
            memory: None,
            init_from: None,
            dense_rule: String::new(),
            caches_parquet: false,
        }
    }

    pub fn trainer(
        &self,
        index: usize,
        servers: usize,
        threads: usize,
        incarnation: u64,
    ) -> TrainerConfig {
        TrainerConfig {
            index,
            servers,
            threads,
            agreement: String::new(),
            incarnation,
            recovery_timeout: Some(PATIENCE),
            keeps_in_step: self.course == Course::Fed,
        }
    }

    /// Train, save, test and stop. Online, each epoch is a pass, with a day's end between the two.
    pub fn call(&self, number: usize, servers: usize) -> Option<(Request, Option<Arc<Work>>)> {
        let pass = |(program, scope), trains| {
            let reading = Reading {
                batch_size: if trains { 8 } else { 32 },
                seed: 1,
                shuffle: trains,
                skip_bad_rows: false,
            };
            let work = Work::new(program, scope, servers, self.dataset.clone(), reading, false);
            let epochs = if trains && self.course != Course::Online { EPOCHS } else { 1 };
            let pass = Pass {
                trains,
                epochs,
                lanes: 3,
                tasks: vec![Task { name: "click".into(), ..Task::default() }],
                ..Pass::default()
            };
            Some((Request::Pass(pass), Some(Arc::new(work.unwrap()))))
        };
        let number = match number {
            _ if self.course != Course::Online => number,
            0 | 4 => 0,
            1 | 3 | 5 => {
                let publish =
                    Publish { label: number.to_string(), is_base: false, attachment: "{}".into() };
                return Some((Request::Publish(publish), None));
            }
            2 => return Some((Request::EndDay(EndDay { next_day: "2".into() }), None)),
            later => later - 5,
        };
        match number {
            0 if self.course == Course::Fed => {
                let pass =
                    Pass { trains: true, is_fed: true, epochs: 1, lanes: 2, ..Pass::default() };
                Some((Request::Pass(pass), Some(self.fed_work(self.mode, servers))))
            }
            0 => pass(self.started(self.layout(servers)), true),
            1 => Some((Request::Save(Save { attachment: "{}".into() }), None)),
            2 => {
                let program = inference_program(&self.origin, servers).unwrap();
                let scope = Scope::for_inference(&program, &self.origin.main.tables());
                pass((program, scope), false)
            }
            3 => Some((Request::Stop(Stop {}), None)),
            _ => None,
        }
    }

    fn started(&self, layout: Layout) -> (oarlock_graph::Program, Scope) {
        let Programs { main, startup } = trainer_programs(&self.origin, layout).unwrap().programs;
        (main, Scope::start(&startup).unwrap())
    }

    pub fn fed_work(&self, mode: Mode, servers: usize) -> Arc<Work> {
        let (main, scope) = self.started(Layout { mode, ..self.layout(servers) });
        let fetch = Vec::from_iter(main.loss.clone());
        Work::fed(main, scope, servers, fetch, false).unwrap().into()
    }

    /// Uneven shares, with a rest after each epoch.
    pub fn fed_batch(&self, trainer: usize, number: usize) -> Option<Batch> {
        let rows = Vec::from_iter([0..100, 100..ROWS][trainer].clone().map(example));
        let epoch = rows.chunks(8).chain([&[][..]]);
        let rows = std::iter::repeat_n(epoch, EPOCHS as usize).flatten().nth(number)?;
        let ids = Column::Ids {
            offsets: (0..=rows.len() as u32).map(|row| 3 * row).collect(),
            keys: rows.iter().flat_map(|row| row.1).collect(),
            weights: Vec::new(),
        };
        let clicks = Column::Floats(rows.iter().map(|row| row.0 as f32).collect());
        Some(Batch { rows: rows.len(), columns: vec![clicks, ids], ..Batch::default() })
    }

    pub fn check_counts(&self, outcome: &Outcome) {
        assert_eq!(outcome.contents.tables, std::slice::from_ref(&self.expected));
        assert_eq!(outcome.summary.train.examples, ROWS * u64::from(EPOCHS));
        assert_eq!(outcome.summary.test.as_ref().unwrap().score.examples, ROWS);
        // Trainer 0 has fed its 100 rows by then, and in sync the other its first 73.
        let exported = outcome.exported.as_ref().map(|contents| contents.tables[0].shows / 3);
        match (self.course, self.mode) {
            (Course::Fed, Mode::Sync) => assert_eq!(exported, Some(ROWS)),
            (Course::Fed, _) => assert!(exported >= Some(100)),
            _ => {}
        }
        if self.course == Course::Online {
            let (names, mut contents): (Vec<&str>, Vec<_>) =
                outcome.published.iter().map(|(name, contents)| (name.as_str(), contents)).unzip();
            assert_eq!(names, ["00000001-1-base", "00000002-3-delta", "00000003-5-delta"]);
            assert_eq!(contents.pop(), Some(&outcome.contents));
        }
    }

    fn layout(&self, servers: usize) -> Layout {
        Layout { mode: self.mode, servers, trainers: 1, server_threads: 1 }
    }
}

fn example(row: u64) -> (u64, [u64; 3]) {
    (u64::from(row.is_multiple_of(3)), [row % 5, 10 + row % 31, 100 + row / 2])
}

fn model(is_online: bool) -> Result<Programs, GraphError> {
    let mut net = Builder::new(1);
    let (click, ids) = (net.label("click")?, net.ids("ids")?);
    let table = net.table("embedding", 4, Initializer::uniform(0.1))?;
    let pooled = net.embedding(table, [ids])?;
    let hidden = net.fc("hidden", pooled, 3, Activation::Tanh)?;
    let probability = net.fc("head", hidden, 1, Activation::Sigmoid)?;
    net.output("click", probability, Some(click))?;
    let losses = net.log_loss(probability, click)?;
    let loss = net.mean(losses)?;
    Programs::minimize_with(
        net,
        loss,
        &Training { is_online, ..Training::new(Optimizer::adam(0.01), Optimizer::adagrad(0.05)) },
    )
}
