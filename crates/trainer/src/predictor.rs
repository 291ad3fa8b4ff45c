//! Runs a saved model's inference program in this process, with no server.

use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread;

use oarlock_compute::{Communicator, ComputeError, Device, Executor, Scope, Target};
use oarlock_data::{Batch, Cursor, Dataset, Features, JsonReader, LanePlan, LaneReader};
use oarlock_graph::{ITEM_TABLE, Program, Rule, VarKind};
use oarlock_metrics::Scored;
use oarlock_storage::saved::{Manifest, Mapped, Rows, Saved, SavedError, Share};
use oarlock_table::KeyIndex;
use oarlock_wire::Failure;
use oarlock_wire::tensor::from_bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::coverage::{Coverage, Watch};
use crate::items::{Items, MAX_TOP};
use crate::prepared::{Fed, Prepared};
use crate::scoring;
use crate::work::{Reading, Work, data_failure};

const BATCH_SIZE: usize = 512;
/// One thread parses for about this many.
const MAX_THREADS: usize = 8;
const IN_ORDER: Reading =
    Reading { batch_size: BATCH_SIZE, seed: 0, shuffle: false, skip_bad_rows: false };

/// What a model's manifest holds beside the weights. Part of the saved format.
#[derive(Serialize, Deserialize)]
pub struct Attachment {
    pub program: Program,
    pub features: Features,
}

impl Attachment {
    /// Whether the features give the program its inputs.
    pub fn check(&self, tables: &[(String, usize)]) -> Result<(), Failure> {
        let json = JsonReader::new(&self.features).map_err(Failure::usage)?;
        let scope = Scope::for_inference(&self.program, tables);
        Work::new(self.program.clone(), scope, 1, json.dataset().clone(), IN_ORDER, false).map(drop)
    }
}

/// Any number of threads may predict with one at once.
pub struct Predictor {
    features: Features,
    weights: Arc<Mapped>,
    /// Those of `weights`, or of other processes.
    rows: Arc<dyn Rows>,
    /// Of a retrieval model.
    items: Option<Items>,
    json: JsonReader,
    work: Work,
    /// As many as have ever been in use at once.
    idle: Mutex<Vec<Workspace>>,
    requests: Mutex<Watch>,
}

#[derive(Debug, thiserror::Error)]
pub enum PredictError {
    /// The sender's mistake.
    #[error("{0}")]
    Request(String),
    #[error(transparent)]
    Weights(#[from] SavedError),
    #[error(transparent)]
    Compute(#[from] ComputeError),
}

/// One output's values for all the rows of a request.
pub struct Scores<'a> {
    pub name: &'a str,
    /// Values in a row.
    pub width: usize,
    pub values: Vec<f32>,
}

/// Has prediction take only some of the rows, shuffled, and give them one another's values in a column.
#[derive(Clone, Copy)]
pub struct Permutation<'a> {
    pub rows: usize,
    pub column: Option<&'a str>,
}

struct Workspace {
    executor: Executor,
    prepared: Prepared,
    index: KeyIndex,
    has_weights: bool,
}

type Helper = (mpsc::Sender<Workspace>, mpsc::Receiver<Result<Workspace, PredictError>>);

fn panicked() -> Failure {
    Failure::other("internal error: a compute thread panicked")
}

impl Predictor {
    /// Opens and verifies a model, or the newest version in a `published` folder.
    pub fn open(folder: &Path) -> Result<(Saved, Self), Failure> {
        let folder = Saved::newest_in(folder).map_err(oarlock_storage::failure)?;
        Self::expect_model(&folder)?;
        let saved = Saved::open(&folder).map_err(Failure::other)?;
        let predictor = Self::load(&saved, None, None).map_err(Failure::other)?;
        predictor.weights.verify().map_err(Failure::other)?;
        Ok((saved, predictor))
    }

    /// Fails if the folder is something else than a model, whole or damaged.
    pub fn expect_model(folder: &Path) -> Result<(), Failure> {
        let has = |name| oarlock_storage::exists(&folder.join(name)) == Ok(true);
        let what = match Manifest::read(folder) {
            Ok(manifest) if manifest.attachment.get("program").is_some() => return Ok(()),
            Ok(manifest) if manifest.attachment.is_null() => {
                "holds only tables and weights, for `init_from`"
            }
            Ok(_) => "is a checkpoint",
            Err(_) if Saved::is_begun_in(folder) => return Ok(()),
            Err(_) if ["model", "published"].into_iter().any(has) => "is a job's output",
            Err(_) => "holds no model",
        };
        Err(Failure::usage(format!(
            "{} {what}; give the `model` folder in a job's `output`, or its `published` folder",
            folder.display()
        )))
    }

