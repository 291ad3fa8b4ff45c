use std::collections::BTreeSet;

use crate::infer::infer;
use crate::{GraphError, Op, OpKind, Output, Program, VarKind};

impl Program {
    /// Checks that every variable is declared, computed before it is read, and of the type that
    /// its op gives. Runs after every pass and on every program read from a file.
    pub fn verify(&self) -> Result<(), GraphError> {
        for (name, def) in self.vars.iter().filter(|(_, def)| def.kind != VarKind::State) {
            def.shape.check().map_err(|problem| GraphError::variable(name, problem))?;
        }
        let mut computed = BTreeSet::new();
        for op in self.blocks.iter().flat_map(|block| &block.ops) {
            for name in &op.inputs {
                self.check_readable(name, &computed)?;
            }
            for name in &op.outputs {
                self.var(name)?;
                if self.is_computed(name) && !computed.insert(name) {
                    return Err(GraphError::variable(name, "is computed twice"));
                }
            }
            self.check_result(op)?;
        }
        for Output { var, .. } in &self.outputs {
            if !self.var(var)?.shape.is_batched() {
                return Err(GraphError::variable(var, "is an output, but not one of each example"));
            }
        }
        let results =
            self.output_vars().into_iter().chain(self.loss.clone()).chain(self.click.clone());
        results.into_iter().try_for_each(|name| self.check_readable(&name, &computed))
    }

    fn is_computed(&self, name: &str) -> bool {
        self.vars
            .get(name)
            .is_some_and(|def| matches!(def.kind, VarKind::Tensor | VarKind::Rows { .. }))
    }

    fn check_readable(
        &self,
        name: &String,
        computed: &BTreeSet<&String>,
    ) -> Result<(), GraphError> {
        self.var(name)?;
        if self.is_computed(name) && !computed.contains(name) {
            return Err(GraphError::variable(name, "is read before it is computed"));
        }
        Ok(())
    }

    fn check_result(&self, op: &Op) -> Result<(), GraphError> {
        let as_declared = match (&op.kind, op.outputs.as_slice()) {
            (OpKind::Data, [output]) => {
                let def = self.var(output)?;
                def.kind == VarKind::Tensor && def.shape.is_batched()
            }
            (OpKind::Recv { .. }, outputs) => outputs.iter().all(|name| {
                self.var(name)
                    .is_ok_and(|def| def.kind == VarKind::Parameter && def.shape.is_fixed())
            }),
            (OpKind::HeterRecv { .. }, outputs) => outputs
                .iter()
                .all(|name| self.var(name).is_ok_and(|def| def.kind == VarKind::Tensor)),
            (
                OpKind::Init { .. }
                | OpKind::LearningRate { .. }
                | OpKind::HeterSend { .. }
                | OpKind::InitState { .. }
                | OpKind::FakeInit
                | OpKind::Update { .. }
                | OpKind::PushSparse
                | OpKind::Send { .. }
                | OpKind::SendBarrier
                | OpKind::SendDelta { .. }
                | OpKind::ListenAndServ { .. }
                | OpKind::MergeLanes
                | OpKind::AddDelta { .. },
                _,
            ) => true,
            (_, [output]) => infer(self, op)? == *self.var(output)?,
            _ => false,
        };
        if as_declared {
            return Ok(());
        }
        let problem = format!("is not what `{}` gives", op.kind.name());
        Err(GraphError::variable(&op.outputs.join(", "), problem))
    }
}
