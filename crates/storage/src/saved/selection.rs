//! What a warm start takes of a save, and where it goes.

/// For each saved table and parameter, where it goes, if anywhere.
#[derive(Debug, Clone, PartialEq)]
pub struct Selection {
    pub tables: Vec<Option<Destination>>,
    pub parameters: Vec<Option<Destination>>,
    /// The weights that go to something of another form.
    pub conversions: Vec<Conversion>,
}

impl Selection {
    pub fn fills_table(&self, index: usize) -> bool {
        self.tables.iter().flatten().any(|to| to.index == index)
            || self.conversions.iter().any(|it| it.to == Weights::Table(index))
    }

    pub fn fills_parameter(&self, index: usize) -> bool {
        self.parameters.iter().flatten().any(|to| to.index == index)
            || self.conversions.iter().any(|it| it.to == Weights::Parameter(index))
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Destination {
    /// The number of a table or parameter of the same size.
    pub index: usize,
    pub with_state: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Conversion {
    pub from: Weights,
    /// The first float that it takes of a parameter.
    pub start: usize,
    pub to: Weights,
}

/// By number. As a parameter, a table is its rows from key 0 on.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Weights {
    Table(usize),
    Parameter(usize),
}
