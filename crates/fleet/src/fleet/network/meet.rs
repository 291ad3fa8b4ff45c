//! This process's part in the job's store: hosting it, the start-up barrier, and collectives.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use oarlock_rolemaker::{Canceller, Connector, Rendezvous, RendezvousError};
use oarlock_wire::Failure;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::timeout;

use super::Network;
use crate::Result;
use crate::fleet::signals;

/// As many as the store has connections.
const MAX_HANDSHAKES: usize = 16_384;

/// How this process serves the store.
pub(super) enum Hosting {
    Not,
    /// On a port that serves nothing else, by this task.
    Alone(JoinHandle<()>),
    /// On the server's own port.
    Shared,
}

impl Network {
    /// From now on the job need not wait for every trainer before it starts.
    pub fn waive_launch_barrier(&self) {
        self.waives_launch_barrier.store(true, Relaxed);
    }

    /// From now on a store on server 0 is used at the address that `successor` gives, if any.
    pub fn follow_store(&self, successor: impl Fn() -> Option<String> + Send + Sync + 'static) {
        self.successor.get_or_init(|| Arc::new(successor));
    }

    /// Joins the start-up barrier on a thread of its own, which gives its outcome to `done`.
    pub fn gather(
        &self,
        done: impl FnOnce(Result<(), Failure>) + Send + 'static,
    ) -> Result<Canceller> {
        let limit = self.role.init_timeout().unwrap_or(Duration::MAX).min(self.recovery_timeout);
        let mut rendezvous = self.rendezvous(limit)?;
        let (canceller, waives) =
            (rendezvous.canceller(), self.waives_launch_barrier.load(Relaxed));
        let threads = self.threads.clone();
        thread::Builder::new().name("barrier".into()).spawn(move || {
            let _threads = threads;
            loop {
                match rendezvous.start_up(waives) {
                    // Its host may come back, with an empty store. The links keep the deadline.
                    Err(RendezvousError::StoreLost { .. }) => {}
                    Err(RendezvousError::Cancelled) => return,
                    outcome => return done(outcome.map_err(to_failure)),
                }
            }
        })?;
        Ok(canceller)
    }

    /// Makes one collective call. While `host_may_return`, it outlasts a restart of the store.
    pub fn collective<T>(
        &self,
        host_may_return: bool,
        call: impl Fn(&mut Rendezvous) -> Result<T, RendezvousError>,
    ) -> Result<T> {
        self.host_store()?;
        let (mut kept, limit) = (self.collectives.lock(), self.collective_limit());
        let rendezvous = self.kept_rendezvous(&mut kept)?;
        let started = Instant::now();
        loop {
            match call(rendezvous) {
                Err(RendezvousError::StoreLost { .. })
                    if host_may_return && started.elapsed() < limit.min(self.recovery_timeout) => {}
                outcome => return Ok(outcome.map_err(to_failure)?),
            }
        }
    }

    /// See [`Rendezvous::announce_calls`].
    pub fn announce_calls(&self, calls: u64) {
        if self.role.trainer_count() > 1
            && let Ok(rendezvous) = self.kept_rendezvous(&mut self.collectives.lock())
        {
            rendezvous.announce_calls(calls);
        }
    }

    fn kept_rendezvous<'a>(&self, kept: &'a mut Option<Rendezvous>) -> Result<&'a mut Rendezvous> {
        match kept {
            Some(rendezvous) => Ok(rendezvous),
            none => Ok(none.insert(self.rendezvous(self.collective_limit())?)),
        }
    }

    fn collective_limit(&self) -> std::time::Duration {
        self.role.run_timeout().unwrap_or(self.recovery_timeout)
    }

    /// Starts serving the store, if it is this process's to host and is not served yet.
    pub(super) fn host_store(&self) -> Result<()> {
        let mut hosting = self.hosting.lock();
        let (Hosting::Not, Some(endpoint)) = (&*hosting, self.role.hosted_store()) else {
            return Ok(());
        };
        let listener = self.bind_to(endpoint)?;
        let (credentials, store, patience) =
            (self.credentials.clone(), self.store.clone(), self.timeout);
        let admit = move |stream| {
            let (credentials, store) = (credentials.clone(), store.clone());
            async move {
                if let Ok(Ok(stream)) = timeout(patience, credentials.accept(stream)).await {
                    // Apart, so that it goes on when the server takes the port over.
                    tokio::spawn(store.serve_connection(stream));
                }
            }
        };
        *hosting = Hosting::Alone(self.handle.spawn(async move {
            oarlock_http::accept(listener, &mut JoinSet::new(), MAX_HANDSHAKES, admit).await;
        }));
        Ok(())
    }

    /// Frees the server's own port of a store that a collective before `init_server` put there.
    pub(super) fn share_port_with_store(&self) {
        if let Hosting::Alone(task) = std::mem::replace(&mut *self.hosting.lock(), Hosting::Shared)
        {
            task.abort();
            self.handle.block_on(task).ok();
        }
    }

    fn rendezvous(&self, limit: Duration) -> Result<Rendezvous> {
        let credentials = self.credentials.clone();
        let connector: Connector = Arc::new(move |endpoint| {
            let credentials = credentials.clone();
            Box::pin(async move { Ok(Box::new(credentials.connect(&endpoint).await?) as _) })
        });
        let rendezvous = Rendezvous::new(&self.role, self.handle.clone(), limit)?
            .with_interruption(signals::host_interrupts);
        let successor = self.successor.clone();
        let rendezvous = rendezvous.with_route(Arc::new(move || successor.get()?()));
        Ok(rendezvous.with_token(self.token.as_deref()).with_connector(connector))
    }
}

fn to_failure(error: RendezvousError) -> Failure {
    use RendezvousError::{Folder, NotAMember, OutOfStep, ValueTooLarge};
    match error {
        OutOfStep { .. } | NotAMember { .. } | ValueTooLarge { .. } | Folder(_) => {
            Failure::usage(error)
        }
        _ => Failure::other(error),
    }
}

/// For the processes that wait at the barrier but do not decide what follows from it.
pub(in crate::fleet) fn warn_of(outcome: Result<(), Failure>) {
    outcome.unwrap_or_else(|failure| tracing::warn!("{failure}"));
}

#[test]
fn a_barrier_that_outlasts_its_network_ends_without_a_panic() {
    let ports = oarlock_rolemaker::Ports::claim(1).unwrap();
    let vars = [
        ("PADDLE_PSERVERS_IP_PORT_LIST", format!("127.0.0.1:{}", ports.numbers[0])),
        ("PADDLE_TRAINERS_NUM", "1".into()),
        ("POD_IP", "127.0.0.1".into()),
        ("PADDLE_PORT", "1".into()),
        ("TRAINING_ROLE", "TRAINER".into()),
        ("PADDLE_TRAINER_ID", "0".into()),
    ];
    let role = oarlock_rolemaker::Role::from_vars(&vars.map(|(k, v)| (k.into(), v)).into());
    let mut options = crate::fleet::FleetOptions::new("unused");
    options.recovery_timeout = Duration::from_millis(300);
    let (sender, outcome) = std::sync::mpsc::channel();
    let network = Network::new(&role.unwrap(), &options).unwrap();
    network.gather(move |outcome| sender.send(outcome).unwrap()).unwrap();
    drop(network);
    assert!(outcome.recv_timeout(Duration::from_secs(60)).unwrap().is_err());
}
