//! What each path answers, and the limits on a request.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header::{ALLOW, EXPECT, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::routing::any;
use http_body_util::BodyExt;
use oarlock_http::{BodyError, bears_token, read_body};
use oarlock_status::{Figure, METRICS_TYPE, exposition};
use oarlock_trainer::{ColumnCoverage, PredictError};
use parking_lot::Mutex;
use serde_json::json;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::follow::{Current, Version};
use crate::reply::{self, Refusal, Reply};
use crate::shares::{self, Holder, is_unreachable};

const MAX_BODY_BYTES: usize = 16 << 20;
/// Of all bodies together, from their first byte to their answer.
const MAX_HELD_BYTES: usize = 512 << 20;
const BODY_DEADLINE: Duration = Duration::from_secs(10);
const QUEUE_DEADLINE: Duration = Duration::from_secs(10);
const DISCARD_DEADLINE: Duration = Duration::from_secs(1);
/// After this long, requests no longer wait for a share's holders.
const LASTING_OUTAGE: Duration = Duration::from_secs(3);
const NO_MODEL: &str = "no model is loaded";

/// What a server answers from.
pub(crate) enum Source {
    Model(Current),
    Share(Arc<Holder>),
}

struct Service {
    source: Source,
    token: Option<String>,
    /// Its blocking threads compute the requests that are not short.
    pool: Handle,
    /// One for each request that may be computed at once.
    places: Arc<Semaphore>,
    held_bytes: Semaphore,
    /// Requests for predictions, those that failed, and the seconds of all.
    totals: Mutex<[f64; 3]>,
}

pub(crate) fn routes(
    source: Source,
    token: Option<String>,
    pool: Handle,
    threads: usize,
) -> Router {
    let (places, held_bytes) = (Semaphore::new(threads).into(), Semaphore::new(MAX_HELD_BYTES));
    let service =
        Arc::new(Service { source, token, pool, places, held_bytes, totals: Mutex::default() });
    let only = |allowed: &'static str| any(move |request| wrong_method(request, allowed));
    Router::new()
        .route("/predict", only("POST").post(predict))
        .route("/recommend", only("POST").post(recommend))
        .route(shares::ROUTE, any(not_found).post(rows))
        .route("/metrics", any(not_found).get(metrics))
        .fallback(not_found)
        // A layer covers only the routes above it.
        .layer(from_fn_with_state(service.clone(), admit))
        .route("/healthz", only("GET").get(|| async { reply::ok(&json!({ "status": "ok" })) }))
        .route("/readyz", only("GET").get(readiness))
        .with_state(service)
}

async fn admit(State(service): State<Arc<Service>>, request: Request, next: Next) -> Reply {
    if service.admits(request.headers()) {
        return next.run(request).await;
    }
    let advice = "send `Authorization: Bearer TOKEN`, with the server's OARLOCK_TOKEN";
    let refusal = Refusal::new(StatusCode::UNAUTHORIZED, advice);
    answer(request, Err(refusal.with_header(WWW_AUTHENTICATE, "Bearer"))).await
}

struct Computation {
    /// Makes the answer to a body.
    run: fn(&Service, &[u8]) -> Result<Reply, Refusal>,
    /// Whether its work follows from the body's length.
    is_paced: bool,
}

async fn predict(State(service): State<Arc<Service>>, request: Request) -> Reply {
    let run = |service: &Service, body: &[u8]| {
        let version = service.version()?;
        Ok(reply::scores(&version.predictor.predict_json(body).map_err(unscored)?, &version.name))
    };
    counted(service, request, Computation { run, is_paced: true }).await
}

async fn recommend(State(service): State<Arc<Service>>, request: Request) -> Reply {
    let run = |service: &Service, body: &[u8]| {
        crate::recommend::answer(&*service.version()?, body).map_err(unscored)
    };
    counted(service, request, Computation { run, is_paced: false }).await
}

async fn rows(State(service): State<Arc<Service>>, request: Request) -> Reply {
    let run = |service: &Service, body: &[u8]| match &service.source {
        Source::Share(holder) => holder.answer(body),
        Source::Model(_) => {
            Err(Refusal::new(StatusCode::NOT_FOUND, "it was started without --share"))
        }
    };
    counted(service, request, Computation { run, is_paced: false }).await
}

async fn counted(service: Arc<Service>, mut request: Request, computation: Computation) -> Reply {
    let (start, outcome) = (Instant::now(), service.compute(request.body_mut(), computation).await);
    let added = [1.0, outcome.is_err().into(), start.elapsed().as_secs_f64()];
    service.totals.lock().iter_mut().zip(added).for_each(|(total, added)| *total += added);
    answer(request, outcome).await
}

async fn metrics(State(service): State<Arc<Service>>) -> Reply {
    service.metrics()
}

async fn readiness(State(service): State<Arc<Service>>, request: Request) -> Reply {
    let outcome = service.readiness(service.admits(request.headers()));
    answer(request, outcome).await
}

async fn wrong_method(request: Request, allowed: &'static str) -> Reply {
    let refusal = Refusal::new(StatusCode::METHOD_NOT_ALLOWED, format!("use {allowed}"));
    answer(request, Err(refusal.with_header(ALLOW, allowed))).await
}

async fn not_found(request: Request) -> Reply {
    let routes =
        "the routes are POST /predict, POST /recommend, GET /metrics, GET /healthz and GET /readyz";
    answer(request, Err(Refusal::new(StatusCode::NOT_FOUND, routes))).await
}

async fn answer(mut request: Request, outcome: Result<Reply, Refusal>) -> Reply {
    // A client that is still sending would see a reset in place of the refusal.
    if outcome.is_err() && !request.headers().contains_key(EXPECT) {
        let body = request.body_mut();
        let discard = async { while let Some(Ok(_)) = body.frame().await {} };
        timeout(DISCARD_DEADLINE, discard).await.ok();
    }
    outcome.unwrap_or_else(Refusal::into_reply)
}

