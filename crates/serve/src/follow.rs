//! Keeps the newest whole version of a folder loaded.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use oarlock_storage::failure;
use oarlock_storage::saved::{Manifest, Saved, SavedError, Versions};
use oarlock_storage::store::{self, Stat};
use oarlock_trainer::Predictor;
use oarlock_wire::Failure;
use parking_lot::RwLock;

use crate::folder::expect_models;
use crate::pace::Pace;
use crate::shares::{Holders, VersionId, is_unreachable};

const POLL: Duration = Duration::from_millis(200);
const KEEP_EVERY: Duration = Duration::from_millis(500);
/// Each look takes several requests, which are paid for.
const S3_POLL: Duration = Duration::from_secs(2);
/// A version that failed may only be half copied, so it is tried again, less and less often.
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(60);

/// What is being served, or why nothing is.
pub(crate) type Current = Arc<RwLock<Result<Arc<Version>, String>>>;

pub(crate) struct Version {
    pub name: String,
    pub predictor: Predictor,
    /// On a front, since when and why the holders have been unable to give its rows.
    pub outage: RwLock<Option<(Instant, String)>>,
    /// None on a front, whose requests wait for the network's threads.
    pub pace: Option<Arc<Pace>>,
    id: VersionId,
    source: Source,
}

/// A version's folder as it was at one moment.
#[derive(Clone, PartialEq)]
struct Source {
    folder: PathBuf,
    manifest: Option<Stat>,
}

pub(crate) struct Follower {
    folder: PathBuf,
    current: Current,
    holders: Option<Arc<Holders>>,
    /// The newest version when it failed, with the time of its next try and the pause before that.
    failed: Option<(Source, Instant, Duration)>,
    /// What has been logged since all was last well.
    warnings: Vec<String>,
}

fn keep(holders: &Holders, current: &Current) {
    loop {
        thread::sleep(KEEP_EVERY);
        let served = current.read().clone();
        served.iter().for_each(|it| {
            let (why, mut outage) = (holders.keep(&it.id).err(), it.outage.write());
            let since = outage.take().map_or_else(Instant::now, |(since, _)| since);
            *outage = why.map(|why| (since, why));
        });
    }
}

impl Follower {
    /// Opens the newest version that it can, without waiting for its rows to be checked. A
    /// `published` folder may still be empty, or absent.
    pub fn start(folder: &Path, holders: Option<Arc<Holders>>) -> Result<Current, Failure> {
        expect_models(folder)?;
        let waiting = format!("nothing has been published in {} yet", folder.display());
        let current = Current::new(RwLock::new(Err(waiting.clone())));
        let (folder, warnings) = (folder.to_owned(), Vec::new());
        let mut follower =
            Self { folder, current: current.clone(), holders, failed: None, warnings };
        let folders = follower.folders().map_err(failure)?;
        if folders.is_empty() {
            tracing::warn!("{waiting}; /readyz fails until something is");
        }
        if let Some(holders) = follower.holders.clone() {
            // Holders may start after their front, and take long to load.
            let (thread, current) = (thread::Builder::new().name("keeper".into()), current.clone());
            *current.write() =
                Err(if folders.is_empty() { waiting } else { "the holders are loading".into() });
            thread.spawn(move || keep(&holders, &current)).map_err(Failure::other)?;
        } else if let Err(damage) = follower.load_newest(&folders, false) {
            if current.read().is_err() {
                return Err(Failure::other(damage));
            }
            follower.warn(&damage);
        }
        let thread = thread::Builder::new().name("follower".into());
        thread.spawn(|| follower.run()).map_err(Failure::other)?;
        Ok(current)
    }

    fn run(mut self) {
        if let Some(Err(damage)) = self.served().map(|first| first.predictor.weights().verify()) {
            self.warn_with(format!("{damage}; it is no longer served"));
            *self.current.write() = Err(damage.to_string());
        }
        loop {
            // Held a little longer, so that no request is the one to free a replaced version.
            let _served = self.served();
            if let Err(problem) = self.refresh() {
                self.warn(&problem);
            }
            thread::sleep(if store::is_s3(&self.folder) { S3_POLL } else { POLL });
        }
    }

