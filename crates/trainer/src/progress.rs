//! Shows the whole job's progress on standard error: a bar on a terminal, plain lines otherwise.

use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use oarlock_wire::proto::Progress;

const BETWEEN_LINES: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Display {
    bar: Option<ProgressBar>,
    last_line: Option<Instant>,
}

impl Display {
    pub fn show(&mut self, progress: &Progress) {
        if !progress.note.is_empty() {
            let log = || match progress.note.strip_prefix("warning: ") {
                Some(warning) => tracing::warn!("{warning}"),
                None => tracing::info!("{}", progress.note),
            };
            return self.bar.as_ref().map_or_else(log, |bar| bar.suspend(log));
        }
        let Progress {
            epoch,
            epochs,
            examples,
            expected_examples,
            examples_per_second,
            loss,
            auc,
            ..
        } = *progress;
        let auc = auc.map(|auc| format!(", AUC {auc:.4}")).unwrap_or_default();
        let figures = format!(
            "epoch {epoch}/{epochs}, {examples_per_second:.0} examples/s, loss {loss:.4}{auc}"
        );
        if std::io::stderr().is_terminal() && !oarlock_status::log::is_json() {
            let bar = self.bar.get_or_insert_with(|| {
                let style = ProgressStyle::with_template("{wide_bar} {percent:>3}% {msg}");
                ProgressBar::no_length()
                    .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
            });
            bar.set_length(expected_examples);
            bar.set_position(examples);
            bar.set_message(figures);
        } else if examples == expected_examples
            || self.last_line.is_none_or(|last| last.elapsed() >= BETWEEN_LINES)
        {
            self.last_line = Some(Instant::now());
            let percent = (100.0 * examples as f64 / expected_examples.max(1) as f64).floor();
            tracing::info!(
                epoch,
                examples,
                examples_per_second,
                loss,
                auc = progress.auc,
                "progress: {percent:>3}%, {figures}, {examples} examples"
            );
        }
    }

    pub fn finish(&mut self) {
        if let Some(bar) = self.bar.take() {
            bar.abandon();
            let _ = writeln!(std::io::stderr());
        }
    }
}
