use crate::autodiff::append_backward;
use crate::op::NONE;
use crate::{
    Builder, GraphError, Op, OpKind, Optimizer, Program, Rule, Shape, Var, VarDef, VarKind,
};

/// A main program, run for every batch, and the start-up program that runs once before it.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Programs {
    pub main: Program,
    pub startup: Program,
}

/// The variable that holds the gradient of a parameter or table.
pub fn grad_name(name: &str) -> String {
    format!("{name}@grad")
}

impl Programs {
    /// Completes a model with its backward and update ops. What feeds neither the loss nor an
    /// output is dropped.
    pub fn minimize(
        model: Builder,
        loss: Var,
        dense: Optimizer,
        sparse: Optimizer,
    ) -> Result<Self, GraphError> {
        let (dense, sparse) = (Rule::from(dense).per_weight(), Rule::from(sparse));
        dense.check()?;
        sparse.check()?;
        let (mut programs, loss) = model.into_programs(loss)?;
        let main = &mut programs.main;
        let def = main.var(&loss)?;
        if def.shape != Shape::scalar() || def.kind != VarKind::Tensor {
            let problem = format!(
                "has shape {} and cannot be the loss; reduce it with `mean` or `sum`",
                def.shape
            );
            return Err(GraphError::variable(&loss, problem));
        }
        main.prune(main.output_vars().into_iter().chain([loss.clone()]).chain(main.click.clone()));
        programs.startup.keep_startup_of(main);
        if programs.startup.ops().is_empty() {
            return Err(GraphError::variable(
                &loss,
                "depends on no parameter, so there is nothing to train",
            ));
        }
        append_backward(main, &loss)?;
        main.loss = Some(loss);

        for (name, def) in programs.startup.vars.clone() {
            let rule = if def.kind == VarKind::Table { sparse } else { dense };
            if def.kind != VarKind::Table && matches!(rule, Rule::Ftrl { .. }) {
                return Err(GraphError::setting(
                    "ftrl",
                    "is for sparse rows; choose another dense optimizer",
                ));
            }
            programs.append_update(&name, def.shape.width(), rule);
        }
        programs.main.verify()?;
        Ok(programs)
    }

    fn append_update(&mut self, name: &str, weights: usize, rule: Rule) {
        let mut inputs = vec![name.to_owned(), grad_name(name)];
        if let Some(def) = state_def(rule, weights) {
            let state = state_name(name);
            self.main.vars.insert(state.clone(), def.clone());
            self.startup.vars.insert(state.clone(), def);
            self.startup.ops_mut().push(Op::new(OpKind::InitState { rule }, NONE, [&state]));
            inputs.push(state);
        }
        self.main.ops_mut().push(Op::new(OpKind::Update { rule }, inputs, [name]));
    }
}

pub(crate) fn state_name(name: &str) -> String {
    format!("{name}@state")
}

pub(crate) fn state_def(rule: Rule, weights: usize) -> Option<VarDef> {
    let len = rule.state_len(weights);
    (len > 0).then(|| VarDef::new(VarKind::State, Shape::fixed(&[len])))
}
