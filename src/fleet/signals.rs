//! Turns SIGINT and SIGTERM into a request for a checkpoint, while a server runs in this process.

use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

/// Handlers cannot be removed, so they are installed once and told when to act as the default.
#[derive(Default)]
struct Handlers {
    /// `None` until they are installed.
    watchers: Mutex<Option<usize>>,
    received: Arc<AtomicUsize>,
    interrupt_kills: Arc<AtomicBool>,
    terminate_kills: Arc<AtomicBool>,
}

static HANDLERS: LazyLock<Handlers> = LazyLock::new(Handlers::default);

/// While one exists, the signals are only recorded. A second Ctrl-C still ends the process.
pub(super) struct Watch(());

impl Watch {
    pub fn begin() -> io::Result<Self> {
        let Handlers { watchers, received, interrupt_kills, terminate_kills } = &*HANDLERS;
        let mut watchers = watchers.lock();
        if watchers.is_none() {
            for (signal, kills) in [(SIGINT, interrupt_kills), (SIGTERM, terminate_kills)] {
                flag::register_conditional_default(signal, kills.clone())?;
                flag::register_usize(signal, received.clone(), signal as usize)?;
            }
            flag::register(SIGINT, interrupt_kills.clone())?;
        }
        let watchers = watchers.get_or_insert(0);
        if *watchers == 0 {
            received.store(0, SeqCst);
            HANDLERS.act_as_default(false);
        }
        *watchers += 1;
        Ok(Self(()))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if let Some(watchers) = &mut *HANDLERS.watchers.lock() {
            *watchers -= 1;
            if *watchers == 0 {
                HANDLERS.act_as_default(true);
            }
        }
    }
}

impl Handlers {
    fn act_as_default(&self, kills: bool) {
        self.interrupt_kills.store(kills, SeqCst);
        self.terminate_kills.store(kills, SeqCst);
    }
}

/// The signal that asked this process to stop.
pub(crate) fn received() -> Option<u8> {
    u8::try_from(HANDLERS.received.load(SeqCst)).ok().filter(|&signal| signal != 0)
}
