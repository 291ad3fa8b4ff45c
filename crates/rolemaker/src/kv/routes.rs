//! What a request means, in each of Paddle's two protocols.
//!
//! As in Paddle, nothing in a path is decoded and a query is part of the key. So the routes go by
//! method alone.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::extract::{Request, State};
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderValue, WWW_AUTHENTICATE};
use axum::http::{StatusCode, Uri};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use bytes::Bytes;
use oarlock_http::{BodyError, bears_token, read_body};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

use super::MAX_VALUE_BYTES;
use super::store::Store;

/// The key that tells a client of the prefix dialect that the store is ready.
pub(super) const HEALTH: (&str, &str) = ("/healthy", "ok");
const MAX_PATH_BYTES: usize = 1024;
/// Leaves room for the largest value and its neighbours.
const MAX_LISTING_BYTES: usize = 2 * MAX_VALUE_BYTES;
/// Larger values take turns, so that uploads in flight have bounded memory.
const SMALL_VALUE_BYTES: u64 = 64 << 10;
const MAX_LARGE_UPLOADS: usize = 8;
const BODY_DEADLINE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Dialect {
    /// Fleet's: `/scope/key`, raw values.
    Scoped,
    /// The launcher's: any path, and `GET` lists what lies under it as JSON.
    Prefix,
}

pub(super) struct Shared {
    pub store: Mutex<Store>,
    dialect: Dialect,
    large_uploads: Semaphore,
}

type Answer<T = ()> = Result<T, StatusCode>;

pub(super) fn routes(shared: Arc<Shared>, token: Option<Arc<str>>) -> Router {
    let unknown = || async { StatusCode::NOT_IMPLEMENTED };
    // Left alone, axum would answer HEAD as it does GET.
    let others = any(unknown).head(unknown);
    let methods = match shared.dialect {
        Dialect::Scoped => others.get(read).put(write_scoped).delete(finish),
        Dialect::Prefix => others.get(list).put(write).post(write).delete(remove),
    };
    let admission = from_fn_with_state((shared.dialect, token), admit);
    Router::new().fallback_service(methods.layer(admission).with_state(shared))
}

async fn admit(
    State((dialect, token)): State<(Dialect, Option<Arc<str>>)>,
    request: Request,
    next: Next,
) -> Response {
    if token.is_some_and(|token| !bears_token(request.headers(), &token)) {
        return (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Bearer")]).into_response();
    }
    let mut response = if path_of(request.uri()).len() > MAX_PATH_BYTES {
        StatusCode::URI_TOO_LONG.into_response()
    } else {
        next.run(request).await
    };
    if dialect == Dialect::Prefix {
        let json = HeaderValue::from_static("application/json; charset=utf8");
        response.headers_mut().insert(CONTENT_TYPE, json);
    }
    response
}

async fn read(State(shared): State<Arc<Shared>>, uri: Uri) -> Answer<Body> {
    scope_and_key(path_of(&uri))?;
    shared.store.lock().get(path_of(&uri)).map(Body::from).ok_or(StatusCode::NOT_FOUND)
}

async fn write_scoped(State(shared): State<Arc<Shared>>, uri: Uri, request: Request) -> Answer {
    scope_and_key(path_of(&uri))?;
    if !request.headers().contains_key(CONTENT_LENGTH) {
        return Err(StatusCode::BAD_REQUEST);
    }
    shared.put(path_of(&uri), request.into_body()).await
}

async fn finish(State(shared): State<Arc<Shared>>, uri: Uri) -> Answer {
    let (scope, key) = scope_and_key(path_of(&uri))?;
    shared.store.lock().mark_finished(scope, key);
    Ok(())
}

async fn list(State(shared): State<Arc<Shared>>, uri: Uri) -> Answer<Body> {
    listing(&shared.store.lock(), path_of(&uri)).map(Body::from)
}

async fn write(State(shared): State<Arc<Shared>>, uri: Uri, body: Body) -> Answer {
    shared.put(changeable(path_of(&uri))?, body).await
}

async fn remove(State(shared): State<Arc<Shared>>, uri: Uri) -> Answer {
    let was_there = shared.store.lock().remove(changeable(path_of(&uri))?);
    was_there.then_some(()).ok_or(StatusCode::NOT_FOUND)
}

impl Shared {
    pub fn new(store: Store, dialect: Dialect) -> Self {
        Self { store: store.into(), dialect, large_uploads: Semaphore::new(MAX_LARGE_UPLOADS) }
    }

    async fn put(&self, path: &str, mut body: Body) -> Answer {
        let deadline = Instant::now() + BODY_DEADLINE;
        let length = body.size_hint().exact().ok_or(StatusCode::BAD_REQUEST)?;
        // One that is too large is refused without a wait.
        let _turn = if length > SMALL_VALUE_BYTES && length <= MAX_VALUE_BYTES as u64 {
            let turn = timeout_at(deadline, self.large_uploads.acquire()).await;
            turn.map_err(|_| StatusCode::REQUEST_TIMEOUT)?.ok()
        } else {
            None
        };
        let value = read_body(&mut body, MAX_VALUE_BYTES, deadline, |_| true).await;
        let value = value.map_err(|error| match error {
            BodyError::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            BodyError::TooSlow => StatusCode::REQUEST_TIMEOUT,
            BodyError::NoRoom => StatusCode::INSUFFICIENT_STORAGE,
            BodyError::Broken(_) => StatusCode::BAD_REQUEST,
        })?;
        // The store counts a value's length, so it must hold no spare capacity.
        let value = Vec::from(value).into_boxed_slice().into();
        self.store.lock().put(path, value).map_err(|_| StatusCode::INSUFFICIENT_STORAGE)
    }
}

/// Bytes that are not UTF-8 are shown as U+FFFD, so that one value cannot spoil a listing.
fn listing(store: &Store, prefix: &str) -> Result<Bytes, StatusCode> {
    let bytes: usize = store.under(prefix).map(|(path, value)| path.len() + value.len()).sum();
    match bytes {
        0 => Err(StatusCode::NOT_FOUND),
        1..=MAX_LISTING_BYTES => {
            let texts = store.under(prefix).map(|(at, value)| (at, String::from_utf8_lossy(value)));
            let json = serde_json::to_vec(&texts.collect::<BTreeMap<_, _>>());
            json.map(Bytes::from).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
        }
        _ => Err(StatusCode::INSUFFICIENT_STORAGE),
    }
}

fn path_of(uri: &Uri) -> &str {
    uri.path_and_query().map_or("", |path| path.as_str())
}

fn changeable(path: &str) -> Answer<&str> {
    if path == HEALTH.0 { Err(StatusCode::FORBIDDEN) } else { Ok(path) }
}

fn scope_and_key(path: &str) -> Result<(&str, &str), StatusCode> {
    let parts = path.strip_prefix('/').and_then(|rest| rest.split_once('/'));
    parts.filter(|(_, key)| !key.contains('/')).ok_or(StatusCode::BAD_REQUEST)
}
