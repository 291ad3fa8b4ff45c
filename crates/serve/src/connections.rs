//! Accepts connections, bounds their number and their silence, and closes them at a stop.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::routes::Routes;

const MAX_CONNECTIONS: usize = 4096;
/// The most that one connection buffers, which bounds the headers too.
const BUFFER_BYTES: usize = 128 << 10;
/// From one request's headers to the next's. It ends idle clients, slow ones and deaf ones alike,
/// and is longer than the minute after which load balancers commonly close their side.
const SILENCE: Duration = Duration::from_secs(75);
const DRAIN_DEADLINE: Duration = Duration::from_secs(20);
const TICK: Duration = Duration::from_millis(50);

pub(crate) async fn serve(listener: TcpListener, routes: Arc<Routes>, is_stopping: &AtomicBool) {
    let (mut connections, (stop, stopped)) = (JoinSet::new(), watch::channel(()));
    while !is_stopping.load(Ordering::Relaxed) {
        let accepted = timeout(TICK, listener.accept()).await;
        while connections.try_join_next().is_some() {}
        match accepted {
            Ok(Ok((stream, _))) if connections.len() < MAX_CONNECTIONS => {
                connections.spawn(converse(stream, routes.clone(), stopped.clone()));
            }
            // Usually a lack of descriptors, which passes as connections close.
            Ok(Err(_)) => sleep(TICK).await,
            _ => {}
        }
    }
    drop((listener, stop));
    tracing::info!("stopping");
    if timeout(DRAIN_DEADLINE, connections.join_all()).await.is_err() {
        tracing::warn!("closed the connections that were still open after {DRAIN_DEADLINE:?}");
    }
}

async fn converse(stream: TcpStream, routes: Arc<Routes>, mut stopped: watch::Receiver<()>) {
    stream.set_nodelay(true).ok();
    let deadline = Mutex::new(Instant::now() + SILENCE);
    let service = service_fn(|request| {
        *deadline.lock() = Instant::now() + SILENCE;
        async { Ok::<_, Infallible>(routes.respond(request).await) }
    });
    let mut connection = pin!(
        http1::Builder::new()
            .header_read_timeout(None)
            .max_buf_size(BUFFER_BYTES)
            .half_close(true)
            .serve_connection(TokioIo::new(stream), service)
    );
    let mut is_closing = false;
    loop {
        let due = *deadline.lock();
        tokio::select! {
            // A connection's error concerns only its client, who has seen it.
            _ = connection.as_mut() => return,
            _ = stopped.changed(), if !is_closing => {
                is_closing = true;
                connection.as_mut().graceful_shutdown();
            }
            () = sleep_until(due) => if *deadline.lock() == due { return },
        }
    }
}
