//! Wakes the launcher when a child exits or it is asked to stop.

use std::sync::mpsc::{Receiver, sync_channel};
use std::time::Duration;
use std::{io, thread};

use signal_hook::consts::{SIGCHLD, SIGINT, SIGTERM};
use signal_hook::iterator::Handle;

/// How often heartbeats and deadlines are looked at when nothing happens.
pub(crate) const TICK: Duration = Duration::from_millis(50);

/// SIGHUP is left alone so that `nohup` works. When it kills the launcher, the guardians clean up.
pub(crate) struct Signals {
    received: Receiver<i32>,
    watcher: Handle,
}

impl Signals {
    pub fn watch() -> io::Result<Signals> {
        let mut signals = signal_hook::iterator::Signals::new([SIGCHLD, SIGINT, SIGTERM])?;
        let watcher = signals.handle();
        let (sender, received) = sync_channel(0);
        thread::Builder::new()
            .spawn(move || signals.forever().try_for_each(|signal| sender.send(signal)))?;
        Ok(Signals { received, watcher })
    }

    /// Sleeps until a signal comes or a tick has passed. Gives the signal if it asks us to stop.
    pub fn wait(&self) -> Option<i32> {
        self.received.recv_timeout(TICK).ok().filter(|&signal| signal != SIGCHLD)
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        self.watcher.close();
    }
}

pub(crate) fn signal_name(signal: i32) -> String {
    match signal_hook::low_level::signal_name(signal) {
        Some(name) => format!("{name} (signal {signal})"),
        None => format!("signal {signal}"),
    }
}
