//! Serves a process's health and metrics over HTTP, and on server 0 the job's status.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use oarlock_rolemaker::bears_token;
use subtle::ConstantTimeEq;
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::{Figure, METRICS_TYPE, Status, exposition};

const MAX_CONNECTIONS: usize = 256;
/// For a connection's one request and its answer.
const DEADLINE: Duration = Duration::from_secs(10);
const TEXT: &str = "text/plain; charset=utf-8";

/// Its calls must return at once, whatever the job is doing.
pub trait Source: Send + Sync {
    /// The role's name, and the index.
    fn process(&self) -> (&'static str, usize);
    fn figures(&self) -> Vec<Figure>;
    /// `None` on all but server 0.
    fn status(&self) -> Option<Status>;
}

/// Serves until it is dropped.
pub struct Listener {
    pub address: SocketAddr,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

struct Routes {
    source: Arc<dyn Source>,
    token: Option<String>,
}

impl Listener {
    /// With a `token`, all but the health check need it.
    pub fn start(listen: &str, token: Option<String>, source: Arc<dyn Source>) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = std::net::TcpListener::bind(listen)?;
        listener.set_nonblocking(true)?;
        let listener = {
            let _inside = runtime.enter();
            TcpListener::from_std(listener)?
        };
        let (address, (stop, stopped)) = (listener.local_addr()?, oneshot::channel());
        let serve = async move {
            tokio::select! {
                () = accept(listener, Arc::new(Routes { source, token })) => {}
                _ = stopped => {}
            }
        };
        let thread =
            thread::Builder::new().name("status".into()).spawn(move || runtime.block_on(serve))?;
        Ok(Self { address, running: Some((stop, thread)) })
    }
}

impl Drop for Listener {
    /// The port is free once this returns.
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

async fn accept(listener: TcpListener, routes: Arc<Routes>) {
    let mut connections = JoinSet::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(Duration::from_millis(50)).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        if connections.len() < MAX_CONNECTIONS {
            let routes = routes.clone();
            let service = service_fn(move |request| {
                std::future::ready(Ok::<_, Infallible>(routes.respond(&request)))
            });
            let mut builder = http1::Builder::new();
            builder
                .keep_alive(false)
                .half_close(true)
                .header_read_timeout(None)
                .max_buf_size(64 << 10);
            connections
                .spawn(timeout(DEADLINE, builder.serve_connection(TokioIo::new(stream), service)));
        }
    }
}

impl Routes {
    fn respond(&self, request: &Request<Incoming>) -> Response<Full<Bytes>> {
        let text = |code, text: &str| (code, TEXT, format!("{text}\n"));
        let is_admitted = self.token.as_ref().is_none_or(|token| {
            bears_token(request.headers(), token) || has_password(request.headers(), token)
        });
        let (code, kind, body) = match request.uri().path() {
            _ if ![Method::GET, Method::HEAD].contains(request.method()) => {
                text(StatusCode::METHOD_NOT_ALLOWED, "use GET")
            }
            "/healthz" => text(StatusCode::OK, "ok"),
            _ if !is_admitted => text(
                StatusCode::UNAUTHORIZED,
                "give the job's OARLOCK_TOKEN, as a bearer token or as the password",
            ),
            "/metrics" => {
                let ((role, index), status) = (self.source.process(), self.source.status());
                let figures = self
                    .source
                    .figures()
                    .into_iter()
                    .chain(status.iter().flat_map(Status::figures));
                (StatusCode::OK, METRICS_TYPE, exposition(role, index, figures))
            }
            path => match (path, self.source.status()) {
                ("/", Some(status)) => {
                    (StatusCode::OK, "text/html; charset=utf-8", status.page(true))
                }
                ("/status.json", Some(status)) => (
                    StatusCode::OK,
                    "application/json",
                    serde_json::to_string(&status).unwrap_or_default(),
                ),
                (_, Some(_)) => text(
                    StatusCode::NOT_FOUND,
                    "the routes are /, /status.json, /metrics and /healthz",
                ),
                (_, None) => text(
                    StatusCode::NOT_FOUND,
                    "this process has /metrics and /healthz; server 0 has the status",
                ),
            },
        };
        let mut response = Response::new(body.into());
        *response.status_mut() = code;
        let headers = [
            (header::CONTENT_TYPE, kind),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::CACHE_CONTROL, "no-store"),
        ];
        let challenge = (code == StatusCode::UNAUTHORIZED)
            .then_some((header::WWW_AUTHENTICATE, "Basic realm=\"Oarlock\""));
        let headers = headers.into_iter().chain(challenge);
        response
            .headers_mut()
            .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}

/// How a browser sends the token, under any user's name.
fn has_password(headers: &HeaderMap, token: &str) -> bool {
    let password = || {
        let encoded = headers.get(header::AUTHORIZATION)?.as_bytes().strip_prefix(b"Basic ")?;
        let mut login = BASE64_STANDARD.decode(encoded).ok()?;
        Some(login.split_off(login.iter().position(|&byte| byte == b':')? + 1))
    };
    password().is_some_and(|password| password.ct_eq(token.as_bytes()).into())
}
