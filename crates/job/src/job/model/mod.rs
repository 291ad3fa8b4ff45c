//! The `[model]` section.

mod fit;
mod inputs;
#[cfg(test)]
mod recordings;

use std::collections::BTreeMap;

use oarlock_data::Retrieval;
use oarlock_graph::MAX_TABLE_DIM;
use toml::Value;

use super::section::{Section, integer_of, list_of, number_of};
use crate::Result;
use crate::fleet::Settings;
use crate::zoo::{Attention, Design, Kind, Layers, Norm};

const DEFAULT_DIM: usize = 8;
const DEFAULT_HIDDEN: [usize; 2] = [64, 32];
const ITEM_DIM: usize = 64;
const HISTORY_LEN: usize = 20;
const MAX_HISTORY_LEN: usize = 1024;
const MAX_LAYER: usize = 1 << 20;
const MAX_LAYERS: usize = 100;
const MAX_EXPERTS: usize = 64;

/// Reads the keys that only this kind has.
type ReadKind = fn(&mut Section) -> Result<Kind>;

/// The first is the default.
const KINDS: [(&str, ReadKind); 11] = [
    ("deepfm", |_| Ok(Kind::DeepFm)),
    ("lr", |_| Ok(Kind::Lr)),
    ("dnn", |_| Ok(Kind::Dnn)),
    ("wide_deep", |_| Ok(Kind::WideDeep)),
    ("dcn_v2", |section| {
        let layers = section.within("cross_layers", 1..=MAX_LAYERS)?;
        let layers = section.default("cross_layers", layers, 2);
        Ok(Kind::DcnV2 { layers, rank: section.within("cross_rank", 1..=MAX_LAYER)? })
    }),
    ("dlrm", |section| Ok(Kind::Dlrm { bottom: sizes(section, "bottom_hidden", 0, &[32])? })),
    ("din", |section| Ok(Kind::Din { attention: sizes(section, "attention_hidden", 1, &[32])? })),
    ("mmoe", |section| {
        let experts = section.within("experts", 1..=MAX_EXPERTS)?;
        let experts = section.default("experts", experts, 4);
        Ok(Kind::Mmoe { experts, tower: sizes(section, "tower_hidden", 0, &[16])? })
    }),
    ("esmm", |_| Ok(Kind::Esmm)),
    ("two_tower", |section| retrieval(section, None)),
    ("sasrec", |section| {
        let [layers, heads] = [("attention_layers", 1), ("heads", 2)].map(|(key, default)| {
            section.within(key, 1..=MAX_LAYERS).map(|given| section.default(key, given, default))
        });
        retrieval(section, Some(Attention { layers: layers?, heads: heads? }))
    }),
];
/// The last of them are for retrieval.
const RETRIEVAL_KINDS: usize = 2;

fn retrieval(section: &mut Section, attention: Option<Attention>) -> Result<Kind> {
    let temperature = section.number("temperature", 0.001..=1000.0)?;
    let temperature = section.default("temperature", temperature, 0.1) as f32;
    Ok(Kind::Retrieval { temperature, attention })
}

pub(super) struct ModelSpec {
    name: &'static str,
    embedding_dim: usize,
    /// For retrieval, the latest items of a history that count.
    max_len: usize,
    design: Design,
}

