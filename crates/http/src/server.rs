//! Accepts connections, bounds their number and their silence, and closes them at a stop.

use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::room::{Connection, Room};

const ACCEPT_RETRY: Duration = Duration::from_millis(50);

/// Clones share the routes, and the limit on connections.
#[derive(Clone)]
pub struct Server {
    routes: Router,
    limits: Limits,
    slots: Arc<Semaphore>,
    room: Option<Arc<Room>>,
}

#[derive(Clone, Copy)]
pub struct Limits {
    /// Beyond these, new ones are closed.
    pub connections: usize,
    /// The most that one connection buffers, which bounds the headers too. At least 8 KiB.
    pub buffer_bytes: usize,
    /// From a connection's start, or an answer's end, to the end of the next headers.
    pub header_deadline: Duration,
    /// From one request's headers to the next's. It ends a client that never reads its answer.
    pub request_deadline: Duration,
    /// Whether a connection may carry more than one request.
    pub keeps_alive: bool,
}

/// Those that were open when a server stopped accepting. Dropping this closes them at once.
pub struct Connections {
    tasks: JoinSet<()>,
    /// Its end tells them to close.
    keep_open: watch::Sender<()>,
}

impl Server {
    pub fn new(routes: Router, limits: Limits) -> Self {
        Self { routes, limits, slots: Semaphore::new(limits.connections).into(), room: None }
    }

    /// If `files` are too few for its connections, a new one beyond them closes the quietest.
    pub fn within(self, files: usize) -> Self {
        Self { room: (files < self.limits.connections).then(|| Room::new(files).into()), ..self }
    }

    /// Serves until `stop` completes, and frees the port. Dropping this future closes the
    /// connections too.
    pub async fn serve(&self, listener: TcpListener, stop: impl Future) -> Connections {
        let (mut tasks, (keep_open, closing)) = (JoinSet::new(), watch::channel(()));
        let converse = |stream| {
            let mut closing = closing.clone();
            self.clone().converse(stream, async move { closing.changed().await })
        };
        tokio::select! {
            () = accept(listener, &mut tasks, self.limits.connections, converse) => {}
            _ = stop => {}
        }
        Connections { tasks, keep_open }
    }

    /// Serves one connection to its end, for a caller that accepts its own.
    pub async fn serve_connection(
        self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) {
        self.converse(stream, pending::<()>()).await;
    }

    async fn converse(
        self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        closing: impl Future,
    ) {
        let Self { routes, limits, slots, room } = self;
        let Ok(_slot) = slots.try_acquire() else { return };
        let routes = TowerToHyperService::new(routes);
        let deadline = Mutex::new(Instant::now() + limits.request_deadline);
        let own = Arc::new(Connection { deadline, must_close: Default::default() });
        room.iter().for_each(|room| room.admit(&own));
        let Connection { deadline, must_close } = &*own;
        let closing = async {
            tokio::select! {
                _ = closing => {}
                () = must_close.notified() => {}
            }
        };
        let service = service_fn(|request| {
            *deadline.lock() = Instant::now() + limits.request_deadline;
            routes.call(request)
        });
        let mut connection = pin!(
            http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(limits.header_deadline)
                .max_buf_size(limits.buffer_bytes)
                .keep_alive(limits.keeps_alive)
                .half_close(true)
                .serve_connection(TokioIo::new(stream), service)
        );
        let (mut closing, mut is_closing) = (pin!(closing), false);
        loop {
            let due = *deadline.lock();
            tokio::select! {
                // A connection's error concerns only its client, who has seen it.
                _ = connection.as_mut() => return,
                _ = closing.as_mut(), if !is_closing => {
                    is_closing = true;
                    connection.as_mut().graceful_shutdown();
                }
                () = sleep_until(due) => if *deadline.lock() == due { return },
            }
        }
    }
}

impl Connections {
    /// Closes each once it has answered the request that it has begun. False if any was still open
    /// after `patience`, and so was cut off.
    pub async fn drain(self, patience: Duration) -> bool {
        let Self { mut tasks, keep_open } = self;
        drop(keep_open);
        timeout(patience, async { while tasks.join_next().await.is_some() {} }).await.is_ok()
    }
}

/// Runs `handle` for each connection as one of `tasks`, and closes those beyond `max_tasks`. It
/// never returns.
pub async fn accept<F: Future<Output = ()> + Send + 'static>(
    listener: TcpListener,
    tasks: &mut JoinSet<()>,
    max_tasks: usize,
    handle: impl Fn(TcpStream) -> F,
) {
    loop {
        let accepted = listener.accept().await;
        while tasks.try_join_next().is_some() {}
        match accepted {
            Ok((stream, _)) if tasks.len() < max_tasks => {
                stream.set_nodelay(true).ok();
                tasks.spawn(handle(stream));
            }
            Ok(_) => {}
            Err(error) => {
                // Usually a lack of descriptors, which passes as connections close.
                tracing::debug!("could not accept a connection: {error}");
                sleep(ACCEPT_RETRY).await;
            }
        }
    }
}
