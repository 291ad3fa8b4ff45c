//! The tables that direct clients have defined, over one server's store.

use std::collections::BTreeMap;

use bytes::Bytes;
use oarlock_graph::{Distribution, Formula, Rule, TableOptions};
use oarlock_storage::saved::{Head, Row, Stage};
use oarlock_table::{Init, RowGradients, Spec, Workers, dense_span};
use oarlock_wire::proto::direct::{self, Create, Definition, Membership, Part};
use oarlock_wire::proto::{TableUpdate, Tensor};
use oarlock_wire::tensor::to_bytes;
use oarlock_wire::{Failure, MAX_MESSAGE_BYTES};

use crate::config::TablesConfig;
use crate::memory::Budget;
use crate::store::Store;
use crate::sums::{Floats, Rows, TableSum, key_count};
use crate::weights::{Gradient, ServerPlan};

const MAX_TABLES: usize = 4096;
const DEFAULT_RANGE: f32 = 0.01;

/// Both kinds are in order of name, which is how saved files number them.
pub(super) struct Tables {
    read: fn(&Definition) -> Result<TableOptions, Failure>,
    pub place: (usize, usize),
    workers: Workers,
    pub store: Store,
    pub sparse: Vec<Defined>,
    pub dense: Vec<Defined>,
    pub updates: u64,
    /// An update that stopped half-way.
    damage: Option<Failure>,
}

/// A push that has been checked.
pub(super) struct Push {
    gradients: Vec<(String, Values)>,
    rate_factor: f32,
    pub membership: Option<Membership>,
}

enum Values {
    Dense(Floats),
    Sparse(Rows),
}

#[derive(Clone)]
pub(super) struct Defined {
    pub definition: Definition,
    options: TableOptions,
    pub rule: Rule,
    pub width: usize,
}

impl Defined {
    pub fn new(
        definition: Definition,
        read: fn(&Definition) -> Result<TableOptions, Failure>,
    ) -> Result<Self, Failure> {
        let (width, options) = (definition.width().map_err(Failure::usage)?, read(&definition)?);
        let rule = Rule::from(options.optimizer.clone().ok_or_else(malformed)?);
        let rule = if definition.is_sparse { rule } else { rule.per_weight() };
        Ok(Self { definition, options, rule, width })
    }

    pub fn spec(&self) -> Spec {
        let range = self.options.initial_range.unwrap_or(DEFAULT_RANGE);
        let init =
            Init::new(Distribution::Uniform(range), self.definition.seed, &self.definition.name);
        let policy = (!self.options.is_plain(self.rule)).then(|| self.options.clone());
        Spec::new(self.width, self.rule, init, policy)
    }

    fn check_same(&self, other: &Self) -> Result<(), Failure> {
        let identity = |defined: &Self| {
            let Definition { is_sparse, shape, seed, .. } = &defined.definition;
            (*is_sparse, shape.clone(), *seed, defined.options.clone())
        };
        if identity(self) == identity(other) {
            return Ok(());
        }
        Err(Failure::usage(format!(
            "table `{}` already exists as {}, and this is {}; use the same settings, or another name",
            self.definition.name, self.definition, other.definition
        )))
    }
}

impl Tables {
    pub fn new(config: &TablesConfig, place: (usize, usize)) -> Result<Self, Failure> {
        let store = Store::new(ServerPlan::empty(place.0, place.1), config.memory.as_ref(), 0);
        Ok(Self {
            read: config.read,
            place,
            workers: Workers::new(config.threads),
            store: store.map_err(Failure::other)?,
            sparse: Vec::new(),
            dense: Vec::new(),
            updates: 0,
            damage: None,
        })
    }

    pub fn check_whole(&self) -> Result<(), Failure> {
        self.damage.clone().map_or(Ok(()), Err)
    }

    pub fn definitions(&self) -> Vec<Definition> {
        self.sparse.iter().chain(&self.dense).map(|defined| defined.definition.clone()).collect()
    }

    /// A table that is already there stays as it is.
    pub fn create(&mut self, Create { definition, initial }: Create) -> Result<(), Failure> {
        let defined = Defined::new(definition.ok_or_else(malformed)?, self.read)?;
        if let Ok((_, known)) = self.find(&defined.definition.name) {
            return known.check_same(&defined);
        }
        let part =
            Part { name: defined.definition.name.clone(), values: initial, ..Part::default() };
        let values = self.admit_part(&defined, part)?;
        let name = defined.definition.name.clone();
        self.add(defined)?;
        self.overwrite(&name, &values)
    }

