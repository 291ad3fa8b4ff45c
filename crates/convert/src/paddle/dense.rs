//! Paddle's dense weights, from any of the three forms in which it saves them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::BufReader;
use std::path::{Path, PathBuf};

use oarlock_storage::PADDLE_DENSE_TABLES;
use oarlock_wire::Failure;
use prost::Message;
use serde_pickle::{DeOptions, HashableValue, Value};

use super::lines::for_each_line;
use super::shards::dense_tables_in;
use crate::draft::cannot;

/// Where `fleet.save_inference_model` puts a file for each weight, and the program.
const NAMED_FOLDER: &str = "dnn_plugin";
const PROGRAM_FILE: &str = "__model__";
const STATIC_EXTENSION: &str = "pdparams";
/// In Paddle's `VarType`.
const FLOAT32: i32 = 5;

pub(super) type Parameters = BTreeMap<String, Vec<f32>>;

/// The weights of `static.save`, if `path` is their file or the start of its name.
pub(super) fn static_file(path: &Path) -> Option<PathBuf> {
    let named = [path.to_owned(), path.with_added_extension(STATIC_EXTENSION)];
    named.into_iter().find(|it| it.is_file() && it.extension() == Some(STATIC_EXTENSION.as_ref()))
}

/// The file is a pickled dict of NumPy arrays. Nothing in it is run.
pub(super) fn of_static(file: &Path) -> Result<Parameters, Failure> {
    let fault = |problem: String| {
        Failure::other(format!("{} is not as `static.save` writes it: {problem}", file.display()))
    };
    let bytes = BufReader::new(File::open(file).map_err(cannot("read", file))?);
    let options = DeOptions::new().replace_unresolved_globals().keep_restore_state();
    let pickled = serde_pickle::value_from_reader(bytes, options);
    let Value::Dict(entries) = pickled.map_err(|error| fault(error.to_string()))? else {
        return Err(fault("it holds no dict".into()));
    };
    let mut parameters = Parameters::new();
    for (name, array) in entries {
        let HashableValue::String(name) = name else { continue };
        // Paddle cuts an array of over 4 GB into parts, and says so under such a key.
        if name == "UnpackBigParamInfor@@" {
            return Err(fault("it was saved in parts; save it with protocol=4".into()));
        }
        // `paddle.save` adds a dict of other names for the same arrays.
        if matches!(array, Value::Dict(_)) {
            return Err(fault(format!("`{name}` is no array, as in a file of `paddle.save`")));
        }
        let values = floats_of(&array).ok_or_else(|| fault(format!("`{name}` is not float32")))?;
        parameters.insert(name.clone(), finite(values, &name, file)?);
    }
    Ok(parameters)
}

/// An array's state is its version, shape, type, whether it is in Fortran's order, and its bytes.
fn floats_of(array: &Value) -> Option<Vec<f32>> {
    let Value::Tuple(state) = array else { return None };
    let [_, Value::Tuple(shape), _, Value::Bool(false), Value::Bytes(bytes)] = &state[..] else {
        return None;
    };
    let axis =
        |axis: &Value| if let &Value::I64(len) = axis { usize::try_from(len).ok() } else { None };
    let len = shape.iter().try_fold(4_usize, |len, each| len.checked_mul(axis(each)?))?;
    (len == bytes.len()).then(|| bytemuck::pod_collect_to_vec(bytes))
}

/// Of a folder of Fleet's: by name if it has them so, and else its dense tables whole.
pub(super) fn of_fleet(save: &Path) -> Result<Parameters, Failure> {
    if save.join(NAMED_FOLDER).is_dir() {
        return of_files(&save.join(NAMED_FOLDER));
    }
    let tables = dense_tables_in(save)?;
    if tables.len() > PADDLE_DENSE_TABLES.len() {
        tracing::warn!(
            "{} has {} dense tables, whose weights have no names and are left out; import the folder of `fleet.save_inference_model`",
            save.display(),
            tables.len()
        );
        return Ok(Parameters::new());
    }
    let table = |(name, files): (&str, Vec<_>)| Ok((name.to_owned(), of_table(&files)?));
    PADDLE_DENSE_TABLES.into_iter().zip(tables).map(table).collect()
}

/// Each line is a weight and then its optimizer's state.
fn of_table(files: &[(usize, PathBuf)]) -> Result<Vec<f32>, Failure> {
    let mut values = Vec::new();
    for (expected, (server, path)) in files.iter().enumerate() {
        if *server != expected {
            return Err(Failure::other(format!(
                "{} is not the dense table's file number {expected}; copy one file from each server",
                path.display()
            )));
        }
        for_each_line(path, |number, line| {
            let first = line.split_ascii_whitespace().next().unwrap_or_default();
            let weight = first.parse().ok().filter(|weight: &f32| weight.is_finite());
            let fault = || format!("{}:{number}: `{first}` is no finite number", path.display());
            weight.map(|weight| values.push(weight)).ok_or_else(|| Failure::other(fault()))
        })?;
    }
    Ok(values)
}

