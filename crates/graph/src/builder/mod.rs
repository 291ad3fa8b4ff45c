//! Declares a model's inputs and parameters. `outputs` adds the results, and the other modules the ops.

mod attention;
mod axes;
mod constants;
mod einsum;
mod indexing;
mod layers;
mod math;
mod norms;
mod outputs;
mod random;
mod recurrent;
mod windows;

use std::sync::atomic::{AtomicU32, Ordering};

pub use self::windows::Window;
use crate::op::NONE;
use crate::{
    DType, Device, Dim, Distribution, GraphError, Initializer, Op, OpKind, Place, Pooling, Program,
    Programs, Shape, Slot, VarDef, VarKind,
};

/// Keeps a row within one message frame and one slab chunk of a sensible size.
pub const MAX_TABLE_DIM: usize = 4096;

/// Writes a model as a program. Every method checks its shapes at once.
///
/// ```
/// # use oarlock_graph::{Activation, Builder, Initializer};
/// let mut net = Builder::new(1);
/// let (click, user) = (net.label("click")?, net.ids("user")?);
/// let table = net.table("embedding", 8, Initializer::uniform(0.01))?;
/// let pooled = net.embedding(table, [user])?;
/// let probability = net.fc("head", pooled, 1, Activation::Sigmoid)?;
/// net.output("click", probability, Some(click))?;
/// let losses = net.log_loss(probability, click)?;
/// let loss = net.mean(losses)?;
/// # Ok::<(), oarlock_graph::GraphError>(())
/// ```
#[derive(Debug)]
pub struct Builder {
    id: u32,
    seed: u64,
    programs: Programs,
    names: Vec<String>,
    guard: Option<Device>,
    /// Matrix products so far.
    products: usize,
}

type Built = Result<Var, GraphError>;

/// A variable of the builder that made it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Var {
    builder: u32,
    index: usize,
}

/// A sparse table of the builder that made it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Table(Var);

/// One slot of an [`embedding`](Builder::embedding). A bare ids variable converts to a summed one.
#[derive(Debug, Clone, Copy)]
pub struct Lookup {
    ids: Var,
    slot: Slot,
}

impl From<Var> for Lookup {
    fn from(ids: Var) -> Self {
        Self { ids, slot: Slot { pooling: Pooling::Sum, padding_id: None } }
    }
}

impl Lookup {
    /// Sets how an example's rows are combined.
    pub fn pooling(mut self, pooling: Pooling) -> Self {
        self.slot.pooling = pooling;
        self
    }

    /// Names an id that is neither looked up nor counted.
    pub fn padding_id(mut self, id: u64) -> Self {
        self.slot.padding_id = Some(id);
        self
    }
}

impl Builder {
    /// Starts an empty model whose random starting values come from `seed`.
    pub fn new(seed: u64) -> Self {
        static NEXT_ID: AtomicU32 = AtomicU32::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Self {
            id,
            seed,
            programs: Programs::default(),
            names: Vec::new(),
            guard: None,
            products: 0,
        }
    }

    /// An input of one whole number an example. The first one declared feeds the click counters.
    pub fn label(&mut self, name: &str) -> Result<Var, GraphError> {
        let label = self.data(name, DType::Int, &[1])?;
        self.programs.main.click.get_or_insert_with(|| name.to_owned());
        Ok(label)
    }

    /// An input of `width` floats an example.
    pub fn dense(&mut self, name: &str, width: usize) -> Result<Var, GraphError> {
        self.data(name, DType::F32, &[width])
    }

    /// An input of any number of u64 keys an example.
    pub fn ids(&mut self, name: &str) -> Result<Var, GraphError> {
        self.data(name, DType::Ids, &[])
    }

    /// Chooses the label that is added to the rows' click counters.
    pub fn count_clicks(&mut self, label: Var) -> Result<(), GraphError> {
        self.programs.main.click = Some(self.single_input(label)?);
        Ok(())
    }