    /// Leaves the rows on disk and unchecked until they are used. What `saved` shares with
    /// `earlier` is not read again. With `rows`, it reads none of its own.
    pub fn load(
        saved: &Saved,
        earlier: Option<&Self>,
        rows: Option<Arc<dyn Rows>>,
    ) -> Result<Self, SavedError> {
        let (folder, manifest) = (saved.folder(), saved.manifest());
        let Attachment { program, features } = Attachment::deserialize(&manifest.attachment)
            .map_err(|error| SavedError::damaged(folder, error))?;
        let declared =
            program.vars_of(VarKind::Parameter).map(|(name, def)| (name, def.shape.width()));
        if !declared.eq(manifest.parameters.iter().map(|info| (&info.name, info.len))) {
            return Err(SavedError::damaged(
                folder,
                "its program and its weights are of different models",
            ));
        }
        let json =
            JsonReader::new(&features).map_err(|error| SavedError::damaged(folder, error))?;
        let tables =
            Vec::from_iter(manifest.tables.iter().map(|info| (info.name.clone(), info.dim)));
        let scope = Scope::for_inference(&program, &tables);
        let work = Work::new(program, scope, 1, json.dataset().clone(), IN_ORDER, false)
            .map_err(|error| SavedError::damaged(folder, error))?;
        let share = rows.is_none().then_some(Share::WHOLE);
        let weights = Arc::new(Mapped::open_share(saved, earlier.map(Self::weights), share)?);
        let rows = rows.unwrap_or_else(|| weights.clone());
        let table = tables.iter().position(|(name, _)| name == ITEM_TABLE);
        let items = table.map(|table| {
            Items::new(&features, tables[table].1, |keys| {
                let mut vectors = vec![0.0; keys.len() * tables[table].1];
                rows.pull(table, keys, &mut vectors).map(|()| vectors)
            })
        });
        Ok(Self {
            items: items.transpose()?.flatten(),
            requests: Mutex::new(Watch::new(Coverage::new(&work, &features))),
            features,
            weights,
            rows,
            json,
            work,
            idle: Mutex::default(),
        })
    }

    /// Moves it from the CPU to `device`, before any prediction.
    pub fn on(self, device: &Device) -> Result<Self, Failure> {
        Ok(Self { work: self.work.on(device)?, ..self })
    }

    pub fn program(&self) -> &Program {
        &self.work.plan.program
    }

    pub fn features(&self) -> &Features {
        &self.features
    }

    /// The columns or slots that the model reads.
    pub fn columns(&self) -> Vec<String> {
        self.json.columns()
    }

    pub fn weights(&self) -> &Mapped {
        &self.weights
    }

