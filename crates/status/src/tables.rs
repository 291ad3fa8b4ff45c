//! A status as tables of text, which the page and the terminal both show.

use bytesize::ByteSize;
use oarlock_metrics::{Metric, Score};

use crate::{Phase, Placement, Process, Role, State, Status};

/// Beyond these, only `/status.json` lists them.
const MAX_LANES: usize = 64;

/// The first row is the header.
#[derive(Debug, Clone, Default)]
pub struct Table {
    pub title: String,
    pub rows: Vec<Vec<String>>,
}

impl Table {
    fn new<const N: usize>(
        title: impl Into<String>,
        header: [&str; N],
        rows: impl Iterator<Item = [String; N]>,
    ) -> Self {
        let rows = [header.map(String::from)].into_iter().chain(rows);
        Self { title: title.into(), rows: rows.map(Vec::from).collect() }
    }

    /// Each row goes on with its examples, and with the metrics that any has.
    fn of_scores<const N: usize>(
        title: &str,
        header: [&str; N],
        rows: Vec<([String; N], &Score)>,
    ) -> Self {
        let mut table = Self::new(title, header, rows.iter().map(|(names, _)| names.clone()));
        let mut add = |name: &str, cell: &dyn Fn(&Score) -> String| {
            let cells = [name.into()].into_iter().chain(rows.iter().map(|(_, score)| cell(score)));
            table.rows.iter_mut().zip(cells).for_each(|(row, cell)| row.push(cell));
        };
        add("Examples", &|score| grouped(score.examples));
        for (name, metric) in Metric::ALL {
            if rows.iter().any(|(_, score)| metric.of(score).is_some()) {
                add(name, &|score| shown(metric.of(score), |value| format!("{value:.4}")));
            }
        }
        table
    }
}

impl Status {
    /// Each with its name.
    pub(crate) fn headlines(&self) -> Vec<(&'static str, String)> {
        let (train, last) = (self.summary.train, self.curve.last());
        let is_over = self.phase == Phase::Finished;
        let rate = if is_over {
            Some(train.examples_per_second)
        } else {
            self.present_rate().or(last.map(|point| point.examples_per_second))
        };
        let share =
            self.share_done().map(|share| format!(" ({})", percent(share))).unwrap_or_default();
        let Placement {
            coordinator,
            replicas,
            shards,
            shards_with_one_holder,
            shards_moving,
            refusal,
            ..
        } = &self.placement;
        let of_all =
            |part: u32| format!("{} of {}", grouped(part.into()), grouped((*shards).into()));
        let lines = [
            ("State", Some(format!("{:?}, {}", self.phase, self.summary.mode).to_lowercase())),
            (
                "Device",
                Some(self.summary.device.clone()).filter(|name| !matches!(&**name, "" | "cpu")),
            ),
            ("Epoch", (self.epochs > 0).then(|| format!("{} of {}", self.epoch, self.epochs))),
            ("Examples", Some(grouped(train.examples) + &share)),
            ("Examples/s", rate.map(|rate| grouped(rate as u64))),
            ("Steps", Some(grouped(train.steps))),
            ("Training time", Some(duration(train.train_seconds))),
            ("Training loss", last.map(|point| format!("{:.4}", point.loss))),
            (
                "Staleness",
                Some(format!("{:.1}, at most {}", self.staleness.mean, self.staleness.max)),
            ),
            ("Lag", self.lag.map(|lag| format!("{} messages", grouped(lag)))),
            ("Bad rows", (train.skipped_rows > 0).then(|| grouped(train.skipped_rows))),
            ("Restarts", Some(self.summary.restarts.to_string())),
            ("Coordinator", (*coordinator > 0).then(|| format!("server {coordinator}"))),
            ("Shards with one holder", (*replicas > 1).then(|| of_all(*shards_with_one_holder))),
            (
                "Shards moving",
                refusal
                    .as_ref()
                    .map(|why| format!("none: {why}"))
                    .or((*shards_moving > 0).then(|| of_all(*shards_moving))),
            ),
            ("Failed saves", (self.failed_saves > 0).then(|| grouped(self.failed_saves))),
        ];
        lines.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }

    pub(crate) fn share_done(&self) -> Option<f64> {
        let expected = Some(self.expected_examples)
            .filter(|&expected| expected > 0 && self.phase != Phase::Finished)?;
        Some((self.summary.train.examples as f64 / expected as f64).min(1.0))
    }

    /// Those that have rows.
    pub(crate) fn tables(&self) -> Vec<Table> {
        let tables = [
            self.scores(),
            self.segments(),
            self.importance(),
            self.servers(),
            self.trainers(),
            self.lane_table(),
            self.checkpoint_table(),
        ];
        tables.into_iter().filter(|table| table.rows.len() > 1).collect()
    }

