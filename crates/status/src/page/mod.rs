//! The status as one page, with no script and no other file. maud escapes every text.

mod chart;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use self::chart::Chart;
use crate::tables::percent;
use crate::{Plots, Point, Shares, Status, Table};

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:";
const REFRESH_SECONDS: u32 = 3;
const COLOURS: [&str; 4] = ["first", "second", "third", "fourth"];

impl Status {
    /// A page that `is_live` reloads itself.
    pub fn page(&self, is_live: bool) -> String {
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta http-equiv="Content-Security-Policy" content=(POLICY);
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    @if is_live { meta http-equiv="refresh" content=(REFRESH_SECONDS); }
                    link rel="icon" href="data:,";
                    title { "Oarlock: " (self.output) }
                    style { (PreEscaped(include_str!("style.css"))) }
                }
                body {
                    h1 { "Oarlock " span { (self.output) } }
                    section {
                        dl { @for (name, value) in self.headlines() { div { dt { (name) } dd { (value) } } } }
                        @if let Some(share) = self.share_done() { progress value=(share) {} }
                    }
                    div.charts { @for chart in self.charts() { (chart) } }
                    div.charts { @for plots in &self.plots { (roc_and_calibration(plots)) } }
                    @for shown in self.tables() { (table(&shown)) }
                    section {
                        h2 { "Where the time goes" }
                        @if let Some(time) = self.time { (time_bar(time)) }
                        p #verdict { (self.verdict) }
                    }
                }
            }
        };
        page.into_string()
    }

    fn charts(&self) -> impl Iterator<Item = Chart> {
        Point::SERIES.into_iter().map(|(title, of)| {
            let training =
                self.curve.iter().filter_map(|point| Some((point.steps as f64, of(point)?)));
            let mut lines = vec![("training", training.collect())];
            if title == "AUC" && !self.validation_auc.is_empty() {
                lines.push((
                    "validation",
                    self.validation_auc.iter().map(|&(steps, auc)| (steps as f64, auc)).collect(),
                ));
            }
            let is_rate = title == "Throughput";
            let title = if is_rate { "Throughput, in examples/s" } else { title };
            Chart {
                title: title.into(),
                x_name: "steps",
                lines,
                starts_at_zero: is_rate,
                has_diagonal: false,
            }
        })
    }
}

fn roc_and_calibration(Plots { data, task, curves }: &Plots) -> Markup {
    let chart = |title, x_name, points: &[(f64, f64)]| Chart {
        title: format!("{title} of {task}, on the {data} data"),
        x_name,
        lines: vec![("", points.to_vec())],
        starts_at_zero: true,
        has_diagonal: true,
    };
    html! {
        (chart("ROC", "true against false positive rate", &curves.roc))
        (chart("Calibration", "actual against predicted rate", &curves.calibration))
    }
}

fn table(Table { title, rows }: &Table) -> Markup {
    let is_trouble = |row: &[String]| {
        row.get(1).is_some_and(|state| state == "missing" || state.starts_with("silent"))
    };
    html! {
        section {
            h2 { (title) }
            table {
                @for (at, row) in rows.iter().enumerate() {
                    tr.trouble[is_trouble(row)] { @for cell in row { @if at == 0 { th { (cell) } } @else { td { (cell) } } } }
                }
            }
        }
    }
}

fn time_bar(time: Shares) -> Markup {
    let mut parts = vec![
        ("computing", time.gpu, time.computing - time.gpu),
        ("waiting for servers", time.computing, time.waiting),
        ("reading", 1.0 - time.reading, time.reading),
    ];
    if time.gpu > 0.0 {
        parts[0].0 = "computing on the CPU";
        parts.push(("on the GPU", 0.0, time.gpu));
    }
    html! {
        svg viewBox="0 0 1 1" preserveAspectRatio="none" height="18" aria-hidden="true" {
            @for ((_, start, share), colour) in parts.iter().zip(COLOURS) {
                rect class=(colour) x=(start) width=(share) height="1" {}
            }
        }
        (key(parts.iter().map(|(name, _, share)| format!("{name} {}", percent(*share)))))
    }
}

fn key(names: impl Iterator<Item = String>) -> Markup {
    html! { p.key { @for (name, colour) in names.zip(COLOURS) { span { span class=(colour) { "■ " } (name) } " " } } }
}
