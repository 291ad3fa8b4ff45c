//! Asks a running job for its status.

use std::error::Error;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Limited};
use hyper::header::{AUTHORIZATION, HOST};
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use crate::Status;

const DEADLINE: Duration = Duration::from_secs(10);
const MAX_BYTES: usize = 64 << 20;

type Outcome<T> = Result<T, Box<dyn Error + Send + Sync>>;

/// From the `HOST:PORT` that server 0 was given as `--status`.
pub fn fetch(address: &str, token: Option<&str>) -> Outcome<Status> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let answer =
        runtime.block_on(async { tokio::time::timeout(DEADLINE, get(address, token)).await });
    runtime.shutdown_background();
    match answer.map_err(|_| format!("it did not answer in {DEADLINE:?}"))?? {
        (StatusCode::OK, body) => serde_json::from_slice(&body)
            .map_err(|error| format!("its answer is no status ({error})").into()),
        (StatusCode::UNAUTHORIZED, _) => Err("it needs the job's token; set OARLOCK_TOKEN".into()),
        (code, _) => Err(format!(
            "it answered {code}; only the coordinator, at first server 0, has the status"
        )
        .into()),
    }
}

async fn get(address: &str, token: Option<&str>) -> Outcome<(StatusCode, Bytes)> {
    let stream = TcpStream::connect(address)
        .await
        .map_err(|error| format!("{error}; is the job running, with --status?"))?;
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let mut request = Request::get("/status.json").header(HOST, address);
    if let Some(token) = token {
        request = request.header(AUTHORIZATION, format!("Bearer {token}"));
    }
    let (head, body) =
        sender.send_request(request.body(Empty::<Bytes>::new())?).await?.into_parts();
    Ok((head.status, Limited::new(body, MAX_BYTES).collect().await?.to_bytes()))
}
