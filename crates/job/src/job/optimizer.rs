//! The `[optimizer]` section.

use oarlock_graph::{GradientClip, Optimizer, Rule, Training};
use toml::Value;

use super::section::{Section, number_of};
use super::{keys, schedule};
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
const PSLIB: [(&str, Kind); 6] = [
    ("pslib_adagrad", (Optimizer::pslib_adagrad, 0.05)),
    ("pslib_naive", (Optimizer::pslib_naive, 0.05)),
    ("pslib_std_adagrad", (Optimizer::pslib_std_adagrad, 0.05)),
    ("pslib_adagrad_v2", (Optimizer::pslib_adagrad_v2, 0.05)),
    ("pslib_adam", (Optimizer::pslib_adam, 0.001)),
    ("pslib_shared_adam", (Optimizer::pslib_shared_adam, 0.001)),
];

/// With `is_pslib`, the sparse rule is pslib's unless the job names one.
pub(super) fn read(section: &mut Section, is_pslib: bool) -> Result<Training> {
    let dense = section.section("dense", dense)?;
    let sparse = section.section("sparse", |section| sparse(section, is_pslib))?;
    let has_clip = section.peek("clip").is_some();
    Ok(Training {
        clip: has_clip.then(|| section.section("clip", clip)).transpose()?.flatten(),
        parameter_list: section.texts("parameter_list")?,
        no_grad_set: section.texts("no_grad_set")?.unwrap_or_default(),
        ..Training::new(dense, sparse)
    })
}

pub(super) fn dense(section: &mut Section) -> Result<Optimizer> {
    one(section, &[ADAM, SGD, MOMENTUM, ADAGRAD, RMSPROP])
}

pub(super) fn sparse(section: &mut Section, is_pslib: bool) -> Result<Optimizer> {
    let own = [ADAGRAD, SGD, MOMENTUM, ADAM, RMSPROP, FTRL, STD_ADAGRAD];
    one(section, &if is_pslib { [&PSLIB[..], &own] } else { [&own[..], &PSLIB] }.concat())
}

fn clip(section: &mut Section) -> Result<Option<GradientClip>> {
    type Make = fn(f32) -> GradientClip;
    let kinds: [(&str, Make); 3] = [
        ("value", GradientClip::Value),
        ("norm", GradientClip::Norm),
        ("global_norm", GradientClip::GlobalNorm),
    ];
    for (key, make) in kinds {
        let positive = |value: &Value| {
            Some(number_of(value)? as f32).filter(|limit| *limit > 0.0 && limit.is_finite())
        };
        if let Some(limit) = section.take(key, "a finite number above 0", positive)? {
            return section
                .refuse_rest(format_args!("clipping by {key}"))
                .map(|()| Some(make(limit)));
        }
    }
    Ok(None)
}

fn one(section: &mut Section, kinds: &[(&'static str, Kind)]) -> Result<Optimizer> {
    let (kind, (make, learning_rate)) = section.choice_or_first("kind", kinds)?;
    let mut optimizer = make(learning_rate);
    if section.peek("schedule").is_some() {
        optimizer = section.section("schedule", |section| {
            let schedule = schedule::read(section)?;
            optimizer.with_schedule(schedule).map_err(|error| section.blame(error))
        })?;
    }
    let known: Vec<&str> = ["kind", "schedule"]
        .into_iter()
        .chain(Rule::from(optimizer.clone()).settings().into_iter().map(|(name, _)| name))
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
            Value::Boolean(flag) => Some(optimizer.clone().with_flag(&key, *flag)),
            number => Some(optimizer.clone().with(&key, number_of(number)? as f32)),
        };
        let changed =
            section.take(&key, "a number, or true or false", change)?.unwrap_or(Ok(optimizer));
        optimizer = changed.map_err(|error| section.blame(error))?;
    }
    for (name, text) in Rule::from(optimizer.clone()).settings() {
        text.parse::<Value>().into_iter().for_each(|value| section.record(name, value));
    }
    Ok(optimizer)
}
