//! Builds an ONNX graph node by node, and keeps its names distinct.

use std::collections::HashSet;

use oarlock_graph::{Dim, Shape};

use super::proto::{self, Attribute, Node, OperatorSet, Tensor, ValueInfo};

const IR_VERSION: i64 = 8;
const OPSET: i64 = 18;

#[derive(Default)]
pub(super) struct Graph {
    proto: proto::Graph,
    taken: HashSet<String>,
}

impl Graph {
    /// `wanted`, if nothing has that name yet.
    pub fn name(&mut self, wanted: &str) -> String {
        let mut name = wanted.to_owned();
        while name.is_empty() || !self.taken.insert(name.clone()) {
            name.push('_');
        }
        name
    }

    pub fn input(&mut self, name: &str, shape: &Shape) -> String {
        let name = self.name(name);
        self.proto.input.push(ValueInfo::floats(&name, shape.axes()));
        name
    }

    /// `name` must have come from [`Graph::name`].
    pub fn output(&mut self, name: &str, value: &str, shape: &Shape) {
        self.add("Identity", &[value], Vec::new(), name);
        self.proto.output.push(ValueInfo::floats(name, shape.axes()));
    }

    pub fn weights(&mut self, name: &str, shape: &Shape, values: &[f32]) -> String {
        let dims = shape.fixed_axes().into_iter().map(|len| len as i64).collect();
        self.tensor(name, dims, proto::FLOAT, bytemuck::cast_slice(values))
    }

    pub fn scalar(&mut self, value: f32) -> String {
        self.weights(&format!("constant/{}", self.taken.len()), &Shape::scalar(), &[value])
    }

    pub fn integers(&mut self, values: impl IntoIterator<Item = i64>) -> String {
        let (name, values) = (format!("constant/{}", self.taken.len()), Vec::from_iter(values));
        self.tensor(&name, vec![values.len() as i64], proto::INT64, bytemuck::cast_slice(&values))
    }

    pub fn node(&mut self, op: &str, inputs: &[&str]) -> String {
        self.node_with(op, inputs, Vec::new())
    }

    pub fn node_with(&mut self, op: &str, inputs: &[&str], attributes: Vec<Attribute>) -> String {
        let output = self.name(&format!("{op}/{}", self.taken.len()));
        self.add(op, inputs, attributes, &output);
        output
    }

    pub fn with_scalar(&mut self, op: &str, x: &str, value: f32) -> String {
        let value = self.scalar(value);
        self.node(op, &[x, &value])
    }

    pub fn with_integers(
        &mut self,
        op: &str,
        x: &str,
        values: impl IntoIterator<Item = i64>,
    ) -> String {
        let values = self.integers(values);
        self.node(op, &[x, &values])
    }

    pub fn cast(&mut self, x: &str, to: i32) -> String {
        self.node_with("Cast", &[x], vec![Attribute::int("to", to.into())])
    }

    pub fn swap_axes(&mut self, x: &str, rank: usize, first: usize, second: usize) -> String {
        let mut order = Vec::from_iter(0..rank as i64);
        order.swap(first, second);
        self.node_with("Transpose", &[x], vec![Attribute::ints("perm", order)])
    }

    /// These lengths as a list. Every input has the batch as its first axis.
    pub fn lengths(&mut self, dims: &[Dim]) -> String {
        if let Some(fixed) = dims.iter().map(|dim| dim.fixed()).collect::<Option<Vec<_>>>() {
            return self.integers(fixed.into_iter().map(|len| len as i64));
        }
        let input = self.proto.input.first().map(|input| input.name.clone()).unwrap_or_default();
        let rows = self.node_with("Shape", &[&input], vec![Attribute::int("end", 1)]);
        let terms = || dims.iter().map(|dim| dim.terms());
        let product = self.with_integers("Mul", &rows, terms().map(|terms| terms.per_row));
        let sum = self.with_integers("Add", &product, terms().map(|terms| terms.plus));
        let quotient = self.with_integers("Div", &sum, terms().map(|terms| terms.over));
        self.with_integers("Min", &quotient, terms().map(|it| it.most.unwrap_or(i32::MAX.into())))
    }

    pub fn with_lengths(&mut self, op: &str, x: &str, dims: &[Dim]) -> String {
        let lengths = self.lengths(dims);
        self.node(op, &[x, &lengths])
    }

    /// The value of the first of an op's two outputs is not used.
    pub fn second_output(&mut self, op: &str, inputs: &[&str]) -> String {
        let second = self.name(&format!("{op}/{}", self.taken.len()));
        self.node(op, inputs);
        self.proto.node.last_mut().into_iter().for_each(|node| node.output.push(second.clone()));
        second
    }

    pub fn finish(self) -> proto::Model {
        proto::Model {
            ir_version: IR_VERSION,
            producer_name: "oarlock".into(),
            graph: Some(proto::Graph { name: "oarlock".into(), ..self.proto }),
            opset_import: vec![OperatorSet { version: OPSET }],
        }
    }

    fn tensor(&mut self, name: &str, dims: Vec<i64>, data_type: i32, bytes: &[u8]) -> String {
        let (name, raw_data) = (self.name(name), bytes.to_vec());
        self.proto.initializer.push(Tensor { dims, data_type, name: name.clone(), raw_data });
        name
    }

    fn add(&mut self, op: &str, inputs: &[&str], attribute: Vec<Attribute>, output: &str) {
        let input = inputs.iter().map(|&name| name.into()).collect();
        self.proto.node.push(Node {
            input,
            output: vec![output.into()],
            op_type: op.into(),
            attribute,
        });
    }
}
