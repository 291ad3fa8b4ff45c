//! The `[optimizer]` section.

use oarlock_graph::{GraphError, Optimizer, Rule};
use toml::Value;

use super::keys;
use super::section::{Section, number_of};
use crate::Result;

/// How to make it, and its default learning rate.
type Kind = (fn(f32) -> Optimizer, f32);

const ADAM: (&str, Kind) = ("adam", (Optimizer::adam, 0.001));
const ADAGRAD: (&str, Kind) = ("adagrad", (Optimizer::adagrad, 0.05));
const SGD: (&str, Kind) = ("sgd", (Optimizer::sgd, 0.1));
const MOMENTUM: (&str, Kind) = ("momentum", (Optimizer::momentum, 0.01));
const RMSPROP: (&str, Kind) = ("rmsprop", (Optimizer::rmsprop, 0.001));
const STD_ADAGRAD: (&str, Kind) = ("std_adagrad", (Optimizer::std_adagrad, 0.05));
const FTRL: (&str, Kind) = ("ftrl", (Optimizer::ftrl, 0.05));

/// The dense optimizer, then the sparse.
pub(super) fn read(section: &mut Section) -> Result<(Optimizer, Optimizer)> {
    let dense =
        section.section("dense", |dense| one(dense, &[ADAM, SGD, MOMENTUM, ADAGRAD, RMSPROP]))?;
    let sparse = section.section("sparse", |sparse| {
        one(sparse, &[ADAGRAD, SGD, MOMENTUM, ADAM, RMSPROP, FTRL, STD_ADAGRAD])
    })?;
    Ok((dense, sparse))
}

fn one(section: &mut Section, kinds: &[(&'static str, Kind)]) -> Result<Optimizer> {
    let (kind, (make, learning_rate)) = section.choice_or_first("kind", kinds)?;
    let mut optimizer = make(learning_rate);
    let known: Vec<&str> = ["kind"]
        .into_iter()
        .chain(Rule::from(optimizer).settings().into_iter().map(|(name, _)| name))
        .collect();
    for key in section.unread_keys() {
        if !known.contains(&key.as_str()) {
            let near = if key == "lr" {
                Some("learning_rate")
            } else {
                keys::nearest(&key, known.iter().copied())
            };
            let advice = near.map_or_else(
                || format!("it has {}", known.join(", ")),
                |near| format!("did you mean `{near}`?"),
            );
            return Err(section.error(&key, format!("is not a setting of {kind}; {advice}")));
        }
        let change = |value: &Value| match value {
            Value::Boolean(flag) => Some(optimizer.with_flag(&key, *flag)),
            number => Some(optimizer.with(&key, number_of(number)? as f32)),
        };
        let changed =
            section.take(&key, "a number, or true or false", change)?.unwrap_or(Ok(optimizer));
        optimizer = changed.map_err(|error| match error {
            GraphError::Setting { problem, .. } => section.error(&key, problem),
            error => error.into(),
        })?;
    }
    for (name, text) in Rule::from(optimizer).settings() {
        text.parse::<Value>().into_iter().for_each(|value| section.record(name, value));
    }
    Ok(optimizer)
}
