//! Feed and fetch: runs the model on batches that the worker's own program makes.

use std::sync::Arc;

use oarlock_compute::Scope;
use oarlock_graph::{Builder, Layout, Mode, Program, Programs, Var, trainer_programs};
use oarlock_metrics::TrainReport;
use oarlock_trainer::{FedOutcome, Observer, Work};
use oarlock_wire::proto::Pass;

use super::{Course, Fleet, Settings, TrainOptions};
use crate::data::{Batch, Dataset};
use crate::{Error, Result};

/// A program over a job's weights, and the variables that [`Fleet::run`] gives back.
#[derive(Clone)]
pub struct Step {
    /// Gives the variables and changes nothing.
    reading: Arc<Work>,
    training: Option<Arc<Work>>,
    fetches: usize,
    incarnation: u64,
}

impl Fleet {
    /// `model` is another build of the one that `minimize` was given. The values are those from
    /// before the batch's update.
    pub fn training_step(&self, model: Builder, loss: Var, fetch: &[Var]) -> Result<Step> {
        let program = self.program()?;
        let (programs, fetch) =
            program.origin.training_step(model, loss, fetch, &program.training)?;
        if !self.role.heter_stages().is_empty() {
            return Err(Error::usage(
                "heter workers take no fed batches; use `train_from_dataset`",
            ));
        }
        let work = |layout| {
            let Programs { main, startup } = trainer_programs(&programs, layout)?.programs;
            self.fed_work(main, Scope::start(&startup).map_err(Error::other)?, &fetch)
        };
        let reading = work(Layout { mode: Mode::Sync, ..program.layout })?;
        Ok(Step { training: Some(work(program.layout)?), ..self.step(reading, &fetch) })
    }

    /// `model` is any that reads some of the job's weights, under their names. Fetching a
    /// parameter gives its values.
    pub fn inference_step(&self, model: Builder, fetch: &[Var]) -> Result<Step> {
        let (program, fetch) =
            self.program()?.origin.inference_step(model, fetch, self.first_servers)?;
        let scope = Scope::for_inference(&program, &self.program()?.origin.main.tables());
        Ok(self.step(self.fed_work(program, scope, &fetch)?, &fetch))
    }

    /// Runs `step` on one batch, and gives each fetched variable's values.
    ///
    /// Any worker may run an inference step, which sees the servers' weights. Training steps feed
    /// a lane that is this worker's own, until its next collective call; between two such calls
    /// all workers must run at least one, if only of no rows, or none may.
    ///
    /// A restarted worker feeds the same batches again. Those that were trained change nothing,
    /// and their values come from the present weights.
    pub fn run(&mut self, step: &Step, batch: Batch) -> Result<Vec<Vec<f32>>> {
        self.trainer()?;
        if step.incarnation != self.incarnation {
            return Err(Error::usage("this step was made by another `Fleet`"));
        }
        self.check_not_online()?;
        let arranged = || batch.arrange(step.reading.inputs());
        if let Some(work) = &step.training {
            let batch = arranged()?;
            work.set_rate_factor(self.rate_factor);
            match self.feed(work, batch).map_err(|error| self.fail(error))? {
                FedOutcome::Trained(fetched) => return Ok(fetched),
                FedOutcome::TrainedBefore if step.fetches == 0 => return Ok(Vec::new()),
                FedOutcome::TrainedBefore => {}
            }
        }
        let found = self.trainer()?.look_up(&step.reading, arranged()?);
        Ok(found.map_err(|failure| self.fail(failure.into()))??)
    }

    /// Multiplies the learning rates from now on, for a stand-alone program with a schedule of its own.
    #[doc(hidden)]
    pub fn set_rate_factor(&mut self, factor: f32) -> Result<()> {
        if self.network.is_some() || !(factor >= 0.0 && factor.is_finite()) {
            return Err(Error::usage(format!(
                "the learning rate cannot be set to {factor} times its first; it must be finite and 0 or more, and in a cluster the servers step it"
            )));
        }
        self.rate_factor = Some(factor);
        Ok(())
    }

    /// [`train_epoch`](Self::train_epoch) with another build of the model. The threads that train
    /// show `observe` each of this worker's batches, with the values of `fetch`.
    #[doc(hidden)]
    pub fn train_observed(
        &mut self,
        (dataset, options, epoch): (&Dataset, &TrainOptions, u32),
        (model, loss, fetch): (Builder, Var, &[Var]),
        observe: impl Fn(&dyn Fn() -> Batch, usize, Vec<Vec<f32>>) -> Result<()> + Send + Sync + 'static,
    ) -> Result<TrainReport> {
        let program = self.program()?;
        let (programs, fetch) =
            program.origin.training_step(model, loss, fetch, &program.training)?;
        let rows = dataset.rows.clone();
        let observer: Observer = Arc::new(move |batch, fetched| {
            let named = || Batch::of(&rows, batch.clone());
            observe(&named, batch.rows, fetched).map_err(|error| error.to_failure())
        });
        let observed = Some((Arc::new(programs), fetch, observer));
        self.train(dataset, options, Course { observed, ..Course::of_epoch(epoch)? })
    }

    fn feed(&mut self, work: &Arc<Work>, batch: oarlock_data::Batch) -> Result<FedOutcome> {
        if !self.trainer()?.is_feeding() {
            let mut settings = Settings::default();
            settings.fix("the batches", format!("fed by {} workers", self.worker_num()));
            let pass = Pass {
                is_fed: true,
                lanes: self.worker_num() as u32,
                ..self.pass_without_files(settings)?
            };
            self.trainer()?.begin_feeding(pass, work);
        }
        Ok(self.trainer()?.feed(work, batch)?)
    }

    pub(super) fn pass_without_files(&self, mut settings: Settings) -> Result<Pass> {
        self.add_settings(&mut settings)?;
        let Settings { fixed, adjustable } = settings;
        Ok(Pass { trains: true, epochs: 1, lanes: 1, fixed, adjustable, ..Pass::default() })
    }

    fn step(&self, reading: Arc<Work>, fetch: &[String]) -> Step {
        Step { reading, training: None, fetches: fetch.len(), incarnation: self.incarnation }
    }

    fn fed_work(&self, main: Program, scope: Scope, fetch: &[String]) -> Result<Arc<Work>> {
        let program = self.program()?;
        let device = if main.loss.is_some() { self.training_device() } else { self.device() }?;
        let work =
            Work::fed(main, scope, self.first_servers, fetch.into(), program.half_precision)?;
        Ok(work.on(&device)?.into())
    }
}