    /// A trainable dense tensor.
    pub fn parameter(
        &mut self,
        name: &str,
        dims: &[usize],
        initializer: Initializer,
    ) -> Result<Var, GraphError> {
        let shape = Shape::fixed(dims);
        if let Distribution::Values(values) = &initializer.0
            && values.len() != shape.width()
        {
            return Err(GraphError::variable(
                name,
                format!("has shape {shape} but {} starting values", values.len()),
            ));
        }
        self.trainable(name, VarDef::new(VarKind::Parameter, shape), initializer)
    }

    /// A table of trainable rows of `dim` floats, one for every key that training meets.
    pub fn table(
        &mut self,
        name: &str,
        dim: usize,
        initializer: Initializer,
    ) -> Result<Table, GraphError> {
        if !(1..=MAX_TABLE_DIM).contains(&dim) {
            return Err(GraphError::variable(
                name,
                format!("has rows of {dim} floats; use 1 to {MAX_TABLE_DIM}"),
            ));
        }
        if let Distribution::Values(values) = &initializer.0
            && values.len() % dim != 0
        {
            return Err(GraphError::variable(
                name,
                format!("has rows of {dim} floats but {} starting values", values.len()),
            ));
        }
        self.trainable(name, VarDef::new(VarKind::Table, Shape::fixed(&[dim])), initializer)
            .map(Table)
    }

    /// In a job with heter workers, runs the ops that `build` adds, and their backward ops, on
    /// `device`. Inputs and lookups always stay on the trainer. No result depends on it.
    ///
    /// A model with no guard has its dense layers shared out among the stages in order.
    pub fn device_guard<T>(
        &mut self,
        device: Device,
        build: impl FnOnce(&mut Self) -> Result<T, GraphError>,
    ) -> Result<T, GraphError> {
        if device == Device::Heter(0) {
            return Err(GraphError::setting(
                "device_guard",
                "names stage 0; heter stages count from 1",
            ));
        }
        let outer = self.guard.replace(device);
        let built = build(self);
        self.guard = outer;
        built
    }

    /// The variable's axes, without the batch.
    pub fn dims(&self, var: Var) -> Result<Vec<usize>, GraphError> {
        Ok(self.def(var)?.shape.fixed_axes())
    }

    /// All of the variable's axes.
    pub fn shape(&self, var: Var) -> Result<Vec<Dim>, GraphError> {
        Ok(self.def(var)?.shape.axes().to_vec())
    }

    /// An error about `var`, which `problem` completes.
    fn misfit(&self, var: Var, problem: impl std::fmt::Display) -> GraphError {
        match self.name(var).and_then(|name| Ok((name, self.def(var)?))) {
            Ok((name, def)) => {
                GraphError::variable(name, format!("has shape {}, {problem}", def.shape))
            }
            Err(error) => error,
        }
    }

    fn axis_len(&self, var: Var, axis: usize) -> Result<Dim, GraphError> {
        let len = self.def(var)?.shape.axes().get(axis).copied();
        len.ok_or_else(|| self.misfit(var, format_args!("so it has no axis {axis}")))
    }

    fn fixed_len(&self, var: Var, axis: usize) -> Result<usize, GraphError> {
        let open =
            || self.misfit(var, format_args!("but axis {axis} must not depend on the batch"));
        self.axis_len(var, axis)?.fixed().ok_or_else(open)
    }

    /// The number of the axis that has `behind` others after it.
    fn axis_before(&self, var: Var, behind: usize) -> Result<usize, GraphError> {
        let axis = self.def(var)?.shape.rank().checked_sub(behind + 1);
        axis.ok_or_else(|| self.misfit(var, format_args!("but needs {} axes", behind + 1)))
    }

    pub(crate) fn programs(&self) -> &Programs {
        &self.programs
    }

    pub(crate) fn into_main(self) -> Program {
        self.programs.main
    }

