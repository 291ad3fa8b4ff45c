//! Which of a plan's ops are matrix products, and which others those take over.

use ndarray::ArrayView2;
use oarlock_graph::{Activation, OpKind};

use crate::Plan;
use crate::kernels::{Epilogue, Matrix, Multiplier, Packed, Product, activate_all};
use crate::plan::{Action, Place, Value};

pub(super) enum Step {
    /// Any other kernel.
    Plain,
    /// A product gives its result, or makes it needless.
    Absorbed,
    Product(Layer),
}

/// One product of a layer's forward or backward pass.
pub(super) struct Layer {
    /// The number of its `fc` or `matmul`.
    pub op: usize,
    /// The output of the ReLU that its result goes back through.
    gate: Option<Value>,
    /// The buffer of the bias's gradient, which is the sum of its rows.
    pub column_sums: Option<usize>,
    /// Its right side, if that is weights.
    pub weights: Option<Packed>,
}

/// One for each instruction.
pub(super) fn steps(plan: &Plan) -> Vec<Step> {
    let (ops, instructions) = (plan.program.ops(), &plan.instructions);
    let mut steps = Vec::from_iter((0..ops.len()).map(|op| match ops[op].kind {
        OpKind::Fc { .. } | OpKind::Matmul { .. } => {
            let is_weights = matches!(instructions[op].inputs[1].place, Place::Weights(_));
            let weights = is_weights.then(Packed::default);
            Step::Product(Layer { op, gate: None, column_sums: None, weights })
        }
        _ => Step::Plain,
    }));
    let mut readers = vec![Vec::new(); plan.buffers];
    for (at, instruction) in instructions.iter().enumerate() {
        let buffers = instruction.inputs.iter().filter_map(|input| input.place.buffer());
        buffers.for_each(|buffer| readers[buffer].push(at));
    }
    for (at, op) in ops.iter().enumerate() {
        if op.kind == (OpKind::ActivateGrad { activation: Activation::Relu })
            && let [output, gradient] = &instructions[at].inputs[..]
            && let Some(product) = gradient.place.buffer()
            && matches!(ops.get(product).map(|op| &op.kind), Some(OpKind::Matmul { .. }))
            && readers[product] == [at]
            && plan.fetched.iter().all(|value| value.place != gradient.place)
            && instructions[product..at].iter().all(|it| matches!(it.action, Action::Compute(_)))
            && let Step::Product(layer) = std::mem::replace(&mut steps[product], Step::Absorbed)
        {
            let of_rows = OpKind::Reduce { axes: 0..gradient.shape.rank() - 1, mean: false };
            let column_sums = readers[at].iter().copied().find(|&reader| {
                ops[reader].kind == of_rows
                    && instructions[reader].inputs[0].shape == gradient.shape
            });
            // A single column is summed in f64 by the op itself.
            let column_sums = column_sums.filter(|_| gradient.shape.last() > Some(1));
            column_sums.into_iter().for_each(|reader| steps[reader] = Step::Absorbed);
            steps[at] = Step::Product(Layer { gate: Some(output.clone()), column_sums, ..layer });
        }
    }
    steps
}

impl Layer {
    pub fn run<'a>(
        &mut self,
        plan: &Plan,
        read: impl Fn(&Value) -> &'a [f32],
        multiplier: &mut Multiplier,
        column_sums: &mut [f32],
        out: &mut [f32],
    ) {
        let inputs = &plan.instructions[self.op].inputs;
        let (turns, activation) = match plan.program.ops()[self.op].kind {
            OpKind::Matmul { transpose_a, transpose_b } => {
                ([transpose_a, transpose_b], Activation::Identity)
            }
            OpKind::Fc { activation } => ([false; 2], activation),
            _ => unreachable!("`steps` makes layers of products alone"),
        };
        // All axes but the last are rows.
        let [a, b] = [0, 1].map(|side| {
            let (values, columns) = (read(&inputs[side]), inputs[side].shape.last().unwrap_or(1));
            let view = ArrayView2::from_shape((values.len() / columns, columns), values)
                .expect("a buffer is a whole number of rows");
            Matrix::from(if turns[side] { view.reversed_axes() } else { view })
        });
        let has_relu = activation == Activation::Relu;
        let [bias, gate] = [inputs.get(2), self.gate.as_ref()].map(|it| it.map_or(&[][..], &read));
        let epilogue = Epilogue { bias, has_relu, gate, column_sums };
        multiplier.multiply(Product { a, b, kept: self.weights.as_mut(), epilogue }, out);
        if !has_relu {
            activate_all(activation, out);
        }
    }
}
