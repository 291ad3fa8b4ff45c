//! What a label is, and how its text becomes a number.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::cell::{Decimal, is_gap, is_missing};
use crate::error::listing;
use crate::retrieval::{Catalogue, Retrieval};
use crate::{DataError, InputKind, number};

/// Far more than a softmax can train, and exact as an `f32`.
pub const MAX_CLASSES: usize = 100_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Task {
    #[default]
    Binary,
    Regression,
    /// The names of the classes, in order.
    Multiclass(Vec<String>),
    Retrieval(Retrieval),
}

/// The mean and standard deviation of a regression label, in the label's own units.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LabelScale {
    pub mean: f64,
    /// Always above 0.
    pub spread: f64,
}

#[derive(Clone)]
pub(crate) enum LabelRule {
    /// 0/1, -1/+1, yes/no or true/false.
    Truth,
    /// Each value that means 1, and the number that it spells, if any.
    Positive(Vec<(Vec<u8>, Option<f64>)>),
    Real,
    Item(Catalogue),
    Class {
        numbers: HashMap<Vec<u8>, f32>,
        expected: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Labels {
    Required,
    /// For prediction: labels, weights and groups may hold anything, or be absent where the format
    /// can tell. In the batch, labels and groups are 0 and weights are 1.
    Unused,
}

impl Task {
    pub fn is_binary(&self) -> bool {
        *self == Task::Binary
    }

    pub fn retrieval(&self) -> Option<&Retrieval> {
        if let Task::Retrieval(retrieval) = self { Some(retrieval) } else { None }
    }

    pub(crate) fn input_kind(&self) -> InputKind {
        match self {
            Task::Binary => InputKind::Label,
            Task::Regression => InputKind::Target,
            Task::Retrieval(_) => InputKind::Item,
            Task::Multiclass(classes) => InputKind::Class { classes: classes.len() },
        }
    }

    pub(crate) fn check(&self) -> Result<(), DataError> {
        let Task::Multiclass(classes) = self else { return Ok(()) };
        let refuse = |problem: String| Err(DataError::setting("classes", problem));
        if !(2..=MAX_CLASSES).contains(&classes.len()) {
            return refuse(format!("gives {} classes; give 2 to {MAX_CLASSES}", classes.len()));
        }
        let mut seen = HashMap::new();
        for class in classes {
            let text = class.trim().as_bytes();
            if is_missing(text) {
                return refuse(format!("holds `{class}`, which stands for a missing label"));
            }
            if let Some(earlier) = seen.insert(class_spelling(text), class) {
                return refuse(format!("holds `{earlier}` and `{class}`, which read alike"));
            }
        }
        Ok(())
    }
}

impl LabelRule {
    pub fn new(task: &Task, positive: &[String]) -> LabelRule {
        match task {
            Task::Binary if positive.is_empty() => LabelRule::Truth,
            Task::Binary => {
                let values = positive.iter().map(|text| without_full_stop(text.trim().as_bytes()));
                LabelRule::Positive(values.map(|text| (text.to_vec(), any_number(text))).collect())
            }
            Task::Regression => LabelRule::Real,
            Task::Retrieval(task) => LabelRule::Item(task.catalogue.clone()),
            Task::Multiclass(classes) => {
                let spellings = classes.iter().map(|class| class_spelling(class.trim().as_bytes()));
                LabelRule::Class {
                    numbers: spellings.zip((0..).map(|number| number as f32)).collect(),
                    expected: format!("one of `data.classes` ({})", listing(classes)),
                }
            }
        }
    }

    /// Case, a trailing full stop and the spelling of a number (`1`, `1.0`) make no difference.
    /// The error says what was expected.
    #[inline]
    pub fn read(&self, cell: &[u8], decimal: Decimal) -> Result<f32, &str> {
        if is_missing(cell) {
            return Err("a label, which may not be missing");
        }
        let text = without_full_stop(cell);
        match self {
            LabelRule::Truth => truth(text).map(f32::from).ok_or(
                "0/1, -1/+1, yes/no or true/false (for other labels, set `data.task` or, in a \
                 table, `data.positive`)",
            ),
            LabelRule::Positive(values) => Ok(f32::from(values.iter().any(|(value, number)| {
                text.eq_ignore_ascii_case(value) || number.is_some() && *number == any_number(text)
            }))),
            LabelRule::Item(_) if is_gap(cell) => Err("an item, which may not be missing"),
            LabelRule::Item(items) => Ok(items.place_of(cell).map_or(-1.0, |place| place as f32)),
            LabelRule::Real => decimal.read(cell).map(|value| value as f32),
            LabelRule::Class { numbers, expected } => {
                let number = numbers.get(text).or_else(|| numbers.get(&class_spelling(cell)));
                number.copied().ok_or(expected)
            }
        }
    }
}

#[inline]
fn truth(text: &[u8]) -> Option<bool> {
    if let [digit @ (b'0' | b'1')] = text {
        return Some(*digit == b'1');
    }
    let is_any = |words: [&[u8]; 4]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
    match any_number(text) {
        Some(0.0 | -1.0) => Some(false),
        Some(1.0) => Some(true),
        _ if is_any([b"no", b"false", b"n", b"f"]) => Some(false),
        _ => is_any([b"yes", b"true", b"y", b"t"]).then_some(true),
    }
}

/// One form for all the ways to write a class.
pub(crate) fn class_spelling(text: &[u8]) -> Vec<u8> {
    let text = without_full_stop(text);
    // Long ids and hex codes such as `68e12345` must not be rounded into one another.
    match any_number(text).filter(|number| number.abs() < 1e15) {
        Some(number) => (number + 0.0).to_string().into_bytes(),
        None => text.to_ascii_lowercase(),
    }
}

fn without_full_stop(text: &[u8]) -> &[u8] {
    text.strip_suffix(b".").unwrap_or(text)
}

fn any_number(text: &[u8]) -> Option<f64> {
    number::parse(text).or_else(|| number::with_decimal_comma(text))
}
