use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http2::Builder;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::frames::{self, MAX_FRAME_BYTES};
use super::{Credentials, Stream, configure};
use crate::Acceptor;
use crate::proto::Frame;
use crate::proto::parameter_server_server::{ParameterServer, ParameterServerServer};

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

/// Accepts links until dropped. A link closes after `timeout` of silence.
pub async fn serve(
    listener: TcpListener,
    credentials: Credentials,
    acceptor: Arc<dyn Acceptor>,
    other: Option<OtherProtocol>,
    timeout: Duration,
) {
    let service = Service { credentials, acceptor, other, timeout };
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors, most likely; connections that end will free some.
            sleep(Duration::from_millis(50)).await;
            continue;
        };
        if let Ok(place) = places.clone().try_acquire_owned() {
            let service = service.clone();
            tokio::spawn(async move {
                // A link's end is reported to its inbox; other connections are not ours to mind.
                let _ = service.serve_connection(stream).await;
                drop(place);
            });
        }
    }
}

impl Service {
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
        if !self.credentials.admits(request.metadata()) {
            return Err(Status::unauthenticated("this job needs its OARLOCK_TOKEN"));
        }
        let (outbox, outgoing) = frames::outbox();
        let (inbox, grace) = (self.acceptor.accept(Box::new(outbox)), self.timeout);
        tokio::spawn(async move {
            let reason = tokio::select! {
                reason = frames::receive(request.into_inner(), &*inbox) => reason,
                // The grace lets the last messages out.
                () = async { outgoing.ended.notified().await; sleep(grace).await } => "the link was dropped".into(),
            };
            inbox.closed(&reason);
        });
        Ok(Response::new(Box::pin(ReceiverStream::new(outgoing.frames).map(Ok))))
    }
}