impl ModelSpec {
    pub fn read(section: &mut Section, retrieval: Option<&Retrieval>) -> Result<Self> {
        let (ranking, retrieving) = KINDS.split_at(KINDS.len() - RETRIEVAL_KINDS);
        let (kinds, others, dim, hidden) = match retrieval {
            Some(_) => (retrieving, ranking, ITEM_DIM, &[][..]),
            None => (ranking, retrieving, DEFAULT_DIM, &DEFAULT_HIDDEN[..]),
        };
        let given = section.peek("kind").and_then(Value::as_str);
        if let Some((name, _)) = others.iter().find(|(name, _)| Some(*name) == given) {
            let problem =
                "`data.task = \"retrieval\"` goes with two_tower and sasrec, and only with them";
            return Err(section.error("kind", format!("is {name}, but {problem}")));
        }
        let (name, read_kind) = section.choice_or_first("kind", kinds)?;
        let mut max_len = HISTORY_LEN;
        if retrieval.is_some_and(|task| task.history.is_some()) {
            let given = section.within("max_len", 1..=MAX_HISTORY_LEN)?;
            max_len = section.default("max_len", given, max_len);
        } else if name == "sasrec" {
            return Err(
                section.error("kind", "is sasrec, which needs `data.history`; or use two_tower")
            );
        }
        let (kind, given) = (read_kind(section)?, section.unread_keys());
        let given_dim = section.within("embedding_dim", 1..=MAX_TABLE_DIM)?;
        let mut embedding_dim = section.default("embedding_dim", given_dim, dim);
        let data_norm = section.flag("data_norm")?;
        let mut design = Design {
            kind,
            hidden: sizes(section, "hidden", 0, hidden)?,
            layers: layers(section)?,
            data_norm: section.default("data_norm", data_norm, false),
            loss_weights: loss_weights(section)?,
        };
        // What is left belongs to other kinds.
        let mut moot = section.unread_keys();
        for key in &moot {
            section.take(key, "", |_| Some(()))?;
        }
        if design.kind == Kind::Lr {
            moot.extend(
                ["embedding_dim", "hidden", "activation", "norm", "dropout"].map(String::from),
            );
            (embedding_dim, design.hidden, design.layers) = (1, Vec::new(), Layers::default());
        }
        for key in moot {
            section.is_moot(&key, format_args!("model kind {name}"), given.contains(&key));
        }
        Ok(Self { name, embedding_dim, max_len, design })
    }

    /// Names no setting that has its default, so that a checkpoint that lacks it still matches.
    pub fn describe(&self, settings: &mut Settings) {
        let Design { hidden, layers, loss_weights, .. } = &self.design;
        settings.fix("model.kind", self.name);
        settings.fix("model.embedding_dim", self.embedding_dim);
        settings.fix("model.hidden", format!("{hidden:?}"));
        if let Kind::Retrieval { temperature, .. } = self.design.kind {
            settings.note("model.temperature", temperature);
        }
        if layers.dropout > 0.0 {
            settings.note("model.dropout", layers.dropout);
        }
        for (label, weight) in loss_weights {
            settings.note(format!("model.loss_weights.{label}"), weight);
        }
    }
}

fn sizes(section: &mut Section, key: &str, fewest: usize, default: &[usize]) -> Result<Vec<usize>> {
    let sizes = |value: &_| {
        list_of(value, |size| integer_of(size, &(1..=MAX_LAYER)))
            .filter(|sizes| (fewest..=MAX_LAYERS).contains(&sizes.len()))
    };
    let count = if fewest == 0 { "up".into() } else { fewest.to_string() };
    let wanted = format!("a list of {count} to {MAX_LAYERS} sizes from 1 to {MAX_LAYER}");
    let given = section.take(key, &wanted, sizes)?;
    Ok(section.default(key, given, default.to_vec()))
}

fn layers(section: &mut Section) -> Result<Layers> {
    let norms = [("none", None), ("layer", Some(Norm::Layer)), ("batch", Some(Norm::Batch))];
    let rate =
        |value: &Value| Some(number_of(value)? as f32).filter(|rate| (0.0..1.0).contains(rate));
    let dropout = section.take("dropout", "a number that is at least 0 and below 1", rate)?;
    Ok(Layers {
        prelu: section.choice_or_first("activation", &[("relu", false), ("prelu", true)])?.1,
        norm: section.choice_or_first("norm", &norms)?.1,
        dropout: section.default("dropout", dropout, 0.0),
    })
}

fn loss_weights(section: &mut Section) -> Result<BTreeMap<String, f32>> {
    let weight = |value: &Value| {
        Some(number_of(value)? as f32).filter(|weight| (0.0..=1e6).contains(weight))
    };
    let weights = |value: &Value| {
        let entries = value.as_table()?.iter();
        entries.map(|(label, value)| Some((label.clone(), weight(value)?))).collect()
    };
    let wanted = "a table of labels and numbers from 0 to 1000000, such as { bought = 2 }";
    Ok(section.take("loss_weights", wanted, weights)?.unwrap_or_default())
}
