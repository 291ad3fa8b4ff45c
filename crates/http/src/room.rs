//! Keeps connections within a process's limit of open files, by closing the ones that are quietest.

use std::sync::{Arc, Once, Weak};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

pub(crate) struct Connection {
    /// Each request puts it off.
    pub deadline: Mutex<Instant>,
    pub must_close: Notify,
}

pub(crate) struct Room {
    size: usize,
    open: Mutex<Vec<Weak<Connection>>>,
    warning: Once,
}

impl Room {
    pub fn new(size: usize) -> Self {
        Self { size, open: Mutex::default(), warning: Once::new() }
    }

    pub fn admit(&self, connection: &Arc<Connection>) {
        let open = &mut *self.open.lock();
        open.retain(|it| it.strong_count() > 0);
        if open.len() >= self.size {
            self.warning.call_once(|| {
                tracing::warn!(
                    "the limit of open files allows only {} connections, so each new one closes the quietest; raise `ulimit -n`",
                    self.size
                )
            });
            let others = open.iter().enumerate().filter_map(|(at, it)| Some((at, it.upgrade()?)));
            if let Some((at, quietest)) = others.min_by_key(|(_, it)| *it.deadline.lock()) {
                quietest.must_close.notify_one();
                open.swap_remove(at);
            }
        }
        open.push(Arc::downgrade(connection));
    }
}
