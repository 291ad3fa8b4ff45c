//! Records a Rust closure as a kernel in CubeCL's IR, which CubeCL turns into CUDA C++ or WGSL.
//!
//! Rust's own loops and conditions run while the kernel is traced, and so are unrolled. [`repeat`]
//! and [`when`] run on the device.

pub(super) mod value;

use std::cell::RefCell;

use cubecl::ir::{
    Branch, Builtin, If, IndexAssignOperator, IndexOperator, Instruction, Operation, Operator,
    RangeLoop, Scope, Synchronization, Variable, VariableKind,
};
use cubecl::prelude::{
    AddressType, CubeDim, KernelArg, KernelDefinition, KernelOptions, ScalarKernelArg, Visibility,
};

use self::value::{Bool, Float, Uint, Value};
use super::count::Count;

/// Threads in every workgroup.
pub(super) const THREADS: usize = 256;
pub(super) const ENTRY_POINT: &str = "run";
/// What CubeCL's kernels take after their buffers: the scalars, and then each buffer's length,
/// which ours never read.
pub(super) type Arguments = [u32; 64];

/// A buffer on the device, of floats or of other 32-bit words.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Tensor {
    pub buffer: usize,
    pub len: Count,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scalar {
    Bits(u32),
    Count(Count),
}

/// What a kernel is launched with, in order.
#[derive(Default)]
pub(super) struct Bindings {
    pub buffers: Vec<usize>,
    pub scalars: Vec<Scalar>,
}

#[derive(Default)]
struct Tracer {
    /// The innermost last.
    scopes: Vec<Scope>,
    arrays: Vec<KernelArg>,
    bindings: Bindings,
}

thread_local! {
    /// Lets values be plain `Copy` types with operators.
    static TRACER: RefCell<Tracer> = RefCell::default();
}

pub(super) fn trace(body: impl FnOnce()) -> (KernelDefinition, Bindings) {
    let mut root = Scope::root(false);
    AddressType::U32.register(&mut root);
    TRACER.set(Tracer::default());
    let body = within(root, body);
    let Tracer { arrays, bindings, .. } = TRACER.take();
    let scalars = ScalarKernelArg { ty: Uint::ELEMENT.into(), count: bindings.scalars.len() };
    let definition = KernelDefinition {
        buffers: arrays,
        tensor_maps: Vec::new(),
        scalars: Vec::from_iter((scalars.count > 0).then_some(scalars)),
        cube_dim: CubeDim::new_1d(THREADS as u32),
        body,
        options: KernelOptions { kernel_name: ENTRY_POINT.into(), ..KernelOptions::default() },
    };
    (definition, bindings)
}

fn within(scope: Scope, body: impl FnOnce()) -> Scope {
    TRACER.with_borrow_mut(|tracer| tracer.scopes.push(scope));
    body();
    TRACER.with_borrow_mut(|tracer| tracer.scopes.pop()).expect("it was pushed above")
}

fn with_scope<T>(act: impl FnOnce(&mut Scope) -> T) -> T {
    TRACER
        .with_borrow_mut(|tracer| act(tracer.scopes.last_mut().expect("a kernel is being traced")))
}

fn register(instruction: impl Into<Instruction>) {
    with_scope(|scope| scope.register(instruction));
}

pub(super) fn emit<T: Value>(operation: impl Into<Operation>) -> T {
    let out = with_scope(|scope| *scope.create_local(T::ty()));
    register(Instruction::new(operation, out));
    T::wrap(out)
}

pub(super) fn scalar(scalar: Scalar) -> Uint {
    let id = TRACER.with_borrow_mut(|Tracer { bindings: Bindings { scalars, .. }, .. }| {
        scalars.iter().position(|known| *known == scalar).unwrap_or_else(|| {
            scalars.push(scalar);
            scalars.len() - 1
        })
    });
    Uint::wrap(Variable::new(VariableKind::GlobalScalar(id as u32), Uint::ty()))
}

fn builtin(builtin: Builtin) -> Uint {
    Uint::wrap(Variable::builtin(builtin, Uint::ELEMENT.into()))
}

/// This thread's number in its workgroup.
pub(super) fn thread() -> Uint {
    builtin(Builtin::UnitPosX)
}

