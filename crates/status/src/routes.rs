//! What each path of a process's status port answers.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::header::{self, HeaderMap};
use axum::http::{Method, StatusCode};
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use oarlock_http::bears_token;
use subtle::ConstantTimeEq;

use crate::{Figure, METRICS_TYPE, Status, exposition};

const NO_STATUS: (StatusCode, &str) = (
    StatusCode::NOT_FOUND,
    "this process has /metrics and /healthz; the coordinator, at first server 0, has the status\n",
);

/// Its calls must return at once, whatever the job is doing.
pub trait Source: Send + Sync {
    /// The role's name, and the index.
    fn process(&self) -> (&'static str, usize);
    fn figures(&self) -> Vec<Figure>;
    /// `None` on all but the coordinator.
    fn status(&self) -> Option<Status>;
}

type Answer<T> = Result<T, (StatusCode, &'static str)>;

pub(crate) fn routes(source: Arc<dyn Source>, token: Option<String>) -> Router {
    Router::new()
        .route("/", get(page))
        .route("/status.json", get(json))
        .route("/metrics", get(metrics))
        .fallback(not_found)
        // A layer covers only the routes above it.
        .layer(from_fn_with_state(token, admit))
        .route("/healthz", get("ok\n"))
        .layer(from_fn(only_reads))
        .with_state(source)
}

async fn only_reads(request: Request, next: Next) -> impl IntoResponse {
    let response = match *request.method() {
        Method::GET | Method::HEAD => next.run(request).await,
        _ => (StatusCode::METHOD_NOT_ALLOWED, "use GET\n").into_response(),
    };
    ([(header::X_CONTENT_TYPE_OPTIONS, "nosniff"), (header::CACHE_CONTROL, "no-store")], response)
}

async fn admit(State(token): State<Option<String>>, request: Request, next: Next) -> Response {
    let headers = request.headers();
    if token.is_none_or(|token| bears_token(headers, &token) || has_password(headers, &token)) {
        return next.run(request).await;
    }
    let challenge = [(header::WWW_AUTHENTICATE, "Basic realm=\"Oarlock\"")];
    let advice = "give the job's OARLOCK_TOKEN, as a bearer token or as the password\n";
    (StatusCode::UNAUTHORIZED, challenge, advice).into_response()
}

async fn page(State(source): State<Arc<dyn Source>>) -> Answer<Html<String>> {
    Ok(Html(source.status().ok_or(NO_STATUS)?.page(true)))
}

async fn json(State(source): State<Arc<dyn Source>>) -> Answer<impl IntoResponse> {
    let json = serde_json::to_string(&source.status().ok_or(NO_STATUS)?).unwrap_or_default();
    Ok(([(header::CONTENT_TYPE, "application/json")], json))
}

async fn metrics(State(source): State<Arc<dyn Source>>) -> impl IntoResponse {
    let ((role, index), status) = (source.process(), source.status());
    let figures = source.figures().into_iter().chain(status.iter().flat_map(Status::figures));
    ([(header::CONTENT_TYPE, METRICS_TYPE)], exposition(role, index, figures))
}

async fn not_found(State(source): State<Arc<dyn Source>>) -> impl IntoResponse {
    let routes = "the routes are /, /status.json, /metrics and /healthz\n";
    source.status().map_or(NO_STATUS, |_| (StatusCode::NOT_FOUND, routes))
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