impl Service {
    fn admits(&self, headers: &HeaderMap) -> bool {
        self.token.as_ref().is_none_or(|token| bears_token(headers, token))
    }

    /// Probes carry no token, so they get the status and nothing about the model.
    fn readiness(&self, is_admitted: bool) -> Result<Reply, Refusal> {
        let name = match &self.source {
            Source::Share(it) => it.is_ready().then_some(None).ok_or_else(|| unavailable(NO_MODEL)),
            Source::Model(_) => self.version().and_then(|it| match it.outage.read().clone() {
                Some((_, outage)) => Err(unavailable(outage)),
                None => Ok(Some(it.name.clone())),
            }),
        };
        match (name, is_admitted) {
            (Ok(Some(name)), true) => {
                Ok(reply::ok(&json!({ "status": "ready", "model_version": name })))
            }
            (Ok(_), _) => Ok(reply::ok(&json!({ "status": "ready" }))),
            (Err(refusal), true) => Err(refusal),
            (Err(_), false) => Err(unavailable(NO_MODEL)),
        }
    }

    fn metrics(&self) -> Reply {
        let [requests, failures, seconds] = *self.totals.lock();
        let coverage = self.version().map(|it| it.predictor.coverage()).unwrap_or_default();
        let shares = |share: fn(&ColumnCoverage) -> f64| {
            coverage.columns().map(|column| (column.name.clone(), share(column))).collect()
        };
        let figures = [
            Figure::Counter("serve_requests", "Requests for predictions", requests),
            Figure::Counter("serve_failures", "Those that got no predictions", failures),
            Figure::Counter("serve_seconds", "Their time, from headers to answer", seconds),
            Figure::Gauge(
                "serve_ready",
                "Whether a model is loaded",
                self.readiness(false).is_ok().into(),
            ),
            Figure::ByColumn(
                "serve_unseen_share",
                "Of the latest values, those that the model has no row for",
                shares(ColumnCoverage::unseen_share),
            ),
            Figure::ByColumn(
                "serve_missing_share",
                "Of the latest rows, those that have no value",
                shares(ColumnCoverage::missing_share),
            ),
        ];
        reply::of_type(METRICS_TYPE, exposition("serve", 0, figures).into())
    }

    fn version(&self) -> Result<Arc<Version>, Refusal> {
        match &self.source {
            Source::Model(current) => {
                let version = current.read().clone().map_err(unavailable)?;
                let outage =
                    version.outage.read().clone().filter(|it| it.0.elapsed() > LASTING_OUTAGE);
                outage.map_or(Ok(version), |(_, why)| Err(unavailable(why)))
            }
            Source::Share(_) => Err(Refusal::new(
                StatusCode::NOT_FOUND,
                "this server only holds a share of the rows; send requests to its front",
            )),
        }
    }

    async fn compute(
        self: &Arc<Self>,
        body: &mut Body,
        Computation { run, is_paced }: Computation,
    ) -> Result<Reply, Refusal> {
        let mut held = self.held_bytes.try_acquire_many(0).map_err(|_| busy())?;
        let reserve = |bytes| {
            self.held_bytes.try_acquire_many(bytes as u32).map(|more| held.merge(more)).is_ok()
        };
        let deadline = (Instant::now() + BODY_DEADLINE).into();
        let body = read_body(body, MAX_BODY_BYTES, deadline, reserve).await.map_err(unread)?;
        let place = timeout(QUEUE_DEADLINE, self.places.clone().acquire_owned()).await;
        let place = place.map_err(|_| busy())?;
        let pace = self.version().ok().filter(|_| is_paced).and_then(|it| it.pace.clone());
        let is_short = pace.as_ref().is_some_and(|pace| pace.is_short(body.len()));
        let service = self.clone();
        let compute = move || {
            let (_place, start) = (place, Instant::now());
            let outcome = catch_unwind(AssertUnwindSafe(|| run(&service, &body)))
                .unwrap_or_else(|_| Err(internal("internal error: a computation panicked")));
            // A body may be refused unread, so its speed vouches for no other.
            let bytes = if outcome.is_ok() { body.len() } else { 0 };
            pace.iter().for_each(|pace| pace.note(bytes, start.elapsed()));
            outcome
        };
        if is_short {
            return compute();
        }
        self.pool.spawn_blocking(compute).await.map_err(internal)?
    }
}

fn unscored(error: PredictError) -> Refusal {
    let status = match &error {
        PredictError::Request(_) => StatusCode::BAD_REQUEST,
        PredictError::Weights(it) if is_unreachable(it) => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    };
    Refusal::new(status, error)
}

fn unread(error: BodyError) -> Refusal {
    match error {
        BodyError::TooLarge => {
            let limit = MAX_BODY_BYTES >> 20;
            let problem =
                format!("the body is over the limit of {limit} MiB; send fewer rows at a time");
            Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, problem)
        }
        BodyError::TooSlow => {
            let problem = format!("the body did not arrive within {BODY_DEADLINE:?}");
            Refusal::new(StatusCode::REQUEST_TIMEOUT, problem)
        }
        BodyError::NoRoom => busy(),
        BodyError::Broken(error) => Refusal::new(StatusCode::BAD_REQUEST, error),
    }
}

fn internal(fault: impl ToString) -> Refusal {
    Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, fault)
}

fn busy() -> Refusal {
    unavailable("the server has more requests than it can take; try again, or add servers")
}

fn unavailable(reason: impl ToString) -> Refusal {
    Refusal::new(StatusCode::SERVICE_UNAVAILABLE, reason)
}