    pub fn add(&mut self, defined: Defined) -> Result<(), Failure> {
        if self.sparse.len() + self.dense.len() >= MAX_TABLES {
            return Err(Failure::usage(format!("the servers already hold {MAX_TABLES} tables")));
        }
        let name = &defined.definition.name;
        let place_in =
            |list: &[Defined]| list.partition_point(|other| other.definition.name < *name);
        if defined.definition.is_sparse {
            let at = place_in(&self.sparse);
            self.store.weights.add_table(at, name, defined.spec(), defined.rule);
            self.sparse.insert(at, defined);
            return Ok(());
        }
        let (at, span) = (place_in(&self.dense), dense_span(name, defined.width, self.place));
        if let Some(budget) = &mut self.store.budget {
            let weights = span.len() + self.store.weights.plan().dense_len();
            budget.limit.check(weights)?;
            *budget = Budget::new(budget.limit.clone(), weights);
        }
        self.store.weights.add_parameter(at, name, span, defined.rule);
        self.dense.insert(at, defined);
        Ok(())
    }

    pub fn pull(&mut self, parts: &[Part]) -> Result<Vec<Bytes>, Failure> {
        let (mut answers, mut bytes) = (Vec::new(), 0);
        for part in parts {
            let (at, defined) = self.find(&part.name)?;
            bytes += 4 * self.floats_of(defined, part)?;
            if bytes > MAX_MESSAGE_BYTES / 2 {
                return Err(Failure::usage(
                    "the answer to this pull would pass 1 GiB; pull less at once",
                ));
            }
            answers.push(to_bytes(match (defined.definition.is_sparse, self.slice_of(at)) {
                (true, _) => self.store.rows(&self.workers, at, &part.keys, false)?.0,
                (false, Some(slice)) => self.store.weights.dense[slice].weights.clone(),
                (false, None) => Vec::new(),
            }));
        }
        self.make_room(bytes).map(|()| answers)
    }

    /// Rows that are set start their counters and optimizer state anew.
    pub fn set(&mut self, parts: Vec<Part>) -> Result<(), Failure> {
        let all = self.admit_parts(parts)?;
        all.iter().try_for_each(|(name, values)| self.overwrite(name, values))?;
        self.make_room(bytes_of(&all))
    }

    pub fn admit(
        &self,
        direct::Push { parts, rate_factor, membership }: direct::Push,
    ) -> Result<Push, Failure> {
        if !(0.0..f32::INFINITY).contains(&rate_factor)
            || !parts.is_sorted_by(|a, b| a.name < b.name)
        {
            return Err(malformed());
        }
        for Part { name, .. } in parts.iter().filter(|_| rate_factor != 1.0) {
            if matches!(self.find(name)?.1.rule.formula, Formula::Ftrl { .. }) {
                return Err(Failure::usage(format!(
                    "`rate_factor` is not for ftrl, which table `{name}` uses"
                )));
            }
        }
        Ok(Push { gradients: self.admit_parts(parts)?, rate_factor, membership })
    }

    /// Applies the mean of the pushes, summed in order, to each table that any of them names.
    pub fn apply(&mut self, pushes: Vec<Push>) -> Result<(), Failure> {
        let (count, factor) = (pushes.len(), pushes.first().map_or(1.0, |push| push.rate_factor));
        let bytes = pushes.iter().map(|push| bytes_of(&push.gradients)).sum();
        let mut by_table = BTreeMap::<String, Vec<Values>>::new();
        for (name, values) in pushes.into_iter().flat_map(|push| push.gradients) {
            by_table.entry(name).or_default().push(values);
        }
        for (name, values) in by_table {
            if let Err(why) = self.update(&name, values, count, factor) {
                let why = format!("{why}; call `load` to take all servers back to a save");
                return Err(self.damage.insert(Failure::other(why)).clone());
            }
        }
        self.updates = self.updates.saturating_add(1);
        self.make_room(bytes)
    }

