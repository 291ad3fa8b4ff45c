//! The coordinator's hold on `output`: its lock, its generation number, and what it publishes.

use std::fs::{self, File};
use std::io;

use oarlock_storage::saved::{Manifest, Saved, sync_folder, write_atomically};
use oarlock_storage::{
    Folders, START_ANEW, WarmStart, cannot, checkpoints, discard, failure, move_to, published,
};
use oarlock_wire::Failure;
use serde::{Deserialize, Serialize};

use crate::config::CoordinatorConfig;
use crate::effects::{Job, OpenRequest, Opened, Outcome, OutputEvent, OutputJob, Target};
use crate::records::{EVENTS, METRICS, REPORT, Records};
use crate::state::CheckpointState;

const SUMMARY: &str = "summary.json";
const WARM_START: &str = "init_from.json";
/// What `--fresh` sets aside. `published` may be being served, and other files are the user's.
const RESULTS: [&str; 10] = [
    SUMMARY,
    WARM_START,
    "donefile.txt",
    "model",
    "job.toml",
    METRICS,
    EVENTS,
    REPORT,
    "damaged",
    "checkpoints",
];

/// Does the coordinator's work on the disk, away from the training.
pub struct Output {
    folders: Folders,
    config: CoordinatorConfig,
    lock: Option<File>,
    record: Record,
    records: Records,
}

/// `run.json`
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Record {
    run: u64,
    generation: u64,
    restarts: u64,
    #[serde(default)]
    rollbacks: u64,
}

impl Output {
    pub fn new(config: CoordinatorConfig) -> Self {
        Self {
            folders: Folders::new(config.output.clone()),
            records: Records::new(Folders::new(config.output.clone()), 0),
            config,
            lock: None,
            record: Record::default(),
        }
    }

    pub fn run(&mut self, OutputJob(job): OutputJob) -> Option<OutputEvent> {
        let outcome = match job {
            Job::Open(request) => {
                self.open(&request).map(|opened| Some(Outcome::Opened(opened.into())))
            }
            Job::SetAsideDamaged(names) => self.set_aside_damaged(&names).map(|()| None),
            Job::BeginTraining { job_file } => self.begin_training(&job_file).map(|()| None),
            Job::RecordMetrics(line) => self.records.add(&line).map(|()| None),
            Job::Report(status) => {
                self.records.report(&status);
                Ok(None)
            }
            Job::Complete { name, target, manifest, restarts } => {
                self.complete(name, target, &manifest, restarts).map(Some)
            }
            Job::Finish { summary, has_model } => {
                self.finish(&summary, has_model).map(|()| Some(Outcome::Finished))
            }
        };
        outcome.unwrap_or_else(|failure| Some(Outcome::Failed(failure))).map(OutputEvent)
    }

