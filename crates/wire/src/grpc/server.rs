use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hyper::server::conn::http2::Builder;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio::sync::{Notify, Semaphore};
use tokio::time::{sleep, timeout};
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::streaming::receive;
use super::{Credentials, Stream, configure};
use crate::frames::{self, MAX_FRAME_BYTES};
use crate::proto::Frame;
use crate::proto::parameter_server_server::{ParameterServer, ParameterServerServer};
use crate::unix::{self, Socket};
use crate::{Acceptor, Inbox};

const MAX_CONNECTIONS: usize = 16_384;

/// Takes the connections that do not speak HTTP/2, so that one port can serve the KV store too.
pub type OtherProtocol =
    Arc<dyn Fn(Box<dyn Stream>) -> Pin<Box<dyn Future<Output = ()> + Send>> + Send + Sync>;

#[derive(Clone)]
struct Service {
    credentials: Credentials,
    acceptor: Arc<dyn Acceptor>,
    other: Option<OtherProtocol>,
    timeout: Duration,
}

/// A port, and the Unix socket that stands for it.
pub struct Listener {
    tcp: TcpListener,
    unix: Option<UnixListener>,
    credentials: Credentials,
}

enum Accepted {
    Tcp(TcpStream),
    Unix(UnixStream),
}

impl Listener {
    /// Call it in a runtime, as soon as `tcp` listens: a link that is dialled before stays on gRPC.
    pub fn new(tcp: TcpListener, credentials: Credentials) -> Self {
        let address = tcp.local_addr().ok().filter(|_| !credentials.uses_tls());
        Self { unix: address.and_then(unix::listen), tcp, credentials }
    }
}

/// Accepts links until dropped. A link closes after `timeout` of silence.
pub async fn serve(
    Listener { tcp, unix, credentials }: Listener,
    acceptor: Arc<dyn Acceptor>,
    other: Option<OtherProtocol>,
    timeout: Duration,
) {
    let service = Service { credentials, acceptor, other, timeout };
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let accepted = tokio::select! {
            accepted = tcp.accept() => accepted.map(|(stream, _)| Accepted::Tcp(stream)),
            Some(accepted) = async { Some(unix.as_ref()?.accept().await) } => {
                accepted.map(|(stream, _)| Accepted::Unix(stream))
            }
        };
        let Ok(accepted) = accepted else {
            // Out of descriptors, most likely; connections that end will free some.
            sleep(Duration::from_millis(50)).await;
            continue;
        };
        if let Ok(place) = places.clone().try_acquire_owned() {
            let service = service.clone();
            tokio::spawn(async move {
                // A link's end is reported to its inbox; other connections are not ours to mind.
                match accepted {
                    Accepted::Tcp(stream) => _ = service.serve_connection(stream).await,
                    Accepted::Unix(stream) => _ = service.serve_socket(stream).await,
                }
                drop(place);
            });
        }
    }
}

/// Tells `inbox` why its link has closed, which is at the latest `grace` after its outbox has `ended`.
async fn close(
    inbox: &dyn Inbox,
    receiving: impl Future<Output = String>,
    ended: &Notify,
    grace: Duration,
) {
    let reason = tokio::select! {
        reason = receiving => reason,
        // The grace lets the last messages out.
        () = async { ended.notified().await; sleep(grace).await } => "the link was dropped".into(),
    };
    inbox.closed(&reason);
}

impl Service {
    async fn serve_socket(self, stream: UnixStream) -> Option<()> {
        let mut socket = Socket::new(stream, self.timeout)?;
        socket.greeting().await.ok().filter(|bearer| self.credentials.admits(bearer))?;
        socket.greet(Bytes::new()).await.ok()?;
        let (outbox, outgoing) = frames::outbox();
        let inbox = Arc::<dyn Inbox>::from(self.acceptor.accept(Box::new(outbox)));
        let ended = outgoing.ended.clone();
        close(&*inbox, socket.run(outgoing, inbox.clone()), &ended, self.timeout).await;
        Some(())
    }

    async fn serve_connection(self, stream: TcpStream) -> io::Result<()> {
        let greeting = async {
            // Reads larger than this buffer go straight past it.
            let mut stream = BufReader::with_capacity(64, self.credentials.accept(stream).await?);
            let start = stream.fill_buf().await?;
            let is_http2 = b"PRI ".starts_with(&start[..start.len().min(4)]);
            io::Result::Ok((stream, is_http2))
        };
        match (timeout(self.timeout, greeting).await??, self.other.clone()) {
            ((stream, false), Some(other)) => other(Box::new(stream)).await,
            ((stream, _), _) => {
                let mut builder = Builder::new(TokioExecutor::new());
                configure!(builder, self.timeout).max_concurrent_streams(1);
                let service =
                    ParameterServerServer::new(self).max_decoding_message_size(MAX_FRAME_BYTES);
                builder
                    .serve_connection(TokioIo::new(stream), TowerToHyperService::new(service))
                    .await
                    .map_err(io::Error::other)?;
            }
        }
        Ok(())
    }
}

#[tonic::async_trait]
impl ParameterServer for Service {
    type LinkStream = Pin<Box<dyn tokio_stream::Stream<Item = Result<Frame, Status>> + Send>>;

    async fn link(
        &self,
        request: Request<Streaming<Frame>>,
    ) -> Result<Response<Self::LinkStream>, Status> {
        let shown = request.metadata().get("authorization");
        if !self.credentials.admits(shown.map_or(&[], |value| value.as_bytes())) {
            return Err(Status::unauthenticated("this job needs its OARLOCK_TOKEN"));
        }
        let (outbox, outgoing) = frames::outbox();
        let (inbox, grace) = (self.acceptor.accept(Box::new(outbox)), self.timeout);
        tokio::spawn(async move {
            let receiving = receive(request.into_inner(), &*inbox);
            close(&*inbox, receiving, &outgoing.ended, grace).await;
        });
        Ok(Response::new(Box::pin(ReceiverStream::new(outgoing.frames).map(Ok))))
    }
}
