//! Whether a column holds lists, and of what.

use std::collections::HashSet;

use oarlock_data::{MAX_VECTOR_WIDTH, Sample};

use super::column::{Cells, Column, Role, range};
use super::is_table;

/// What may stand between a list's items, in the order in which they are tried.
pub(super) const SEPARATORS: [char; 6] = ['\x02', '|', '^', ';', ',', ' '];

impl Cells<'_> {
    /// Whether the struct of this name has the fields of one, with a type of 0 or 1.
    pub fn is_spark_vector(&self, name: &str) -> bool {
        let find = |field: &str| {
            self.sample.columns.iter().position(|it| *it == format!("{name}.{field}"))
        };
        let is_typed =
            |at: usize| self.sample.rows.iter().all(|row| matches!(&*row[at], "" | "0" | "1"));
        find("values").is_some() && find("type").is_some_and(is_typed)
    }

    /// A list of numbers, some of them fractions, is no list of ids.
    pub fn as_vector(&self) -> Option<Column> {
        let is_spark = self.is_spark_vector(self.name);
        let filled = self.present.iter().filter(|cell| **cell != "[]" && is_table(self.sample));
        let is_list =
            |cell: &str| self.sample.number(cell).is_none() && self.sample.time(cell).is_none();
        if 2 * filled.clone().filter(|cell| is_spark || is_list(cell)).count() <= self.present.len()
        {
            return None;
        }
        let lists: Vec<Vec<f64>> =
            filled.map(|cell| self.sample.vector(cell)).collect::<Option<_>>()?;
        let numbers = Vec::from_iter(lists.iter().flatten().copied().filter(|it| !it.is_nan()));
        let widths = HashSet::<usize>::from_iter(lists.iter().map(Vec::len));
        // A quantized embedding has small numbers of either sign.
        let is_quantized = widths.len() == 1 && (-128.0..-1.0).contains(&range(&numbers).0);
        if !is_spark && !is_quantized && numbers.iter().all(|number| number.fract() == 0.0) {
            return None;
        }
        let [width @ 1..=MAX_VECTOR_WIDTH] = Vec::from_iter(widths)[..] else {
            let warning = format!(
                "is left out: it holds lists of numbers, which must all be equally long, up to {MAX_VECTOR_WIDTH}"
            );
            return Some(Column {
                warning: Some(warning),
                ..Column::left_out("lists of uneven length")
            });
        };
        let (least, most) = range(&numbers);
        Some(Column::new(Role::Vector { width }, format!("{least} to {most}")))
    }

    pub fn has_lists(&self) -> bool {
        let is_list = |cell: &&str| {
            cell.contains(Sample::LIST_SEPARATOR) || Sample::items(cell, None).len() > 1
        };
        self.present.iter().any(is_list) || self.separator().is_some()
    }

    /// A character that parts many cells into items, which repeat more than the whole cells do.
    pub fn separator(&self) -> Option<char> {
        // Such as `$1,234`, `19,82` and `198 kg`.
        let is_amount = |cell: &str, separator: char| {
            let (first, rest) = cell.split_once(separator).unwrap_or_default();
            let are_groups =
                rest.split('.').next().is_some_and(|it| it.split(',').all(|it| it.len() == 3));
            first.ends_with(|it: char| it.is_ascii_digit())
                && match separator {
                    ',' => rest.len() <= 2 || are_groups && !first.starts_with(char::is_numeric),
                    _ => rest.len() <= 4 && rest.chars().all(char::is_alphabetic),
                }
        };
        let fits = |&separator: &char| {
            // Names, sentences and amounts hold these too, so they need more proof.
            let is_common = matches!(separator, ',' | ' ');
            let mut parted = self.present.iter().filter(|cell| cell.contains(separator));
            if is_common && parted.all(|cell| is_amount(cell, separator)) {
                return false;
            }
            let lists = self.present.iter().filter(|cell| cell.contains(separator));
            let lists =
                lists.filter(|cell| !is_common || self.sample.number(cell).is_none()).count();
            if (if is_common { 3 } else { 10 }) * lists <= self.present.len() {
                return false;
            }
            let items = self.present.iter().flat_map(|cell| Sample::items(cell, Some(separator)));
            let is_listed = self.present.iter().all(|cell| cell.starts_with('['));
            !is_listed
                && (if is_common { 2 } else { 1 }) * HashSet::<&str>::from_iter(items).len()
                    < self.distinct
        };
        let find = || SEPARATORS.into_iter().filter(|_| is_table(self.sample)).find(fits);
        *self.separator.get_or_init(find)
    }
}
