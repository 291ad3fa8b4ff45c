//! The HTTP face of the store.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper::header::{HeaderValue, WWW_AUTHENTICATE};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::MAX_VALUE_BYTES;
use super::dialect::{self, Action, Dialect, HEALTH};
use super::store::Store;
use crate::bears_token;

const MAX_CONNECTIONS: usize = 16_384;
/// The most that one connection buffers, which bounds the headers too.
const BUFFER_BYTES: usize = 64 << 10;
/// Values above [`BUFFER_BYTES`] take turns, so that uploads in flight have bounded memory.
const MAX_LARGE_UPLOADS: usize = 8;
/// Also how long an idle connection is kept.
const HEADER_DEADLINE: Duration = Duration::from_secs(10);
const BODY_DEADLINE: Duration = Duration::from_secs(30);
/// Frees the connection of a client that never reads its reply.
const CONNECTION_LIFETIME: Duration = Duration::from_secs(600);
const ACCEPT_RETRY: Duration = Duration::from_millis(50);

/// An HTTP key-value store in one of Paddle's two dialects. Clones share their contents.
#[derive(Clone)]
pub struct KvServer {
    shared: Arc<Shared>,
    dialect: Dialect,
    token: Option<Arc<str>>,
}

struct Shared {
    store: Mutex<Store>,
    connections: Semaphore,
    large_uploads: Semaphore,
}

impl KvServer {
    /// The scoped dialect: `PUT /scope/key` stores a value, `GET` reads it, and `DELETE` marks the
    /// key finished but leaves its value readable.
    ///
    /// `sizes` gives, for each scope that [`KvServer::should_stop`] awaits, its number of keys.
    pub fn new(sizes: BTreeMap<String, usize>) -> KvServer {
        let shared = Shared {
            store: Mutex::new(Store::new(sizes)),
            connections: Semaphore::new(MAX_CONNECTIONS),
            large_uploads: Semaphore::new(MAX_LARGE_UPLOADS),
        };
        KvServer { shared: Arc::new(shared), dialect: Dialect::Scoped, token: None }
    }

    /// The prefix dialect: `PUT` or `POST` stores a value at any path, `GET` lists as JSON every
    /// value whose path starts with the one given, and `DELETE` removes one.
    pub fn prefix() -> KvServer {
        let server = KvServer { dialect: Dialect::Prefix, ..KvServer::new(BTreeMap::new()) };
        server.shared.store.lock().put(HEALTH.0, HEALTH.1.into()).expect("the store is empty");
        server
    }

    /// Makes every request need `Authorization: Bearer TOKEN`. An empty token counts as none.
    pub fn with_token(mut self, token: Option<&str>) -> Self {
        self.token = token.filter(|token| !token.is_empty()).map(Arc::from);
        self
    }

    /// Whether every sized scope has at least that many finished keys.
    pub fn should_stop(&self) -> bool {
        self.shared.store.lock().all_scopes_done()
    }

    /// Serves until this future is dropped, which also closes its connections.
    pub async fn serve(self, listener: TcpListener) {
        let mut connections = JoinSet::new();
        loop {
            match listener.accept().await {
                Ok((stream, _)) => {
                    stream.set_nodelay(true).ok();
                    connections.spawn(self.clone().serve_connection(stream));
                }
                Err(error) => {
                    // Usually a lack of descriptors, which passes as connections close.
                    tracing::debug!("the KV server could not accept a connection: {error}");
                    sleep(ACCEPT_RETRY).await;
                }
            }
            while connections.try_join_next().is_some() {}
        }
    }

    /// Serves one connection to its end, for a caller that shares a port between protocols.
    /// Setting `TCP_NODELAY` is left to the caller.
    pub async fn serve_connection(
        self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) {
        let Ok(_slot) = self.shared.connections.try_acquire() else { return };
        let service = service_fn(|request| self.respond(request));
        let mut connection = pin!(
            http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(HEADER_DEADLINE)
                .max_buf_size(BUFFER_BYTES)
                .half_close(true)
                .serve_connection(TokioIo::new(stream), service)
        );
        // A connection's error concerns only its client, who has seen it.
        if timeout(CONNECTION_LIFETIME, connection.as_mut()).await.is_err() {
            connection.as_mut().graceful_shutdown();
            timeout(BODY_DEADLINE, connection).await.ok();
        }
    }

    async fn respond(
        &self,
        request: Request<Incoming>,
    ) -> Result<Response<Full<Bytes>>, Infallible> {
        let mut response = Response::default();
        if self.token.as_ref().is_some_and(|token| !bears_token(request.headers(), token)) {
            *response.status_mut() = StatusCode::UNAUTHORIZED;
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
            return Ok(response);
        }
        response.headers_mut().extend(self.dialect.content_type());
        match self.carry_out(request).await {
            Ok(body) => *response.body_mut() = Full::new(body),
            Err(status) => *response.status_mut() = status,
        }
        Ok(response)
    }

    async fn carry_out(&self, request: Request<Incoming>) -> Result<Bytes, StatusCode> {
        let (head, body) = request.into_parts();
        let store = &self.shared.store;
        match self.dialect.interpret(&head)? {
            Action::Read(path) => return store.lock().get(path).ok_or(StatusCode::NOT_FOUND),
            Action::List(prefix) => return dialect::listing(&store.lock(), prefix),
            Action::Write(path) => {
                let value = timeout(BODY_DEADLINE, self.read_value(body)).await;
                let value = value.map_err(|_| StatusCode::REQUEST_TIMEOUT)??;
                store.lock().put(path, value).map_err(|_| StatusCode::INSUFFICIENT_STORAGE)?;
            }
            Action::Finish { scope, key } => store.lock().mark_finished(scope, key),
            Action::Remove(path) if store.lock().remove(path) => {}
            Action::Remove(_) => return Err(StatusCode::NOT_FOUND),
        }
        Ok(Bytes::new())
    }

    async fn read_value(&self, mut body: Incoming) -> Result<Bytes, StatusCode> {
        let length = body.size_hint().exact().ok_or(StatusCode::BAD_REQUEST)?;
        let length = usize::try_from(length).ok().filter(|&length| length <= MAX_VALUE_BYTES);
        let length = length.ok_or(StatusCode::PAYLOAD_TOO_LARGE)?;
        let _turn = if length > BUFFER_BYTES {
            self.shared.large_uploads.acquire().await.ok()
        } else {
            None
        };
        // A copy, because a slice would keep the connection's whole buffer alive in the store.
        let mut value = Vec::with_capacity(length);
        while let Some(frame) = body.frame().await {
            value.put(frame.map_err(|_| StatusCode::BAD_REQUEST)?.into_data().unwrap_or_default());
        }
        Ok(value.into())
    }
}
