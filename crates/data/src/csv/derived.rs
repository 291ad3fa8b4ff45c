//! Columns that a file has no cell for: its folders' partition values, and Spark's vectors.

use std::path::Path;

use percent_encoding::percent_decode_str;

use super::Cells;
use crate::names::fold;
use crate::number;
use crate::text::LIST_SEPARATOR;

pub const MAX_VECTOR_WIDTH: usize = 1 << 14;
const NO_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";
const VECTOR_FIELDS: [&str; 4] = ["type", "values", "size", "indices"];

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Derived {
    Partition(String),
    /// The cells of a struct's [`VECTOR_FIELDS`], or of the first two.
    Vector(Vec<usize>),
}

/// Those whose names no column in `names` has.
pub(super) fn columns(path: &Path, names: &[String]) -> Vec<(String, Derived)> {
    let find = |name: &str| names.iter().position(|other| fold(other) == fold(name));
    let vectors = names.iter().filter_map(|name| {
        let name = name.strip_suffix(".values")?;
        let cells = VECTOR_FIELDS.iter().map_while(|field| find(&format!("{name}.{field}")));
        let cells = Some(Vec::from_iter(cells)).filter(|cells| cells.len() >= 2)?;
        Some((name.to_owned(), Derived::Vector(cells)))
    });
    let mut columns = Vec::from_iter(vectors);
    // From the innermost folder outwards, so that the innermost of one name counts.
    for (name, value) in path.parent().into_iter().flat_map(Path::iter).rev().filter_map(|folder| {
        let (name, value) = folder.to_str()?.split_once('=')?;
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        Some((decoded(name), if value == NO_PARTITION { String::new() } else { decoded(value) }))
    }) {
        if !name.is_empty() && columns.iter().all(|(other, _)| fold(other) != fold(&name)) {
            columns.push((name, Derived::Partition(value)));
        }
    }
    columns.retain(|(name, _)| find(name).is_none());
    columns
}

impl Derived {
    /// The file's own cells that it is made of.
    pub fn cells(&self) -> &[usize] {
        match self {
            Derived::Partition(_) => &[],
            Derived::Vector(cells) => cells,
        }
    }

    pub fn push(&self, cells: &mut Cells) {
        match self {
            Derived::Partition(value) => cells.push(value.as_bytes()),
            Derived::Vector(fields) => {
                let fields = Vec::from_iter(fields.iter().map(|&cell| cells.get(cell)));
                cells.push(&vector(&fields));
            }
        }
    }
}

/// The list that the cells of a vector's fields stand for. Type 0 leaves out its zeros.
pub(super) fn vector(fields: &[&[u8]]) -> Vec<u8> {
    let [b"0", values, size, indices] = fields else { return fields[1].to_vec() };
    let items = |list: &'_ &[u8]| -> Vec<Vec<u8>> {
        let items = list.split(|&byte| byte == LIST_SEPARATOR).filter(|item| !item.is_empty());
        items.map(<[u8]>::to_vec).collect()
    };
    let filled = || {
        let size = number::id(size).filter(|&size| size <= MAX_VECTOR_WIDTH as u64)?;
        let mut list = vec![b"0".to_vec(); size as usize];
        for (index, value) in items(indices).into_iter().zip(items(values)) {
            *list.get_mut(number::id(&index)? as usize)? = value;
        }
        Some(list.join(&LIST_SEPARATOR))
    };
    filled().unwrap_or_else(|| b"a sparse vector that is damaged or too long".into())
}
