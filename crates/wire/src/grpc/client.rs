use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use hyper::body::Incoming;
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::runtime::Handle;
use tokio::time::{sleep, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::body::Body;

use super::credentials::Connected;
use super::streaming::{describe, receive};
use super::{Credentials, configure};
use crate::frames::{self, MAX_FRAME_BYTES, Outgoing, SILENT};
use crate::proto::parameter_server_client::ParameterServerClient;
use crate::unix::Socket;
use crate::{Dialer, Failure, Inbox, Message, Outbox};

const FIRST_RETRY: Duration = Duration::from_millis(1);
const LONGEST_RETRY: Duration = Duration::from_millis(250);
/// Keeps a peer that accepts and hangs up at once from being dialled in a tight loop.
const AFTER_FAILED_CALL: Duration = Duration::from_millis(100);

pub struct GrpcDialer {
    pub runtime: Handle,
    pub endpoints: Vec<String>,
    pub credentials: Credentials,
    /// The silence after which a link closes.
    pub timeout: Duration,
}

impl Dialer for GrpcDialer {
    fn dial(&self, server: usize, inbox: Box<dyn Inbox>) -> Box<dyn Outbox> {
        self.dial_at(server, &self.endpoints[server], inbox)
    }

    fn dial_at(&self, _: usize, address: &str, inbox: Box<dyn Inbox>) -> Box<dyn Outbox> {
        let (outbox, outgoing) = frames::outbox();
        let call = Call {
            endpoint: address.into(),
            credentials: self.credentials.clone(),
            timeout: self.timeout,
        };
        self.runtime.spawn(async move {
            let (ended, inbox) = (outgoing.ended.clone(), Arc::<dyn Inbox>::from(inbox));
            let reason = tokio::select! {
                reason = call.run(outgoing, &inbox) => reason.unwrap_or_else(|refusal| {
                    inbox.deliver(Message::Failure(refusal));
                    "it refused the link".into()
                }),
                // The grace lets the last messages out.
                () = async { ended.notified().await; sleep(call.timeout).await } => "the link was dropped".into(),
            };
            inbox.closed(&reason);
        });
        Box::new(outbox)
    }
}

struct Call {
    endpoint: String,
    credentials: Credentials,
    timeout: Duration,
}

impl Call {
    /// Why the link closed, or a refusal that dialling again would only repeat.
    async fn run(&self, outgoing: Outgoing, inbox: &Arc<dyn Inbox>) -> Result<String, Failure> {
        let Some((stream, address)) = self.connect(&outgoing, &**inbox).await? else {
            return Ok("the link was dropped".into());
        };
        if !self.credentials.uses_tls()
            && let Some(mut socket) = Socket::connect(address, self.timeout).await
            && socket.greet(self.credentials.bearer()).await.is_ok()
        {
            match socket.greeting().await {
                Ok(_) => {
                    drop(stream);
                    return Ok(socket.run(outgoing, inbox.clone()).await);
                }
                Err(SILENT) => return Ok(SILENT.into()),
                // If it has refused the token, it says so over gRPC.
                Err(_) => {}
            }
        }
        let mut builder = Builder::new(TokioExecutor::new());
        configure!(builder, self.timeout).keep_alive_while_idle(true);
        let opened = async {
            let (sender, connection) = builder
                .handshake(TokioIo::new(stream))
                .await
                .map_err(|error| tonic::Status::from_error(error.into()))?;
            tokio::spawn(connection);
            let client = ParameterServerClient::with_origin(
                Connection(sender),
                http::Uri::from_static("http://oarlock"),
            );
            let mut request = tonic::Request::new(ReceiverStream::new(outgoing.frames));
            self.credentials.sign(request.metadata_mut());
            client.max_decoding_message_size(MAX_FRAME_BYTES).link(request).await
        };
        let reason = match timeout(self.timeout, opened).await {
            Ok(Ok(response)) => return Ok(receive(response.into_inner(), &**inbox).await),
            Ok(Err(status)) if status.code() == tonic::Code::Unauthenticated => {
                return Err(
                    self.refusal("OARLOCK_TOKEN must be the same in every process of the job")
                );
            }
            Ok(Err(status)) => describe(&status),
            Err(_) => SILENT.into(),
        };
        // In TLS 1.3 a server's verdict on our certificate arrives after our side of the handshake.
        if reason.contains("received fatal alert") {
            return Err(self.tls_refusal(&reason));
        }
        if let Ok(Some(mismatch)) =
            timeout(self.timeout, self.credentials.mismatch(&self.endpoint)).await
        {
            return Err(self.tls_refusal(mismatch));
        }
        sleep(AFTER_FAILED_CALL).await;
        Ok(reason)
    }

    /// `None` if the outbox was dropped first.
    async fn connect(
        &self,
        outgoing: &Outgoing,
        inbox: &dyn Inbox,
    ) -> Result<Option<Connected>, Failure> {
        let mut pause = FIRST_RETRY;
        while !outgoing.frames.is_closed() {
            match timeout(self.timeout, self.credentials.connect_to(&self.endpoint)).await {
                Ok(Ok(stream)) => return Ok(Some(stream)),
                Ok(Err(error)) if error.kind() == io::ErrorKind::InvalidData => {
                    return Err(self.tls_refusal(&error.to_string()));
                }
                Ok(Err(error)) if error.kind() == io::ErrorKind::ConnectionRefused => {
                    inbox.refused()
                }
                _ => {}
            }
            sleep(pause).await;
            pause = LONGEST_RETRY.min(pause * 5 / 4);
        }
        Ok(None)
    }

    fn tls_refusal(&self, cause: &str) -> Failure {
        self.refusal(&format!("TLS failed ({cause}); every process needs cluster.tls, with a certificate for its own host from the one authority"))
    }

    fn refusal(&self, advice: &str) -> Failure {
        Failure::usage(format!("cannot join {}: {advice}", self.endpoint))
    }
}

/// Lets tonic's client use one hyper connection.
struct Connection(SendRequest<Body>);

impl tonic::codegen::Service<http::Request<Body>> for Connection {
    type Response = http::Response<Incoming>;
    type Error = hyper::Error;
    type Future = Pin<Box<dyn Future<Output = hyper::Result<Self::Response>> + Send>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<hyper::Result<()>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        Box::pin(self.0.send_request(request))
    }
}
