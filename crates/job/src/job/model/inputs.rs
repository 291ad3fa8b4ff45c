//! The model that `[model]` makes of the data's inputs.

use oarlock_data::{Input, InputKind};
use oarlock_graph::{Builder, Lookup, Pooling, Var};

use super::ModelSpec;
use crate::job::columns::Embedding;
use crate::job::data::DataSpec;
use crate::zoo::{self, Embedded, Head, Inputs, Kind, Sequence};
use crate::{Error, Result};

impl ModelSpec {
    /// The model and its loss.
    pub fn build(&self, data: &DataSpec) -> Result<(Builder, Var)> {
        let columns = data.inputs()?;
        if self.design.kind == Kind::Lr
            && data.embeddings.values().any(|embedding| embedding.dim.is_some())
        {
            tracing::info!("note: a slot's `dim` has no effect with model kind lr");
        }
        // A column may have any name, and the model's own are known only once it is built.
        let (trial, _) = self.build_with(data, &columns, Input::other_name)?;
        self.build_with(data, &columns, |input| match trial.is_free(&input.name) {
            true => input.name.clone(),
            false => input.other_name(),
        })
    }

    fn build_with(
        &self,
        data: &DataSpec,
        columns: &[Input],
        variable: impl Fn(&Input) -> String,
    ) -> Result<(Builder, Var)> {
        let (mut net, mut inputs) = (Builder::new(data.options.seed), Inputs::default());
        let is_grouped = columns.iter().any(|input| input.kind == InputKind::Group);
        let history = data.retrieval().and_then(|task| task.history_in(columns));
        inputs.item_dim = self.embedding_dim;
        for (at, input @ Input { name, kind }) in columns.iter().enumerate() {
            let variable = &variable(input);
            match *kind {
                InputKind::Label => inputs.labels.push((name.clone(), net.label(variable)?)),
                InputKind::Dense { width } => inputs.dense.push(net.dense(variable, width)?),
                InputKind::Item => inputs.labels.push((name.clone(), net.dense(variable, 1)?)),
                InputKind::Candidate => inputs.candidates.push(net.ids(variable)?),
                InputKind::Sampling => inputs.candidates.push(net.dense(variable, 3)?),
                InputKind::Sparse if history == Some(at) && data.embeddings.contains_key(name) => {
                    return Err(Error::usage(format!(
                        "`{name}` is `data.history`, whose rows are the items'; list only its name, and set model.max_len"
                    )));
                }
                InputKind::Sparse if history == Some(at) => {
                    inputs.history = Some((net.ids(variable)?, self.max_len))
                }
                InputKind::Sparse => self.add_slot(&mut inputs, net.ids(variable)?, name, data)?,
                InputKind::Target | InputKind::Class { .. } => {
                    inputs.head = match *kind {
                        InputKind::Class { classes } => Head::Multiclass { classes },
                        _ => Head::Regression,
                    };
                    inputs.labels.push((name.clone(), net.dense(variable, 1)?));
                }
                InputKind::Weight => {
                    let weight = net.dense(variable, 1)?;
                    net.weigh_scores(*inputs.weight.insert(weight))?;
                }
                InputKind::Group => net.ids(variable).and_then(|group| net.group_scores(group))?,
            }
        }
        if inputs.labels.is_empty() || (inputs.fields() == 0 && history.is_none()) {
            return Err(Error::usage(
                "`data.slots` needs a slot of kind label, and at least one that is dense or sparse",
            ));
        }
        for (key, is_set) in [("click", data.click.is_some()), ("group", is_grouped)] {
            if is_set && (inputs.head != Head::Binary || data.retrieval().is_some()) {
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
        self.check_fit(&inputs)?;
        let loss = zoo::build(&mut net, inputs, &self.design)?;
        Ok((net, loss))
    }

    fn add_slot(&self, inputs: &mut Inputs, ids: Var, name: &str, data: &DataSpec) -> Result<()> {
        let Embedding { table, dim, pooling, padding_id, max_len, candidate } =
            data.embeddings.get(name).cloned().unwrap_or_default();
        let lookup = Lookup::from(ids).pooling(pooling.unwrap_or(Pooling::Sum));
        let lookup = padding_id.map_or(lookup, |id| lookup.padding_id(id));
        // One slot's `dim` is enough to set its table's.
        let of_table = || {
            data.embeddings
                .values()
                .find_map(|other| other.dim.filter(|_| table.is_some() && other.table == table))
        };
        let dim = dim
            .or_else(of_table)
            .filter(|_| self.design.kind != Kind::Lr)
            .unwrap_or(self.embedding_dim);
        let table = table.unwrap_or_else(|| match Embedded::SHARED_TABLE {
            shared if dim == self.embedding_dim => shared.into(),
            shared => format!("{shared}_{dim}"),
        });
        let at = inputs.embedded.iter().position(|embedded| embedded.table == table);
        let at = at.unwrap_or_else(|| {
            inputs.embedded.push(Embedded {
                table,
                dim,
                pooled: Vec::new(),
                sequences: Vec::new(),
            });
            inputs.embedded.len() - 1
        });
        let (embedded, name) = (&mut inputs.embedded[at], name.to_owned());
        if embedded.dim != dim {
            return Err(Error::usage(format!(
                "`{name}` has dim {dim}, but its table `{}` has {}; give it another `table`",
                embedded.table, embedded.dim
            )));
        }
        match max_len {
            Some(max_len) => embedded.sequences.push(Sequence { name, lookup, max_len, candidate }),
            None => embedded.pooled.push((name, lookup)),
        }
        Ok(())
    }
}
