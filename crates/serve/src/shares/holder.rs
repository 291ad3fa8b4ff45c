//! `serve --share`: holds one share of each version that a front asks for.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use oarlock_storage::saved::{Mapped, Rows, Saved, SavedError, Share, is_plain};
use oarlock_wire::Failure;
use parking_lot::Mutex;

use super::{Ask, Readiness, VersionId, Wanted};
use crate::folder::expect_models;
use crate::reply::{self, Refusal, Reply};

/// A front asks for its version twice a second. After this long, one is no longer in use.
const UNUSED_AFTER: Duration = Duration::from_secs(5);
const MOST_VERSIONS: usize = 8;
const MOST_ANSWER_FLOATS: usize = 1 << 26;
const BINARY: &str = "application/octet-stream";

pub(crate) struct Holder {
    folder: PathBuf,
    share: Share,
    /// In the order that they were first asked for.
    versions: Mutex<Vec<Held>>,
    loader: SyncSender<()>,
}

struct Held {
    id: VersionId,
    /// `None` until it has been loaded. A failure is kept a while, and the load then tried again.
    rows: Option<Result<Arc<Mapped>, String>>,
    used_at: Instant,
}

impl Holder {
    /// Begins to load the newest version, which a front is likely to want.
    pub fn start(folder: &Path, share: Share) -> Result<Arc<Self>, Failure> {
        expect_models(folder)?;
        let (loader, inbox) = sync_channel(1);
        let holder =
            Arc::new(Self { folder: folder.into(), share, versions: Mutex::default(), loader });
        if let Ok(saved) = Saved::newest_in(folder).and_then(|newest| Saved::open(&newest)) {
            holder.rows_of(&VersionId::of(&saved)).ok();
        }
        let (thread, own) = (std::thread::Builder::new().name("loader".into()), holder.clone());
        thread.spawn(move || own.run(&inbox)).map_err(Failure::other)?;
        Ok(holder)
    }

    pub fn is_ready(&self) -> bool {
        self.newest().is_some()
    }

    pub fn answer(&self, body: &[u8]) -> Result<Reply, Refusal> {
        let mistake = |problem: &str| Refusal::new(StatusCode::BAD_REQUEST, problem);
        let (line, keys) =
            body.split_at(body.iter().position(|&it| it == b'\n').map_or(0, |at| at + 1));
        let Ask { version, wanted } = serde_json::from_slice(line).map_err(|_| {
            mistake("this route is for `oarlock serve --holders`, of the same release")
        })?;
        let rows = self.rows_of(&version).map_err(|why| Refusal::new(StatusCode::CONFLICT, why))?;
        let (Wanted::Rows(table) | Wanted::Presence(table)) = wanted else {
            return Ok(reply::ok(&Readiness { share: self.share, is_ready: rows.is_some() }));
        };
        let loading =
            || Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "it is loading that version");
        let rows = rows.ok_or_else(loading)?;
        let keys = Vec::from_iter(keys.as_chunks().0.iter().copied().map(u64::from_le_bytes));
        let floats =
            rows.dim(table).map(|dim| dim * keys.len()).filter(|&it| it <= MOST_ANSWER_FLOATS);
        let floats = floats.ok_or_else(|| mistake("the table is unknown, or the keys too many"))?;
        if !keys.iter().all(|&key| self.share.has(key)) {
            return Err(mistake(&format!("it holds only share {}", self.share)));
        }
        let answer = if let Wanted::Presence(_) = wanted {
            rows.has(table, &keys).map(|has| has.into_iter().map(u8::from).collect())
        } else {
            let mut out = vec![0.0; floats];
            rows.pull(table, &keys, &mut out).map(|()| bytemuck::cast_slice(&out).to_vec())
        };
        let damaged = |damage| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, damage);
        Ok(reply::of_type(BINARY, answer.map_err(damaged)?))
    }

    /// `None` while it is being loaded.
    fn rows_of(&self, id: &VersionId) -> Result<Option<Arc<Mapped>>, String> {
        let (mut versions, now) = (self.versions.lock(), Instant::now());
        if let Some(held) = versions.iter_mut().find(|held| held.id == *id) {
            let rows = held.rows.clone().transpose()?;
            held.used_at = now;
            return Ok(rows);
        }
        if !id.name.as_deref().is_none_or(is_plain) {
            return Err("that is not the name of a version".into());
        }
        if versions.len() == MOST_VERSIONS {
            let least_used = (0..versions.len()).min_by_key(|&at| versions[at].used_at);
            versions.remove(least_used.unwrap_or(0));
        }
        versions.push(Held { id: id.clone(), rows: None, used_at: now });
        self.loader.try_send(()).ok();
        Ok(None)
    }

    fn run(&self, inbox: &Receiver<()>) {
        while inbox.recv_timeout(Duration::from_secs(1)) != Err(RecvTimeoutError::Disconnected) {
            let next =
                || self.versions.lock().iter().find(|it| it.rows.is_none()).map(|it| it.id.clone());
            while let Some(id) = next() {
                let rows = self.load(&id).map_err(|why| why.to_string());
                match &rows {
                    Ok(_) => tracing::info!("holding share {} of {id}", self.share),
                    Err(why) => tracing::warn!("cannot hold {id}: {why}"),
                }
                let mut versions = self.versions.lock();
                if let Some(held) = versions.iter_mut().find(|held| held.id == id) {
                    (held.rows, held.used_at) = (Some(rows), Instant::now());
                }
            }
            // The one that was used last stays, for a front that comes back.
            let mut versions = self.versions.lock();
            let loaded = versions.iter().filter(|it| matches!(it.rows, Some(Ok(_))));
            let last = loaded.map(|it| it.used_at).max();
            let is_unused = |it: &mut Held| {
                it.rows.is_some() && Some(it.used_at) != last && it.used_at.elapsed() > UNUSED_AFTER
            };
            let unused = Vec::from_iter(versions.extract_if(.., is_unused));
            // No request waits while they are freed.
            drop((versions, unused));
        }
    }

    fn load(&self, id: &VersionId) -> Result<Arc<Mapped>, SavedError> {
        let saved = Saved::open(&self.folder_of(id.name.as_deref()))?;
        if saved.fingerprint() != id.fingerprint {
            let difference = "the front has other weights; give both the same folder".into();
            return Err(SavedError::OtherModel { path: saved.folder().into(), difference });
        }
        let rows = Mapped::open_share(&saved, self.newest().as_deref(), Some(self.share))?;
        rows.verify().map(|()| rows.into())
    }

    fn folder_of(&self, name: Option<&str>) -> PathBuf {
        let version = name.map(|name| self.folder.join(name)).filter(|it| Saved::is_begun_in(it));
        version.unwrap_or_else(|| Saved::within(&self.folder))
    }

    fn newest(&self) -> Option<Arc<Mapped>> {
        self.versions.lock().iter().rev().find_map(|held| held.rows.clone()?.ok())
    }
}
