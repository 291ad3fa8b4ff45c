//! How a client reaches the store.

use std::io;
use std::pin::Pin;
use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

/// Opens a connection to the store at the given `host:port`, such as one wrapped in TLS.
pub type Connector = Arc<
    dyn Fn(String) -> Pin<Box<dyn Future<Output = io::Result<Box<dyn Stream>>> + Send>>
        + Send
        + Sync,
>;

/// Any connection that can carry HTTP.
pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + ?Sized> Stream for T {}

pub(super) fn plain_tcp() -> Connector {
    Arc::new(|endpoint| Box::pin(connect(endpoint)))
}

async fn connect(endpoint: String) -> io::Result<Box<dyn Stream>> {
    let stream = TcpStream::connect(endpoint).await?;
    // Retrying a closed local port can connect a socket to itself, and take the store's port.
    if stream.local_addr()? == stream.peer_addr()? {
        stream.set_zero_linger()?;
        return Err(io::Error::new(io::ErrorKind::ConnectionRefused, "nothing is listening"));
    }
    stream.set_nodelay(true)?;
    Ok(Box::new(stream))
}

/// Gives the endpoint that a store has moved to, if it has.
pub type Route = Arc<dyn Fn() -> Option<String> + Send + Sync>;
