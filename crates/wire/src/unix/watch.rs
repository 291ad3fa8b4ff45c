//! Has a network thread wait for a socket.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

// Tokio's own sockets are always watched for writing too, so every read by the peer would wake this
// side. `scripts/bench shapes` shows what wake-ups cost.
#[allow(unsafe_code)]
pub(super) fn watch(
    stream: Arc<UnixStream>,
    interest: Interest,
) -> io::Result<AsyncFd<Arc<UnixStream>>> {
    // SAFETY: the stream owns its descriptor, and nothing here takes it out or replaces it.
    Ok(unsafe { AsyncFd::register_with_interest(stream, interest) }?)
}
