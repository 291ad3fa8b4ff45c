//! The leaf columns of a file: their names, and the schema that each is decoded by.

use std::sync::Arc;

use arrow_schema::{DataType, Field, Fields, TimeUnit};
use parquet::arrow::{FieldLevels, ProjectionMask, parquet_to_arrow_field_levels};
use parquet::basic::{ConvertedType, Repetition, Type as Physical};
use parquet::errors::Result;
use parquet::schema::types::{SchemaDescriptor, Type};

/// What writers call the groups that wrap a list's items.
const WRAPPERS: [&str; 6] = ["list", "element", "item", "array", "bag", "array_element"];

#[derive(Debug)]
pub(super) struct Leaf {
    /// A list has its own name, and the field of a struct has a dotted one.
    pub name: String,
    /// Of the groups that it lies in, and last its own.
    repetitions: Vec<Repetition>,
    physical: Physical,
    length: i32,
}

/// In the order of the file's columns.
pub(super) fn leaves(schema: &SchemaDescriptor) -> Vec<Leaf> {
    let mut leaves = Vec::new();
    add_leaves(&mut vec![schema.root_schema()], &mut leaves);
    leaves
}

/// The name that a model may know a column by, if it was saved when a list's field called `item`,
/// or the like, was taken for a wrapper.
pub(crate) fn former_name(name: &str) -> String {
    let parts = name.split('.').enumerate();
    let parts = parts.filter(|(at, part)| *at == 0 || !WRAPPERS.contains(part));
    parts.map(|(_, part)| part).collect::<Vec<_>>().join(".")
}

fn add_leaves(path: &mut Vec<&Type>, leaves: &mut Vec<Leaf>) {
    match path[path.len() - 1] {
        Type::GroupType { fields, .. } => {
            for field in fields {
                path.push(field);
                add_leaves(path, leaves);
                path.pop();
            }
        }
        &Type::PrimitiveType { physical_type, type_length, .. } => leaves.push(Leaf {
            name: name(&path[1..]),
            repetitions: path[1..].iter().map(|field| repetition(field)).collect(),
            physical: physical_type,
            length: type_length,
        }),
    }
}

fn name(path: &[&Type]) -> String {
    // A data frame's row number, which has no name in a csv either.
    if path[0].name().starts_with("__index_level_") {
        return String::new();
    }
    let is_repeated = |at: usize| repetition(path[at]) == Repetition::REPEATED;
    let is_list = |at: usize| path[at].get_basic_info().converted_type() == ConvertedType::LIST;
    // In the older form of a list, a repeated group called `array` is itself the item.
    let wraps_an_item = |at: usize| {
        is_repeated(at) && path[at].get_fields().len() == 1 && path[at].name() != "array"
    };
    let is_wrapper = |at: usize| {
        WRAPPERS.contains(&path[at].name())
            && (at > 0 && is_repeated(at) || at > 1 && is_list(at - 2) && wraps_an_item(at - 1))
    };
    let parts = (0..path.len()).filter(|&at| !is_wrapper(at));
    parts.map(|at| path[at].name()).collect::<Vec<_>>().join(".")
}

fn repetition(field: &Type) -> Repetition {
    let info = field.get_basic_info();
    if info.has_repetition() { info.repetition() } else { Repetition::REQUIRED }
}

impl Leaf {
    /// The leaf alone, with nothing said of what it means. Arrow then gives its values as they are
    /// stored, and reads a map's keys without its values.
    pub fn levels(&self) -> Result<FieldLevels> {
        let mut hint = match self.physical {
            Physical::BYTE_ARRAY => DataType::BinaryView,
            Physical::INT96 => DataType::Timestamp(TimeUnit::Microsecond, None),
            // A hint that does not apply is passed over.
            _ => DataType::Null,
        };
        let (mut field, mut hints) = (None, Fields::empty());
        for &repetition in self.repetitions.iter().rev() {
            field = Some(Arc::new(match field {
                None => Type::primitive_type_builder("x", self.physical)
                    .with_length(self.length)
                    .with_repetition(repetition)
                    .build()?,
                Some(inner) => Type::group_type_builder("x")
                    .with_fields(vec![inner])
                    .with_repetition(repetition)
                    .build()?,
            }));
            if repetition == Repetition::REPEATED {
                hint = DataType::List(Field::new("x", hint, false).into());
            }
            hints = Fields::from(vec![Field::new("x", hint, true)]);
            hint = DataType::Struct(hints.clone());
        }
        let root = Type::group_type_builder("x").with_fields(Vec::from_iter(field)).build()?;
        let schema = SchemaDescriptor::new(root.into());
        parquet_to_arrow_field_levels(&schema, ProjectionMask::all(), Some(&hints))
    }
}
