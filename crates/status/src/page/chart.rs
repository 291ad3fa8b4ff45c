//! A line chart, as inline SVG.

use maud::{Markup, Render, html};

use super::{COLOURS, key};

const WIDTH: f64 = 340.0;
const HEIGHT: f64 = 210.0;
/// Where the lowest and the highest value of each axis are drawn.
const X_RANGE: (f64, f64) = (46.0, WIDTH - 14.0);
const Y_RANGE: (f64, f64) = (HEIGHT - 36.0, 8.0);
/// A line of fewer points also marks each.
const MARKED: usize = 25;

pub(super) struct Chart {
    pub title: String,
    pub x_name: &'static str,
    pub lines: Vec<(&'static str, Vec<(f64, f64)>)>,
    /// Whether the y axis does too; the x axis always does.
    pub starts_at_zero: bool,
    /// Gives both axes one scale, and draws where x equals y.
    pub has_diagonal: bool,
}

/// From one multiple of a round step to another.
struct Axis {
    step: f64,
    first: f64,
    steps: u32,
    range: (f64, f64),
}

impl Render for Chart {
    fn render(&self) -> Markup {
        let points = || self.lines.iter().flat_map(|(_, points)| points.iter().copied());
        if points().next().is_none() {
            return html! {};
        }
        let shared = || points().filter(|_| self.has_diagonal);
        let xs = points().map(|(x, _)| x).chain(shared().map(|(_, y)| y)).chain([0.0]);
        let ys = points()
            .map(|(_, y)| y)
            .chain(shared().map(|(x, _)| x))
            .chain(self.starts_at_zero.then_some(0.0));
        let (x, y) = (Axis::around(xs, X_RANGE), Axis::around(ys, Y_RANGE));
        html! {
            section {
                h2 { (self.title) }
                svg viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } role="img" aria-label=(self.title) {
                    @for (at, label) in y.ticks() {
                        line x1=(X_RANGE.0) x2=(X_RANGE.1) y1=(at) y2=(at) {}
                        text x=(X_RANGE.0 - 6.0) y=(at + 4.0) text-anchor="end" { (label) }
                    }
                    @for (at, label) in x.ticks() { text x=(at) y=(Y_RANGE.0 + 16.0) text-anchor="middle" { (label) } }
                    text x=((X_RANGE.0 + X_RANGE.1) / 2.0) y=(HEIGHT - 4.0) text-anchor="middle" { (self.x_name) }
                    @if self.has_diagonal { line.ideal x1=(X_RANGE.0) y1=(Y_RANGE.0) x2=(X_RANGE.1) y2=(Y_RANGE.1) {} }
                    @for ((_, points), colour) in self.lines.iter().zip(COLOURS) {
                        @let placed = Vec::from_iter(points.iter().map(|point| (x.place(point.0), y.place(point.1))));
                        polyline class=(colour) points={ @for (x, y) in &placed { (x) "," (y) " " } } {}
                        @if placed.len() < MARKED { @for (x, y) in &placed { circle class=(colour) cx=(x) cy=(y) r="2.5" {} } }
                    }
                }
                @if self.lines.len() > 1 { (key(self.lines.iter().map(|(name, _)| name.to_string()))) }
            }
        }
    }
}

impl Axis {
    fn around(values: impl Iterator<Item = f64>, range: (f64, f64)) -> Self {
        let (low, high) = values
            .fold((f64::MAX, f64::MIN), |(low, high), value| (low.min(value), high.max(value)));
        let least = (high - low).max(high.abs() * 1e-3).max(1e-9) / 5.0;
        let unit = 10_f64.powf(least.log10().floor());
        let step =
            [1.0, 2.0, 5.0].map(|times| times * unit).into_iter().find(|&step| step >= least);
        let step = step.unwrap_or(10.0 * unit);
        let first = (low / step).floor() * step;
        Self {
            step,
            first,
            steps: (((high - first) / step - 1e-9).ceil() as u32).clamp(1, 10),
            range,
        }
    }

    fn place(&self, value: f64) -> f64 {
        let share = (value - self.first) / (self.step * f64::from(self.steps));
        ((self.range.0 + share * (self.range.1 - self.range.0)) * 10.0).round() / 10.0
    }

    fn ticks(&self) -> impl Iterator<Item = (f64, String)> {
        let prefixes = [(1e9, "G"), (1e6, "M"), (1e3, "k")];
        let (unit, prefix) =
            prefixes.into_iter().find(|(unit, _)| self.step >= unit / 2.0).unwrap_or((1.0, ""));
        let digits = (-(self.step / unit).log10() - 1e-9).ceil() as usize;
        (0..=self.steps).map(|at| self.first + f64::from(at) * self.step).map(move |value| {
            (
                self.place(value),
                if value == 0.0 {
                    "0".into()
                } else {
                    format!("{:.digits$}{prefix}", value / unit)
                },
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_are_round_and_cover_the_values() {
        let labels = |values: &[f64]| {
            Vec::from_iter(Axis::around(values.iter().copied(), X_RANGE).ticks().map(|tick| tick.1))
                .join(" ")
        };
        assert_eq!(labels(&[0.0, 1.0]), "0 0.2 0.4 0.6 0.8 1.0");
        assert_eq!(labels(&[0.0, 273_000.0]), "0 100k 200k 300k");
        assert_eq!(labels(&[0.431, 0.47]), "0.43 0.44 0.45 0.46 0.47");
        assert_eq!(labels(&[0.5]), "0.5000 0.5001");
    }
}
