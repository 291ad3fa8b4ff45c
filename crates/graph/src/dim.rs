//! The length of an axis, which may depend on the rows of the batch.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The length of an axis, or a place along one: a number, or a multiple of the batch's rows plus a
/// number. Arithmetic gives `None` where the result has no such form.
///
/// ```
/// # use oarlock_graph::Dim;
/// let all_but_two = Dim::ROWS.times(3.into()).and_then(|len| len.minus(2.into())).unwrap();
/// assert_eq!((all_but_two.fixed(), all_but_two.of(10)), (None, Some(28)));
/// assert_eq!(Dim::ROWS.at_most(8).of(5), Some(5));
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "Saved", into = "Saved")]
pub struct Dim(Terms);

/// `min((per_row * rows + plus) / over, most)`, in lowest terms.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Terms {
    pub per_row: i64,
    pub plus: i64,
    pub over: i64,
    pub most: Option<i64>,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Saved {
    Rows,
    Fixed(usize),
    Other(Terms),
}

impl Dim {
    /// The rows of the batch.
    pub const ROWS: Self = Self(Terms { per_row: 1, plus: 0, over: 1, most: None });

    /// Its value, if that does not depend on the batch.
    pub fn fixed(self) -> Option<usize> {
        self.of(0).filter(|_| self.0.per_row == 0)
    }

    /// Its value in a batch of `rows`, unless that is negative or a fraction.
    pub fn of(self, rows: usize) -> Option<usize> {
        let Terms { per_row, plus, over, most } = self.0;
        let total = i128::from(per_row) * i128::from(rows as i64) + i128::from(plus);
        let total = most.map_or(total, |most| total.min(i128::from(most) * i128::from(over)));
        let value = (total.checked_rem(over.into())? == 0).then(|| total / i128::from(over))?;
        value.try_into().ok()
    }

    /// `self + other`
    pub fn plus(self, other: Self) -> Option<Self> {
        let (a, b) = (self.0, other.0);
        let most = match (a.most, b.most) {
            (None, None) => None,
            _ if a == b => return self.times(2.into()),
            (Some(most), None) if b.per_row == 0 => Some(most.checked_add(b.plus)?),
            (None, Some(most)) if a.per_row == 0 => Some(most.checked_add(a.plus)?),
            _ => return None,
        };
        let sum = |x: i64, y: i64| x.checked_mul(b.over)?.checked_add(y.checked_mul(a.over)?);
        let (per_row, plus) = (sum(a.per_row, b.per_row)?, sum(a.plus, b.plus)?);
        Self::reduced(Terms { per_row, plus, over: a.over.checked_mul(b.over)?, most })
    }

    /// `self - other`
    pub fn minus(self, other: Self) -> Option<Self> {
        let Terms { per_row, plus, over, most } = other.0;
        if let Some((own, most)) = self.0.most.zip(most) {
            let gap = Self::from(usize::try_from(own.checked_sub(most)?).ok()?);
            return (other.plus(gap)? == self).then_some(gap);
        }
        let (per_row, plus) = (per_row.checked_neg()?, plus.checked_neg()?);
        self.plus(Self(Terms { per_row, plus, over, most })).filter(|_| most.is_none())
    }

    /// `self * other`, of which one must be fixed.
    pub fn times(self, other: Self) -> Option<Self> {
        let (Terms { per_row, plus, over, most }, factor) = match other.fixed() {
            Some(factor) => (self.0, factor as i64),
            None => (other.0, self.fixed()? as i64),
        };
        let (per_row, plus) = (per_row.checked_mul(factor)?, plus.checked_mul(factor)?);
        let most = most.map(|most| most.saturating_mul(factor));
        Self::reduced(Terms { per_row, plus, over, most })
    }

    /// `self / other`. A batch for which that is a fraction is refused.
    pub fn over(self, other: Self) -> Option<Self> {
        let (own, theirs) = (self.0, other.0);
        let Some(divisor) = other.fixed() else {
            let above = own.per_row.checked_mul(theirs.over)?;
            let ratio = above.checked_div(theirs.per_row.checked_mul(own.over)?)?;
            let ratio = Self::from(usize::try_from(ratio).ok()?);
            return (other.times(ratio)? == self).then_some(ratio);
        };
        let divisor = Some(divisor as i64).filter(|&divisor| divisor > 0)?;
        let (over, most) = (own.over.checked_mul(divisor)?, own.most.map(|most| most / divisor));
        let is_whole = own.most.is_none_or(|most| most % divisor == 0);
        Self::reduced(Terms { over, most, ..own }).filter(|_| is_whole)
    }

