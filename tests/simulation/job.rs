//! A small job, and what its processes are made from.

use std::fmt::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use oarlock_compute::Scope;
use oarlock_coordinator::CheckpointPolicy;
use oarlock_data::{Batch, Column, Dataset, Features, Files, Format, Labels, Slot, SlotKind};
use oarlock_graph::{
    Layout, Mode, Programs, VarKind, heter_programs, inference_program, server_programs,
    split_trainer_programs,
};
use oarlock_metrics::Summary;
use oarlock_pserver::{JobConfig, MemoryLimit, Overflow};
use oarlock_storage::published::Publishing;
use oarlock_storage::saved::{Contents, ParameterInfo, TableTotals};
use oarlock_trainer::{Pipeline, Reading, Timeouts, TrainerConfig, Work};
use oarlock_wire::proto::call::Request;
use oarlock_wire::proto::{EndDay, Hello, Pass, Publish, Save, Stop, Task, hello};
use oarlock_wire::{Message, RELEASE};
use tempfile::TempDir;

use crate::faults::Fault;
use crate::model::Model;

const EPOCHS: u32 = 2;
pub const TIMEOUT: Duration = Duration::from_secs(10);
pub const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, PartialEq)]
pub enum Course {
    Files,
    Online,
    /// Two trainers feed their own batches.
    Fed,
}

#[derive(Clone, Copy)]
pub struct Plan {
    pub mode: Mode,
    pub course: Course,
    pub model: Model,
    pub rows: u64,
    pub lanes: u32,
    pub batch_size: usize,
    pub checkpoint_steps: Option<u64>,
    /// Servers and trainers. Without it, each start has another.
    pub shape: Option<(usize, usize)>,
    pub replicas: usize,
    pub has_heter_worker: bool,
    /// Whether a server has room for only a batch or two in flight.
    pub is_cramped: bool,
}

pub struct Outcome {
    pub contents: Contents,
    pub movements: Vec<(f32, f32)>,
    pub exported: Option<Contents>,
    pub published: Vec<(String, Contents)>,
    pub summary: Summary,
    pub faults: Vec<Fault>,
}

impl Plan {
    pub fn new(mode: Mode) -> Self {
        Self {
            mode,
            course: Course::Files,
            model: Model::Network,
            rows: 173,
            lanes: 3,
            batch_size: 8,
            checkpoint_steps: Some(7),
            shape: None,
            replicas: 1,
            has_heter_worker: false,
            is_cramped: false,
        }
    }
}

pub struct Job {
    pub plan: Plan,
    origin: Programs,
    dataset: Arc<Dataset>,
    expected: TableTotals,
    _folder: TempDir,
}

impl Job {
    pub fn new(plan: Plan) -> Self {
        let (mut text, mut keys, mut expected) =
            (String::new(), Vec::new(), TableTotals::default());
        for row in 0..plan.rows {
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
            plan,
            origin: plan.model.programs(plan.course == Course::Online).unwrap(),
            dataset,
            expected,
            _folder: folder,
        }
    }

    pub fn server(
        &self,
        index: usize,
        (servers, listed): (usize, usize),
        incarnation: u64,
        output: &Path,
    ) -> JobConfig {
        let parameters = self.origin.main.vars_of(VarKind::Parameter);
        let (origin, layout) = (self.origin.clone(), self.layout(servers));
        JobConfig {
            untrained: Default::default(),
            index,
            addresses: addresses(listed),
            shares: servers,
            programs: Arc::new(move |share| {
                Ok(server_programs(&origin, layout, share).unwrap().programs)
            }),
            replicas: self.plan.replicas,
            parameters: parameters
                .map(|(name, def)| ParameterInfo { name: name.clone(), len: def.shape.width() })
                .collect(),
            agreement: String::new(),
            output: output.into(),
            fresh: false,
            run: 1,
            incarnation,
            timeout: Some(TIMEOUT),
            recovery_timeout: PATIENCE,
            checkpoints: CheckpointPolicy {
                every_steps: self.plan.checkpoint_steps,
                every: PATIENCE,
                keep: 2,
                keep_days: 1,
            },
            publishing: Publishing { keep_bases: 3, ..Publishing::default() },
            memory: self.plan.is_cramped.then_some(MemoryLimit {
                bytes: 1 << 30,
                in_flight: 600,
                overflow: Overflow::Stop,
            }),
            room: None,
            init_from: None,
            dense_rule: String::new(),
            data_rules: Default::default(),
        }
    }

    pub fn trainer(
        &self,
        index: usize,
        (servers, listed): (usize, usize),
        threads: usize,
        incarnation: u64,
    ) -> TrainerConfig {
        TrainerConfig {
            index,
            addresses: addresses(listed),
            shares: servers,
            threads,
            arithmetic: String::new(),
            agreement: String::new(),
            incarnation,
            timeouts: Some(Timeouts { silence: TIMEOUT, recovery: PATIENCE }),
            keeps_in_step: self.plan.course == Course::Fed,
        }
    }

