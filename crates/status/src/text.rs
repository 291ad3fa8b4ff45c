//! A status, and tables, for a terminal.

use std::fmt::{self, Display, Formatter};

use crate::tables::percent;
use crate::{Point, Status, Table};

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const SPARK_WIDTH: usize = 50;

impl Display for Status {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let mut rows = Vec::from_iter(
            self.headlines().into_iter().map(|(name, value)| vec![name.into(), value]),
        );
        rows.extend(
            Point::SERIES
                .iter()
                .filter_map(|(name, of)| Some(vec![name.to_string(), spark(&self.curve, *of)?])),
        );
        write!(f, "{}", Table { title: self.output.clone(), rows })?;
        self.tables().iter().try_for_each(|table| write!(f, "\n{table}"))?;
        writeln!(f)?;
        if let Some(time) = self.time {
            let [reading, waiting, computing] =
                [time.reading, time.waiting, time.computing].map(percent);
            write!(f, "reading {reading}, waiting for servers {waiting}, computing {computing}")?;
            if time.gpu > 0.0 {
                write!(f, " ({} on the GPU)", percent(time.gpu))?;
            }
            writeln!(f)?;
        }
        writeln!(f, "{}", inert(&self.verdict))
    }
}

/// In aligned columns. No cell can move the cursor or begin a line.
impl Display for Table {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        if !self.title.is_empty() {
            writeln!(f, "{}", inert(&self.title))?;
        }
        let rows = Vec::from_iter(
            self.rows.iter().map(|row| Vec::from_iter(row.iter().map(|cell| inert(cell)))),
        );
        let width = |column: usize| {
            rows.iter().filter_map(|row| Some(row.get(column)?.chars().count())).max()
        };
        let widths = Vec::from_iter((0..).map_while(width));
        for row in &rows {
            let padded = row
                .iter()
                .zip(&widths)
                .map(|(cell, &width)| cell.clone() + &" ".repeat(width - cell.chars().count()));
            let indent = if self.title.is_empty() { "" } else { "  " };
            writeln!(f, "{indent}{}", Vec::from_iter(padded).join("  ").trim_end())?;
        }
        Ok(())
    }
}

fn inert(text: &str) -> String {
    inert_but(&[], text)
}

/// Spells out the other control characters, as text from users' files must not drive a terminal.
pub(crate) fn inert_but(kept: &[char], text: &str) -> String {
    let mut inert = String::with_capacity(text.len());
    for char in text.chars() {
        if char.is_control() && !kept.contains(&char) {
            inert.extend(char.escape_default());
        } else {
            inert.push(char);
        }
    }
    inert
}

fn spark(curve: &[Point], of: fn(&Point) -> Option<f64>) -> Option<String> {
    let values = Vec::from_iter(curve.iter().filter_map(of));
    let runs = values.chunks(values.len().div_ceil(SPARK_WIDTH).max(1));
    let means = Vec::from_iter(runs.map(|run| run.iter().sum::<f64>() / run.len() as f64));
    let (low, high) =
        (means.iter().copied().reduce(f64::min)?, means.iter().copied().reduce(f64::max)?);
    let bar = |mean: &f64| BARS[(((mean - low) / (high - low) * 8.0) as usize).min(7)];
    let digits = if high < 100.0 { 4 } else { 0 };
    Some(format!("{} {low:.digits$} to {high:.digits$}", String::from_iter(means.iter().map(bar))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelt_out() {
        let rows = vec![vec!["\u{1b}[2J\n".into(), "é".into()], vec!["a".into(), "b".into()]];
        assert_eq!(
            Table { title: String::new(), rows }.to_string(),
            "\\u{1b}[2J\\n  é\na            b\n"
        );
    }
}
