//! The one text form of the IR, used by `explain`, by errors and to compare programs.

mod op;

use std::fmt::{self, Display, Formatter};

use crate::{DType, Distribution, Mode, NamedLoss, Op, Program, Programs, Shape, Slot, VarKind};

impl Display for Programs {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "start-up program\n{}main program\n{}", self.startup, self.main)
    }
}

impl Display for Program {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (name, def) in &self.vars {
            let kind = match def.kind {
                VarKind::Tensor | VarKind::Rows { .. } | VarKind::Received => continue,
                VarKind::Parameter => "parameter",
                VarKind::Table => "table",
                VarKind::State => "state",
                VarKind::Slice { .. } => "slice",
                VarKind::HashTable { .. } => "hash_table",
            };
            writeln!(f, "  {kind} {name}: {}{}", def.dtype, def.shape)?;
            self.policies.get(name).iter().try_for_each(|policy| writeln!(f, "    {policy}"))?;
        }
        for (index, block) in self.blocks.iter().enumerate() {
            writeln!(f, "  block {index}")?;
            block.ops.iter().try_for_each(|op| writeln!(f, "    {}", self.describe(op)))?;
        }
        for output in &self.outputs {
            let label =
                output.label.as_ref().map(|label| format!(", against {label}")).unwrap_or_default();
            writeln!(f, "  output {}: {}{label}", output.name, output.var)?;
        }
        for NamedLoss { name, var } in &self.losses {
            writeln!(f, "  loss {name}: {var}")?;
        }
        self.loss.iter().try_for_each(|loss| writeln!(f, "  loss: {loss}"))?;
        self.weight.iter().try_for_each(|weight| writeln!(f, "  scores weighed by: {weight}"))?;
        self.group.iter().try_for_each(|group| writeln!(f, "  scores grouped by: {group}"))?;
        self.click.iter().try_for_each(|click| writeln!(f, "  click counter: {click}"))
    }
}

impl Program {
    /// One op as a line: `results = name(inputs) {settings}`.
    pub fn describe(&self, op: &Op) -> String {
        let results = op.outputs.iter().map(|name| match self.vars.get(name) {
            Some(def) if def.kind == VarKind::Tensor => {
                format!("{name}: {}{}", def.dtype, def.shape)
            }
            _ => name.clone(),
        });
        let results =
            if op.outputs.is_empty() { String::new() } else { format!("{} = ", join(results)) };
        let settings = op.kind.settings();
        let settings = if settings.is_empty() { settings } else { format!(" {{{settings}}}") };
        format!("{results}{}({}){settings}", op.kind.name(), join(&op.inputs))
    }
}

fn join(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

impl Display for Mode {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "mode {}", self.name())?;
        match self {
            Self::Sync | Self::HalfAsync => Ok(()),
            Self::Async { max_staleness } => write!(f, ", max_staleness {max_staleness}"),
            Self::Geo { k_steps, max_staleness } => {
                write!(f, ", k_steps {k_steps}, max_staleness {max_staleness}")
            }
        }
    }
}

impl Display for Shape {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "[{}]", join(self.axes()))
    }
}

impl Display for DType {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::F32 => "f32",
            Self::Int => "int",
            Self::Ids => "ids",
        })
    }
}

impl Display for Slot {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(if self.pooling == crate::Pooling::Sum { "sum" } else { "mean" })?;
        self.padding_id.iter().try_for_each(|id| write!(f, " without id {id}"))
    }
}

impl Display for Distribution {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Constant(value) => write!(f, "constant {value}"),
            Self::Uniform(limit) => write!(f, "uniform within {limit}"),
            Self::Between { low, high } => write!(f, "uniform from {low} to {high}"),
            Self::Normal { mean, std, truncated } => {
                let cut = if *truncated { "truncated " } else { "" };
                write!(f, "{cut}normal with mean {mean} and deviation {std}")
            }
            Self::Values(values) => {
                let bytes: Vec<u8> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
                write!(
                    f,
                    "{} values with hash {:016x}",
                    values.len(),
                    xxhash_rust::xxh3::xxh3_64(&bytes)
                )
            }
        }
    }
}
