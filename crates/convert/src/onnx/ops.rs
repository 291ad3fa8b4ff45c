//! Each op of an inference program as ONNX nodes.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use oarlock_graph::{
    Activation, Binary, DType, Dim, Loss, Op, OpKind, Program, Shape, Unary, VarKind,
};
use oarlock_wire::Failure;
use serde_json::{Value, json};

use super::feeds::{Feed, Source};
use super::graph::Graph;
use super::proto::{Attribute, BOOL, FLOAT, INT64, Model};

pub(super) struct Network<'a> {
    pub model: Model,
    pub feeds: Vec<Feed<'a>>,
    pub outputs: Vec<Value>,
}

/// The program has been verified, and `weights` has all of its parameters in name order.
pub(super) fn translate<'a>(
    program: &'a Program,
    mut weights: &[f32],
) -> Result<Network<'a>, Failure> {
    let (mut graph, mut values, mut feeds) = (Graph::default(), HashMap::new(), Vec::new());
    let output_names =
        Vec::from_iter(program.outputs.iter().map(|output| graph.name(&output.name)));
    let (ops, needed) = dense_ops(program);
    let shape = |name: &String| &program.vars[name].shape;
    for (name, def) in program.vars_of(VarKind::Parameter) {
        let own = weights.split_off(..def.shape.width()).unwrap_or_default();
        if needed.contains(name) {
            values.insert(name, graph.weights(name, &def.shape, own));
        }
    }
    for op in &ops {
        if let Some(source) = Source::of(program, op) {
            let name = graph.input(&op.outputs[0], shape(&op.outputs[0]));
            values.insert(&op.outputs[0], name.clone());
            feeds.push(Feed { name, source });
        }
    }
    let unsupported = |what: String| Failure::other(format!("`{what}` has no counterpart in ONNX"));
    for op in ops.iter().filter(|op| Source::of(program, op).is_none()) {
        let inputs = op.inputs.iter().map(|name| values.get(name).map(String::as_str));
        let shapes = Vec::from_iter(op.inputs.iter().map(shape));
        let value = (inputs.collect::<Option<Vec<_>>>())
            .and_then(|inputs| graph.op(&op.kind, &inputs, &shapes))
            .ok_or_else(|| unsupported(program.describe(op)))?;
        values.insert(&op.outputs[0], value);
    }
    let mut outputs = Vec::new();
    for (output, name) in program.outputs.iter().zip(output_names) {
        let value = values.get(&output.var).ok_or_else(|| unsupported(output.var.clone()))?;
        graph.output(&name, value, shape(&output.var));
        outputs.push(json!({ "name": name, "kind": output.kind }));
    }
    Ok(Network { model: graph.finish(), feeds, outputs })
}

/// The ops between the lookups and the outputs, in order, and the variables that they use.
fn dense_ops(program: &Program) -> (Vec<&Op>, HashSet<&String>) {
    let mut needed: HashSet<&String> = program.outputs.iter().map(|output| &output.var).collect();
    let mut ops = Vec::new();
    for op in program.ops().iter().rev().filter(|op| !matches!(op.kind, OpKind::Recv { .. })) {
        if op.outputs.iter().any(|name| needed.contains(name)) {
            needed.extend(op.inputs.iter().filter(|_| Source::of(program, op).is_none()));
            ops.push(op);
        }
    }
    ops.reverse();
    (ops, needed)
}

