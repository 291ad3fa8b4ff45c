//! The HTTP face of the store.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper::header::{AUTHORIZATION, CONTENT_LENGTH, HeaderValue, WWW_AUTHENTICATE};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use subtle::ConstantTimeEq;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::MAX_VALUE_BYTES;
use super::store::Store;

const SCHEME: &[u8] = b"Bearer ";
const MAX_PATH_BYTES: usize = 1024;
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

/// An HTTP key-value store in Paddle's scoped dialect. Clones share their contents.
///
/// `PUT /scope/key` stores a value, `GET` reads it, and `DELETE` marks the key finished but
/// leaves its value readable.
#[derive(Clone)]
pub struct KvServer {
    shared: Arc<Shared>,
    token: Option<Arc<str>>,
}

struct Shared {
    store: Mutex<Store>,
    connections: Semaphore,
    large_uploads: Semaphore,
}

impl KvServer {
    /// `sizes` gives, for each scope that [`KvServer::should_stop`] awaits, its number of keys.
    pub fn new(sizes: BTreeMap<String, usize>) -> KvServer {
        let shared = Shared {
            store: Mutex::new(Store::new(sizes)),
            connections: Semaphore::new(MAX_CONNECTIONS),
            large_uploads: Semaphore::new(MAX_LARGE_UPLOADS),
        };
        KvServer { shared: Arc::new(shared), token: None }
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
        if !self.admits(&request) {
            *response.status_mut() = StatusCode::UNAUTHORIZED;
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
            return Ok(response);
        }
        match self.carry_out(request).await {
            Ok(body) => *response.body_mut() = Full::new(body),
            Err(status) => *response.status_mut() = status,
        }
        Ok(response)
    }

    fn admits(&self, request: &Request<Incoming>) -> bool {
        let Some(token) = &self.token else { return true };
        let header = request.headers().get(AUTHORIZATION).map(HeaderValue::as_bytes);
        let parts = header.and_then(|header| header.split_at_checked(SCHEME.len()));
        parts.is_some_and(|(scheme, offered)| {
            scheme.eq_ignore_ascii_case(SCHEME) && offered.ct_eq(token.as_bytes()).into()
        })
    }

    async fn carry_out(&self, request: Request<Incoming>) -> Result<Bytes, StatusCode> {
        let (head, body) = request.into_parts();
        // As in Paddle, nothing is decoded and a query is part of the key.
        let path = head.uri.path_and_query().map_or("", |path| path.as_str());
        match head.method {
            Method::GET => {
                scope_and_key(path)?;
                return self.shared.store.lock().get(path).ok_or(StatusCode::NOT_FOUND);
            }
            Method::PUT if head.headers.contains_key(CONTENT_LENGTH) => {
                scope_and_key(path)?;
                let value = timeout(BODY_DEADLINE, self.read_value(body)).await;
                let value = value.map_err(|_| StatusCode::REQUEST_TIMEOUT)??;
                let stored = self.shared.store.lock().put(path, value);
                stored.map_err(|_| StatusCode::INSUFFICIENT_STORAGE)?;
            }
            Method::PUT => return Err(StatusCode::BAD_REQUEST),
            Method::DELETE => {
                let (scope, key) = scope_and_key(path)?;
                self.shared.store.lock().mark_finished(scope, key);
            }
            _ => return Err(StatusCode::NOT_IMPLEMENTED),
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

fn scope_and_key(path: &str) -> Result<(&str, &str), StatusCode> {
    if path.len() > MAX_PATH_BYTES {
        return Err(StatusCode::URI_TOO_LONG);
    }
    let parts = path.strip_prefix('/').and_then(|rest| rest.split_once('/'));
    parts.filter(|(_, key)| !key.contains('/')).ok_or(StatusCode::BAD_REQUEST)
}
