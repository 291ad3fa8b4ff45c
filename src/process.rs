//! What every Oarlock program does around its work: logs, the last message and the exit code.

use std::fmt;
use std::io::Write;
use std::process::ExitCode;

use tracing::{Event, Level, Subscriber};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

use crate::fleet::signals;
use crate::{ErrorKind, Result};

/// Runs `work` as a program's `main`, with Oarlock's log on standard error.
///
/// An error is printed, and gives the exit code that launchers expect: 2 for a mistake in usage,
/// 128 plus the signal for an interruption, and otherwise 1.
pub fn run_main(work: impl FnOnce() -> Result<()>) -> ExitCode {
    run(work).into()
}

pub(crate) fn start_log() {
    let log = tracing_subscriber::fmt().log_internal_errors(false).event_format(PlainLines);
    // A program that has set up a log of its own keeps it.
    let _ = log.with_max_level(Level::INFO).with_writer(std::io::stderr).try_init();
}

pub(crate) fn run(work: impl FnOnce() -> Result<()>) -> u8 {
    start_log();
    let Err(error) = work() else { return 0 };
    let _ = std::io::stderr().write_all(format!("error: {error}\n").as_bytes());
    match error.kind() {
        ErrorKind::Usage => 2,
        ErrorKind::Interrupted => signals::received().map_or(1, |signal| 128 + signal),
        ErrorKind::Other => 1,
    }
}

struct PlainLines;

impl<S, N> FormatEvent<S, N> for PlainLines
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<S, N>,
        mut line: Writer,
        event: &Event,
    ) -> fmt::Result {
        if *event.metadata().level() <= Level::WARN {
            line.write_str("warning: ")?;
        }
        context.format_fields(line.by_ref(), event)?;
        writeln!(line)
    }
}
