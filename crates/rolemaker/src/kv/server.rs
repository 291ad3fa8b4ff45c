//! The HTTP face of the store.

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use oarlock_http::{Limits, Server};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;

use super::routes::{Dialect, HEALTH, Shared, routes};
use super::store::Store;

const LIMITS: Limits = Limits {
    connections: 16_384,
    buffer_bytes: 64 << 10,
    header_deadline: Duration::from_secs(10),
    request_deadline: Duration::from_secs(600),
    keeps_alive: true,
};

/// An HTTP key-value store in one of Paddle's two dialects. Clones share their contents.
#[derive(Clone)]
pub struct KvServer {
    shared: Arc<Shared>,
    http: Server,
}

impl KvServer {
    /// The scoped dialect: `PUT /scope/key` stores a value, `GET` reads it, and `DELETE` marks the
    /// key finished but leaves its value readable.
    ///
    /// `sizes` gives, for each scope that [`KvServer::should_stop`] awaits, its number of keys.
    pub fn new(sizes: BTreeMap<String, usize>) -> KvServer {
        KvServer::over(Shared::new(Store::new(sizes), Dialect::Scoped).into(), None)
    }

    /// The prefix dialect: `PUT` or `POST` stores a value at any path, `GET` lists as JSON every
    /// value whose path starts with the one given, and `DELETE` removes one.
    pub fn prefix() -> KvServer {
        let mut store = Store::new(BTreeMap::new());
        store.put(HEALTH.0, HEALTH.1.into()).expect("the store is empty");
        KvServer::over(Shared::new(store, Dialect::Prefix).into(), None)
    }

    /// Makes every request need `Authorization: Bearer TOKEN`. An empty token counts as none.
    pub fn with_token(self, token: Option<&str>) -> Self {
        KvServer::over(self.shared, token.filter(|token| !token.is_empty()).map(Arc::from))
    }

    /// Whether every sized scope has at least that many finished keys.
    pub fn should_stop(&self) -> bool {
        self.shared.store.lock().all_scopes_done()
    }

    /// Serves until this future is dropped, which also closes its connections.
    pub async fn serve(self, listener: TcpListener) {
        self.http.serve(listener, pending::<()>()).await;
    }

    /// Serves one connection to its end, for a caller that shares a port between protocols.
    /// Setting `TCP_NODELAY` is left to the caller.
    pub async fn serve_connection(
        self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) {
        self.http.serve_connection(stream).await;
    }

    fn over(shared: Arc<Shared>, token: Option<Arc<str>>) -> KvServer {
        KvServer { http: Server::new(routes(shared.clone(), token), LIMITS), shared }
    }
}
