//! A sparse input made of every combination of other inputs' keys.

use crate::keys::ColumnKeys;
use crate::names::ColumnIndex;
use crate::{Column, DataError, Input, InputKind};

const MAX_PARTS: usize = 8;
/// Lists multiply, so a few long ones would otherwise fill the memory.
const MAX_KEYS_PER_ROW: usize = 10_000;

pub(crate) struct Cross {
    pub name: String,
    /// The inputs that are crossed.
    parts: Vec<usize>,
    keys: ColumnKeys,
}

impl Cross {
    pub fn new(names: &[String], inputs: &[Input]) -> Result<Cross, DataError> {
        if !(2..=MAX_PARTS).contains(&names.len()) {
            let problem = format!("holds {names:?}; a cross takes 2 to {MAX_PARTS} columns");
            return Err(DataError::setting("crosses", problem));
        }
        let (places, sparse): (Vec<usize>, Vec<String>) = (inputs.iter().enumerate())
            .filter(|(_, input)| input.kind == InputKind::Sparse)
            .map(|(place, input)| (place, input.name.clone()))
            .unzip();
        let place = "the list of features that `data.crosses` may use";
        let found = ColumnIndex::in_list(&sparse, place).find_all(names)?;
        let name = found.iter().map(|&at| sparse[at].as_str()).collect::<Vec<_>>().join("*");
        let parts = found.into_iter().map(|at| places[at]).collect();
        Ok(Cross { keys: ColumnKeys::new(&name), name, parts })
    }

    /// Appends to `crossed` the cross of the last row of `columns`.
    pub fn push(&self, columns: &[Column], crossed: &mut Column) -> Result<(), String> {
        let mut bags = [(&[][..], &[][..]); MAX_PARTS];
        let bags = &mut bags[..self.parts.len()];
        bags.iter_mut().zip(&self.parts).for_each(|(bag, &part)| *bag = columns[part].last_row());
        let count = bags.iter().fold(1, |count, (keys, _)| keys.len().saturating_mul(count));
        if count > MAX_KEYS_PER_ROW {
            return Err(format!(
                "the cross `{}` has {count} combinations, and the limit is {MAX_KEYS_PER_ROW}; \
                 cross shorter lists",
                self.name
            ));
        }
        let mut joined = [[0; 8]; MAX_PARTS];
        for mut combination in 0..count {
            let mut weight = 1.0;
            for (bytes, (keys, weights)) in joined.iter_mut().zip(&*bags).rev() {
                let at = combination % keys.len();
                *bytes = keys[at].to_le_bytes();
                weight *= weights.get(at).unwrap_or(&1.0);
                combination /= keys.len();
            }
            if !f32::is_finite(weight) {
                return Err(format!(
                    "the values in the cross `{}` are too large to multiply",
                    self.name
                ));
            }
            crossed.push_weighted(self.keys.category(joined[..bags.len()].as_flattened()), weight);
        }
        crossed.end_row();
        Ok(())
    }
}
