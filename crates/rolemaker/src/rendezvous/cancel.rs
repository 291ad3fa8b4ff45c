//! Abandons collectives from another thread, or when the caller is interrupted.

use std::time::Duration;

use tokio::sync::watch;

use super::RendezvousError;

const POLL: Duration = Duration::from_millis(100);

/// Ends the collectives of the [`Rendezvous`](super::Rendezvous) that it came from.
#[derive(Clone, Debug)]
pub struct Canceller(watch::Sender<bool>);

impl Canceller {
    /// Makes the current collective and all later ones fail at once.
    pub fn cancel(&self) {
        self.0.send_replace(true);
    }

    pub(super) fn new() -> Canceller {
        Canceller(watch::Sender::new(false))
    }

    pub(super) fn is_cancelled(&self) -> bool {
        *self.0.borrow()
    }

    pub(super) async fn unless_cancelled<T>(
        &self,
        collective: impl Future<Output = Result<T, RendezvousError>>,
    ) -> Result<T, RendezvousError> {
        let mut cancelled = self.0.subscribe();
        tokio::select! {
            biased;
            _ = cancelled.wait_for(|&is_cancelled| is_cancelled) => Err(RendezvousError::Cancelled),
            outcome = collective => outcome,
        }
    }
}

pub(super) async fn unless_interrupted<T>(
    is_interrupted: fn() -> bool,
    collective: impl Future<Output = Result<T, RendezvousError>>,
) -> Result<T, RendezvousError> {
    let interruption = async {
        while !is_interrupted() {
            tokio::time::sleep(POLL).await;
        }
    };
    tokio::select! {
        () = interruption => Err(RendezvousError::Cancelled),
        outcome = collective => outcome,
    }
}
