//! An update rule's settings, as they are listed, checked and set by name.

pub(crate) enum Field<'a> {
    Number(&'a mut f32, Bound),
    Flag(&'a mut bool),
}

#[derive(Clone, Copy)]
pub(crate) enum Bound {
    Positive,
    NotNegative,
    NotPositive,
    Fraction,
}