    fn refresh(&mut self) -> Result<(), SavedError> {
        let folders = self.folders()?;
        let Some(newest) = folders.first().map(|folder| Source::of(folder)) else {
            if let Some(served) = self.served() {
                let folder = self.folder.display();
                self.warn_with(format!("{folder} holds no model now; serving {}", served.name));
            }
            return Ok(());
        };
        let pause = match &self.failed {
            Some((source, due, _)) if *source == newest && Instant::now() < *due => return Ok(()),
            Some((source, _, pause)) if *source == newest => MAX_RETRY_PAUSE.min(2 * *pause),
            _ => POLL,
        };
        let outcome = self.load_newest(&folders, true);
        // Holders that are away may be back at any moment.
        let is_damaged = outcome.as_ref().is_err_and(|it| !is_unreachable(it));
        self.failed = is_damaged.then(|| (newest, Instant::now() + pause, pause));
        outcome.map(|()| self.warnings.clear())
    }

    /// Newest first.
    fn folders(&self) -> Result<Vec<PathBuf>, SavedError> {
        let versions = Versions::read(&self.folder)?.versions;
        let only = Saved::within(&self.folder);
        if versions.is_empty() && Saved::is_begun_in(&only) {
            return Ok(vec![only]);
        }
        Ok(versions.iter().rev().map(|version| self.folder.join(&version.name)).collect())
    }

    /// Goes back from the newest until a version loads, or is the one being served. The error is
    /// the newest's.
    fn load_newest(&self, folders: &[PathBuf], verifies: bool) -> Result<(), SavedError> {
        let (served, mut first_damage, mut culprit) = (self.served(), None, None);
        // However its own files fare, what is loaded is better than anything older.
        let place = |served: &Arc<Version>| {
            folders.iter().position(|folder| *folder == served.source.folder)
        };
        let newer = served.as_ref().and_then(place).map_or(folders, |at| &folders[..=at]);
        for (at, folder) in newer.iter().enumerate() {
            let source = Source::of(folder);
            if served.as_ref().is_some_and(|served| served.source == source) {
                break;
            }
            // All deltas after a damaged folder would fail alike.
            if culprit.is_some_and(|culprit| at <= culprit) {
                continue;
            }
            match Version::load(source, served.as_deref(), self.holders.as_ref(), verifies) {
                Ok(version) => {
                    let name = version.name.clone();
                    *self.current.write() = Ok(version.into());
                    tracing::info!("serving {name}");
                    break;
                }
                Err(outage) if is_unreachable(&outage) => {
                    served.is_none().then(|| *self.current.write() = Err(outage.to_string()));
                    return Err(outage);
                }
                Err(damage) => {
                    culprit = folders.iter().position(|folder| damage.concerns(folder));
                    first_damage.get_or_insert(damage);
                }
            }
        }
        first_damage.map_or(Ok(()), Err)
    }

    fn served(&self) -> Option<Arc<Version>> {
        self.current.read().clone().ok()
    }

    fn warn(&mut self, problem: &SavedError) {
        let served = self.served().map_or("nothing".into(), |served| served.name.clone());
        self.warn_with(format!("{problem}; serving {served} until there is a whole newer version"));
    }

    fn warn_with(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            tracing::warn!("{warning}");
            self.warnings.truncate(1);
            self.warnings.insert(0, warning);
        }
    }
}

impl Source {
    fn of(folder: &Path) -> Self {
        let manifest = store::of(folder).stat(&Manifest::path_in(folder)).ok().flatten();
        Self { folder: folder.to_owned(), manifest }
    }
}

impl Version {
    fn load(
        source: Source,
        earlier: Option<&Self>,
        holders: Option<&Arc<Holders>>,
        verifies: bool,
    ) -> Result<Self, SavedError> {
        let saved = Saved::open(&source.folder)?;
        let rows = holders.map(|holders| holders.prepare(&saved)).transpose()?;
        let predictor = Predictor::load(&saved, earlier.map(|earlier| &earlier.predictor), rows)?;
        if verifies {
            predictor.weights().verify()?;
        }
        predictor.items().iter().for_each(|items| items.vectors.prepare());
        let id = VersionId::of(&saved);
        let pace = holders.is_none().then(Arc::default);
        Ok(Self { name: id.to_string(), predictor, outage: RwLock::default(), pace, id, source })
    }
}