    /// Begins a generation. If the settings do not fit what is in `output`, nothing there changes.
    fn open(&mut self, request: &OpenRequest) -> Result<Opened, Failure> {
        let is_first = self.lock.is_none();
        if is_first {
            self.lock = Some(self.folders.lock()?);
            self.record = self.read_record()?;
            let is_own =
                self.record.run == self.config.run || request.peer_runs.contains(&self.record.run);
            if self.config.fresh && !is_own {
                self.set_earlier_run_aside()?;
            }
        } else {
            self.check_still_ours()?;
        }
        if !self.folders.entry("model").exists() {
            // A kill between the two renames that replace the model.
            move_to(&self.folders.partial("old-model")?, &self.folders.entry("model"))?;
        }

        let (was_finished, mut damaged) =
            (self.folders.entry(SUMMARY).exists(), request.damaged.clone());
        let checkpoint = checkpoints::newest_whole::<CheckpointState>(&self.folders, &mut damaged)?;
        let output = self.folders.output().display();
        match &checkpoint {
            Some((_, state)) => {
                state.check_online(request.online.as_ref(), was_finished, self.folders.output())?;
                let pass = request.passes.get(state.call as usize).into_iter().flatten();
                pass.into_iter().try_for_each(|pass| {
                    state.check_resume(pass, was_finished, self.folders.output()).map(drop)
                })?;
            }
            None if was_finished || self.folders.entry("model").exists() => {
                return Err(Failure::usage(format!(
                    "{output} holds a finished run but no checkpoint to continue from; {START_ANEW}"
                )));
            }
            None => {}
        }

        let start = self.config.warm_start.as_ref().filter(|_| checkpoint.is_none());
        let warm_start = start.map(|start| self.report_warm_start(start)).transpose()?;
        let newest_version =
            if request.online.is_some() { published::newest(&self.folders)? } else { None };

        let is_resumed =
            is_first && !was_finished && (checkpoint.is_some() || !request.peer_runs.is_empty());
        let restarts = self.record.restarts + request.new_restarts + u64::from(is_resumed);
        // A server 0 that has come back learns from the others that the job was running.
        let goes_back = request.goes_back || (is_resumed && !request.peer_runs.is_empty());
        let rollbacks = self.record.rollbacks + u64::from(goes_back);
        // A run keeps its name while any of its processes lives.
        let run = if request.peer_runs.contains(&self.record.run) {
            self.record.run
        } else {
            self.config.run
        };
        let last_name = checkpoint
            .iter()
            .map(|(chain, _)| &chain.newest)
            .chain(damaged.iter().map(|(name, _)| name));
        let last_named = last_name.filter_map(|name| name.split('-').next()?.parse().ok()).max();
        let generation = self.record.generation.max(last_named.unwrap_or(0)) + 1;
        self.write_record(Record { run, generation, restarts, rollbacks })?;
        discard(&self.folders.scratch());
        self.records = Records::new(self.folders.clone(), generation);

        let probe = self.config.incarnation;
        let path = self.folders.probe(probe);
        if is_first {
            path.parent()
                .map_or(Ok(()), fs::create_dir_all)
                .and_then(|()| File::create(&path))
                .map_err(cannot("create", &path))?;
        }
        Ok(Opened {
            ticket: request.ticket,
            run,
            generation,
            probe,
            restarts,
            rollbacks,
            was_finished,
            checkpoint,
            damaged,
            newest_version,
            warm_start,
            curve: self.records.curve(),
        })
    }

    fn report_warm_start(&self, start: &WarmStart) -> Result<String, Failure> {
        let saved = WarmStart::open(&start.folder)?;
        let (_, report) =
            start.select(saved.manifest(), &self.config.tables, &self.config.parameters)?;
        let json = serde_json::to_vec_pretty(&report).map_err(Failure::other)?;
        write_atomically(&self.folders.entry(WARM_START), &json).map_err(failure)?;
        Ok(report.line())
    }

    fn set_aside_damaged(&self, names: &[String]) -> Result<(), Failure> {
        names.iter().try_for_each(|name| {
            move_to(&self.folders.checkpoint(name)?, &self.folders.entry("damaged").join(name))
        })
    }

    /// From here on an earlier summary no longer describes the output.
    fn begin_training(&self, job_file: &str) -> Result<(), Failure> {
        move_to(&self.folders.entry(SUMMARY), &self.folders.partial("old-summary")?)?;
        if job_file.is_empty() {
            return Ok(());
        }
        write_atomically(&self.folders.entry("job.toml"), job_file.as_bytes()).map_err(failure)
    }

    /// Adds the manifest to a folder of finished parts, and only then gives it its real name.
    fn complete(
        &mut self,
        name: String,
        target: Target,
        manifest: &Manifest,
        restarts: u64,
    ) -> Result<Outcome, Failure> {
        self.check_still_ours()?;
        if restarts != self.record.restarts {
            self.write_record(Record { restarts, ..self.record })?;
        }
        let (is_whole, version) = match target {
            Target::Version(draft) => {
                let partial = self.folders.partial(&name)?;
                let version = published::publish(
                    &self.folders,
                    &self.config.publishing,
                    &partial,
                    manifest,
                    draft,
                )?;
                (version.is_some(), version)
            }
            Target::Folder(folder) => {
                manifest.install(&self.folders.partial(&name)?, &folder).map_err(failure)?;
                (true, None)
            }
            _ => (self.put_in_place(&name, matches!(target, Target::Model), manifest)?, None),
        };
        Ok(Outcome::Completed { name, is_whole, version })
    }

