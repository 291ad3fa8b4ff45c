//! The log on standard error, as plain lines or as one JSON object a line.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use chrono::{SecondsFormat, Utc};
use parking_lot::Mutex;
use serde_json::{Map, Value};
pub use tracing::Level;
use tracing::field::{Field, Visit};
use tracing::{Event, Subscriber};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

use crate::text::inert_but;

/// `text` or `json`.
pub const FORMAT_VARIABLE: &str = "OARLOCK_LOG_FORMAT";

static IS_JSON: AtomicBool = AtomicBool::new(false);
static PROCESS: Mutex<Option<String>> = Mutex::new(None);

/// A program that has set up a log of its own keeps it.
pub fn start() {
    let log = tracing_subscriber::fmt().log_internal_errors(false).event_format(Lines);
    let _ = log.with_max_level(Level::INFO).with_writer(std::io::stderr).try_init();
}

/// Takes up the format that the environment asks for, if any.
pub fn follow_environment() -> Result<(), String> {
    match std::env::var_os(FORMAT_VARIABLE).filter(|format| !format.is_empty()) {
        None => Ok(()),
        Some(format) if format == "text" || format == "json" => {
            set_json(format == "json");
            Ok(())
        }
        Some(other) => {
            Err(format!("{FORMAT_VARIABLE} is {other:?}; set it to text or json, or unset it"))
        }
    }
}

pub fn set_json(is_json: bool) {
    IS_JSON.store(is_json, Relaxed);
}

pub fn is_json() -> bool {
    IS_JSON.load(Relaxed)
}

/// Such as `trainer 3`. JSON lines carry it.
pub fn name_process(name: String) {
    *PROCESS.lock() = Some(name);
}

/// For a writer that cannot go through the log. It ends in a newline.
pub fn line(level: Level, message: impl fmt::Display) -> String {
    format(level, Map::from_iter([("message".into(), message.to_string().into())]))
}

/// Plain lines show only the message, which says it all; JSON also has the event's figures.
fn format(level: Level, fields: Map<String, Value>) -> String {
    let level = match level {
        Level::ERROR => "error",
        Level::WARN => "warning",
        _ => "info",
    };
    if !is_json() {
        let message = fields.get("message").and_then(Value::as_str).unwrap_or_default();
        let message = inert_but(&['\n', '\t'], message);
        return if level == "info" {
            format!("{message}\n")
        } else {
            format!("{level}: {message}\n")
        };
    }
    let time = Utc::now().to_rfc3339_opts(SecondsFormat::Millis, true);
    let mut object = Map::from_iter([("time".into(), time.into()), ("level".into(), level.into())]);
    object.extend(PROCESS.lock().clone().map(|process| ("process".into(), process.into())));
    object.extend(fields);
    format!("{}\n", Value::Object(object))
}

struct Lines;

impl<S, N> FormatEvent<S, N> for Lines
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(&self, _: &FmtContext<S, N>, mut out: Writer, event: &Event) -> fmt::Result {
        let mut fields = Fields(Map::new());
        event.record(&mut fields);
        // Only the last message of a process is an error.
        out.write_str(&format((*event.metadata().level()).max(Level::WARN), fields.0))
    }
}

struct Fields(Map<String, Value>);

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.0.insert(field.name().into(), format!("{value:?}").into());
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.0.insert(field.name().into(), value.into());
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0.insert(field.name().into(), value.into());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_message_drives_the_terminal() {
        assert_eq!(
            line(Level::ERROR, "a\u{1b}[2J\r\u{7}\u{9d}\n\tb"),
            "error: a\\u{1b}[2J\\r\\u{7}\\u{9d}\n\tb\n"
        );
    }
}