/// The workgroup's number. Vulkan allows few along one axis, so they are spread over two, and
/// some may be left over.
pub(super) fn workgroup() -> Uint {
    builtin(Builtin::CubePosY) * builtin(Builtin::CubeCountX) + builtin(Builtin::CubePosX)
}

/// Waits for all threads of the workgroup, and for what they wrote to [`Shared`] memory.
pub(super) fn barrier() {
    register(Synchronization::SyncCube);
}

pub(super) fn when(condition: Bool, body: impl FnOnce()) {
    let scope = within(with_scope(Scope::child), body);
    register(Branch::If(Box::new(If { cond: condition.variable(), scope })));
}

pub(super) fn repeat(start: Uint, end: Uint, step: usize, body: impl FnOnce(Uint)) {
    let (step, mut child) = (Uint::from(step), with_scope(Scope::child));
    let i = *child.create_local_restricted(Uint::ty());
    let scope = within(child, || body(Uint::wrap(i)));
    let (start, end, step) = (start.variable(), end.variable(), Some(step.variable()));
    register(Branch::RangeLoop(Box::new(RangeLoop {
        i,
        start,
        end,
        step,
        inclusive: false,
        scope,
    })));
}

/// A value that changes in a loop.
pub(super) struct Mutable<T>(T);

impl<T: Value> Mutable<T> {
    pub fn new(value: T) -> Self {
        let variable = with_scope(|scope| {
            let variable = *scope.create_local_restricted(T::ty());
            scope.add_local_mut(variable);
            variable
        });
        let mutable = Self(T::wrap(variable));
        mutable.set(value);
        mutable
    }

    pub fn get(&self) -> T {
        emit(Operation::Copy(self.0.variable()))
    }

    pub fn set(&self, value: T) {
        register(Instruction::new(Operation::Copy(value.variable()), self.0.variable()));
    }
}

/// Floats that a workgroup's threads share.
#[derive(Clone, Copy)]
pub(super) struct Shared(Variable);

impl Shared {
    pub fn new(len: usize) -> Self {
        // Aligned so that four neighbours can be read at once.
        Self(with_scope(|scope| *scope.create_shared_array(Float::ty(), len, Some(16))))
    }

    pub fn at(self, index: Uint) -> Float {
        load(self.0, index)
    }

    pub fn set(self, index: Uint, value: Float) {
        store(self.0, index, value);
    }
}

impl Tensor {
    pub fn at(self, index: impl Into<Uint>) -> Float {
        self.load(index)
    }

    pub fn uint(self, index: impl Into<Uint>) -> Uint {
        self.load(index)
    }

    pub fn load<T: Value>(self, index: impl Into<Uint>) -> T {
        load(self.bind::<T>(Visibility::Read), index.into())
    }

    /// A kernel never reads the tensor that it writes.
    pub fn set<T: Value>(self, index: Uint, value: T) {
        store(self.bind::<T>(Visibility::ReadWrite), index, value);
    }

    fn bind<T: Value>(self, visibility: Visibility) -> Variable {
        let (ty, is_read) = (T::ty(), visibility == Visibility::Read);
        let id = TRACER.with_borrow_mut(|Tracer { arrays, bindings, .. }| {
            let id = bindings.buffers.iter().position(|&buffer| buffer == self.buffer);
            id.unwrap_or_else(|| {
                let id = arrays.len() as u32;
                arrays.push(KernelArg { id, visibility, ty, size: None, has_extended_meta: false });
                bindings.buffers.push(self.buffer);
                arrays.len() - 1
            }) as u32
        });
        match is_read {
            true => Variable::new(VariableKind::GlobalInputArray(id), ty),
            false => Variable::new(VariableKind::GlobalOutputArray(id), ty),
        }
    }
}

fn load<T: Value>(list: Variable, index: Uint) -> T {
    let index = index.variable();
    emit(Operator::UncheckedIndex(IndexOperator { list, index, vector_size: 0, unroll_factor: 1 }))
}

fn store(list: Variable, index: Uint, value: impl Value) {
    let (index, value) = (index.variable(), value.variable());
    let assignment = IndexAssignOperator { index, value, vector_size: 0, unroll_factor: 1 };
    register(Instruction::new(Operator::UncheckedIndexAssign(assignment), list));
}
