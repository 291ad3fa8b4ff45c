//! The files that only tell how a run went: `metrics.jsonl`, TensorBoard's events and `report.html`.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};

use oarlock_status::{Curve, EventFile, Phase, Status};
use oarlock_storage::{Folders, cannot};
use oarlock_wire::Failure;
use serde_json::{Value, json};

pub(crate) const METRICS: &str = "metrics.jsonl";
pub(crate) const EVENTS: &str = "tensorboard";
pub(crate) const REPORT: &str = "report.html";

/// Of one generation.
pub(crate) struct Records {
    folders: Folders,
    generation: u64,
    /// From the first line on; `Err` once it has failed.
    events: Option<io::Result<EventFile>>,
}

impl Records {
    pub fn new(folders: Folders, generation: u64) -> Self {
        Self { folders, generation, events: None }
    }

    /// What earlier processes recorded. A line that a kill cut short is passed over.
    pub fn curve(&self) -> Curve {
        let (mut curve, file) = (Curve::default(), File::open(self.folders.entry(METRICS)));
        let lines = file
            .into_iter()
            .flat_map(|file| BufReader::new(file).split(b'\n').map_while(Result::ok));
        lines
            .filter_map(|line| serde_json::from_slice(&line).ok())
            .for_each(|line| curve.add(&line));
        curve
    }

    pub fn add(&mut self, line: &Value) -> Result<(), Failure> {
        let path = self.folders.entry(METRICS);
        let file = File::options().create(true).append(true).open(&path);
        file.and_then(|mut file| file.write_all(format!("{line}\n").as_bytes()))
            .map_err(cannot("write", &path))?;
        self.add_event(line);
        Ok(())
    }

    /// A failure is only warned of. A run that trained nothing keeps the report of the one that did.
    pub fn report(&mut self, status: &Status) {
        let (path, draft) = (self.folders.entry(REPORT), self.folders.entry(".report.html"));
        if status.time.is_none() && path.exists() {
            return;
        }
        if status.phase == Phase::Finished {
            self.add_event(
                &json!({ "steps": status.summary.train.steps, "test": status.summary.test }),
            );
        }
        if let Err(error) =
            fs::write(&draft, status.page(false)).and_then(|()| fs::rename(&draft, &path))
        {
            tracing::warn!("{}", cannot("write", &path)(error));
        }
    }

    fn add_event(&mut self, line: &Value) {
        let (folder, Some(steps)) = (self.folders.entry(EVENTS), line["steps"].as_u64()) else {
            return;
        };
        if matches!(self.events, Some(Err(_))) {
            return;
        }
        let file = self
            .events
            .take()
            .unwrap_or_else(|| EventFile::create(&folder, self.generation, steps));
        if let Err(error) =
            self.events.insert(file.and_then(|mut file| file.add(line).map(|()| file)))
        {
            tracing::warn!(
                "cannot write to {}: {error}; training goes on without it",
                folder.display()
            );
        }
    }
}