    fn update(
        &mut self,
        name: &str,
        all: Vec<Values>,
        pushes: usize,
        factor: f32,
    ) -> Result<(), Failure> {
        let ((at, defined), workers) = (self.find(name)?, &self.workers);
        let (mut dense, mut rows) = (None::<Floats>, TableSum::new(workers, defined.width));
        for values in all {
            match values {
                Values::Sparse(more) => rows.add(more),
                Values::Dense(more) => {
                    dense =
                        dense.into_iter().chain([more]).reduce(|sum, more| sum.add(more, workers))
                }
            }
        }
        let gradient = Gradient {
            rate_factor: 1.0,
            step_offset: 0,
            gives_records: false,
            dense: &[],
            tables: &[],
            scale: 1.0 / pushes as f32,
            examples: pushes as f32,
        };
        match (dense, self.slice_of(at), &mut self.store.weights) {
            (None, _, weights) => {
                let gradient = Gradient { tables: &[rows.total(workers)?], ..gradient };
                weights.optimize_table(workers, at, gradient, (factor, self.updates)).map(drop)
            }
            (Some(sum), Some(slice), weights) => weights.optimize_slices(
                workers,
                slice..slice + 1,
                Gradient { dense: sum.get(), ..gradient },
                factor,
            ),
            (Some(_), None, _) => Ok(()),
        }
    }

    fn overwrite(&mut self, name: &str, values: &Values) -> Result<(), Failure> {
        let (at, width) = self.find(name).map(|(at, defined)| (at, defined.width))?;
        match (values, self.slice_of(at)) {
            (Values::Sparse(rows), _) => {
                let RowGradients { keys, values, .. } = rows.get();
                for (&key, floats) in keys.iter().zip(values.chunks_exact(width)) {
                    let row = Row { head: Head::counted(key, 0, 0), stage: Stage::Full, floats };
                    self.store.weights.tables[at].restore(row).map_err(Failure::other)?;
                }
            }
            (Values::Dense(values), Some(slice)) => {
                self.store.weights.dense[slice].weights.copy_from_slice(values.get())
            }
            (Values::Dense(_), None) => {}
        }
        Ok(())
    }

    fn find(&self, name: &str) -> Result<(usize, &Defined), Failure> {
        let found = [&self.sparse, &self.dense].into_iter().find_map(|list| {
            let at =
                list.binary_search_by(|defined| defined.definition.name.as_str().cmp(name)).ok()?;
            Some((at, &list[at]))
        });
        found.ok_or_else(|| {
            Failure::usage(format!("there is no table `{name:.100}`; create it first"))
        })
    }

    /// If this server has a run of that parameter.
    fn slice_of(&self, parameter: usize) -> Option<usize> {
        self.store.weights.dense.iter().position(|slice| slice.parameter == parameter)
    }

    fn floats_of(&self, defined: &Defined, part: &Part) -> Result<usize, Failure> {
        if defined.definition.is_sparse {
            return Ok(key_count(&part.keys).map_err(Failure::usage)? * defined.width);
        }
        Ok(dense_span(&part.name, defined.width, self.place).len())
    }

    fn admit_parts(&self, parts: Vec<Part>) -> Result<Vec<(String, Values)>, Failure> {
        let admit =
            |part: Part| Ok((part.name.clone(), self.admit_part(self.find(&part.name)?.1, part)?));
        parts.into_iter().map(admit).collect()
    }

    fn admit_part(&self, defined: &Defined, part: Part) -> Result<Values, Failure> {
        if part.values.len() != 4 * self.floats_of(defined, &part)? {
            return Err(Failure::usage(format!(
                "table `{}` is {}, which these values do not fit",
                part.name, defined.definition
            )));
        }
        let Part { name, keys, counts, values } = part;
        let admitted = if defined.definition.is_sparse {
            let update =
                TableUpdate { keys, counts, values: Some(Tensor { values, ..Tensor::default() }) };
            Rows::admit(&self.workers, update, &name, defined.width).map(Values::Sparse)
        } else {
            Floats::admit(&self.workers, values, &|| format!("table `{name}`")).map(Values::Dense)
        };
        admitted.map_err(Failure::usage)
    }

    fn make_room(&mut self, traffic: usize) -> Result<(), Failure> {
        let Store { budget: Some(budget), weights, .. } = &mut self.store else { return Ok(()) };
        budget.note_passing(traffic);
        budget.enforce(&mut weights.tables).map_err(Failure::other)
    }
}

pub(super) fn malformed() -> Failure {
    Failure::other("the request is malformed")
}

fn bytes_of(all: &[(String, Values)]) -> usize {
    let bytes = |(_, values): &(String, Values)| match values {
        Values::Dense(values) => size_of_val(values.get()),
        Values::Sparse(rows) => rows.bytes(),
    };
    all.iter().map(bytes).sum()
}
