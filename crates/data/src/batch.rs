//! Batches, and the inputs that describe their columns.

use serde::{Deserialize, Serialize};

/// Rows laid out as one flat column per input.
#[derive(Default, Clone, Debug, PartialEq)]
pub struct Batch {
    pub rows: usize,
    /// One per input, in the order of the inputs.
    pub columns: Vec<Column>,
    /// Each row's id, if the data set was asked to carry one.
    pub ids: Vec<String>,
    /// Bad rows passed over while this batch was filled.
    pub skipped: u64,
    /// The full message for the first of them.
    pub bad_row: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Column {
    /// A label, weight or dense input, row-major.
    Floats(Vec<f32>),
    /// A sparse input or a group: row `i` holds `keys[offsets[i]..offsets[i + 1]]`.
    /// `weights` has a factor for each key, or is empty if they are all 1.
    Ids { offsets: Vec<u32>, keys: Vec<u64>, weights: Vec<f32> },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Input {
    pub name: String,
    pub kind: InputKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InputKind {
    /// One float a row, 0 or 1.
    Label,
    /// One float a row: a regression label, in its own units.
    Target,
    /// One float a row: a whole number below `classes`.
    Class {
        classes: usize,
    },
    Dense {
        width: usize,
    },
    /// Any number of keys a row.
    Sparse,
    /// One float a row, finite and not negative.
    Weight,
    /// One key a row, shared by the rows that are scored together. Not a feature.
    Group,
    /// One float a row: the place of a retrieval's label in the catalogue, or -1.
    Item,
    /// The keys of an item that training compares queries with. Filled only for training, as is the next.
    Candidate,
    /// Three floats a row: the logarithms of its two candidates' expected counts in the batch, and
    /// the second one's place.
    Sampling,
}

impl InputKind {
    pub fn is_label(self) -> bool {
        matches!(self, Self::Label | Self::Target | Self::Class { .. } | Self::Item)
    }

    /// Floats a row, or `None` for an input of keys.
    pub fn width(self) -> Option<usize> {
        match self {
            InputKind::Sparse | InputKind::Group | InputKind::Candidate => None,
            InputKind::Sampling => Some(3),
            InputKind::Dense { width } => Some(width),
            _ => Some(1),
        }
    }
}

impl Input {
    pub(crate) fn new(name: impl Into<String>, kind: InputKind) -> Input {
        Input { name: name.into(), kind }
    }

    /// For a program in which its own name is taken, or is not allowed.
    pub fn other_name(&self) -> String {
        format!("column({})", self.name.replace('%', "%25").replace('@', "%40"))
    }

    pub fn is_called(&self, variable: &str) -> bool {
        self.name == variable || variable.starts_with("column(") && self.other_name() == variable
    }
}

impl Batch {
    /// Empties the batch and shapes it for `inputs`, keeping the buffers that fit.
    pub(crate) fn reset(&mut self, inputs: &[Input]) {
        (self.rows, self.skipped, self.bad_row) = (0, 0, None);
        self.ids.clear();
        self.columns.resize(inputs.len(), Column::Floats(Vec::new()));
        for (column, input) in self.columns.iter_mut().zip(inputs) {
            match (&mut *column, input.kind.width()) {
                (Column::Ids { offsets, keys, weights }, None) => {
                    weights.clear();
                    keys.clear();
                    offsets.clear();
                    offsets.push(0);
                }
                (_, None) => {
                    *column = Column::Ids { offsets: vec![0], keys: vec![], weights: vec![] }
                }
                (Column::Floats(values), _) => values.clear(),
                (Column::Ids { .. }, _) => *column = Column::Floats(Vec::new()),
            }
        }
    }

    /// Removes whatever a row wrote before it turned out to be bad.
    pub(crate) fn discard_partial_row(&mut self, inputs: &[Input]) {
        for (column, input) in self.columns.iter_mut().zip(inputs) {
            match (column, input.kind) {
                (_, InputKind::Candidate) => {}
                (Column::Ids { offsets, keys, weights }, _) => {
                    offsets.truncate(self.rows + 1);
                    keys.truncate(offsets[self.rows] as usize);
                    weights.truncate(keys.len());
                }
                (Column::Floats(values), InputKind::Dense { width }) => {
                    values.truncate(self.rows * width);
                }
                (Column::Floats(values), _) => values.truncate(self.rows),
            }
        }
    }
}

/// Parsers write to columns that [`Batch::reset`] shaped from those parsers' own inputs.
impl Column {
    #[inline]
    pub(crate) fn floats_mut(&mut self) -> &mut Vec<f32> {
        let Column::Floats(values) = self else { unreachable!("the input is not dense") };
        values
    }

    #[inline]
    pub(crate) fn ids_mut(&mut self) -> (&mut Vec<u32>, &mut Vec<u64>) {
        let Column::Ids { offsets, keys, .. } = self else {
            unreachable!("the input is not sparse")
        };
        (offsets, keys)
    }

    /// Empty unless some key has a factor other than 1.
    pub fn weights(&self) -> &[f32] {
        match self {
            Column::Ids { weights, .. } => weights,
            Column::Floats(_) => &[],
        }
    }

    /// The keys of the row that was appended last, and their weights if the column has any.
    #[inline]
    pub(crate) fn last_row(&self) -> (&[u64], &[f32]) {
        let Column::Ids { offsets, keys, weights } = self else {
            unreachable!("the input is not sparse")
        };
        let start = offsets[offsets.len() - 2] as usize;
        (&keys[start..], weights.get(start..).unwrap_or_default())
    }

    /// Adds a key to the row that [`Column::end_row`] will end.
    #[inline]
    pub(crate) fn push_weighted(&mut self, key: u64, weight: f32) {
        let Column::Ids { keys, weights, .. } = self else {
            unreachable!("the input is not sparse")
        };
        if weight != 1.0 || !weights.is_empty() {
            weights.resize(keys.len(), 1.0);
            weights.push(weight);
        }
        keys.push(key);
    }

    #[inline]
    pub(crate) fn end_row(&mut self) {
        let (offsets, keys) = self.ids_mut();
        offsets.push(keys.len() as u32);
    }

    /// Appends a row that holds one key.
    #[inline]
    pub(crate) fn push_key(&mut self, key: u64) {
        let (offsets, keys) = self.ids_mut();
        keys.push(key);
        offsets.push(keys.len() as u32);
    }
}