    /// Train, save, test and stop. Online, each epoch is a pass, with a day's end between the two.
    pub fn call(&self, number: usize, servers: usize) -> Option<(Request, Option<Arc<Work>>)> {
        let pass = |(program, scope), trains| {
            let reading = Reading {
                batch_size: if trains { self.plan.batch_size } else { 32 },
                seed: 1,
                shuffle: trains,
                skip_bad_rows: false,
            };
            let work = Work::new(program, scope, servers, self.dataset.clone(), reading, false);
            let epochs = if trains && self.plan.course != Course::Online { EPOCHS } else { 1 };
            let pass = Pass {
                trains,
                epochs,
                lanes: self.plan.lanes,
                tasks: vec![Task { name: "click".into(), ..Task::default() }],
                ..Pass::default()
            };
            Some((Request::Pass(pass), Some(Arc::new(work.unwrap()))))
        };
        let number = match number {
            _ if self.plan.course != Course::Online => number,
            0 | 4 => 0,
            1 | 3 | 5 => {
                let publish = Publish {
                    label: number.to_string(),
                    attachment: "{}".into(),
                    ..Publish::default()
                };
                return Some((Request::Publish(publish), None));
            }
            2 => return Some((Request::EndDay(EndDay { next_day: "2".into() }), None)),
            later => later - 5,
        };
        match number {
            0 if self.plan.course == Course::Fed => {
                let pass =
                    Pass { trains: true, is_fed: true, epochs: 1, lanes: 2, ..Pass::default() };
                Some((Request::Pass(pass), Some(self.fed_work(self.plan.mode, servers))))
            }
            0 => pass(self.started(self.layout(servers)), true),
            1 => Some((Request::Save(Save { attachment: "{}".into() }), None)),
            2 => {
                let program = inference_program(&self.origin, servers).unwrap();
                let scope = Scope::for_inference(&program, &self.origin.main.tables());
                pass((program, scope), false)
            }
            3 => Some((Request::Stop(Stop::default()), None)),
            _ => None,
        }
    }

    fn started(&self, layout: Layout) -> (oarlock_graph::Program, Scope) {
        let Programs { main, startup } =
            split_trainer_programs(&self.origin, layout, self.plan.has_heter_worker.into())
                .unwrap()
                .programs;
        (main, Scope::start(&startup).unwrap())
    }

    pub fn fed_work(&self, mode: Mode, servers: usize) -> Arc<Work> {
        let (main, scope) = self.started(Layout { mode, ..self.layout(servers) });
        let fetch = Vec::from_iter(main.loss.clone());
        Work::fed(main, scope, servers, fetch, false).unwrap().into()
    }

    /// Uneven shares, with a rest after each epoch.
    pub fn fed_batch(&self, trainer: usize, number: usize) -> Option<Batch> {
        let rows = Vec::from_iter([0..100, 100..self.plan.rows][trainer].clone().map(example));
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

    pub fn pipeline(&self, servers: usize, seed: u64) -> Option<Pipeline> {
        let programs =
            || heter_programs(&self.origin, self.layout(servers), 1, 1).unwrap().programs;
        self.plan.has_heter_worker.then(|| crate::heter::pipeline(programs(), seed))
    }

    pub fn heter_hello(&self, servers: usize, incarnation: u64) -> Message {
        let (release, kind) = (RELEASE.into(), hello::Kind::Heter.into());
        Message::Hello(Hello {
            release,
            kind,
            servers: servers as u32,
            incarnation,
            ..Hello::default()
        })
    }

    pub fn check(&self, outcome: &Outcome) {
        let share =
            if self.plan.mode.is_geo() && self.plan.course == Course::Fed { 0.5 } else { 1.0 };
        for &(moved, counted) in
            outcome.movements.iter().filter(|_| self.plan.model == Model::Linear)
        {
            // One example would make it a half at least.
            assert!((moved - share * counted).abs() < 0.01, "{moved} for {counted} examples");
        }
        assert_eq!(outcome.contents.tables, std::slice::from_ref(&self.expected));
        assert_eq!(outcome.summary.train.examples, self.plan.rows * u64::from(EPOCHS));
        assert_eq!(outcome.summary.test.as_ref().unwrap().score.examples, self.plan.rows);
        // Trainer 0 has fed its 100 rows by then, and in sync the other its first 73.
        let exported = outcome.exported.as_ref().map(|contents| contents.tables[0].shows / 3);
        match (self.plan.course, self.plan.mode) {
            (Course::Fed, Mode::Sync) => assert_eq!(exported, Some(self.plan.rows)),
            (Course::Fed, _) => assert!(exported >= Some(100)),
            _ => {}
        }
        if self.plan.course == Course::Online {
            let (names, mut contents): (Vec<&str>, Vec<_>) =
                outcome.published.iter().map(|(name, contents)| (name.as_str(), contents)).unzip();
            // A delta that a fault cut short is made again as a base.
            let wanted = ["00000001-1-base", "00000002-3-delta", "00000003-5-delta"];
            assert!(names.iter().map(|it| &it[..10]).eq(wanted.map(|it| &it[..10])), "{names:?}");
            assert!(names == wanted || !outcome.faults.is_empty(), "{names:?}");
            assert_eq!(contents.pop(), Some(&outcome.contents));
        }
    }

    fn layout(&self, servers: usize) -> Layout {
        Layout { mode: self.plan.mode, servers, trainers: 1, server_threads: 1 }
    }
}

/// Two servers to a host.
fn addresses(servers: usize) -> Vec<String> {
    (0..servers).map(|index| format!("host-{}:{index}", index / 2)).collect()
}

fn example(row: u64) -> (u64, [u64; 3]) {
    (u64::from(row.is_multiple_of(3)), [row % 5, 10 + row % 31, 100 + row / 2])
}
