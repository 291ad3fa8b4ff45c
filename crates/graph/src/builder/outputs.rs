//! What a model gives back, and how it is scored.

use super::{Builder, Var, check_name};
use crate::training_only::check_inferable;
use crate::{DType, GraphError, NamedLoss, OpKind, Output, OutputKind};

type Done = Result<(), GraphError>;

impl Builder {
    /// Makes `value` a result of prediction. With a `label`, it is a probability whose AUC, log
    /// loss and calibration are reported.
    pub fn output(&mut self, name: &str, value: Var, label: Option<Var>) -> Done {
        self.add_output(name, value, label, OutputKind::Probability)
    }

    /// An output that estimates the number `target`. Its RMSE and MAE are reported.
    pub fn output_estimate(&mut self, name: &str, value: Var, target: Var) -> Done {
        self.add_output(name, value, Some(target), OutputKind::Estimate)
    }

    /// An output of one probability for each class. Its accuracy and log loss are reported.
    pub fn output_classes(&mut self, name: &str, probabilities: Var, class: Var) -> Done {
        self.add_output(name, probabilities, Some(class), OutputKind::Classes)
    }

    /// An output that is compared with the vectors of the items in [`ITEM_TABLE`](crate::ITEM_TABLE).
    /// Its recall and NDCG are reported.
    #[doc(hidden)]
    pub fn output_query(&mut self, name: &str, query: Var, item: Var) -> Done {
        self.add_output(name, query, Some(item), OutputKind::Query)
    }

    /// Names one part of the loss, whose mean is then reported under `losses` by tests and `eval`.
    /// `values` holds one number for each example. Gives their mean in the batch, to be weighed and
    /// added to the other parts.
    pub fn loss(&mut self, name: &str, values: Var) -> Result<Var, GraphError> {
        check_name(name)?;
        let (var, shape) = (self.name(values)?.to_owned(), &self.def(values)?.shape);
        if !shape.is_batched() || shape.width() != 1 {
            let problem = format!("has shape {shape}; a named loss is one number for each example");
            return Err(GraphError::variable(&var, problem));
        }
        if self.main().losses.iter().any(|loss| loss.name == name) {
            return Err(GraphError::variable(name, "names two losses; give one another name"));
        }
        check_inferable(self.main(), name, &var)?;
        let mean = self.mean(values)?;
        self.programs.main.losses.push(NamedLoss { name: name.to_owned(), var });
        Ok(mean)
    }

    /// Weighs each row in the reported scores by this input of one number. The loss is not changed.
    pub fn weigh_scores(&mut self, weight: Var) -> Done {
        self.programs.main.weight = Some(self.single_input(weight)?);
        Ok(())
    }

    /// Also reports the AUC within the groups of rows that share this input's first id.
    pub fn group_scores(&mut self, group: Var) -> Done {
        let name = self.name(group)?.to_owned();
        if self.def(group)?.dtype != DType::Ids {
            return Err(GraphError::variable(
                &name,
                "cannot group rows; pass a variable that `ids` returned",
            ));
        }
        self.programs.main.group = Some(name);
        Ok(())
    }

    /// A regression label less its mean, over its standard deviation, as fitted to the data.
    pub fn standardize(&mut self, target: Var) -> Result<Var, GraphError> {
        self.emit(
            OpKind::Standardize { target: self.single_input(target)?, undo: false },
            &[target],
        )
    }

    /// Takes `x` from standard units back to those of `target`. It has no gradient.
    pub fn unstandardize(&mut self, x: Var, target: Var) -> Result<Var, GraphError> {
        self.emit(OpKind::Standardize { target: self.single_input(target)?, undo: true }, &[x])
    }

    fn add_output(&mut self, name: &str, value: Var, label: Option<Var>, kind: OutputKind) -> Done {
        check_name(name)?;
        let (var, def) = (self.name(value)?.to_owned(), self.def(value)?);
        if !def.shape.is_batched() || def.dtype == DType::Ids {
            return Err(GraphError::variable(
                &var,
                "cannot be an output: it must hold numbers for each example",
            ));
        }
        let is_scored = label.is_some() && kind != OutputKind::Query;
        if is_scored && (def.shape.width() == 1) == (kind == OutputKind::Classes) {
            let wanted = if kind == OutputKind::Classes {
                "a probability for each class"
            } else {
                "one number"
            };
            return Err(GraphError::variable(
                &var,
                format!("has shape {}; against its label it must be {wanted}", def.shape),
            ));
        }
        if self.programs.main.outputs.iter().any(|output| output.name == name) {
            return Err(GraphError::variable(name, "names two outputs; give one another name"));
        }
        check_inferable(self.main(), name, &var)?;
        let label = label.map(|label| self.single_input(label)).transpose()?;
        self.programs.main.outputs.push(Output { name: name.to_owned(), var, label, kind });
        Ok(())
    }
}
