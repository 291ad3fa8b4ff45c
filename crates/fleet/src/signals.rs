//! Turns SIGINT and SIGTERM into a request for a checkpoint, while a server runs in this process,
//! or for a handover, while a trainer makes a call. It also gives a process that is about to end by itself the time to do so.
//!
//! Inside an interpreter the signals are the host's. No handler is installed, and each wait asks
//! the host instead.

use std::cell::Cell;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};
use std::{io, thread};

use oarlock_wire::{Mail, Mailbox};
use parking_lot::{Mutex, RwLock};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::{flag, low_level};

use crate::{Error, ErrorKind, Result};

const POSTPONEMENT: Duration = Duration::from_secs(2);
const TICK: Duration = Duration::from_millis(100);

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

/// Whether the host wants the calling thread's work to stop.
pub static HOST: RwLock<Option<fn() -> bool>> = RwLock::new(None);

thread_local! {
    static DEADLINE: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// While one exists, the signals are only recorded. A second Ctrl-C still ends the process.
pub struct Watch(());

impl Watch {
    /// `None` inside a host.
    pub fn begin() -> io::Result<Option<Self>> {
        if HOST.read().is_some() {
            return Ok(None);
        }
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
        Ok(Some(Self(())))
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

/// From now on the signals end the process only after a short while. Paddle's legacy launcher sends
/// SIGTERM to servers and heter workers as soon as the trainers have gone.
pub(crate) fn postpone() -> io::Result<()> {
    static IS_POSTPONED: AtomicBool = AtomicBool::new(false);
    if IS_POSTPONED.swap(true, SeqCst) {
        return Ok(());
    }
    let Some(watch) = Watch::begin()? else { return Ok(()) };
    let act_late = move || {
        let _watch = watch;
        loop {
            // Any other watcher is a server at work, which the signal is for.
            let signal = received().filter(|_| *HANDLERS.watchers.lock() == Some(1));
            thread::sleep(if signal.is_some() { POSTPONEMENT } else { TICK });
            if let Some(signal) = signal {
                low_level::emulate_default_handler(signal.into()).ok();
            }
        }
    };
    thread::Builder::new().name("signals".into()).spawn(act_late).map(drop)
}

/// The signal that asked this process to stop. A host's interruption counts as SIGINT, and shows
/// only on the thread that the host called.
pub fn received() -> Option<u8> {
    if host_interrupts() {
        return Some(SIGINT as u8);
    }
    u8::try_from(HANDLERS.received.load(SeqCst)).ok().filter(|&signal| signal != 0)
}

/// Cheap enough for every batch. Now and then it runs the host's own handlers, so hold no lock
/// that the host's other threads may wait for.
pub fn host_interrupts() -> bool {
    let ask = *HOST.read();
    DEADLINE.get().is_some_and(|deadline| Instant::now() >= deadline)
        || ask.is_some_and(|ask| ask())
}

/// Interrupts `work`, which runs on this thread, at `deadline`, as a host would.
pub fn until<T>(deadline: Instant, work: impl FnOnce() -> T) -> T {
    let (earlier, done) = (DEADLINE.replace(Some(deadline)), work());
    DEADLINE.set(earlier);
    done
}

/// Fails if the host interrupts.
pub fn check() -> Result<()> {
    if host_interrupts() { Err(Error::new(ErrorKind::Interrupted, "interrupted")) } else { Ok(()) }
}

/// [`Mailbox::next`], unless the host interrupts.
pub(crate) fn next_mail(mailbox: &Mailbox, deadline: Instant) -> Result<Option<Mail>> {
    loop {
        check()?;
        let mail = mailbox.next(deadline.min(Instant::now() + TICK));
        if mail.is_some() || Instant::now() >= deadline {
            return Ok(mail);
        }
    }
}