impl Graph {
    fn op(&mut self, kind: &OpKind, inputs: &[&str], shapes: &[&Shape]) -> Option<String> {
        let axis_of = |axis: usize| vec![Attribute::int("axis", axis as i64)];
        Some(match (kind, inputs) {
            (&OpKind::Fc { activation }, &[x, weight, bias]) => {
                let product = self.node("MatMul", &[x, weight]);
                let sum = self.node("Add", &[&product, bias]);
                self.activate(activation, &sum)?
            }
            (OpKind::Matmul { transpose_a: true, .. }, &[a, b]) => {
                let a = self.with_integers("Reshape", a, [-1, shapes[0].last()? as i64]);
                let b = self.with_integers("Reshape", b, [-1, shapes[1].last()? as i64]);
                let a = self.swap_axes(&a, 2, 0, 1);
                self.node("MatMul", &[&a, &b])
            }
            (
                &(OpKind::Matmul { transpose_a, transpose_b }
                | OpKind::BatchMatmul { transpose_a, transpose_b }),
                &[_, _],
            ) => {
                let [a, b] = [(0, transpose_a), (1, transpose_b)].map(|(at, is_transposed)| {
                    match shapes[at].rank() {
                        rank if is_transposed => {
                            self.swap_axes(inputs[at], rank, rank - 2, rank - 1)
                        }
                        _ => inputs[at].into(),
                    }
                });
                self.node("MatMul", &[&a, &b])
            }
            (&OpKind::Binary { function }, &[a, b]) => self.binary(function, a, b),
            (&OpKind::Unary { function }, &[x]) => self.unary(function, x),
            (&OpKind::Constant { value }, []) => self.scalar(value),
            (OpKind::Where, &[condition, a, b]) => {
                let condition = self.cast(condition, BOOL);
                self.node("Where", &[&condition, a, b])
            }
            (&OpKind::Transpose { first, second }, &[x]) => {
                self.swap_axes(x, shapes[0].rank(), first, second)
            }
            (OpKind::Gather { axis, indices }, &[x]) => {
                let indices = self.integers(indices.iter().map(|&index| index as i64));
                self.node_with("Gather", &[x, &indices], axis_of(*axis))
            }
            (&OpKind::Scale { scale, bias }, &[x]) => self.scale(x, scale, bias),
            (&OpKind::Concat { axis }, parts) => self.node_with("Concat", parts, axis_of(axis)),
            (OpKind::Slice { axis, range }, &[x]) => {
                let [start, end, axis] =
                    [range.start, range.end, (*axis).into()].map(|place| self.lengths(&[place]));
                self.node("Slice", &[x, &start, &end, &axis])
            }
            (&OpKind::Pad { axis, start, len }, &[x]) => {
                let (rank, own) = (shapes[0].rank(), shapes[0].axes()[axis]);
                let mut pads = vec![Dim::from(0); 2 * rank];
                (pads[axis], pads[rank + axis]) = (start, len.minus(own)?.minus(start)?);
                self.with_lengths("Pad", x, &pads)
            }
            (OpKind::Reshape { shape }, &[x]) => self.with_lengths("Reshape", x, shape.axes()),
            (OpKind::Values { values }, []) => {
                self.weights("values", &Shape::fixed(&[values.len()]), values)
            }
            (&OpKind::Iota { len }, []) => {
                let len = self.lengths(&[len]);
                let len = self.node("Squeeze", &[&len]);
                let (start, end, step) =
                    (self.scalar(0.0), self.cast(&len, FLOAT), self.scalar(1.0));
                self.node("Range", &[&start, &end, &step])
            }
            // The runtime draws by itself.
            (OpKind::BatchHash, []) => self.scalar(0.0),
            (OpKind::Uniform { shape, .. }, &[zero]) => {
                let zeros = self.with_lengths("Expand", zero, shape.axes());
                let draws = self.node("RandomUniformLike", &[&zeros]);
                self.unary(Unary::Clip { min: f32::EPSILON, max: 1.0 - f32::EPSILON }, &draws)
            }
            (&OpKind::Take { axis }, &[x, indices]) => {
                let indices = self.cast(indices, INT64);
                let indices = self.with_integers("Unsqueeze", &indices, [-1]);
                let leading = vec![Attribute::int("batch_dims", axis as i64)];
                self.node_with("GatherND", &[x, &indices], leading)
            }
            (&OpKind::TopK { count }, &[x]) => self.top_places(x, count.into()),
            (&OpKind::Nonzero { count }, &[x]) => {
                let truths = self.cast(x, BOOL);
                let ones = self.cast(&truths, FLOAT);
                self.top_places(&ones, count)
            }
            (OpKind::Cast { dtype: DType::F32 }, &[x]) => x.into(),
            (OpKind::Cast { .. }, &[x]) => {
                let (sign, size) = (self.node("Sign", &[x]), self.node("Abs", &[x]));
                let whole = self.node("Floor", &[&size]);
                self.node("Mul", &[&sign, &whole])
            }
            (OpKind::Reduce { axes, .. }, &[x]) if axes.is_empty() => x.into(),
            (OpKind::Reduce { axes, mean }, &[x]) => {
                let axes = self.integers(axes.clone().map(|axis| axis as i64));
                let op = if *mean { "ReduceMean" } else { "ReduceSum" };
                self.node_with(op, &[x, &axes], vec![Attribute::int("keepdims", 0)])
            }
            (OpKind::Expand { axes, mean, shape }, &[x]) => self.expand(x, axes, *mean, shape),
            (&OpKind::Activate { activation }, &[x]) => self.activate(activation, x)?,
            (OpKind::Softmax, &[x]) => self.node("Softmax", &[x]),
            (OpKind::MaskedSoftmax, &[x, mask]) => {
                let (mask, least, zero) =
                    (self.cast(mask, BOOL), self.scalar(f32::MIN), self.scalar(0.0));
                let masked = self.node("Where", &[&mask, x, &least]);
                let shares = self.node("Softmax", &[&masked]);
                self.node("Where", &[&mask, &shares, &zero])
            }
            (OpKind::Prelu, &[x, slopes]) => self.node("PRelu", &[x, slopes]),
            (&OpKind::LayerNorm { epsilon }, &[x]) => {
                let mean = self.with_integers("ReduceMean", x, [-1]);
                let distance = self.node("Sub", &[x, &mean]);
                let square = self.node("Mul", &[&distance, &distance]);
                let variance = self.with_integers("ReduceMean", &square, [-1]);
                self.divide_by_spread(&distance, &variance, epsilon)
            }
            (&OpKind::Normalize { epsilon }, &[x, mean, variance]) => {
                let distance = self.node("Sub", &[x, mean]);
                self.divide_by_spread(&distance, variance, epsilon)
            }
            (OpKind::Affine, &[x, gain, bias]) => {
                let scaled = self.node("Mul", &[x, gain]);
                self.node("Add", &[&scaled, bias])
            }
            (&OpKind::Loss { loss }, &[prediction, label]) => self.loss(loss, prediction, label),
            _ => return None,
        })
    }