    /// The smaller of it and `most`.
    pub fn at_most(self, most: usize) -> Self {
        let least = self.0.most.unwrap_or(i64::MAX).min(Self::from(most).0.plus);
        match self.fixed() {
            Some(own) => own.min(most).into(),
            None => Self(Terms { most: Some(least), ..self.0 }),
        }
    }

    #[doc(hidden)]
    pub fn terms(self) -> Terms {
        self.0
    }

    fn reduced(terms: Terms) -> Option<Self> {
        let Terms { per_row, plus, over, most } = terms;
        let common = [per_row, plus].into_iter().fold(over, |mut a, mut b| {
            while let Some(rest) = a.checked_rem(b) {
                (a, b) = (b, rest);
            }
            a.saturating_abs()
        });
        let [per_row, plus, over] = [per_row, plus, over].map(|term| term / common.max(1));
        let dim = Self(Terms { per_row, plus, over, most: most.filter(|_| per_row != 0) });
        (per_row != 0 || dim.fixed().is_some()).then_some(dim)
    }
}

impl From<usize> for Dim {
    fn from(len: usize) -> Self {
        Self(Terms { per_row: 0, plus: len.try_into().unwrap_or(i64::MAX), over: 1, most: None })
    }
}

impl From<Saved> for Dim {
    fn from(saved: Saved) -> Self {
        match saved {
            Saved::Rows => Self::ROWS,
            Saved::Fixed(len) => len.into(),
            Saved::Other(terms) => Self(terms),
        }
    }
}

impl From<Dim> for Saved {
    fn from(dim: Dim) -> Self {
        match dim.fixed() {
            Some(len) => Self::Fixed(len),
            None if dim == Dim::ROWS => Self::Rows,
            None => Self::Other(dim.0),
        }
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Terms { per_row, plus, over, most } = self.0;
        let rows = match per_row {
            0 => return write!(f, "{plus}"),
            1 => "batch".into(),
            _ => format!("{per_row} batch"),
        };
        let sign = if plus < 0 { '-' } else { '+' };
        let text = match (plus.unsigned_abs(), over) {
            (0, 1) => rows,
            (0, _) => format!("{rows} / {over}"),
            (plus, 1) => format!("{rows} {sign} {plus}"),
            (plus, _) => format!("({rows} {sign} {plus}) / {over}"),
        };
        match most {
            Some(most) => write!(f, "min({text}, {most})"),
            None => f.write_str(&text),
        }
    }
}

#[test]
fn arithmetic_agrees_with_that_of_the_values() {
    let mut dims = vec![Dim::ROWS, Dim::ROWS.at_most(24), 2.into(), 3.into()];
    type Both = (fn(Dim, Dim) -> Option<Dim>, fn(usize, usize) -> Option<usize>);
    let operations: [Both; 4] = [
        (Dim::plus, usize::checked_add),
        (Dim::minus, usize::checked_sub),
        (Dim::times, usize::checked_mul),
        (Dim::over, |a, b| (a.checked_rem(b)? == 0).then(|| a / b)),
    ];
    for _ in 0..2 {
        let known = dims.clone();
        for (a, b) in known.iter().flat_map(|a| known.iter().map(move |b| (*a, *b))) {
            for (of_dims, of_values) in operations {
                let Some(result) = of_dims(a, b) else { continue };
                for rows in [6, 12, 36, 600] {
                    let values = a.of(rows).zip(b.of(rows)).filter(|&(_, b)| b > 0);
                    let Some((x, y)) = values else { continue };
                    assert_eq!(result.of(rows), of_values(x, y), "{a} and {b} give {result}");
                }
                let saved = serde_json::to_string(&result).unwrap();
                assert_eq!(serde_json::from_str::<Dim>(&saved).unwrap(), result);
                dims.push(result);
            }
        }
    }
    assert_eq!(serde_json::to_string(&[Dim::ROWS, 3.into()]).unwrap(), "[null,3]");
}
