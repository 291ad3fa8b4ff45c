use oarlock_graph::{Formula, Rule, TableOptions};

use super::rows::Shape;
use crate::record::{Managed, Stage, TableInfo};
use crate::{Init, pslib};

/// What a table's rows hold, and how they start and change.
#[derive(Debug, Clone)]
pub struct Spec {
    pub dim: usize,
    pub rule: Rule,
    pub(super) init: Init,
    /// `None` for a plain table.
    pub(super) policy: Option<TableOptions>,
    /// If the first weight is updated apart from the rest, by this rule.
    pub(super) embed_rule: Option<Rule>,
    pub(super) rate_factor: f32,
    pub(super) steps: u64,
}

impl Spec {
    pub fn new(dim: usize, rule: Rule, init: Init, policy: Option<TableOptions>) -> Self {
        let embed_rule = policy
            .as_ref()
            .filter(|policy| policy.embedx_threshold.is_some())
            .map(|policy| policy.embed_optimizer.clone().map_or(rule, Rule::from));
        Self { dim, rule, init, policy, embed_rule, rate_factor: 1.0, steps: 0 }
    }

    /// The weights and the state that geo trainers add up.
    pub fn shared_width(&self) -> usize {
        self.dim + self.rule.summed_state_len(self.dim)
    }

    /// Memory for one full row, with its share of a typically full index.
    pub fn bytes_per_row(&self) -> usize {
        4 * self.shape(Stage::Full).words() + 8
    }

    /// As a manifest describes it.
    pub fn info(&self, name: &str, with_state: bool) -> TableInfo {
        let state = |stage| if with_state { self.shape(stage).state } else { 0 };
        let rules = self.embed_rule.iter().chain([&self.rule]).map(|rule| rule.name().to_owned());
        TableInfo {
            name: name.into(),
            dim: self.dim,
            state: state(Stage::Full),
            init: match self.embed_rule {
                Some(_) => Init::zeros(),
                None => self.init.clone(),
            },
            rules: rules.filter(|_| with_state).collect(),
            managed: self.policy.as_ref().map(|_| Managed { narrow_state: state(Stage::Narrow) }),
        }
    }

    pub(super) fn has_narrow_rows(&self) -> bool {
        self.embed_rule.is_some() && self.dim > 1
    }

    pub(super) fn shape(&self, stage: Stage) -> Shape {
        let embed_state = self.embed_rule.map_or(0, |rule| rule.state_len(1));
        let rest = self.dim - usize::from(self.embed_rule.is_some());
        let (weights, state) = match stage {
            Stage::Full if rest > 0 => (self.dim, embed_state + self.rule.state_len(rest)),
            Stage::Full | Stage::Narrow => (1, embed_state),
            Stage::Bare => (0, 0),
        };
        let is_half = self.policy.as_ref().is_some_and(|policy| policy.half_precision);
        Shape { stage, is_managed: self.policy.is_some(), is_half, weights, state }
    }

    /// For a row that is updated as a whole.
    #[inline(always)]
    pub(super) fn start_row(&self, key: u64, weights: &mut [f32], state: &mut [f32]) {
        self.init.row(key, weights);
        start(self.rule, state);
    }

    /// Of a narrow or a full row.
    pub fn start_state(&self, state: &mut [f32]) {
        let embed_len = self.embed_rule.map_or(0, |rule| rule.state_len(1));
        let (of_embed, of_rest) = state.split_at_mut(embed_len.min(state.len()));
        start(self.embed_rule.unwrap_or(self.rule), of_embed);
        start(self.rule, of_rest);
    }
}

#[inline(always)]
fn start(rule: Rule, state: &mut [f32]) {
    match rule.formula {
        Formula::Pslib(rule) => pslib::start(rule, state),
        _ => state.fill(rule.initial_state()),
    }
}
