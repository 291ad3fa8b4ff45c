//! Further programs over the weights of a job that already has one: other results, or other ops.

use crate::passes::forward_program;
use crate::training_only::check_inferable;
use crate::{Builder, DType, GraphError, PassDriver, Program, Programs, Training, Var, VarKind};

/// With the names of the variables to fetch.
type Fetching<T> = Result<(T, Vec<String>), GraphError>;

impl Programs {
    /// Minimizes another build of this model, which also computes `fetch`.
    pub fn training_step(
        &self,
        model: Builder,
        loss: Var,
        fetch: &[Var],
        training: &Training,
    ) -> Fetching<Self> {
        let fetch = fetched(&model, fetch)?;
        let step = Self::minimize_keeping(&model, loss, training, &fetch, PassDriver::default())?;
        self.check_holds(&step.main)?;
        let missing = weights(&self.main).find(|name| !step.main.vars.contains_key(*name));
        match missing {
            Some(name) => Err(GraphError::variable(
                name,
                "is among the job's weights, but this step does not read it; build the model that `minimize` was given",
            )),
            None => Ok((step, fetch)),
        }
    }

    /// The forward ops of `model` that `fetch` needs, reading from this job's `servers` servers.
    pub fn inference_step(
        &self,
        model: Builder,
        fetch: &[Var],
        servers: usize,
    ) -> Fetching<Program> {
        let fetch = fetched(&model, fetch)?;
        let mut main = model.into_main();
        (main.outputs, main.losses, main.weight, main.group) = Default::default();
        fetch.iter().try_for_each(|name| check_inferable(&main, name, name))?;
        Ok((self.forward(main, fetch.clone(), servers)?, fetch))
    }

    /// What a saved model of this job's weights and `model`'s outputs holds.
    pub fn exported(&self, model: Builder) -> Result<Program, GraphError> {
        let main = model.into_main();
        if main.outputs.is_empty() {
            return Err(GraphError::setting("export", "needs a model with an output"));
        }
        let roots = main.output_vars();
        self.forward(main, roots, 1)
    }

    fn forward(
        &self,
        main: Program,
        roots: Vec<String>,
        servers: usize,
    ) -> Result<Program, GraphError> {
        let mut needed = main.clone();
        crate::training_only::to_inference_forms(&mut needed);
        needed.prune(roots.clone());
        // No op makes a parameter, so pruning loses one that is itself fetched.
        needed.vars.extend(roots.iter().map(|name| (name.clone(), main.vars[name].clone())));
        self.check_holds(&needed)?;
        forward_program(needed, roots, &self.main, servers)
    }

    fn check_holds(&self, other: &Program) -> Result<(), GraphError> {
        let Some(name) =
            weights(other).find(|&name| self.main.vars.get(name) != other.vars.get(name))
        else {
            return Ok(());
        };
        let problem = match self.main.vars.get(name) {
            Some(held) => {
                format!("has shape {} here, and {} in the job", other.vars[name].shape, held.shape)
            }
            None => {
                "is not among the job's weights, which are those that its loss and outputs read"
                    .into()
            }
        };
        Err(GraphError::variable(name, problem))
    }
}

fn weights(program: &Program) -> impl Iterator<Item = &String> {
    program.vars_of(VarKind::Parameter).chain(program.vars_of(VarKind::Table)).map(|(name, _)| name)
}

fn fetched(model: &Builder, fetch: &[Var]) -> Result<Vec<String>, GraphError> {
    let name = |&var: &Var| {
        let name = model.name(var)?;
        if model.def(var)?.dtype == DType::Ids {
            return Err(GraphError::variable(name, "holds ids, and only numbers can be fetched"));
        }
        Ok(name.to_owned())
    };
    fetch.iter().map(name).collect()
}
