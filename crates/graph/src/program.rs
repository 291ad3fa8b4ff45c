use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{DType, GraphError, Op, OpKind, Rule, Shape, TableOptions};

/// A main program, run for every batch, and the start-up program that runs once before it.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Programs {
    pub main: Program,
    pub startup: Program,
}

/// Named variables and blocks of ops over them. Block 0 is the entry; others belong to an op.
///
/// Saved models hold the serde form of an inference program, so that form only ever grows.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Program {
    pub vars: BTreeMap<String, VarDef>,
    pub blocks: Vec<Block>,
    pub outputs: Vec<Output>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub loss: Option<String>,
    /// Parts of the loss that tests report by name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub losses: Vec<NamedLoss>,
    /// The input that is added to the rows' click counters.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub click: Option<String>,
    /// The inputs that weigh and group rows when outputs are scored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub weight: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// For each table whose rows have a life beyond being created and updated.
    #[serde(skip)]
    pub policies: BTreeMap<String, TableOptions>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Block {
    pub ops: Vec<Op>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct VarDef {
    pub kind: VarKind,
    pub dtype: DType,
    /// For tables and rows, the shape of one row.
    pub shape: Shape,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum VarKind {
    /// An input, or a value that ops compute anew for every batch.
    Tensor,
    Parameter,
    /// Rows under u64 keys, wherever they are stored.
    Table,
    /// One row for each distinct key that the batch looks up in `table`.
    Rows {
        table: String,
    },
    /// An optimizer's memory of one parameter or table.
    State,
    /// The run of a flattened parameter that one server holds.
    Slice {
        of: String,
        offset: usize,
    },
    /// The rows of table `of` that one server holds, with their optimizer state and counters.
    HashTable {
        of: String,
    },
    /// A gradient or delta that trainers send.
    Received,
}

/// A value that prediction returns, and the input that its metrics compare it with.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Output {
    pub name: String,
    pub var: String,
    pub label: Option<String>,
    #[serde(default)]
    pub kind: OutputKind,
}

/// One number for each example, whose mean is reported.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NamedLoss {
    pub name: String,
    pub var: String,
}

/// What an output says of its label.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OutputKind {
    #[default]
    Probability,
    Estimate,
    Classes,
    /// A vector to find items with. Its label is the right one's place in the catalogue.
    Query,
}

impl VarDef {
    pub(crate) fn new(kind: VarKind, shape: Shape) -> Self {
        Self { kind, dtype: DType::F32, shape }
    }
}

impl Default for Program {
    fn default() -> Self {
        let blocks = vec![Block::default()];
        Self {
            vars: BTreeMap::new(),
            blocks,
            outputs: Vec::new(),
            loss: None,
            losses: Vec::new(),
            click: None,
            weight: None,
            group: None,
            policies: BTreeMap::new(),
        }
    }
}

impl Program {
    /// The ops of the entry block.
    pub fn ops(&self) -> &[Op] {
        self.blocks.first().map_or(&[], |block| &block.ops)
    }

    pub(crate) fn ops_mut(&mut self) -> &mut Vec<Op> {
        &mut self.blocks[0].ops
    }

    pub fn var(&self, name: &str) -> Result<&VarDef, GraphError> {
        self.vars.get(name).ok_or_else(|| GraphError::variable(name, "is not declared"))
    }

    /// The variables of one kind, in name order.
    pub fn vars_of(&self, kind: VarKind) -> impl Iterator<Item = (&String, &VarDef)> {
        self.vars.iter().filter(move |(_, def)| def.kind == kind)
    }

    /// Each table's name and row width, in the order in which messages and files number them.
    pub fn tables(&self) -> Vec<(String, usize)> {
        self.vars_of(VarKind::Table).map(|(name, def)| (name.clone(), def.shape.width())).collect()
    }

    /// The rule of the op that updates this parameter or table, if the program has one.
    pub fn rule_of(&self, name: &str) -> Option<Rule> {
        self.ops().iter().find_map(|op| match op.kind {
            OpKind::Update { rule } if op.outputs[0] == name => Some(rule),
            _ => None,
        })
    }

