//! The files that only tell how a run went: `metrics.jsonl`, TensorBoard's events and `report.html`.

use std::io::{BufRead, BufReader};
use std::mem;
use std::time::{Duration, Instant};

use oarlock_status::{Curve, EventFile, Phase, Status};
use oarlock_storage::{Folders, cannot, exists, store, write};
use serde_json::{Value, json};

pub(crate) const METRICS: &str = "metrics.jsonl";
pub(crate) const EVENTS: &str = "tensorboard";
pub(crate) const REPORT: &str = "report.html";
/// S3 cannot append, so there lines are gathered for a while.
const GATHER_FOR: Duration = Duration::from_secs(30);
const MOST_UNWRITTEN: usize = 1 << 20;

/// Of one generation.
pub(crate) struct Records {
    folders: Folders,
    generation: u64,
    unwritten: String,
    written_at: Instant,
    /// From the first line on; `Err` once it has failed.
    events: Option<Result<EventFile, ()>>,
}

impl Records {
    pub fn new(folders: Folders, generation: u64) -> Self {
        let (unwritten, written_at) = (String::new(), Instant::now());
        Self { folders, generation, unwritten, written_at, events: None }
    }

    /// What earlier processes recorded. A line that a kill cut short is passed over.
    pub fn curve(&self) -> Curve {
        let (mut curve, path) = (Curve::default(), self.folders.entry(METRICS));
        let lines = (store::of(&path).open(&path).into_iter())
            .flat_map(|file| BufReader::new(file).split(b'\n').map_while(Result::ok));
        lines
            .filter_map(|line| serde_json::from_slice(&line).ok())
            .for_each(|line| curve.add(&line));
        curve
    }

    /// Gives whether it is time to [`flush`](Self::flush).
    pub fn add(&mut self, line: &Value) -> bool {
        self.unwritten += &format!("{line}\n");
        self.add_event(line);
        !store::is_s3(self.folders.output()) || self.written_at.elapsed() >= GATHER_FOR
    }

    /// A failure is only warned of. The lines wait for the next time, while there are few.
    pub fn flush(&mut self) {
        let path = self.folders.entry(METRICS);
        if !self.unwritten.is_empty() {
            match store::of(&path).append(&path, self.unwritten.as_bytes()) {
                Ok(()) => self.unwritten.clear(),
                Err(error) => tracing::warn!("{}", cannot("write", &path)(error)),
            }
        }
        if self.unwritten.len() > MOST_UNWRITTEN {
            tracing::warn!("{} will lack the lines that could not be written", path.display());
            self.unwritten.clear();
        }
        if let Some(Ok(file)) = &mut self.events
            && !file.unwritten.is_empty()
        {
            let path = self.folders.entry(EVENTS).join(&file.name);
            if let Err(error) = store::of(&path).append(&path, &mem::take(&mut file.unwritten)) {
                let folder = self.folders.entry(EVENTS);
                let folder = folder.display();
                tracing::warn!("cannot write to {folder}: {error}; training goes on without it");
                self.events = Some(Err(()));
            }
        }
        self.written_at = Instant::now();
    }

    /// A failure is only warned of. A run that trained nothing keeps the report of the one that did.
    pub fn report(&mut self, status: &Status) {
        let path = self.folders.entry(REPORT);
        if status.time.is_none() && exists(&path).unwrap_or(true) {
            return;
        }
        if status.phase == Phase::Finished {
            self.add_event(
                &json!({ "steps": status.summary.train.steps, "test": status.summary.test }),
            );
        }
        self.flush();
        write(&path, status.page(false).as_bytes()).unwrap_or_else(|why| tracing::warn!("{why}"));
    }

    fn add_event(&mut self, line: &Value) {
        let Some(steps) = line["steps"].as_u64() else { return };
        let events = self.events.get_or_insert_with(|| Ok(EventFile::new(self.generation, steps)));
        events.iter_mut().for_each(|file| file.add(line));
    }
}
