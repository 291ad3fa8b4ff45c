use std::collections::BTreeMap;

use crate::autodiff::{append_backward, name_gradients};
use crate::op::NONE;
use crate::program::{grad_name, state_def, state_name};
use crate::training_only::statistics;
use crate::{
    Builder, Distribution, Formula, GradientClip, GraphError, Op, OpKind, Optimizer, PassDriver,
    Programs, Rewritten, Rule, Shape, TableOptions, Var, VarKind,
};

/// All that decides how a model's weights follow its gradients.
#[derive(Debug, Clone, PartialEq)]
pub struct Training {
    pub dense: Optimizer,
    pub sparse: Optimizer,
    pub clip: Option<GradientClip>,
    /// The only parameters and tables to train, and those not to.
    pub parameter_list: Option<Vec<String>>,
    pub no_grad_set: Vec<String>,
    /// For every table that `tables` does not name.
    pub table: TableOptions,
    pub tables: BTreeMap<String, TableOptions>,
    /// Factors of the learning rate, and weight decays in place of the optimizer's, by parameter
    /// or table.
    pub rate_factors: BTreeMap<String, f32>,
    pub weight_decays: BTreeMap<String, f32>,
    /// How much of each weight's sign is added to its gradient, by parameter or table.
    pub l1_decays: BTreeMap<String, f32>,
    /// The parameters for which Adam counts steps as it does for a table.
    pub sparse_gradients: Vec<String>,
    /// Whether rows must remember their age, and what has been published of them.
    pub is_online: bool,
}

impl Training {
    pub fn new(dense: Optimizer, sparse: Optimizer) -> Self {
        Self {
            dense,
            sparse,
            clip: None,
            parameter_list: None,
            no_grad_set: Vec::new(),
            table: TableOptions::default(),
            tables: BTreeMap::new(),
            rate_factors: BTreeMap::new(),
            weight_decays: BTreeMap::new(),
            l1_decays: BTreeMap::new(),
            sparse_gradients: Vec::new(),
            is_online: false,
        }
    }

    /// The dense rule, then the sparse.
    pub fn rules(&self) -> (Rule, Rule) {
        (Rule::from(self.dense.clone()).per_weight(), self.sparse.clone().into())
    }

    pub fn options_of(&self, table: &str) -> &TableOptions {
        self.tables.get(table).unwrap_or(&self.table)
    }

    pub fn rule_of(&self, table: &String) -> Rule {
        let optimizer = self.options_of(table).optimizer.as_ref().unwrap_or(&self.sparse);
        if self.trains(table) {
            self.adjusted(table, optimizer.clone().into())
        } else {
            Rule::FROZEN
        }
    }

    fn dense_rule_of(&self, parameter: &String) -> Rule {
        let rule = Rule::from(self.dense.clone());
        let is_sparse = self.sparse_gradients.contains(parameter) && rule.name() == "adam";
        self.adjusted(parameter, if is_sparse { rule.after(0) } else { rule.per_weight() })
    }

    fn adjusted(&self, name: &str, rule: Rule) -> Rule {
        let weight_decay = self.weight_decays.get(name).copied().unwrap_or(rule.weight_decay);
        Rule { weight_decay, ..rule.scaled(self.rate_factors.get(name).copied().unwrap_or(1.0)) }
    }

    /// Whether this parameter or table is trained.
    pub fn trains(&self, name: &String) -> bool {
        self.parameter_list.as_ref().is_none_or(|list| list.contains(name))
            && !self.no_grad_set.contains(name)
    }

    fn check_names(&self, known: &[String]) -> Result<(), GraphError> {
        let lists = [
            ("parameter_list", self.parameter_list.as_deref().unwrap_or_default()),
            ("no_grad_set", &self.no_grad_set),
            ("rate_factor", &Vec::from_iter(self.rate_factors.keys().cloned())),
            ("weight_decay", &Vec::from_iter(self.weight_decays.keys().cloned())),
            ("l1_decay", &Vec::from_iter(self.l1_decays.keys().cloned())),
        ];
        for (setting, names) in lists {
            if let Some(name) = names.iter().find(|name| !known.contains(name)) {
                return Err(GraphError::setting(
                    setting,
                    format!("names `{name}`; the model's weights are {}", known.join(", ")),
                ));
            }
        }
        if !known.iter().any(|name| self.trains(name)) {
            let setting =
                if self.no_grad_set.is_empty() { "parameter_list" } else { "no_grad_set" };
            return Err(GraphError::setting(setting, "leaves nothing to train"));
        }
        Ok(())
    }
}

impl PassDriver {
    /// What the passes make of a model's forward ops, before `minimize` differentiates them.
    pub fn model(self, model: &Builder, loss: Var) -> Result<Rewritten, GraphError> {
        self.model_keeping(model, loss, &[])
    }

    /// As [`Programs::minimize_with`].
    pub fn minimize(
        self,
        model: Builder,
        loss: Var,
        training: &Training,
    ) -> Result<Programs, GraphError> {
        Programs::minimize_keeping(&model, loss, training, &[], self)
    }

    fn model_keeping(
        self,
        model: &Builder,
        loss: Var,
        fetch: &[String],
    ) -> Result<Rewritten, GraphError> {
        let (def, loss) = (model.def(loss)?, model.name(loss)?);
        if def.shape != Shape::scalar() || def.kind != VarKind::Tensor {
            let problem = format!(
                "has shape {} and cannot be the loss; reduce it with `mean` or `sum`",
                def.shape
            );
            return Err(GraphError::variable(loss, problem));
        }
        let programs = model.programs();
        let mut roots = programs.main.output_vars();
        roots.extend(programs.main.click.clone().into_iter().chain([loss.to_owned()]));
        self.forward(programs.clone(), &roots, fetch)
    }
}

