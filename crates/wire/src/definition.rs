//! What both sides of a direct link check of a table's definition.

use std::fmt;

use crate::limits::MAX_MESSAGE_BYTES;
use crate::proto::direct::Definition;

const MAX_ROW_FLOATS: usize = 4096;
/// So that one message holds it, beside others.
const MAX_DENSE_FLOATS: usize = MAX_MESSAGE_BYTES / 8;

impl Definition {
    /// The floats of one row, or of a whole dense table.
    pub fn width(&self) -> Result<usize, String> {
        if !(1..=200).contains(&self.name.len()) {
            return Err("a table's name must have 1 to 200 bytes".into());
        }
        let width = self
            .shape
            .iter()
            .try_fold(1_usize, |width, &axis| width.checked_mul(axis.try_into().ok()?));
        let most = if self.is_sparse { MAX_ROW_FLOATS } else { MAX_DENSE_FLOATS };
        let width = width.filter(|width| (1..=most).contains(width) && self.shape.len() <= 32);
        width.ok_or_else(|| {
            format!("table `{}` cannot be {self}; it takes 1 to {most} numbers", self.name)
        })
    }
}

impl fmt::Display for Definition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_sparse {
            write!(f, "rows of {:?} from seed {}", self.shape, self.seed)?;
        } else {
            write!(f, "dense {:?}", self.shape)?;
        }
        write!(f, " with {:.300}", self.settings)
    }
}
