//! What each kind of model needs of the data.

use super::ModelSpec;
use crate::zoo::{Embedded, Head, Inputs, Kind, Sequence};
use crate::{Error, Result};

/// dlrm's top layer has a weight for each pair of fields.
const MOST_PAIRED_FIELDS: usize = 1024;

impl ModelSpec {
    pub(super) fn check_fit(&self, inputs: &Inputs) -> Result<()> {
        let (name, design) = (self.name, &self.design);
        let labels = Vec::from_iter(inputs.labels.iter().map(|(name, _)| name.as_str()));
        if let Some(other) = design.loss_weights.keys().find(|key| !labels.contains(&key.as_str()))
        {
            let labels = labels.join(", ");
            return refuse(format!(
                "`model.loss_weights` names `{other}`; the labels are {labels}"
            ));
        }
        if labels.iter().all(|&label| design.loss_weights.get(label) == Some(&0.0)) {
            return refuse("`model.loss_weights` leaves nothing to train; make one above 0");
        }
        if design.data_norm && inputs.dense.is_empty() {
            return refuse(
                "`model.data_norm` is for dense inputs, and the data has none; remove it",
            );
        }
        let (fields, has_one_dim) =
            (inputs.fields(), inputs.embedded.windows(2).all(|pair| pair[0].dim == pair[1].dim));
        let mut sequences = inputs
            .embedded
            .iter()
            .flat_map(|own| own.sequences.iter().map(move |slot| (own, slot)));
        match design.kind {
            Kind::DeepFm | Kind::Dlrm { .. } if !has_one_dim => refuse(format!(
                "{name} multiplies the slots' rows together, so all need the same `dim`; use wide_deep or dnn"
            )),
            Kind::Dlrm { .. } if !(2..=MOST_PAIRED_FIELDS).contains(&fields) => refuse(format!(
                "dlrm pairs 2 to {MOST_PAIRED_FIELDS} fields (each sparse slot or place of a sequence, and the dense inputs together), and the data has {fields}; use dnn"
            )),
            Kind::Esmm if labels.len() != 2 || inputs.head != Head::Binary => refuse(format!(
                "esmm needs two binary labels, the click and then the conversion; the data has {}; use mmoe for others",
                labels.join(", ")
            )),
            Kind::Din { .. } if sequences.clone().next().is_none() => refuse(
                "din attends over a history; give its slot or column `pooling = \"none\"` and a `max_len`",
            ),
            Kind::Din { .. } => {
                sequences.try_for_each(|(own, slot)| check_candidate(inputs, own, slot))
            }
            _ => {
                if sequences.any(|(_, slot)| slot.candidate.is_some()) {
                    tracing::info!(
                        "note: a slot's `candidate` has no effect with model kind {name}"
                    );
                }
                Ok(())
            }
        }
    }
}

fn check_candidate(inputs: &Inputs, own: &Embedded, sequence: &Sequence) -> Result<()> {
    let (name, table) = (&sequence.name, &own.table);
    let Some(candidate) = &sequence.candidate else {
        if own.pooled.is_empty() {
            return refuse(format!(
                "din has nothing to compare `{name}` with; set its `candidate`, or put that slot in the table `{table}`"
            ));
        }
        if own.pooled.len() > 1 {
            tracing::info!(
                "note: `{name}` has no `candidate`, so din compares it with the sum of the pooled slots of `{table}`"
            );
        }
        return Ok(());
    };
    match inputs.find_pooled(candidate).map(|(table, _)| inputs.embedded[table].dim) {
        None => refuse(format!(
            "the `candidate` of `{name}` is `{candidate}`; it must be a sparse slot that is pooled"
        )),
        Some(dim) if dim != own.dim => refuse(format!(
            "`{name}` has dim {}, but its candidate `{candidate}` has {dim}; put them in one `table`",
            own.dim
        )),
        Some(_) => Ok(()),
    }
}

fn refuse(problem: impl Into<String>) -> Result<()> {
    Err(Error::usage(problem.into()))
}
