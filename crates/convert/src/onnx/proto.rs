//! The fields of `onnx.proto` that are written.

use oarlock_graph::Dim;
use prost::Message;

pub(super) const FLOAT: i32 = 1;
pub(super) const INT64: i32 = 7;
pub(super) const BOOL: i32 = 9;

#[derive(Message)]
pub(super) struct Model {
    #[prost(int64, tag = 1)]
    pub ir_version: i64,
    #[prost(string, tag = 2)]
    pub producer_name: String,
    #[prost(message, optional, tag = 7)]
    pub graph: Option<Graph>,
    #[prost(message, repeated, tag = 8)]
    pub opset_import: Vec<OperatorSet>,
}

#[derive(Message)]
pub(super) struct OperatorSet {
    #[prost(int64, tag = 2)]
    pub version: i64,
}

#[derive(Message)]
pub(super) struct Graph {
    #[prost(message, repeated, tag = 1)]
    pub node: Vec<Node>,
    #[prost(string, tag = 2)]
    pub name: String,
    #[prost(message, repeated, tag = 5)]
    pub initializer: Vec<Tensor>,
    #[prost(message, repeated, tag = 11)]
    pub input: Vec<ValueInfo>,
    #[prost(message, repeated, tag = 12)]
    pub output: Vec<ValueInfo>,
}

#[derive(Message)]
pub(super) struct Node {
    #[prost(string, repeated, tag = 1)]
    pub input: Vec<String>,
    #[prost(string, repeated, tag = 2)]
    pub output: Vec<String>,
    #[prost(string, tag = 4)]
    pub op_type: String,
    #[prost(message, repeated, tag = 5)]
    pub attribute: Vec<Attribute>,
}

#[derive(Message)]
pub(super) struct Attribute {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(int64, optional, tag = 3)]
    i: Option<i64>,
    #[prost(int64, repeated, packed = "false", tag = 8)]
    ints: Vec<i64>,
    #[prost(int32, tag = 20)]
    r#type: i32,
}

#[derive(Message)]
pub(super) struct Tensor {
    #[prost(int64, repeated, packed = "false", tag = 1)]
    pub dims: Vec<i64>,
    #[prost(int32, tag = 2)]
    pub data_type: i32,
    #[prost(string, tag = 8)]
    pub name: String,
    #[prost(bytes = "vec", tag = 9)]
    pub raw_data: Vec<u8>,
}

#[derive(Message)]
pub(super) struct ValueInfo {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(message, required, tag = 2)]
    r#type: Type,
}

#[derive(Message)]
struct Type {
    #[prost(message, required, tag = 1)]
    tensor_type: TensorType,
}

#[derive(Message)]
struct TensorType {
    #[prost(int32, tag = 1)]
    elem_type: i32,
    #[prost(message, required, tag = 2)]
    shape: Shape,
}

#[derive(Message)]
struct Shape {
    #[prost(message, repeated, tag = 1)]
    dim: Vec<Dimension>,
}

#[derive(Message)]
struct Dimension {
    #[prost(int64, optional, tag = 1)]
    dim_value: Option<i64>,
    #[prost(string, optional, tag = 2)]
    dim_param: Option<String>,
}

impl Attribute {
    pub fn int(name: &str, value: i64) -> Self {
        Self { name: name.into(), i: Some(value), ints: Vec::new(), r#type: 2 }
    }

    pub fn ints(name: &str, ints: Vec<i64>) -> Self {
        Self { name: name.into(), i: None, ints, r#type: 7 }
    }
}

impl ValueInfo {
    /// An axis without a fixed length is the batch.
    pub fn floats(name: &str, axes: &[Dim]) -> Self {
        let dim = axes.iter().map(|axis| axis.fixed()).map(|axis| Dimension {
            dim_value: axis.map(|len| len as i64),
            dim_param: axis.is_none().then(|| "batch".into()),
        });
        let tensor_type = TensorType { elem_type: FLOAT, shape: Shape { dim: dim.collect() } };
        Self { name: name.into(), r#type: Type { tensor_type } }
    }
}