impl Programs {
    /// With these optimizers and nothing more.
    pub fn minimize(
        model: Builder,
        loss: Var,
        dense: Optimizer,
        sparse: Optimizer,
    ) -> Result<Self, GraphError> {
        Self::minimize_with(model, loss, &Training::new(dense, sparse))
    }

    /// Completes a model with its backward and update ops. What feeds neither the loss nor an
    /// output is dropped.
    pub fn minimize_with(
        model: Builder,
        loss: Var,
        training: &Training,
    ) -> Result<Self, GraphError> {
        PassDriver::default().minimize(model, loss, training)
    }

    /// Like [`minimize_with`](Self::minimize_with), with the forward ops as they were written.
    pub fn minimize_unfused(
        model: &Builder,
        loss: Var,
        training: &Training,
    ) -> Result<Self, GraphError> {
        Self::minimize_keeping(model, loss, training, &[], PassDriver::without("fuse_ops_pass"))
    }

    pub(crate) fn minimize_keeping(
        model: &Builder,
        loss: Var,
        training: &Training,
        fetch: &[String],
        driver: PassDriver,
    ) -> Result<Self, GraphError> {
        let (dense, sparse) = training.rules();
        dense.check()?;
        sparse.check()?;
        let mut programs = driver.model_keeping(model, loss, fetch)?.programs;
        let (main, loss) = (&mut programs.main, model.name(loss)?.to_owned());
        if programs.startup.ops().is_empty() {
            return Err(GraphError::variable(
                &loss,
                "depends on no parameter, so there is nothing to train",
            ));
        }
        let weights: Vec<String> = programs.startup.vars.keys().cloned().collect();
        training.check_names(&weights)?;
        let mut running = statistics(main);
        running.retain(|name, _| !training.no_grad_set.contains(name));
        let (mut trained, frozen): (Vec<_>, Vec<_>) = (weights.into_iter())
            .filter(|name| !running.contains_key(name))
            .partition(|name| training.trains(name));
        let mut gradients = append_backward(main, &loss, &trained)?;
        training.clip.map_or(Ok(()), |clip| clip.append(main, &mut gradients))?;
        for (name, gradient) in trained.iter().zip(&mut gradients) {
            let Some(&factor) = training.l1_decays.get(name) else { continue };
            if !(factor >= 0.0 && factor.is_finite()) {
                let problem = format!("is {factor}; it must be finite and 0 or more");
                return Err(GraphError::setting("l1_decay", problem));
            }
            *gradient = main.emit_backward(OpKind::L1Decay { factor }, &[name, gradient])?;
        }
        trained.extend(running.keys().cloned());
        gradients.extend(running.values().map(|statistic| statistic.observation.clone()));
        name_gradients(main, &trained, &gradients)?;
        // Frozen rows are still counted, so they travel like the others.
        frozen
            .iter()
            .try_for_each(|name| main.emit(OpKind::NoGrad, &[name], grad_name(name)).map(drop))?;
        main.loss = Some(loss);

        for (is_sparse, optimizer) in [(false, &training.dense), (true, &training.sparse)] {
            let rate = |schedule| Op::new(OpKind::LearningRate { is_sparse, schedule }, NONE, NONE);
            main.ops_mut().extend(optimizer.schedule().cloned().map(rate));
        }
        for (name, def) in programs.startup.vars.clone() {
            let rule = match def.kind {
                _ if frozen.contains(&name) => Rule::FROZEN,
                VarKind::Table => training.rule_of(&name),
                _ => running
                    .get(&name)
                    .map_or(training.dense_rule_of(&name), |statistic| statistic.rule),
            };
            rule.check()?;
            if matches!(rule.formula, Formula::Pslib(_)) && rule.weight_decay != 0.0 {
                let problem = format!("is not for {}, which `{name}` uses", rule.name());
                return Err(GraphError::setting("weight_decay", problem));
            }
            if def.kind != VarKind::Table
                && matches!(rule.formula, Formula::Ftrl { .. } | Formula::Pslib(_))
            {
                return Err(GraphError::setting(
                    rule.name(),
                    "is for sparse rows; choose another dense optimizer",
                ));
            }
            programs.append_update(&name, def.shape.width(), rule);
        }
        programs.apply_table_options(training)?;
        programs.main.verify()?;
        Ok(programs)
    }

    fn apply_table_options(&mut self, training: &Training) -> Result<(), GraphError> {
        let tables: Vec<String> = self.main.tables().into_iter().map(|(name, _)| name).collect();
        if let Some(name) = training.tables.keys().find(|name| !tables.contains(name)) {
            let problem = format!("names `{name}`; the model's tables are {}", tables.join(", "));
            return Err(GraphError::setting("tables", problem));
        }
        for name in tables {
            let (mut options, rule) = (training.options_of(&name).clone(), training.rule_of(&name));
            options.check()?;
            options.embed_optimizer.take_if(|_| !training.trains(&name));
            let rules = [Some(rule), options.embed_optimizer.clone().map(Rule::from)];
            let is_ftrl = |rule: &Rule| matches!(rule.formula, Formula::Ftrl { .. });
            if training.sparse.schedule().is_some() && rules.iter().flatten().any(is_ftrl) {
                let problem = format!("is not for ftrl, which table `{name}` uses; leave it out");
                return Err(GraphError::setting("schedule", problem));
            }
            for op in self.startup.ops_mut().iter_mut().filter(|op| op.outputs[0] == name) {
                if let (OpKind::Init { distribution, .. }, Some(range)) =
                    (&mut op.kind, options.initial_range)
                {
                    *distribution = Distribution::Uniform(range);
                }
            }
            if training.is_online || !options.is_plain(rule) {
                self.main.policies.insert(name, options);
            }
        }
        Ok(())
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