    /// The error is for whoever wants them of another kind of model.
    pub fn items(&self) -> Result<&Items, &'static str> {
        self.items.as_ref().ok_or("the model has no items; train it with data.task = \"retrieval\"")
    }

    /// Likewise, to recommend so many.
    pub fn items_for(&self, top: usize) -> Result<&Items, String> {
        if !(1..=MAX_TOP).contains(&top) {
            return Err(format!("`top` is {top}; it must be from 1 to {MAX_TOP}"));
        }
        Ok(self.items()?)
    }

    /// Of the latest requests.
    pub fn coverage(&self) -> Coverage {
        self.requests.lock().latest()
    }

    /// Gives `visit` each batch with its outputs, in the order of the rows. The data set must have
    /// been opened with this model's features.
    pub fn predict<E: From<Failure>>(
        &self,
        dataset: Arc<Dataset>,
        permutation: Option<Permutation>,
        mut visit: impl FnMut(&Batch, &[Scored]) -> Result<(), E>,
    ) -> Result<Coverage, E> {
        let mut coverage = Coverage::new(&self.work, &self.features);
        let Reading { batch_size, seed, skip_bad_rows, .. } = IN_ORDER;
        let (shuffle, most) = (permutation.is_some(), permutation.map_or(usize::MAX, |it| it.rows));
        let plan = LanePlan { lane: 0, lanes: 1, batch_size, seed, shuffle, skip_bad_rows };
        let mut reader = LaneReader::new(dataset, plan, Cursor::default());
        let threads = thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
        thread::scope(|scope| {
            let helpers =
                (0..threads).map(|_| self.start_helper(scope)).collect::<Result<Vec<_>, _>>()?;
            // This thread reads and visits, and batch after batch goes to the next helper.
            let (mut read, mut visited, mut end, mut spare) = (0, 0, None, Vec::new());
            loop {
                if end.is_none() && read < visited + 2 * threads {
                    let mut space = spare.pop().unwrap_or_else(|| self.workspace());
                    match reader.read(&mut space.prepared.batch).map_err(data_failure) {
                        Ok(()) if space.prepared.batch.rows > 0 && read * batch_size < most => {
                            if let Some(column) = permutation.and_then(|it| it.column) {
                                self.features.permute(&mut space.prepared.batch, column);
                            }
                            helpers[read % threads].0.send(space).map_err(|_| panicked())?;
                            read += 1;
                        }
                        ended => end = Some(ended),
                    }
                } else if visited < read {
                    let space = helpers[visited % threads]
                        .1
                        .recv()
                        .map_err(|_| panicked())?
                        .map_err(Failure::other)?;
                    let feed = Fed(&self.work, &space.prepared);
                    let groups = scoring::groups(&feed);
                    visit(
                        &space.prepared.batch,
                        &Vec::from_iter(scoring::outputs(&space.executor, &feed, &groups)),
                    )?;
                    coverage.add(&space.prepared.batch, &*self.rows).map_err(Failure::other)?;
                    visited += 1;
                    spare.push(space);
                } else {
                    return Ok(end.unwrap_or(Ok(())).map(|()| coverage)?);
                }
            }
        })
    }

    /// A thread that computes the batches that it is sent, in turn.
    fn start_helper<'s>(&'s self, scope: &'s thread::Scope<'s, '_>) -> Result<Helper, Failure> {
        let ((batches, inbox), (outbox, results)) = (mpsc::channel::<Workspace>(), mpsc::channel());
        let compute = move || {
            inbox.into_iter().try_for_each(|mut space| {
                space.prepared.number_keys(&self.work, None, &mut space.index);
                outbox.send(self.run(&mut space).map(|()| space)).ok()
            })
        };
        thread::Builder::new()
            .name("predict".into())
            .spawn_scoped(scope, compute)
            .map_err(Failure::other)?;
        Ok((batches, results))
    }

    /// Scores the rows of `{"rows": [...], "context": {...}}`.
    pub fn predict_json(&self, body: &[u8]) -> Result<Vec<Scores<'_>>, PredictError> {
        self.score_request(body, |_| {})
    }

    pub(crate) fn score_request(
        &self,
        body: &[u8],
        mut visit: impl FnMut(&Batch),
    ) -> Result<Vec<Scores<'_>>, PredictError> {
        let mut request = self.json.parse(body).map_err(PredictError::Request)?;
        let mut scores = Vec::from_iter(self.program().outputs.iter().map(|output| Scores {
            name: &output.name,
            width: self.program().var(&output.var).map_or(1, |def| def.shape.width()),
            values: Vec::new(),
        }));
        let idle = self.idle.lock().pop();
        let mut space = idle.unwrap_or_else(|| self.workspace());
        let (mut start, mut step) = (0, BATCH_SIZE);
        while start < request.rows() {
            let rows = start..request.rows().min(start + step);
            (self.json.read(&mut request, rows.clone(), &mut space.prepared.batch))
                .map_err(PredictError::Request)?;
            space.prepared.number_keys(&self.work, None, &mut space.index);
            match self.run(&mut space) {
                Ok(()) => start = rows.end,
                // Row by row from here, to find the one to blame.
                Err(PredictError::Compute(ComputeError::NotFinite { .. })) if rows.len() > 1 => {
                    step = 1;
                    continue;
                }
                Err(PredictError::Compute(ComputeError::NotFinite { op, advice })) => {
                    let advice = Some(&*advice).filter(|advice| advice.starts_with("the input"));
                    let advice = advice.unwrap_or("keep them in the range of the training data");
                    return Err(PredictError::Request(format!(
                        "row {start}: its values make `{op}` give a number that is not finite; {advice}"
                    )));
                }
                Err(other) => return Err(other),
            }
            visit(&space.prepared.batch);
            // A request never waits for another's turn at this.
            if let Some(mut watch) = self.requests.try_lock()
                && watch.wants_next()
            {
                watch.add(&space.prepared.batch, &*self.rows, &self.features)?;
            }
            let feed = Fed(&self.work, &space.prepared);
            for (scores, run) in
                scores.iter_mut().zip(scoring::outputs(&space.executor, &feed, &[]))
            {
                scores.values.extend(run.predictions);
            }
        }
        self.idle.lock().push(space);
        Ok(scores)
    }

    fn workspace(&self) -> Workspace {
        let (executor, prepared) = (Executor::new(self.work.plan.clone()), Prepared::default());
        Workspace { executor, prepared, index: KeyIndex::default(), has_weights: false }
    }

    fn run(&self, space: &mut Workspace) -> Result<(), PredictError> {
        let Workspace { executor, prepared, has_weights, .. } = space;
        let feed = &Fed(&self.work, prepared);
        let mut source = FromFiles {
            weights: &self.weights,
            rows: &*self.rows,
            feed,
            has_weights,
            damage: None,
        };
        let outcome = executor.run(feed, &mut source);
        source.damage.map_or(Ok(()), Err)?;
        Ok(outcome?)
    }
}

struct FromFiles<'a> {
    weights: &'a Mapped,
    rows: &'a dyn Rows,
    feed: &'a Fed<'a>,
    has_weights: &'a mut bool,
    damage: Option<SavedError>,
}

impl Communicator for FromFiles<'_> {
    fn recv(&mut self, weights: &mut [f32]) -> bool {
        let is_first = !std::mem::replace(self.has_weights, true);
        if is_first {
            weights.iter_mut().zip(self.weights.dense()).for_each(|(out, saved)| *out = *saved);
        }
        is_first
    }

    fn pull_sparse(&mut self, table: usize, rows: &mut [f32]) {
        let keys = self.feed.1.keys(self.feed.0, table).keys(0);
        if self.damage.is_none() {
            self.damage = self.rows.pull(table, &from_bytes(&keys).unwrap_or_default(), rows).err();
        }
    }

    // A saved program cannot hold the ops that would call these.
    fn send(&mut self, _: Target, _: &[f32]) {}

    fn update(&mut self, _: Target, _: Rule, _: &[f32]) {}
}
