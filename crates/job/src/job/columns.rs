//! The entries of `data.slots` and `data.sparse`.

use std::collections::BTreeMap;

use oarlock_graph::Pooling;
use serde::Serialize;

use super::section::Section;
use crate::Result;
use crate::data::Slot;

const MAX_SLOTS: usize = 10_000;
const MAX_WIDTH: usize = 1 << 20;
const MAX_LEN: usize = 1 << 16;

/// How one sparse input is looked up, where the job says. Checkpoints hold a hash of its JSON.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(super) struct Embedding {
    pub table: Option<String>,
    pub dim: Option<usize>,
    pub pooling: Option<Pooling>,
    pub padding_id: Option<u64>,
    /// Set for a slot that is not pooled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_len: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub candidate: Option<String>,
}

pub(super) type Embeddings = BTreeMap<String, Embedding>;

#[derive(Clone, Copy)]
enum Kind {
    Label,
    Dense,
    Sparse,
    Ignore,
}

pub(super) fn slots(data: &mut Section, embeddings: &mut Embeddings) -> Result<Vec<Slot>> {
    let kinds = [
        ("label", Kind::Label),
        ("dense", Kind::Dense),
        ("sparse", Kind::Sparse),
        ("ignore", Kind::Ignore),
    ];
    let mut slots = Vec::new();
    let listed = data.sections("slots", |entry| {
        let (names, kind) = (names(entry)?, entry.choice("kind", &kinds)?);
        let (word, kind) = entry.required("kind", kind)?;
        let width = if matches!(kind, Kind::Dense | Kind::Ignore) {
            entry.within("width", 1..=MAX_WIDTH)?
        } else {
            None
        };
        if matches!(kind, Kind::Sparse) {
            embedding(entry, &names, embeddings)?;
        }
        slots.extend(names.iter().map(|name| match kind {
            Kind::Label => Slot::label(name),
            Kind::Dense => Slot::dense(name, width.unwrap_or(1)),
            Kind::Sparse => Slot::sparse(name),
            Kind::Ignore => Slot::ignore(name, width),
        }));
        if slots.len() > MAX_SLOTS {
            return Err(
                entry.error("name", format!("takes the job past the limit of {MAX_SLOTS} slots"))
            );
        }
        entry.refuse_rest(format_args!("a slot of kind {word}"))
    })?;
    data.required("slots", listed).map(|_| slots)
}

pub(super) fn sparse_columns(
    data: &mut Section,
    embeddings: &mut Embeddings,
) -> Result<Option<Vec<String>>> {
    data.sections("sparse", |entry| {
        let name = entry.text("name")?;
        let name = entry.required("name", name)?.trim_ascii().to_owned();
        embedding(entry, std::slice::from_ref(&name), embeddings).map(|()| name)
    })
}

fn names(entry: &mut Section) -> Result<Vec<String>> {
    let name = entry.text("name")?;
    let name = entry.required("name", name)?;
    match (
        entry.within("count", 1..=MAX_SLOTS as u64)?,
        entry.within("first", 0..=i64::MAX as u64)?,
    ) {
        (None, None) => Ok(vec![name]),
        (None, Some(_)) => Err(entry.error("first", "needs `count`")),
        (Some(count), first) => {
            Ok((0..count).map(|at| format!("{name}{}", first.unwrap_or(1) + at)).collect())
        }
    }
}

fn embedding(entry: &mut Section, names: &[String], embeddings: &mut Embeddings) -> Result<()> {
    // TOML's integers stop at 2^63.
    let id = |value: &toml::Value| {
        value.as_str().map_or_else(|| value.as_integer()?.try_into().ok(), |text| text.parse().ok())
    };
    let poolings = [("sum", Some(Pooling::Sum)), ("mean", Some(Pooling::Mean)), ("none", None)];
    let pooling = entry.choice("pooling", &poolings)?.map(|(_, pooling)| pooling);
    let embedding = Embedding {
        table: entry.text("table")?,
        dim: entry.within("dim", 1..=oarlock_graph::MAX_TABLE_DIM)?,
        pooling: pooling.flatten(),
        max_len: entry.within("max_len", 1..=MAX_LEN)?,
        candidate: entry.text("candidate")?,
        padding_id: entry.take(
            "padding_id",
            "an id from 0 to 2^64 - 1, in quotes if it is 2^63 or more",
            id,
        )?,
    };
    let is_sequence = pooling == Some(None);
    if is_sequence && embedding.max_len.is_none() {
        return Err(entry.error("pooling", "is \"none\", which needs a `max_len`"));
    }
    for (key, is_set) in
        [("max_len", embedding.max_len.is_some()), ("candidate", embedding.candidate.is_some())]
    {
        if is_set && !is_sequence {
            return Err(entry.error(key, "needs `pooling = \"none\"`"));
        }
    }
    if embedding != Embedding::default() {
        embeddings.extend(names.iter().map(|name| (name.clone(), embedding.clone())));
    }
    Ok(())
}
