//! One row as a line: `key slot unseen_days delta_score show click`, the first weight and its
//! state, and then, unless the row is narrow, the other weights and theirs.

use std::io::Write;

use oarlock_graph::TableOptions;
use oarlock_storage::saved::{Head, Row, Stage, TableInfo};
use oarlock_table::{Init, Spec};

use super::Rule;

/// The fields between the key and the first weight.
const COUNTERS: [&str; 5] = ["slot", "unseen_days", "delta_score", "show", "click"];

/// What the files do not say of themselves.
#[derive(Debug, Clone, Copy)]
pub struct Layout {
    /// `embedx_dim` + 1.
    pub dim: usize,
    pub embed_rule: Rule,
    pub embedx_rule: Rule,
}

impl Layout {
    /// That of a table whose state is all Paddle's.
    pub(super) fn of(info: &TableInfo) -> Option<Self> {
        let [embed, embedx] = &info.rules[..] else { return None };
        let (embed_rule, embedx_rule) = (Rule::saved_as(embed)?, Rule::saved_as(embedx)?);
        let layout = Self { dim: info.dim, embed_rule, embedx_rule };
        let own = layout.info(&info.name);
        ((own.state, own.managed) == (info.state, info.managed)).then_some(layout)
    }

    pub(super) fn info(&self, name: &str) -> TableInfo {
        self.spec().info(name, true)
    }

    /// The state of a full row that has had no update.
    pub(super) fn starting_state(&self) -> Vec<f32> {
        let mut state = vec![0.0; self.info("").state];
        self.spec().start_state(&mut state);
        state
    }

    /// `floats` is filled with the weights and then their state, as records hold them.
    pub fn read<'a>(&self, line: &str, floats: &'a mut Vec<f32>) -> Result<Row<'a>, String> {
        let mut fields = line.split_ascii_whitespace();
        let key = fields.next().unwrap_or_default();
        let key = key
            .parse()
            .map_err(|_| expected("a key from 0 to 2^64 - 1", "the first field", key))?;
        let mut counters = [0.0_f64; COUNTERS.len()];
        for ((counter, name), text) in counters.iter_mut().zip(COUNTERS).zip(&mut fields) {
            let (is_count, is_whole) =
                (name != "slot" && name != "delta_score", matches!(name, "slot" | "unseen_days"));
            let fits = |value: &f64| {
                (*value as f32).is_finite()
                    && (!is_count || *value >= 0.0)
                    && (!is_whole || value.fract() == 0.0)
            };
            *counter = text.parse().ok().filter(fits).ok_or_else(|| {
                let kind = if is_whole { "a whole number" } else { "a finite number" };
                let what = format!("{kind}{}", if is_count { ", 0 or more," } else { "" });
                expected(&what, name, text)
                    + "; was it saved by SparseAccessor or CtrCommonAccessor?"
            })?;
        }
        floats.clear();
        for (field, text) in (COUNTERS.len() + 2..).zip(fields) {
            let value = text.parse().ok().filter(|value: &f32| value.is_finite());
            floats.push(
                value
                    .ok_or_else(|| expected("a finite number", &format!("field {field}"), text))?,
            );
        }
        let (narrow, full) = self.floats();
        let stage = match floats.len() {
            len if len == narrow && self.dim > 1 => Stage::Narrow,
            len if len == narrow || len == full => Stage::Full,
            _ => return Err(self.misfit(line.split_ascii_whitespace().count())),
        };
        match stage {
            Stage::Full if self.dim > 1 => floats[1..narrow + self.dim - 1].rotate_left(narrow - 1),
            _ => floats.truncate(narrow),
        }
        let [_, unseen_days, delta_score, show, click] = counters;
        let (unseen_days, delta_score) = (unseen_days as u16, delta_score as f32);
        Ok(Row {
            head: Head { key, show, click, delta_score, unseen_days, marks: 0 },
            stage,
            floats,
        })
    }

    /// `state` may go on beyond what the row's stage has. Rows do not remember a slot, so it is 0.
    pub(super) fn write(&self, head: &Head, weights: &[f32], state: &[f32], line: &mut Vec<u8>) {
        let Head { key, unseen_days, delta_score, show, click, .. } = head;
        let (embed_state, embedx_state) = state.split_at(self.floats().0 - 1);
        let embedx_state = if weights.len() > 1 { embedx_state } else { &[] };
        // A Vec takes any bytes.
        let _ = write!(line, "{key} 0 {unseen_days} {delta_score} {show} {click}");
        for value in [&weights[..1], embed_state, &weights[1..], embedx_state].into_iter().flatten()
        {
            let _ = write!(line, " {value}");
        }
        line.push(b'\n');
    }

    fn spec(&self) -> Spec {
        let mut policy = TableOptions::pslib();
        policy.embed_optimizer = self.embed_rule.optimizer();
        Spec::new(self.dim, self.embedx_rule.0, Init::zeros(), Some(policy))
    }

    /// After the counters, in a narrow and in a full line.
    fn floats(&self) -> (usize, usize) {
        let narrow = 1 + self.embed_rule.0.state_len(1);
        (narrow, narrow + self.dim - 1 + self.embedx_rule.0.state_len(self.dim - 1))
    }

    #[cold]
    fn misfit(&self, found: usize) -> String {
        let (head, (narrow, full)) = (1 + COUNTERS.len(), self.floats());
        let fitting = Rule::all().into_iter().filter_map(|rule| {
            let fields = |dim| head + Self { dim, embed_rule: rule, embedx_rule: rule }.floats().1;
            let dim = (2..found).find(|&dim| fields(dim) == found)?;
            Some(format!("--dim {dim} --rule {rule}"))
        });
        let advice = match Vec::from_iter(fitting).join(", ") {
            fitting if fitting.is_empty() => "the line may be cut short".into(),
            fitting => format!("unless the line is cut short, it would fit {fitting}"),
        };
        format!(
            "expected {} fields, or {} for a narrow row, with dim {} and rule {}, but found {found}; {advice}",
            head + full,
            head + narrow,
            self.dim,
            self.embedx_rule
        )
    }
}

#[cold]
fn expected(what: &str, place: &str, found: &str) -> String {
    format!(
        "expected {what} as {place}, found `{}`",
        found.chars().take(40).collect::<String>().escape_debug()
    )
}
