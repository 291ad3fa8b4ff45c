//! The coordinator's work on `output`: beginning a generation, and putting saves in place.

mod hold;
#[cfg(test)]
mod tests;

use oarlock_storage::mirror::Mirror;
use oarlock_storage::saved::{Manifest, Saved};
use oarlock_storage::{
    Folders, START_ANEW, WarmStart, checkpoints, discard, exists, failure, move_to, published,
    write,
};
use oarlock_wire::Failure;

pub use self::hold::Hold;
use self::hold::{Record, generation_of};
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
    hold: Hold,
    /// The generation that `output` had when the lock was last taken. Earlier weights are outdated.
    found: u64,
    records: Records,
    mirror: Option<Mirror>,
}

impl Output {
    pub fn new(config: CoordinatorConfig) -> Self {
        Self {
            folders: Folders::new(config.output.clone()),
            records: Records::new(Folders::new(config.output.clone()), 0),
            hold: Hold::new(Folders::new(config.output.clone())),
            found: 0,
            mirror: None,
            config,
        }
    }

    pub fn run(&mut self, OutputJob(job): OutputJob) -> Option<OutputEvent> {
        let ticket = if let Job::Open(request) = &job { Some(request.ticket) } else { None };
        let outcome = match job {
            Job::Open(request) => {
                self.open(&request).map(|opened| Some(Outcome::Opened(opened.into())))
            }
            Job::SetAsideDamaged(names) => self.set_aside_damaged(&names).map(|()| None),
            Job::BeginTraining { job_file } => self.begin_training(&job_file).map(|()| None),
            Job::RecordMetrics(line) => {
                if self.records.add(&line) && !self.hold.is_taken_over() {
                    self.records.flush();
                }
                Ok(None)
            }
            Job::Report(status) => {
                if !self.hold.is_taken_over() {
                    self.records.report(&status);
                }
                Ok(None)
            }
            Job::Complete { name, target, manifest, restarts } => {
                // A successor's sweep shows first as missing files.
                match self.complete(name.clone(), target, &manifest, restarts) {
                    Err(_) if self.hold.is_taken_over() => Err(self.hold.taken_over()),
                    Err(failure) => Ok(Some(Outcome::NotSaved { name, failure })),
                    Ok(outcome) => Ok(Some(outcome)),
                }
            }
            Job::Discard(name) => {
                // The next save that is completed clears it away too.
                let next = format!("{name}-");
                self.hold.check().and_then(|()| self.folders.sweep(Some(&next))).ok();
                Ok(None)
            }
            Job::Resign => {
                self.hold.release();
                self.mirror = None;
                Ok(None)
            }
            Job::Finish { summary, has_model } => {
                self.finish(&summary, has_model).map(|()| Some(Outcome::Finished))
            }
        };
        let failed = |failure| match failure == self.hold.taken_over() {
            true => Some(Outcome::TakenOver(failure, ticket)),
            false => Some(Outcome::Failed(failure)),
        };
        outcome.unwrap_or_else(failed).map(OutputEvent)
    }

    /// Takes the lock for the first generation of this process.
    fn acquire(&mut self, peer_runs: &[u64]) -> Result<(), Failure> {
        self.hold.acquire(peer_runs)?;
        self.folders.recover_model()?;
        if self.config.fresh && !peer_runs.contains(&self.hold.record.run) {
            if self.hold.record.run != self.config.run {
                return self.set_earlier_run_aside();
            }
            tracing::info!("not starting afresh, as the run in `output` has this OARLOCK_RUN_ID");
        }
        Ok(())
    }

    fn begin_generation(&mut self) -> Result<(), Failure> {
        self.folders.sweep(None)?;
        self.records.flush();
        self.records = Records::new(self.folders.clone(), self.hold.record.generation);
        if self.mirror.is_none() {
            self.mirror = self.config.publishing.start_mirror(&self.folders)?;
        }
        self.folders.leave_probe(self.config.incarnation)
    }

    /// Begins a generation. If the settings do not fit what is in `output`, nothing there changes.
    fn open(&mut self, request: &OpenRequest) -> Result<Opened, Failure> {
        let is_first = !self.hold.is_acquired() || self.hold.is_taken_over();
        match request.keeps {
            Some(generation) if !is_first && generation < self.found => {
                return Err(self.hold.taken_over());
            }
            _ if !is_first => self.hold.check()?,
            Some(generation) => self.hold.take_over(&request.peer_runs, generation)?,
            None => self.acquire(&request.peer_runs)?,
        }
        if is_first {
            self.found = request.keeps.unwrap_or(self.hold.record.generation);
        }

        let (was_finished, mut damaged) =
            (exists(&self.folders.entry(SUMMARY))?, request.damaged.clone());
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
            None if was_finished || exists(&self.folders.entry("model"))? => {
                return Err(Failure::usage(format!(
                    "{output} holds a finished run but no checkpoint to continue from; {START_ANEW}"
                )));
            }
            None => {}
        }