    fn scores(&self) -> Table {
        let reports = [("validation", &self.summary.validation), ("test", &self.summary.test)];
        let tasks = reports.into_iter().flat_map(|(data, report)| {
            report
                .iter()
                .flat_map(|report| &report.tasks)
                .map(move |(task, score)| (data, task, score))
        });
        let rows = tasks.map(|(data, task, score)| ([task.clone(), data.into()], score));
        Table::of_scores("Scores", ["Output", "Data"], rows.collect())
    }

    fn segments(&self) -> Table {
        let segments = self.summary.test.iter().flat_map(|test| &test.segments);
        let rows = segments.map(|(value, score)| ([value.clone()], score));
        Table::of_scores("Test scores by segment", ["Segment"], rows.collect())
    }

    fn importance(&self) -> Table {
        let test = self.summary.test.as_ref();
        let mut columns = Vec::from_iter(test.into_iter().flat_map(|test| &test.importance));
        columns.sort_by(|a, b| b.1.total_cmp(a.1));
        let rows = columns.into_iter().map(|(name, loss)| [name.clone(), format!("{loss:.4}")]);
        let metric = test.map_or(Metric::Auc, |test| test.score.main_metric());
        Table::new("Importance", ["Column", &format!("Cost in {metric} of shuffling it")], rows)
    }

    fn servers(&self) -> Table {
        let row = |server: &Process| {
            let (tables, resident) =
                (shown(server.table_bytes, size), shown(server.resident_bytes, size));
            [
                server.to_string(),
                state(server),
                shown(server.primary_shards.map(u64::from), grouped),
                shown(server.standby_shards.map(u64::from), grouped),
                shown(server.rows, grouped),
                tables,
                resident,
                shown(server.busy, percent),
            ]
        };
        Table::new(
            "Servers",
            [
                "Process",
                "State",
                "Shards",
                "As standby",
                "Rows in memory",
                "Tables",
                "Memory",
                "Busy",
            ],
            self.of_role(Role::Server).map(row),
        )
    }

    fn trainers(&self) -> Table {
        let row = |trainer: &Process| {
            [
                trainer.to_string(),
                state(trainer),
                shown(trainer.threads, |threads| threads.to_string()),
                shown(trainer.examples_per_second, |rate| grouped(rate as u64)),
                shown(trainer.time, |time| percent(time.reading)),
                shown(trainer.time, |time| percent(time.waiting)),
                shown(trainer.time, |time| percent(time.computing)),
                shown(trainer.holding_up, percent),
            ]
        };
        let header = [
            "Process",
            "State",
            "Threads",
            "Examples/s",
            "Reading",
            "Waiting",
            "Computing",
            "Holding up",
        ];
        Table::new(
            "Trainers",
            header,
            self.of_role(Role::Trainer).chain(self.of_role(Role::HeterWorker)).map(row),
        )
    }

    fn lane_table(&self) -> Table {
        let rows = self.lanes.iter().take(MAX_LANES).enumerate().map(|(number, lane)| {
            let place =
                if lane.is_finished { "finished".into() } else { format!("epoch {}", lane.epoch) };
            [
                format!("lane {number}"),
                shown(lane.trainer, |index| format!("trainer {index}")),
                place,
                grouped(lane.batches),
            ]
        });
        let more = if self.lanes.len() > MAX_LANES {
            format!(": the first {MAX_LANES} of {}", self.lanes.len())
        } else {
            String::new()
        };
        Table::new(format!("Lanes{more}"), ["Lane", "Held by", "At", "Batches"], rows)
    }

    fn checkpoint_table(&self) -> Table {
        let rows = self.checkpoints.iter().rev().map(|checkpoint| {
            let kind = if checkpoint.is_incremental { "incremental" } else { "full" };
            [
                checkpoint.name.clone(),
                kind.into(),
                size(checkpoint.bytes),
                duration(checkpoint.writing_seconds),
                duration(checkpoint.age_seconds),
            ]
        });
        Table::new("Checkpoints", ["Name", "Kind", "Size", "Written in", "Age"], rows)
    }
}

fn state(process: &Process) -> String {
    match (process.state, process.silent_seconds) {
        (State::Silent, Some(seconds)) => format!("silent for {}", duration(seconds)),
        (state, _) => format!("{state:?}").to_lowercase(),
    }
}

fn shown<T>(value: Option<T>, show: impl Fn(T) -> String) -> String {
    value.map_or_else(|| "–".into(), show)
}

fn size(bytes: u64) -> String {
    ByteSize(bytes).to_string()
}

pub(crate) fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

fn grouped(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

fn duration(seconds: f64) -> String {
    match seconds {
        ..1.0 => format!("{seconds:.2} s"),
        ..120.0 => format!("{seconds:.1} s"),
        ..7200.0 => format!("{:.0} min", seconds / 60.0),
        ..172_800.0 => format!("{:.1} h", seconds / 3600.0),
        _ => format!("{:.1} days", seconds / 86_400.0),
    }
}
