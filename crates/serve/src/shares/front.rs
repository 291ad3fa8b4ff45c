//! `serve --holders`: gathers a version's rows from the processes that hold them.

use std::error::Error;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use axum::body::Bytes;
use axum::http::header::AUTHORIZATION;
use axum::http::{Request, Uri};
use futures_util::future::{join_all, try_join_all};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use oarlock_storage::saved::{Rows, Saved, SavedError, Share};
use oarlock_wire::Failure;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::{Ask, ROUTE, Readiness, VersionId, Wanted};

/// For a holder's answer while its share has another to try, and for the last one's.
const PATIENCE: Duration = Duration::from_secs(1);
const LAST_PATIENCE: Duration = Duration::from_secs(10);
/// For all holders to load a version, and then for one of each share to.
const LOADING_PATIENCE: Duration = Duration::from_secs(30);
const LOADING_DEADLINE: Duration = Duration::from_secs(3600);
const LOADING_POLL: Duration = Duration::from_millis(20);
/// Of one table, in the requests that go out together.
const FLOATS_AT_ONCE: usize = 1 << 20;
const MOST_ERROR_BYTES: usize = 16 << 10;

pub(crate) struct Holders {
    all: Vec<Remote>,
    client: Client<HttpConnector, Full<Bytes>>,
    token: Option<String>,
    runtime: Handle,
    /// Has a share's holders take turns.
    turn: AtomicUsize,
}

struct Remote {
    address: String,
    uri: Uri,
    state: Mutex<State>,
}

#[derive(Clone, Default)]
struct State {
    /// As it last said.
    share: Option<Share>,
    /// Why its last request failed, if that did.
    trouble: Option<String>,
}

/// The rows of one version.
struct Gathered {
    holders: Arc<Holders>,
    version: VersionId,
    shares: u16,
    dims: Vec<usize>,
}

/// Whether the fault is with the holders, and not with the version.
pub(crate) fn is_unreachable(error: &SavedError) -> bool {
    matches!(error, SavedError::Io { source, .. } if source.kind() == ErrorKind::NotConnected)
}

fn unreachable(version: &VersionId, why: String) -> SavedError {
    let source = io::Error::new(ErrorKind::NotConnected, why);
    SavedError::io("gather the rows of", Path::new(&version.to_string()))(source)
}

impl Holders {
    pub fn new(
        addresses: &[String],
        token: Option<String>,
        runtime: Handle,
    ) -> Result<Self, Failure> {
        let remote = |address: &String| {
            let uri = format!("http://{address}{ROUTE}").parse::<Uri>();
            let uri = uri.map_err(|_| Failure::usage(format!("{address:?} is no HOST:PORT")))?;
            Ok(Remote { address: address.clone(), uri, state: Mutex::default() })
        };
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        Ok(Self {
            all: addresses.iter().map(remote).collect::<Result<_, Failure>>()?,
            client: Client::builder(TokioExecutor::new()).build(connector),
            token,
            runtime,
            turn: AtomicUsize::new(0),
        })
    }

    /// Returns once the holders have the version. It waits for all that are loading it, so that a
    /// share does not lose its second holder at every swap.
    pub fn prepare(self: &Arc<Self>, saved: &Saved) -> Result<Arc<dyn Rows>, SavedError> {
        let (version, start) = (VersionId::of(saved), Instant::now());
        loop {
            let answers = self.ask_all(&version);
            let is_loading = answers.iter().flatten().any(|it| !it.is_ready);
            let patience = match self.count_shares(&answers) {
                Ok(shares) if !is_loading || start.elapsed() > LOADING_PATIENCE => {
                    let dims = saved.manifest().tables.iter().map(|info| info.dim).collect();
                    return Ok(Arc::new(Gathered { holders: self.clone(), version, shares, dims }));
                }
                Err(why) if !is_loading || start.elapsed() > LOADING_DEADLINE => Err(why),
                _ => Ok(LOADING_POLL),
            };
            std::thread::sleep(patience.map_err(|why| unreachable(&version, why))?);
        }
    }

    /// Keeps the holders from dropping the version, and has one that was restarted load it. Says
    /// why it cannot be served now, if it cannot.
    pub fn keep(&self, version: &VersionId) -> Result<(), String> {
        self.count_shares(&self.ask_all(version)).map(drop)
    }

    fn ask_all(&self, version: &VersionId) -> Vec<Option<Readiness>> {
        let body = body_of(version, Wanted::Readiness, &[]);
        let ask = async |remote: &Remote| {
            let answer = self.post(remote, body.clone(), 0, PATIENCE).await;
            let answer = answer.and_then(|it| {
                serde_json::from_slice::<Readiness>(&it).map_err(|_| "it is no holder".into())
            });
            remote.note(answer.as_ref().err().cloned());
            answer.ok().inspect(|it| remote.state.lock().share = Some(it.share))
        };
        self.runtime.block_on(join_all(self.all.iter().map(ask)))
    }

    /// How many there are, if each has a holder that is ready.
    fn count_shares(&self, answers: &[Option<Readiness>]) -> Result<u16, String> {
        let known = || {
            answers.iter().zip(&self.all).filter_map(|(it, remote)| Some((it.as_ref()?, remote)))
        };
        let (first, remote) = known().next().ok_or_else(|| self.troubles("no holder answers"))?;
        let count = first.share.count.max(1);
        if let Some((other, second)) = known().find(|(it, _)| it.share.count != count) {
            let (one, two) = (&remote.address, &second.address);
            return Err(format!(
                "{one} has --share {} and {two} has {}; give all the same count",
                first.share, other.share
            ));
        }
        let is_held = |&index: &u16| known().any(|(it, _)| it.is_ready && it.share.index == index);
        match (0..count).find(|index| !is_held(index)) {
            Some(index) => {
                Err(self.troubles(&format!("no holder has share {index}/{count} ready")))
            }
            None => Ok(count),
        }
    }

