//! The one way to make a call that computes or waits.
//!
//! The interpreter keeps its signal handlers. The work stays on the calling thread, and its waits
//! ask [`is_interrupted`], which now and then takes the GIL to let those handlers run. So a thread
//! that holds the GIL must never wait for a lock that is held inside [`blocking`].

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use oarlock::{Error, ErrorKind};
use pyo3::exceptions::PySystemExit;
use pyo3::prelude::*;

use crate::errors::raise;

/// A call that is shorter than this never takes the GIL.
const ASK_EVERY: Duration = Duration::from_millis(50);
const SIGTERM: i32 = 15;

static INTERRUPTS_ALL: AtomicBool = AtomicBool::new(false);

thread_local! {
    static CALL: Cell<Option<Call>> = const { Cell::new(None) };
}

struct Call {
    asked_at: Instant,
    /// `None` until the first asking.
    holds_sigterm: Option<bool>,
    interruption: Option<PyErr>,
}

/// Runs `work` with the GIL released. If a signal handler raises, as Ctrl-C's does, the work is
/// asked to stop, and then that exception is raised.
pub fn blocking<T: Send>(
    py: Python,
    work: impl FnOnce() -> oarlock::Result<T> + Send,
) -> PyResult<T> {
    let call = Call { asked_at: Instant::now(), holds_sigterm: None, interruption: None };
    let outer = CALL.replace(Some(call));
    let result = py.detach(work);
    match (CALL.replace(outer).and_then(|call| call.end(py)), result) {
        (None, result) => result.map_err(raise),
        (Some(interruption), result) => {
            // Such as a checkpoint that could not be written.
            let failure = result.err().filter(|error| error.kind() != ErrorKind::Interrupted);
            interruption.set_cause(py, failure.map(raise));
            Err(interruption)
        }
    }
}

/// Whether the work on this thread should stop. Once true, it stays so to the end of the call.
pub fn is_interrupted() -> bool {
    // Out of its cell meanwhile, since a handler may make a call of its own.
    let Ok(Some(mut call)) = CALL.try_with(Cell::take) else { return false };
    if call.interruption.is_none() && call.asked_at.elapsed() >= ASK_EVERY {
        call.interruption = Python::try_attach(|py| call.ask(py).err()).flatten();
        call.asked_at = Instant::now();
    }
    let is_interrupted = call.interruption.is_some();
    CALL.set(Some(call));
    is_interrupted
}

/// While set, calls on every thread raise `Interrupted`. Signals reach only the main thread.
#[pyfunction]
pub fn interrupt_all(is_set: bool) {
    INTERRUPTS_ALL.store(is_set, Relaxed);
}

impl Call {
    fn ask(&mut self, py: Python) -> PyResult<()> {
        py.check_signals()?;
        if INTERRUPTS_ALL.load(Relaxed) {
            let message = "this process was told to stop; run the job again to resume it";
            return Err(raise(Error::new(ErrorKind::Interrupted, message)));
        }
        if self.holds_sigterm.is_none() {
            self.holds_sigterm = Some(hold_sigterm(py)?);
        }
        Ok(())
    }

    fn end(mut self, py: Python) -> Option<PyErr> {
        // `signal.signal` first runs the handlers of pending signals, and gives up if one raises.
        for _ in 0..if self.holds_sigterm == Some(true) { 3 } else { 0 } {
            let Err(error) = release_sigterm(py) else { break };
            self.interruption.get_or_insert(error);
        }
        self.interruption
    }
}

/// SIGTERM's default action would leave no time for a checkpoint. A user's own handler stays.
fn hold_sigterm(py: Python) -> PyResult<bool> {
    let (signal, threading) = (py.import("signal")?, py.import("threading")?);
    let holds =
        threading.call_method0("current_thread")?.is(threading.call_method0("main_thread")?)
            && signal.call_method1("getsignal", (SIGTERM,))?.is(signal.getattr("SIG_DFL")?);
    if holds {
        signal.call_method1("signal", (SIGTERM, wrap_pyfunction!(exit_for_signal, py)?))?;
    }
    Ok(holds)
}

fn release_sigterm(py: Python) -> PyResult<()> {
    let signal = py.import("signal")?;
    signal.call_method1("signal", (SIGTERM, signal.getattr("SIG_DFL")?)).map(drop)
}

/// With the code by which launchers tell a stop from a failure.
#[pyfunction]
fn exit_for_signal(signal: i32, _frame: &Bound<PyAny>) -> PyResult<()> {
    Err(PySystemExit::new_err(128 + signal))
}
