//! Paddle's six sparse rules, as far as they decide what a line holds.

use std::fmt;
use std::str::FromStr;

use oarlock_graph::Optimizer;

/// Each with Paddle's name for it.
const RULES: [(&str, Make); 6] = [
    ("SparseNaiveSGDRule", Optimizer::pslib_naive),
    ("SparseAdaGradSGDRule", Optimizer::pslib_adagrad),
    ("StdAdaGradSGDRule", Optimizer::pslib_std_adagrad),
    ("SparseAdaGradV2SGDRule", Optimizer::pslib_adagrad_v2),
    ("SparseAdamSGDRule", Optimizer::pslib_adam),
    ("SparseSharedAdamSGDRule", Optimizer::pslib_shared_adam),
];
const PREFIX: &str = "pslib_";

type Make = fn(f32) -> Optimizer;

/// With its default settings.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Rule(pub(super) oarlock_graph::Rule);

impl Rule {
    pub fn all() -> [Self; 6] {
        RULES.map(|(_, make)| Self(make(0.0).into()))
    }

    pub(super) fn optimizer(self) -> Option<Optimizer> {
        RULES
            .into_iter()
            .map(|(_, make)| make(0.0))
            .find(|optimizer| self.0 == optimizer.clone().into())
    }

    /// From the name in a manifest. Oarlock's own `adagrad` is not Paddle's.
    pub(super) fn saved_as(name: &str) -> Option<Self> {
        Self::all().into_iter().find(|rule| rule.0.name() == name)
    }
}

impl Default for Rule {
    fn default() -> Self {
        Self(Optimizer::pslib_adagrad(0.0).into())
    }
}

/// Paddle's short name.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.0.name().trim_start_matches(PREFIX))
    }
}

/// From Paddle's short or long name, or the one that job files use.
impl FromStr for Rule {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let is_meant = |(rule, (long, _)): &(Self, (&str, Make))| {
            [rule.0.name(), long, &rule.to_string()].contains(&name)
        };
        Self::all().into_iter().zip(RULES).find(is_meant).map(|(rule, _)| rule).ok_or_else(|| {
            let names = Self::all().map(|rule| rule.to_string()).join(", ");
            format!("`{name}` is not one of Paddle's rules: {names}")
        })
    }
}
