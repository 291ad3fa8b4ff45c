//! What each path answers, and the limits on a request.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::BufMut;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::header::{ALLOW, EXPECT, WWW_AUTHENTICATE};
use hyper::{Method, Request, StatusCode};
use oarlock_rolemaker::bears_token;
use oarlock_status::{Figure, METRICS_TYPE, exposition};
use oarlock_trainer::PredictError;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use crate::follow::{Current, Version};
use crate::reply::{self, Refusal, Reply};

const MAX_BODY_BYTES: usize = 16 << 20;
/// Of all bodies together, from their first byte to their answer.
const MAX_HELD_BYTES: usize = 512 << 20;
const BODY_DEADLINE: Duration = Duration::from_secs(10);
const QUEUE_DEADLINE: Duration = Duration::from_secs(10);
const DISCARD_DEADLINE: Duration = Duration::from_secs(1);

pub(crate) struct Routes {
    current: Current,
    token: Option<String>,
    threads: Arc<Semaphore>,
    held_bytes: Semaphore,
    /// Requests for predictions, those that failed, and the seconds of all.
    totals: Mutex<[f64; 3]>,
}

impl Routes {
    pub fn new(current: Current, token: Option<String>, threads: usize) -> Self {
        let (threads, held_bytes) =
            (Semaphore::new(threads).into(), Semaphore::new(MAX_HELD_BYTES));
        Self { current, token, threads, held_bytes, totals: Mutex::default() }
    }

    pub async fn respond(&self, request: Request<Incoming>) -> Reply {
        let (head, mut body) = request.into_parts();
        let is_admitted = self.token.as_ref().is_none_or(|token| bears_token(&head.headers, token));
        let wrong_method = |allowed| {
            Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, format!("use {allowed}"))
                .with_header(ALLOW, allowed))
        };
        let outcome = match (head.uri.path(), head.method) {
            ("/healthz", Method::GET | Method::HEAD) => Ok(reply::ok(&json!({ "status": "ok" }))),
            ("/readyz", Method::GET | Method::HEAD) => self.readiness(is_admitted),
            ("/healthz" | "/readyz", _) => wrong_method("GET"),
            _ if !is_admitted => Err(Refusal::new(
                StatusCode::UNAUTHORIZED,
                "send `Authorization: Bearer TOKEN`, with the server's OARLOCK_TOKEN",
            )
            .with_header(WWW_AUTHENTICATE, "Bearer")),
            ("/predict", Method::POST) => {
                let (start, outcome) = (Instant::now(), self.predict(&mut body).await);
                let added = [1.0, outcome.is_err().into(), start.elapsed().as_secs_f64()];
                self.totals.lock().iter_mut().zip(added).for_each(|(total, added)| *total += added);
                outcome
            }
            ("/metrics", Method::GET | Method::HEAD) => Ok(self.metrics()),
            ("/predict", _) => wrong_method("POST"),
            _ => Err(Refusal::new(
                StatusCode::NOT_FOUND,
                "the routes are POST /predict, GET /metrics, GET /healthz and GET /readyz",
            )),
        };
        // A client that is still sending would see a reset in place of the refusal.
        if outcome.is_err() && !head.headers.contains_key(EXPECT) {
            let discard = async { while let Some(Ok(_)) = body.frame().await {} };
            timeout(DISCARD_DEADLINE, discard).await.ok();
        }
        outcome.unwrap_or_else(Refusal::into_reply)
    }

    /// Probes carry no token, so they get the status and nothing about the model.
    fn readiness(&self, is_admitted: bool) -> Result<Reply, Refusal> {
        match (self.version(), is_admitted) {
            (Ok(version), true) => {
                Ok(reply::ok(&json!({ "status": "ready", "model_version": version.name })))
            }
            (Ok(_), false) => Ok(reply::ok(&json!({ "status": "ready" }))),
            (Err(refusal), true) => Err(refusal),
            (Err(_), false) => Err(unavailable("no model is loaded")),
        }
    }

    fn metrics(&self) -> Reply {
        let [requests, failures, seconds] = *self.totals.lock();
        let figures = [
            Figure::Counter("serve_requests", "Requests for predictions", requests),
            Figure::Counter("serve_failures", "Those that got no predictions", failures),
            Figure::Counter("serve_seconds", "Their time, from headers to answer", seconds),
            Figure::Gauge(
                "serve_ready",
                "Whether a model is loaded",
                self.version().is_ok().into(),
            ),
        ];
        reply::of_type(METRICS_TYPE, exposition("serve", 0, figures).into())
    }

    fn version(&self) -> Result<Arc<Version>, Refusal> {
        self.current.read().clone().map_err(unavailable)
    }

    async fn predict(&self, body: &mut Incoming) -> Result<Reply, Refusal> {
        let (body, _held) = timeout(BODY_DEADLINE, self.read(body)).await.map_err(|_| {
            let problem = format!("the body did not arrive within {BODY_DEADLINE:?}");
            Refusal::new(StatusCode::REQUEST_TIMEOUT, problem)
        })??;
        let turn = timeout(QUEUE_DEADLINE, self.threads.clone().acquire_owned()).await;
        let turn = turn.map_err(|_| busy())?;
        let version = self.version()?;
        let compute = move || {
            let _turn = turn;
            match version.predictor.predict_json(&body) {
                Ok(scores) => Ok(reply::scores(&scores, &version.name)),
                Err(PredictError::Request(problem)) => {
                    Err(Refusal::new(StatusCode::BAD_REQUEST, problem))
                }
                Err(fault) => Err(Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, fault)),
            }
        };
        (tokio::task::spawn_blocking(compute).await)
            .map_err(|fault| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, fault))?
    }

    /// Memory is counted as bytes arrive, so a claimed length holds none.
    async fn read(&self, body: &mut Incoming) -> Result<(Vec<u8>, SemaphorePermit<'_>), Refusal> {
        let (mut bytes, mut held) =
            (Vec::new(), self.held_bytes.try_acquire_many(0).map_err(|_| busy())?);
        while body.size_hint().lower().saturating_add(bytes.len() as u64) <= MAX_BODY_BYTES as u64 {
            let Some(frame) = body.frame().await else { return Ok((bytes, held)) };
            let frame = frame.map_err(|error| Refusal::new(StatusCode::BAD_REQUEST, error))?;
            let data = frame.into_data().unwrap_or_default();
            held.merge(self.held_bytes.try_acquire_many(data.len() as u32).map_err(|_| busy())?);
            bytes.put(data);
        }
        let limit = MAX_BODY_BYTES >> 20;
        let problem =
            format!("the body is over the limit of {limit} MiB; send fewer rows at a time");
        Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, problem))
    }
}

fn busy() -> Refusal {
    unavailable("the server has more requests than it can take; try again, or add servers")
}

fn unavailable(reason: impl ToString) -> Refusal {
    Refusal::new(StatusCode::SERVICE_UNAVAILABLE, reason)
}