    fn activate(&mut self, activation: Activation, x: &str) -> Option<String> {
        match activation {
            Activation::Identity => Some(x.into()),
            Activation::Relu => Some(self.node("Relu", &[x])),
            Activation::Sigmoid => Some(self.node("Sigmoid", &[x])),
            Activation::Tanh => Some(self.node("Tanh", &[x])),
            _ => None,
        }
    }

    fn binary(&mut self, function: Binary, a: &str, b: &str) -> String {
        let (op, is_test) = match function {
            Binary::Add => ("Add", false),
            Binary::Sub => ("Sub", false),
            Binary::Mul => ("Mul", false),
            Binary::Div => ("Div", false),
            Binary::Greater => ("Greater", true),
            Binary::Equal => ("Equal", true),
        };
        let result = self.node(op, &[a, b]);
        if is_test { self.cast(&result, FLOAT) } else { result }
    }

    fn unary(&mut self, function: Unary, x: &str) -> String {
        match function {
            Unary::Exp => self.node("Exp", &[x]),
            Unary::Log => self.node("Log", &[x]),
            Unary::Sqrt => self.node("Sqrt", &[x]),
            Unary::Pow { exponent } => self.with_scalar("Pow", x, exponent),
            Unary::Clip { min, max } => {
                let (min, max) = (self.scalar(min), self.scalar(max));
                self.node("Clip", &[x, &min, &max])
            }
        }
    }

    fn scale(&mut self, x: &str, scale: f32, bias: f32) -> String {
        let scaled = self.with_scalar("Mul", x, scale);
        self.with_scalar("Add", &scaled, bias)
    }

    fn divide_by_spread(&mut self, x: &str, variance: &str, epsilon: f32) -> String {
        let variance = self.with_scalar("Add", variance, epsilon);
        let spread = self.node("Sqrt", &[&variance]);
        self.node("Div", &[x, &spread])
    }

    fn expand(&mut self, x: &str, axes: &Range<usize>, mean: bool, shape: &Shape) -> String {
        if axes.is_empty() {
            return x.into();
        }
        let x = self.with_integers("Unsqueeze", x, axes.clone().map(|axis| axis as i64));
        let repeated = self.with_lengths("Expand", &x, shape.axes());
        if !mean {
            return repeated;
        }
        let lengths = self.lengths(&shape.axes()[axes.clone()]);
        let count = self.node("ReduceProd", &[&lengths]);
        let count = self.cast(&count, FLOAT);
        self.node("Div", &[&repeated, &count])
    }

    fn top_places(&mut self, x: &str, count: Dim) -> String {
        let count = self.lengths(&[count]);
        let places = self.second_output("TopK", &[x, &count]);
        self.cast(&places, FLOAT)
    }

    fn loss(&mut self, loss: Loss, x: &str, label: &str) -> String {
        match loss {
            Loss::Log => {
                let (not_x, not_label) = (self.scale(x, -1.0, 1.0), self.scale(label, -1.0, 1.0));
                let [hit, miss] = [(x, label), (&not_x, &not_label)].map(|(x, label)| {
                    let x = self.with_scalar("Add", x, Loss::LOG_EPSILON);
                    let log = self.node("Log", &[&x]);
                    self.node("Mul", &[label, &log])
                });
                let sum = self.node("Add", &[&hit, &miss]);
                self.node("Neg", &[&sum])
            }
            Loss::Logit => {
                let (soft, hit) = (self.node("Softplus", &[x]), self.node("Mul", &[x, label]));
                self.node("Sub", &[&soft, &hit])
            }
            Loss::SquaredError => {
                let error = self.node("Sub", &[x, label]);
                self.node("Mul", &[&error, &error])
            }
            Loss::SoftmaxCrossEntropy => {
                let (logs, class) = (self.node("LogSoftmax", &[x]), self.cast(label, INT64));
                let last = vec![Attribute::int("axis", -1)];
                let log = self.node_with("GatherElements", &[&logs, &class], last);
                self.node("Neg", &[&log])
            }
        }
    }
}
