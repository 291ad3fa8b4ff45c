//! Commits offsets to the consumer group, where lag tools look for them.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::{ClientConfig, TopicPartitionList};

use crate::client::Reports;

/// How long the last commit, and the consumer's closing, are waited for.
const FAREWELL: Duration = Duration::from_secs(5);

/// Has a thread and a consumer of its own, as a consumer reads nothing while its commit is stuck.
pub(crate) struct Commits {
    newest: Arc<Mutex<Option<TopicPartitionList>>>,
    requests: Option<SyncSender<()>>,
    /// Closes once the thread has no more to do.
    done: Receiver<()>,
}

impl Commits {
    pub fn start(config: ClientConfig) -> std::io::Result<Self> {
        let ((requests, inbox), (busy, done)) = (sync_channel(1), sync_channel::<()>(0));
        let newest = Arc::<Mutex<Option<TopicPartitionList>>>::default();
        let offsets = newest.clone();
        let run = move || {
            let consumer: Result<BaseConsumer<Reports>, _> =
                config.create_with_context(Reports::default());
            let mut has_failed = false;
            for list in inbox.into_iter().filter_map(|()| offsets.lock().take()) {
                let outcome = consumer.as_ref().map_err(Clone::clone).and_then(|consumer| {
                    // Its events would pile up.
                    while consumer.poll(Duration::ZERO).is_some() {}
                    consumer.commit(&list, CommitMode::Sync)
                });
                if let (false, Err(error)) =
                    (std::mem::replace(&mut has_failed, outcome.is_err()), outcome)
                {
                    tracing::warn!(
                        "{error}; training goes on, but lag tools will not see how far it is"
                    );
                }
            }
            // The library's threads end with it, and must not run while the process exits.
            drop(consumer);
            drop(busy);
        };
        std::thread::Builder::new().name("commits".into()).spawn(run)?;
        Ok(Self { newest, requests: Some(requests), done })
    }

    /// In place of any that have not been sent yet.
    pub fn add(&self, offsets: TopicPartitionList) {
        *self.newest.lock() = Some(offsets);
        self.requests.iter().for_each(|requests| _ = requests.try_send(()));
    }
}

impl Drop for Commits {
    fn drop(&mut self) {
        self.requests = None;
        self.done.recv_timeout(FAREWELL).ok();
    }
}
