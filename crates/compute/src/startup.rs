//! Runs the start-up program of a trainer or heter worker.

use std::collections::BTreeMap;

use oarlock_graph::{Op, OpKind, Program, VarKind};

use crate::ComputeError;

/// The variables that outlast a batch. A main program can use no others.
#[derive(Debug, Default)]
pub struct Scope {
    /// Each one's name and row width, in the servers' order. Their rows are not held here.
    pub(crate) tables: Vec<(String, usize)>,
    /// Each one's name and length, in the order of the flat weights that `recv` fills.
    pub(crate) parameters: Vec<(String, usize)>,
    /// Optimizer state at its starting values: all of a parameter's, or that of one row of a table.
    pub(crate) states: BTreeMap<String, Vec<f32>>,
}

impl Scope {
    /// Runs `startup`.
    pub fn start(startup: &Program) -> Result<Self, ComputeError> {
        let mut scope = Self::default();
        startup.ops().iter().try_for_each(|op| scope.run(startup, op))?;
        scope.tables.sort();
        Ok(scope)
    }

    /// For an inference program, which has no start-up program, as a saved model holds none.
    /// `tables` names all of the model's, so that they are numbered as on the servers.
    pub fn for_inference(program: &Program, tables: &[(String, usize)]) -> Self {
        let parameters = program.vars_of(VarKind::Parameter);
        Self {
            tables: tables.into(),
            parameters: parameters.map(|(name, def)| (name.clone(), def.shape.width())).collect(),
            states: BTreeMap::new(),
        }
    }

    fn run(&mut self, startup: &Program, op: &Op) -> Result<(), ComputeError> {
        for name in &op.outputs {
            let def = startup.var(name)?;
            let (name, floats) = (name.clone(), def.shape.width());
            match (&op.kind, &def.kind) {
                (OpKind::FakeInit, VarKind::Table) => self.tables.push((name, floats)),
                (OpKind::Recv { .. }, VarKind::Parameter) => self.parameters.push((name, floats)),
                (OpKind::InitState { rule }, VarKind::State) => {
                    self.states.insert(name, vec![rule.initial_state(); floats]);
                }
                _ => return Err(ComputeError::NotForTrainer { op: startup.describe(op) }),
            }
        }
        Ok(())
    }
}
