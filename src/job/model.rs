//! The `[model]` section, and the model that it makes of the data's inputs.

use oarlock_data::{Input, InputKind};
use oarlock_graph::{Builder, Lookup, MAX_TABLE_DIM, Pooling, Var};

use super::columns::Embedding;
use super::data::DataSpec;
use super::section::{Section, integer_of, list_of};
use crate::fleet::Settings;
use crate::zoo::{self, Embedded, Head, Inputs, Kind};
use crate::{Error, Result};

const DEFAULT_DIM: usize = 8;
const DEFAULT_HIDDEN: [usize; 2] = [64, 32];
const MAX_LAYER: usize = 1 << 20;
const MAX_LAYERS: usize = 100;

pub(super) struct ModelSpec {
    name: &'static str,
    kind: Kind,
    embedding_dim: usize,
    hidden: Vec<usize>,
}

impl ModelSpec {
    pub fn read(section: &mut Section) -> Result<Self> {
        let (name, kind) = section.choice_or_first("kind", &zoo::KINDS)?;
        let dim = section.within("embedding_dim", 1..=MAX_TABLE_DIM)?;
        let sizes = |value: &_| {
            list_of(value, |size| integer_of(size, &(1..=MAX_LAYER)))
                .filter(|sizes| sizes.len() <= MAX_LAYERS)
        };
        let hidden = section.take(
            "hidden",
            &format!("a list of up to {MAX_LAYERS} sizes from 1 to {MAX_LAYER}"),
            sizes,
        )?;
        if kind == Kind::Lr {
            section.is_moot("embedding_dim", "model kind lr", dim.is_some());
            section.is_moot("hidden", "model kind lr", hidden.is_some());
            return Ok(Self { name, kind, embedding_dim: 1, hidden: Vec::new() });
        }
        let embedding_dim = section.default("embedding_dim", dim, DEFAULT_DIM);
        Ok(Self {
            name,
            kind,
            embedding_dim,
            hidden: section.default("hidden", hidden, DEFAULT_HIDDEN.into()),
        })
    }

    pub fn describe(&self, settings: &mut Settings) {
        settings.fix("model.kind", self.name);
        settings.fix("model.embedding_dim", self.embedding_dim);
        settings.fix("model.hidden", format!("{:?}", self.hidden));
    }

    /// The model and its loss.
    pub fn build(&self, data: &DataSpec) -> Result<(Builder, Var)> {
        let (mut net, mut inputs) = (Builder::new(data.options.seed), Inputs::default());
        let columns = data.inputs()?;
        let is_grouped = columns.iter().any(|input| input.kind == InputKind::Group);
        for Input { name, kind } in columns {
            match kind {
                InputKind::Label => inputs.labels.push((name.clone(), net.label(&name)?)),
                InputKind::Dense { width } => inputs.dense.push(net.dense(&name, width)?),
                InputKind::Sparse => self.add_slot(&mut inputs, net.ids(&name)?, &name, data)?,
                InputKind::Target | InputKind::Class { .. } => {
                    inputs.head = match kind {
                        InputKind::Class { classes } => Head::Multiclass { classes },
                        _ => Head::Regression,
                    };
                    inputs.labels.push((name.clone(), net.dense(&name, 1)?));
                }
                InputKind::Weight => {
                    let weight = net.dense(&name, 1)?;
                    net.weigh_scores(*inputs.weight.insert(weight))?;
                }
                InputKind::Group => net.ids(&name).and_then(|group| net.group_scores(group))?,
            }
        }
        if inputs.labels.is_empty() || (inputs.dense.is_empty() && inputs.embedded.is_empty()) {
            return Err(Error::usage(
                "`data.slots` needs a slot of kind label, and at least one that is dense or sparse",
            ));
        }
        for (key, is_set) in [("click", data.click.is_some()), ("group", is_grouped)] {
            if is_set && inputs.head != Head::Binary {
                return Err(Error::usage(format!(
                    "`data.{key}` is only for `data.task = \"binary\"`; remove it"
                )));
            }
        }
        if let Some(click) = &data.click {
            let label = inputs.labels.iter().find(|(name, _)| name == click);
            net.count_clicks(
                label
                    .ok_or_else(|| {
                        Error::usage(format!(
                            "`data.click` is {click:?}, which is not one of the labels"
                        ))
                    })?
                    .1,
            )?;
        }
        if self.kind == Kind::DeepFm
            && inputs.embedded.iter().any(|table| table.dim != inputs.embedded[0].dim)
        {
            return Err(Error::usage(
                "deepfm multiplies the slots' rows together, so all need the same `dim`; use wide_deep or dnn",
            ));
        }
        if self.kind == Kind::Lr
            && data.embeddings.values().any(|embedding| embedding.dim.is_some())
        {
            tracing::info!("note: a slot's `dim` has no effect with model kind lr");
        }
        let loss = zoo::build(&mut net, &inputs, self.kind, &self.hidden)?;
        Ok((net, loss))
    }

    fn add_slot(&self, inputs: &mut Inputs, ids: Var, name: &str, data: &DataSpec) -> Result<()> {
        let Embedding { table, dim, pooling, padding_id } =
            data.embeddings.get(name).cloned().unwrap_or_default();
        let lookup = Lookup::from(ids).pooling(pooling.unwrap_or(Pooling::Sum));
        let lookup = padding_id.map_or(lookup, |id| lookup.padding_id(id));
        // One slot's `dim` is enough to set its table's.
        let of_table = || {
            data.embeddings
                .values()
                .find_map(|other| other.dim.filter(|_| table.is_some() && other.table == table))
        };
        let dim =
            dim.or_else(of_table).filter(|_| self.kind != Kind::Lr).unwrap_or(self.embedding_dim);
        let table = table.unwrap_or_else(|| match Embedded::SHARED_TABLE {
            shared if dim == self.embedding_dim => shared.into(),
            shared => format!("{shared}_{dim}"),
        });
        match inputs.embedded.iter_mut().find(|embedded| embedded.table == table) {
            Some(embedded) if embedded.dim != dim => {
                return Err(Error::usage(format!(
                    "`{name}` has dim {dim}, but its table `{table}` has {}; give it another `table`",
                    embedded.dim
                )));
            }
            Some(embedded) => embedded.lookups.push(lookup),
            None => inputs.embedded.push(Embedded { table, dim, lookups: vec![lookup] }),
        }
        Ok(())
    }
}