        let start = self.config.warm_start.as_ref();
        let start = start.filter(|_| checkpoint.is_none() && request.keeps.is_none());
        let warm_start = start.map(|start| self.report_warm_start(start)).transpose()?;
        let newest_version =
            if request.online.is_some() { published::newest(&self.folders)? } else { None };

        let is_resumed = is_first
            && request.keeps.is_none()
            && !was_finished
            && (checkpoint.is_some() || !request.peer_runs.is_empty());
        let restarts = self.hold.record.restarts + request.new_restarts + u64::from(is_resumed);
        // A server 0 that has come back learns from the others that the job was running.
        let goes_back = request.goes_back || (is_resumed && !request.peer_runs.is_empty());
        let rollbacks = self.hold.record.rollbacks + u64::from(goes_back);
        // A run keeps its name while any of its processes lives.
        let run = if request.peer_runs.contains(&self.hold.record.run) {
            self.hold.record.run
        } else {
            self.config.run
        };
        let last_name = checkpoint
            .iter()
            .map(|(chain, _)| &chain.newest)
            .chain(damaged.iter().map(|(name, _)| name));
        let last_named = last_name.filter_map(|name| generation_of(name)).max();
        let generation = self.hold.record.generation.max(last_named.unwrap_or(0)) + 1;
        self.hold.write(Record { run, generation, restarts, rollbacks })?;
        self.begin_generation()?;
        Ok(Opened {
            ticket: request.ticket,
            run,
            generation,
            probe: self.config.incarnation,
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

    fn report_warm_start(&self, start: &WarmStart) -> Result<(String, u64), Failure> {
        let saved = WarmStart::open(&start.folder)?;
        let (_, report) =
            start.select(saved.manifest(), &self.config.tables, &self.config.parameters)?;
        let json = serde_json::to_vec_pretty(&report).map_err(Failure::other)?;
        write(&self.folders.entry(WARM_START), &json)?;
        Ok((report.line(), crate::saved_steps(&saved.manifest().attachment)))
    }

    fn set_aside_damaged(&self, names: &[String]) -> Result<(), Failure> {
        names.iter().try_for_each(|name| {
            self.hold.check()?;
            move_to(&self.folders.checkpoint(name)?, &self.folders.entry("damaged").join(name))
        })
    }

    /// From here on an earlier summary no longer describes the output.
    fn begin_training(&self, job_file: &str) -> Result<(), Failure> {
        self.hold.check()?;
        move_to(&self.folders.entry(SUMMARY), &self.folders.partial("old-summary")?)?;
        if job_file.is_empty() {
            return Ok(());
        }
        write(&self.folders.entry("job.toml"), job_file.as_bytes())
    }

    fn complete(
        &mut self,
        name: String,
        target: Target,
        manifest: &Manifest,
        restarts: u64,
    ) -> Result<Outcome, Failure> {
        self.hold.check()?;
        if restarts != self.hold.record.restarts {
            self.hold.write(Record { restarts, ..self.hold.record })?;
        }
        // A run that resumes from this save will not record its lines again.
        self.records.flush();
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
                self.mirror.iter().try_for_each(Mirror::request)?;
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
        let target =
            if is_model { self.folders.entry("model") } else { self.folders.checkpoint(name)? };
        self.folders.put_in_place(manifest, &partial, &target)?;
        // Only the holder may remove anything.
        self.hold.check()?;
        self.folders.sweep(Some(name))?;
        let policy = self.config.checkpoints;
        checkpoints::prune(&self.folders, policy.keep, policy.keep_days)?;
        checkpoints::write_donefile(&self.folders)?;
        Ok(true)
    }

    fn finish(&mut self, summary: &str, has_model: bool) -> Result<(), Failure> {
        self.hold.check()?;
        let model = self.folders.entry("model");
        if has_model && !exists(&model)? {
            return Err(Failure::usage(format!(
                "{} has gone, and no checkpoint holds its epoch's weights; put it back and run again, or {START_ANEW}",
                model.display()
            )));
        }
        self.mirror.take().map_or(Ok(()), Mirror::finish)?;
        // No sooner: a slow server may yet look for the probe of a coordinator that has gone.
        self.folders.remove_probes();
        self.records.flush();
        write(&self.folders.entry(SUMMARY), format!("{summary}\n").as_bytes())
    }

    fn set_earlier_run_aside(&mut self) -> Result<(), Failure> {
        (self.hold.record.restarts, self.hold.record.rollbacks) = (0, 0);
        let mut present = Vec::new();
        for name in RESULTS {
            present.extend(exists(&self.folders.entry(name))?.then_some(name));
        }
        // Lest a later sweep take an unfinished model of the earlier run for this one's.
        self.folders.sweep(None)?;
        if present.is_empty() {
            return Ok(());
        }
        let aside = self.folders.unused_earlier()?;
        tracing::info!("moving the earlier run to {}", aside.display());
        present.iter().try_for_each(|name| move_to(&self.folders.entry(name), &aside.join(name)))
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        if self.hold.record.generation > 0 && self.hold.check().is_ok() {
            self.records.flush();
            self.folders.sweep(None).unwrap_or_else(|why| tracing::warn!("{why}"));
        }
    }
}