    fn troubles(&self, summary: &str) -> String {
        let of =
            |it: &Remote| Some(format!("; {}: {}", it.address, it.state.lock().trouble.as_ref()?));
        format!("{summary}{}", String::from_iter(self.all.iter().filter_map(of).take(4)))
    }

    /// An answer of `len` bytes, from whichever of the share's holders gives one.
    async fn fetch(
        &self,
        share: Share,
        body: Bytes,
        len: usize,
        turn: usize,
    ) -> Result<Bytes, String> {
        let mut remotes =
            Vec::from_iter(self.all.iter().filter(|it| it.state.lock().share == Some(share)));
        let first = turn % remotes.len().max(1);
        remotes.rotate_left(first);
        remotes.sort_by_cached_key(|remote| remote.state.lock().trouble.is_some());
        // The first gets another try, as it may only have been slow, or its connection old.
        let tries = remotes.iter().map(|it| (it, PATIENCE));
        for (remote, patience) in tries.chain(remotes.first().map(|it| (it, LAST_PATIENCE))) {
            match self.post(remote, body.clone(), len, patience).await {
                Ok(answer) if answer.len() == len => return Ok(answer),
                answer => {
                    remote.note(Some(answer.err().unwrap_or("its answer is cut short".into())))
                }
            }
        }
        Err(self.troubles(&format!("no holder of share {share} answers")))
    }

    async fn post(
        &self,
        remote: &Remote,
        body: Bytes,
        len: usize,
        patience: Duration,
    ) -> Result<Bytes, String> {
        let exchange = async {
            let mut request = Request::post(&remote.uri);
            if let Some(token) = &self.token {
                request = request.header(AUTHORIZATION, format!("Bearer {token}"));
            }
            let (head, body) = self.client.request(request.body(body.into())?).await?.into_parts();
            let body = Limited::new(body, len.max(MOST_ERROR_BYTES)).collect().await?.to_bytes();
            if head.status.is_success() {
                return Ok(body);
            }
            let refusal: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
            Err(refusal["error"].as_str().map_or(head.status.to_string(), Into::into).into())
        };
        let root = |error: Box<dyn Error + Send + Sync>| {
            let causes = std::iter::successors(Some(&*error as &dyn Error), |&it| it.source());
            causes.last().map(ToString::to_string).unwrap_or_default()
        };
        let answer = tokio::time::timeout(patience, exchange).await;
        answer.map_err(|_| format!("it did not answer in {patience:?}"))?.map_err(root)
    }
}

impl Remote {
    fn note(&self, trouble: Option<String>) {
        let (mut state, address) = (self.state.lock(), &self.address);
        match (&state.trouble, &trouble) {
            (None, Some(trouble)) => tracing::warn!("the holder {address} fails: {trouble}"),
            (Some(_), None) => tracing::info!("the holder {address} answers again"),
            _ => {}
        }
        state.trouble = trouble;
    }
}

impl Gathered {
    /// Fills `out` with an equal number of bytes for each key.
    fn gather(&self, wanted: Wanted, keys: &[u64], out: &mut [u8]) -> Result<(), SavedError> {
        let Some(width) = out.len().checked_div(keys.len()) else { return Ok(()) };
        let (count, most) = (self.shares, FLOATS_AT_ONCE / width.div_ceil(4));
        for (keys, out) in keys.chunks(most).zip(out.chunks_mut(most * width)) {
            let mut places = vec![Vec::new(); count.into()];
            (0..keys.len()).for_each(|at| places[usize::from(Share::of(keys[at], count))].push(at));
            let asked = || (0..count).zip(&places).filter(|(_, places)| !places.is_empty());
            let turn = self.holders.turn.fetch_add(1, Relaxed);
            let fetches = asked().map(|(index, places)| {
                let body = body_of(
                    &self.version,
                    wanted,
                    &Vec::from_iter(places.iter().map(|&at| keys[at])),
                );
                self.holders.fetch(Share { index, count }, body, places.len() * width, turn)
            });
            let answers = self.holders.runtime.block_on(try_join_all(fetches));
            for ((_, places), answer) in
                asked().zip(answers.map_err(|why| unreachable(&self.version, why))?)
            {
                for (at, bytes) in places.iter().zip(answer.chunks_exact(width)) {
                    out[at * width..][..width].copy_from_slice(bytes);
                }
            }
        }
        Ok(())
    }
}

impl Rows for Gathered {
    fn pull(&self, table: usize, keys: &[u64], rows: &mut [f32]) -> Result<(), SavedError> {
        let rows = &mut rows[..keys.len() * self.dims[table]];
        self.gather(Wanted::Rows(table), keys, bytemuck::cast_slice_mut(rows))
    }

    fn has(&self, table: usize, keys: &[u64]) -> Result<Vec<bool>, SavedError> {
        let mut bytes = vec![0; keys.len()];
        self.gather(Wanted::Presence(table), keys, &mut bytes)?;
        Ok(bytes.into_iter().map(|byte| byte != 0).collect())
    }
}

fn body_of(version: &VersionId, wanted: Wanted, keys: &[u64]) -> Bytes {
    let line = serde_json::to_vec(&Ask { version: version.clone(), wanted }).unwrap_or_default();
    [&line, &b"\n"[..], bytemuck::cast_slice(keys)].concat().into()
}