    /// Gives each `standardize` op its label's mean and standard deviation, which only processes
    /// that see the data know.
    pub fn fit_scales(
        &mut self,
        scale_of: impl Fn(&str) -> Option<(f64, f64)>,
    ) -> Result<(), GraphError> {
        for op in self.ops_mut() {
            let OpKind::Standardize { target, undo } = &op.kind else { continue };
            let unfitted = || {
                GraphError::variable(
                    target,
                    "is standardized, but the data does not have it as a regression label",
                )
            };
            let (mean, spread) = scale_of(target).ok_or_else(unfitted)?;
            let (scale, bias) = if *undo { (spread, mean) } else { (1.0 / spread, -mean / spread) };
            op.kind = OpKind::Scale { scale: scale as f32, bias: bias as f32 };
        }
        Ok(())
    }

    /// Multiplies the odds of the probability that an output gives.
    #[doc(hidden)]
    pub fn scale_odds(&mut self, output: &str, factor: f32) -> Result<(), GraphError> {
        let unknown = || GraphError::variable(output, "is no output");
        let at = self.outputs.iter().position(|it| it.name == output).ok_or_else(unknown)?;
        let given = self.outputs[at].var.clone();
        let def = self.vars.get(&given).ok_or_else(unknown)?.clone();
        let [yes, no, all, scaled] =
            ["yes", "no", "all", "scaled"].map(|part| format!("{given}@odds_{part}"));
        for (kind, inputs, result) in [
            (OpKind::Scale { scale: factor, bias: 0.0 }, vec![&given], &yes),
            (OpKind::Scale { scale: -1.0, bias: 1.0 }, vec![&given], &no),
            (OpKind::Binary { function: crate::Binary::Add }, vec![&yes, &no], &all),
            (OpKind::Binary { function: crate::Binary::Div }, vec![&yes, &all], &scaled),
        ] {
            self.declare(result, def.clone())?;
            self.ops_mut().push(Op::new(kind, inputs, [result]));
        }
        self.outputs[at].var = scaled;
        Ok(())
    }

    pub(crate) fn declare(&mut self, name: &str, def: VarDef) -> Result<(), GraphError> {
        if self.vars.contains_key(name) {
            return Err(GraphError::variable(name, "is declared twice; give one another name"));
        }
        def.shape.check().map_err(|problem| GraphError::variable(name, problem))?;
        self.vars.insert(name.to_owned(), def);
        Ok(())
    }

    /// Keeps the ops of the entry block that `roots` depend on.
    pub(crate) fn prune(&mut self, roots: impl IntoIterator<Item = String>) {
        let mut needed: BTreeSet<String> = roots.into_iter().collect();
        let mut kept = Vec::new();
        for op in std::mem::take(self.ops_mut()).into_iter().rev() {
            if op.outputs.iter().any(|name| needed.contains(name)) {
                needed.extend(op.inputs.iter().cloned());
                kept.push(op);
            }
        }
        kept.reverse();
        *self.ops_mut() = kept;
        self.drop_unused_vars();
    }

    pub(crate) fn drop_unused_vars(&mut self) {
        let ops = self.blocks.iter().flat_map(|block| &block.ops);
        let used: BTreeSet<&String> =
            ops.flat_map(|op| op.inputs.iter().chain(&op.outputs)).collect();
        self.vars.retain(|name, _| used.contains(name));
    }

    /// Drops the start-up ops of variables that `main` no longer declares.
    pub(crate) fn keep_startup_of(&mut self, main: &Program) {
        self.ops_mut().retain(|op| op.outputs.iter().any(|name| main.vars.contains_key(name)));
        self.drop_unused_vars();
    }

    /// The variables that outputs and their metrics read.
    pub fn output_vars(&self) -> Vec<String> {
        self.outputs
            .iter()
            .flat_map(|out| [out.var.clone()].into_iter().chain(out.label.clone()))
            .chain(self.losses.iter().map(|loss| loss.var.clone()))
            .chain(self.weight.clone())
            .chain(self.group.clone())
            .collect()
    }
}

/// The variable that holds the gradient of a parameter or table.
pub(crate) fn grad_name(name: &str) -> String {
    format!("{name}@grad")
}

pub(crate) fn state_name(name: &str) -> String {
    format!("{name}@state")
}

pub(crate) fn state_def(rule: Rule, weights: usize) -> Option<VarDef> {
    let len = rule.state_len(weights);
    (len > 0).then(|| VarDef::new(VarKind::State, Shape::fixed(&[len])))
}