    /// Returns whether it is whole.
    fn put_in_place(
        &self,
        name: &str,
        is_model: bool,
        manifest: &Manifest,
    ) -> Result<bool, Failure> {
        let partial = self.folders.partial(name)?;
        if let Some(parent) = &manifest.parent
            && let Err(damage) = Saved::open(&self.folders.checkpoint(parent)?)
        {
            tracing::warn!("{damage}; writing a full checkpoint instead of building on it");
            discard(&partial);
            return Ok(false);
        }
        manifest.write(&partial).map_err(failure)?;
        let target =
            if is_model { self.folders.entry("model") } else { self.folders.checkpoint(name)? };
        let old = self.folders.partial("old-model")?;
        move_to(&target, &old)?;
        move_to(&partial, &target)?;
        target
            .ancestors()
            .skip(1)
            .take(if is_model { 1 } else { 2 })
            .try_for_each(sync_folder)
            .map_err(failure)?;
        discard(&old);
        let policy = self.config.checkpoints;
        checkpoints::prune(&self.folders, policy.keep, policy.keep_days)?;
        checkpoints::write_donefile(&self.folders)?;
        Ok(true)
    }

    fn finish(&self, summary: &str, has_model: bool) -> Result<(), Failure> {
        self.check_still_ours()?;
        let model = self.folders.entry("model");
        if has_model && !model.exists() {
            return Err(Failure::usage(format!(
                "{} has gone, and no checkpoint holds its epoch's weights; put it back and run again, or {START_ANEW}",
                model.display()
            )));
        }
        // No sooner: a slow server may yet look for the probe of a server 0 that has gone.
        discard(&self.folders.entry(".probe"));
        write_atomically(&self.folders.entry(SUMMARY), format!("{summary}\n").as_bytes())
            .map_err(failure)
    }

    /// A lock on a network file system can expire under a frozen process; the generation cannot.
    fn check_still_ours(&self) -> Result<(), Failure> {
        if self.read_record()?.generation <= self.record.generation {
            return Ok(());
        }
        Err(Failure::other(format!(
            "a newer server 0 has taken {} over",
            self.folders.output().display()
        )))
    }

    fn read_record(&self) -> Result<Record, Failure> {
        let path = self.folders.entry("run.json");
        match fs::read(&path) {
            Ok(bytes) => Ok(serde_json::from_slice(&bytes).unwrap_or_else(|error| {
                // The checkpoints' names give the generation, so only the counts are lost.
                tracing::warn!("{} is damaged ({error}); writing it anew", path.display());
                Record::default()
            })),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Record::default()),
            Err(error) => Err(cannot("read", &path)(error)),
        }
    }

    fn write_record(&mut self, record: Record) -> Result<(), Failure> {
        self.record = record;
        write_atomically(
            &self.folders.entry("run.json"),
            &serde_json::to_vec(&record).map_err(Failure::other)?,
        )
        .map_err(failure)
    }

    fn set_earlier_run_aside(&mut self) -> Result<(), Failure> {
        (self.record.restarts, self.record.rollbacks) = (0, 0);
        if RESULTS.iter().all(|name| !self.folders.entry(name).exists()) {
            return Ok(());
        }
        let aside = self.folders.unused_earlier();
        tracing::info!("moving the earlier run to {}", aside.display());
        RESULTS.iter().try_for_each(|name| move_to(&self.folders.entry(name), &aside.join(name)))
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        if self.lock.is_some() && self.record.generation > 0 && self.check_still_ours().is_ok() {
            discard(&self.folders.scratch());
        }
    }
}