    fn data(&mut self, name: &str, dtype: DType, dims: &[usize]) -> Result<Var, GraphError> {
        check_name(name)?;
        let main = &mut self.programs.main;
        main.declare(name, VarDef { kind: VarKind::Tensor, dtype, shape: Shape::batched(dims) })?;
        main.ops_mut().push(Op::new(OpKind::Data, NONE, [name]));
        Ok(self.handle(name.to_owned()))
    }

    fn trainable(
        &mut self,
        name: &str,
        def: VarDef,
        initializer: Initializer,
    ) -> Result<Var, GraphError> {
        check_name(name)?;
        if !initializer.0.is_finite() {
            return Err(GraphError::variable(name, "has a starting value that is not finite"));
        }
        let Programs { main, startup } = &mut self.programs;
        main.declare(name, def.clone())?;
        startup.declare(name, def)?;
        let init = OpKind::Init { distribution: initializer.0, seed: self.seed };
        startup.ops_mut().push(Op::new(init, NONE, [name]));
        Ok(self.handle(name.to_owned()))
    }

    fn single_input(&self, label: Var) -> Result<String, GraphError> {
        let name = self.name(label)?;
        let is_input = |op: &Op| op.kind == OpKind::Data && op.outputs == [name];
        if self.main().ops().iter().any(is_input) && self.def(label)?.shape == Shape::batched(&[1])
        {
            return Ok(name.to_owned());
        }
        Err(GraphError::variable(name, "is not a label; pass the variable that `label` returned"))
    }

    fn emit(&mut self, kind: OpKind, inputs: &[Var]) -> Result<Var, GraphError> {
        let inputs = inputs
            .iter()
            .map(|&var| self.name(var).map(str::to_owned))
            .collect::<Result<Vec<_>, _>>()?;
        let inputs: Vec<&str> = inputs.iter().map(String::as_str).collect();
        let output = format!("{}@{}", kind.name(), self.main().ops().len());
        self.products += usize::from(matches!(kind, OpKind::Fc { .. } | OpKind::Matmul { .. }));
        let place = match (&kind, self.guard) {
            (OpKind::Standardize { .. } | OpKind::BatchHash, _) => Place::Bound,
            _ if kind.paddings().is_some() => Place::Bound,
            (_, Some(device)) => Place::Guarded(device),
            (_, None) => Place::Layer(self.products.max(1)),
        };
        let main = &mut self.programs.main;
        let output = main.emit(kind, &inputs, output)?;
        main.ops_mut().last_mut().into_iter().for_each(|op| op.place = place);
        Ok(self.handle(output))
    }

    fn handle(&mut self, name: String) -> Var {
        self.names.push(name);
        Var { builder: self.id, index: self.names.len() - 1 }
    }

    fn main(&self) -> &Program {
        &self.programs.main
    }

    pub(crate) fn name(&self, var: Var) -> Result<&str, GraphError> {
        let name = self.names.get(var.index).filter(|_| var.builder == self.id);
        name.map(String::as_str).ok_or_else(|| {
            GraphError::variable(&format!("#{}", var.index), "belongs to another builder")
        })
    }

    /// Whether a new variable could have this name.
    #[doc(hidden)]
    pub fn is_free(&self, name: &str) -> bool {
        check_name(name).is_ok() && self.main().var(name).is_err()
    }

    pub(crate) fn def(&self, var: Var) -> Result<&VarDef, GraphError> {
        self.main().var(self.name(var)?)
    }
}

/// Generated names are `op@number`, `name@grad` and the like, so users' names stay clear of those.
fn check_name(name: &str) -> Result<(), GraphError> {
    let reserved = name.rsplit_once('@').is_some_and(|(_, suffix)| {
        ["grad", "state", "rows", "delta", "merged", "shards"]
            .iter()
            .any(|word| suffix.starts_with(word))
            || suffix.starts_with(|c: char| c.is_ascii_digit())
    });
    if name.is_empty() || reserved {
        return Err(GraphError::variable(
            name,
            "has an empty name, or one of the `name@suffix` form that Oarlock generates",
        ));
    }
    Ok(())
}