fn of_files(folder: &Path) -> Result<Parameters, Failure> {
    let read = |path: &Path| fs::read(path).map_err(cannot("read", path));
    let damaged = |path: &Path| {
        Failure::other(format!("{} is not as Paddle saves it; copy it again", path.display()))
    };
    let file = folder.join(PROGRAM_FILE);
    let program = Program::decode(&read(&file)?[..]).map_err(|_| damaged(&file))?;
    let mut parameters = Parameters::new();
    for name in program.dense_weights() {
        let path = folder.join(&name);
        let values = tensor_floats(&read(&path)?).ok_or_else(|| damaged(&path))?;
        parameters.insert(name.clone(), finite(values, &name, &path)?);
    }
    Ok(parameters)
}

/// The file has two versions, around a count of 0 levels of offsets; a description with its length;
/// and the values.
fn tensor_floats(file: &[u8]) -> Option<Vec<f32>> {
    let (len, rest) = file.strip_prefix(&[0; 16])?.split_first_chunk()?;
    let (description, bytes) = rest.split_at_checked(u32::from_le_bytes(*len) as usize)?;
    let dims = Tensor::decode(description).ok()?.dims;
    let len = dims.iter().try_fold(4_usize, |len, &it| len.checked_mul(it.try_into().ok()?))?;
    (len == bytes.len()).then(|| bytemuck::pod_collect_to_vec(bytes))
}

fn finite(values: Vec<f32>, name: &str, file: &Path) -> Result<Vec<f32>, Failure> {
    let fault = || format!("`{name}` in {} is not finite; take an earlier save", file.display());
    oarlock_table::all_finite(&values).then_some(values).ok_or_else(|| Failure::other(fault()))
}

/// The fields of Paddle's `framework.proto` that are read.
#[derive(Message)]
struct Program {
    #[prost(message, repeated, tag = 1)]
    blocks: Vec<Block>,
}

#[derive(Message)]
struct Block {
    #[prost(message, repeated, tag = 3)]
    vars: Vec<Var>,
    #[prost(message, repeated, tag = 4)]
    ops: Vec<Op>,
}

#[derive(Message)]
struct Var {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(message, optional, tag = 2)]
    kind: Option<VarType>,
    #[prost(bool, tag = 3)]
    is_persistable: bool,
}

#[derive(Message)]
struct VarType {
    #[prost(message, optional, tag = 3)]
    dense: Option<DenseType>,
}

#[derive(Message)]
struct DenseType {
    #[prost(message, optional, tag = 1)]
    tensor: Option<Tensor>,
}

#[derive(Message)]
struct Tensor {
    #[prost(int32, tag = 1)]
    data_type: i32,
    #[prost(int64, repeated, tag = 2)]
    dims: Vec<i64>,
}

#[derive(Message)]
struct Op {
    #[prost(message, repeated, tag = 1)]
    inputs: Vec<Input>,
    #[prost(string, tag = 3)]
    kind: String,
    #[prost(message, repeated, tag = 4)]
    attributes: Vec<Attribute>,
}

#[derive(Message)]
struct Input {
    #[prost(string, repeated, tag = 2)]
    names: Vec<String>,
}

#[derive(Message)]
struct Attribute {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(bool, tag = 10)]
    is_set: bool,
}

impl Program {
    /// Paddle also writes a file for a sparse table, with values that were never trained.
    fn dense_weights(&self) -> BTreeSet<String> {
        let is_remote = |op: &&Op| {
            op.kind == "distributed_lookup_table"
                || op.attributes.iter().any(|it| it.name == "remote_prefetch" && it.is_set)
        };
        let lookups = self.blocks.iter().flat_map(|block| &block.ops).filter(is_remote);
        let tables =
            BTreeSet::from_iter(lookups.flat_map(|op| &op.inputs).flat_map(|it| &it.names));
        let is_float = |var: &Var| {
            let tensor = var.kind.as_ref().and_then(|kind| kind.dense.as_ref()?.tensor.as_ref());
            tensor.is_some_and(|tensor| tensor.data_type == FLOAT32)
        };
        let vars = self.blocks.iter().flat_map(|block| &block.vars);
        let weights =
            vars.filter(|it| it.is_persistable && is_float(it) && !tables.contains(&it.name));
        weights.map(|var| var.name.clone()).collect()
    }
}
