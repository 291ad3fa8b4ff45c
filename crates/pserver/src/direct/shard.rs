//! One direct server's share of the tables.

use std::collections::BTreeSet;

use bytes::Bytes;
use oarlock_graph::{Distribution, Formula, Rule, TableOptions};
use oarlock_table::saved::{Head, Held, Row, SavedError, Stage};
use oarlock_table::{
    Change, Counts, DenseSlice, DiskTier, Init, NotFinite, SparseTable, Spec, Workers, dense_span,
};
use oarlock_wire::proto::direct::{Create, Definition, Part, Push};
use oarlock_wire::tensor::{from_bytes, to_bytes};
use oarlock_wire::{Failure, MAX_MESSAGE_BYTES};

use super::{DirectConfig, malformed};
use crate::memory::Budget;
use crate::merge::{Merged, add_weighted, admit_floats, key_count};

const MAX_TABLES: usize = 4096;
const DEFAULT_RANGE: f32 = 0.01;

/// Both kinds are in order of name, which is how saved files number them.
pub(super) struct Shard {
    config: DirectConfig,
    pub place: (usize, usize),
    workers: Workers,
    pub sparse: Vec<Defined>,
    pub tables: Vec<SparseTable>,
    pub dense: Vec<Defined>,
    /// For those that this server has a run of.
    pub slices: Vec<DenseSlice>,
    pub updates: u64,
    merged: Merged,
    limit: Option<(Budget, Option<DiskTier>)>,
    /// An update that stopped half-way.
    damage: Option<Failure>,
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

impl Shard {
    pub fn new(config: &DirectConfig, place: (usize, usize)) -> Result<Self, Failure> {
        let limit = config.memory.as_ref().map(|limit| {
            Ok::<_, SavedError>((Budget::new(limit.clone(), 0), limit.open_tier(place.0, 0)?))
        });
        Ok(Self {
            config: config.clone(),
            place,
            workers: Workers::new(config.threads),
            sparse: Vec::new(),
            tables: Vec::new(),
            dense: Vec::new(),
            slices: Vec::new(),
            updates: 0,
            merged: Merged::default(),
            limit: limit.transpose().map_err(Failure::other)?,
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
        let defined = Defined::new(definition.ok_or_else(malformed)?, self.config.read)?;
        if let Ok((_, known)) = self.find(&defined.definition.name) {
            return known.check_same(&defined);
        }
        let mut part =
            Part { name: defined.definition.name.clone(), values: initial, ..Part::default() };
        self.admit_part(&defined, &mut part)?;
        self.add(defined)?;
        self.set(vec![part])
    }

    pub fn add(&mut self, defined: Defined) -> Result<(), Failure> {
        if self.sparse.len() + self.dense.len() >= MAX_TABLES {
            return Err(Failure::usage(format!("the servers already hold {MAX_TABLES} tables")));
        }
        let name = &defined.definition.name;
        let place_in =
            |list: &[Defined]| list.partition_point(|other| other.definition.name < *name);
        if defined.definition.is_sparse {
            let (at, spec) = (place_in(&self.sparse), defined.spec());
            let table = match &self.limit {
                Some((_, tier)) => {
                    SparseTable::limited(spec, tier.as_ref()).map_err(Failure::other)?
                }
                None => SparseTable::new(spec),
            };
            self.tables.insert(at, table);
            self.sparse.insert(at, defined);
            return Ok(());
        }
        let (at, span) = (place_in(&self.dense), dense_span(name, defined.width, self.place));
        if let (Some(limit), Some((budget, _))) = (&self.config.memory, &mut self.limit) {
            let weights =
                span.len() + self.slices.iter().map(|slice| slice.weights.len()).sum::<usize>();
            limit.check(weights)?;
            *budget = Budget::new(limit.clone(), weights);
        }
        self.slices
            .iter_mut()
            .filter(|slice| slice.parameter >= at)
            .for_each(|slice| slice.parameter += 1);
        if !span.is_empty() {
            self.slices.push(DenseSlice::new(
                at,
                span.start,
                span.len(),
                &Init::zeros(),
                Some(defined.rule),
            ));
        }
        self.dense.insert(at, defined);
        Ok(())
    }

    pub fn pull(&mut self, parts: &[Part]) -> Result<Vec<Bytes>, Failure> {
        let (mut answers, mut bytes) = (Vec::new(), 0);
        for part in parts {
            let (at, defined) = self.find(&part.name)?;
            let (is_sparse, floats) =
                (defined.definition.is_sparse, self.floats_of(defined, part)?);
            bytes += 4 * floats;
            if bytes > MAX_MESSAGE_BYTES / 2 {
                return Err(Failure::usage(
                    "the answer to this pull would pass 1 GiB; pull less at once",
                ));
            }
            let mut values = vec![0.0; floats];
            if is_sparse {
                let (table, keys) =
                    (&mut self.tables[at], from_bytes(&part.keys).unwrap_or_default());
                table.fetch(&self.workers, &keys).map_err(Failure::other)?;
                table.pull(&self.workers, &keys, table.spec().dim, &mut values);
            } else if let Some(slice) = self.slice(at) {
                values.copy_from_slice(&slice.weights);
            }
            answers.push(to_bytes(values));
        }
        self.make_room(bytes).map(|()| answers)
    }

    /// Rows that are set start their counters and optimizer state anew.
    pub fn set(&mut self, mut parts: Vec<Part>) -> Result<(), Failure> {
        parts.iter_mut().try_for_each(|part| self.admit_part(self.find(&part.name)?.1, part))?;
        for part in &parts {
            let ((at, defined), values) =
                (self.find(&part.name)?, from_bytes(&part.values).unwrap_or_default());
            if defined.definition.is_sparse {
                let keys = from_bytes::<u64>(&part.keys).unwrap_or_default();
                for (&key, floats) in keys.iter().zip(values.chunks_exact(defined.width)) {
                    let row = Row { head: Head::counted(key, 0, 0), stage: Stage::Full, floats };
                    self.tables[at].restore(row).map_err(Failure::other)?;
                }
            } else if let Some(slice) = self.slice(at) {
                slice.weights.copy_from_slice(&values);
            }
        }
        self.make_room(bytes_of(&parts))
    }

    /// Checks a push, and puts it in the form that `apply` reads in place.
    pub fn admit(&self, push: &mut Push) -> Result<(), Failure> {
        if !(0.0..f32::INFINITY).contains(&push.rate_factor)
            || !push.parts.is_sorted_by(|a, b| a.name < b.name)
        {
            return Err(malformed());
        }
        for part in &mut push.parts {
            let (_, defined) = self.find(&part.name)?;
            if push.rate_factor != 1.0 && matches!(defined.rule.formula, Formula::Ftrl { .. }) {
                return Err(Failure::usage(format!(
                    "`rate_factor` is not for ftrl, which table `{}` uses",
                    part.name
                )));
            }
            if part.counts.len() != part.keys.len() {
                return Err(malformed());
            }
            self.admit_part(defined, part)?;
        }
        Ok(())
    }

    /// Applies the mean of admitted pushes, summed in order, to each table that any of them names.
    pub fn apply(&mut self, pushes: &[Push]) -> Result<(), Failure> {
        let all = || pushes.iter().flat_map(|push| &push.parts);
        for name in BTreeSet::from_iter(all().map(|part| &part.name)) {
            let parts = Vec::from_iter(all().filter(|part| part.name == *name));
            if let Err(why) = self.update(name, &parts, pushes.len(), pushes[0].rate_factor) {
                let why = format!("{why}; call `load` to take all servers back to a save");
                return Err(self.damage.insert(Failure::other(why)).clone());
            }
        }
        self.updates = self.updates.saturating_add(1);
        self.make_room(pushes.iter().map(|push| bytes_of(&push.parts)).sum())
    }

    pub fn fill(
        &mut self,
        load: impl FnOnce(Held) -> Result<(), SavedError>,
    ) -> Result<(), SavedError> {
        let Self { place: (server, servers), slices, tables, limit, .. } = self;
        let make_room = &|tables: &mut [SparseTable]| {
            limit.as_ref().map_or(Ok(()), |(budget, _)| budget.enforce(tables))
        };
        load(Held { server: *server, servers: *servers, dense: slices, tables, make_room })
    }

    fn update(
        &mut self,
        name: &str,
        parts: &[&Part],
        pushes: usize,
        factor: f32,
    ) -> Result<(), Failure> {
        let ((at, defined), weight) = (self.find(name)?, 1.0 / pushes as f32);
        let overflow = |what: String| {
            Failure::other(format!(
                "the update of {what}table `{name}` is not finite, so its learning rate or gradients are too large"
            ))
        };
        if !defined.definition.is_sparse {
            let Some(slice) = self.slice(at) else { return Ok(()) };
            let mut mean = vec![0.0; slice.weights.len()];
            parts.iter().for_each(|part| add_weighted(&view(part).2, weight, &mut mean));
            return if slice.apply(&mean, factor) { Ok(()) } else { Err(overflow(String::new())) };
        }
        let table = &mut self.tables[at];
        let (keys, counts, values) = match (parts, pushes) {
            ([only], 1) => view(only),
            _ => {
                self.merged.sum(table.spec().dim, parts.iter().map(|part| (view(part), weight)))?
            }
        };
        table.set_rate_factor(factor);
        table.fetch(&self.workers, &keys).map_err(Failure::other)?;
        let (examples, step) = (pushes as f32, self.updates);
        let change = Change {
            keys: &keys,
            counts: &counts,
            values: &values,
            is_delta: false,
            examples,
            step,
        };
        table
            .apply(&self.workers, change)
            .map_err(|NotFinite(key)| overflow(format!("key {key} in ")))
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

    fn slice(&mut self, parameter: usize) -> Option<&mut DenseSlice> {
        self.slices.iter_mut().find(|slice| slice.parameter == parameter)
    }

    fn floats_of(&self, defined: &Defined, part: &Part) -> Result<usize, Failure> {
        if defined.definition.is_sparse {
            return Ok(key_count(&part.keys).map_err(Failure::usage)? * defined.width);
        }
        Ok(dense_span(&part.name, defined.width, self.place).len())
    }

    fn admit_part(&self, defined: &Defined, part: &mut Part) -> Result<(), Failure> {
        if part.values.len() != 4 * self.floats_of(defined, part)? {
            return Err(Failure::usage(format!(
                "table `{}` is {}, which these values do not fit",
                part.name, defined.definition
            )));
        }
        admit_floats(&self.workers, &mut part.values, &format!("table `{}`", part.name))
            .map_err(Failure::usage)
    }

    fn make_room(&mut self, traffic: usize) -> Result<(), Failure> {
        let Some((budget, _)) = &mut self.limit else { return Ok(()) };
        budget.note_passing(traffic);
        budget.enforce(&mut self.tables).map_err(Failure::other)
    }
}

fn view(part: &Part) -> crate::merge::Parts<'_> {
    let counts = from_bytes::<Counts>(&part.counts).unwrap_or_default();
    (
        from_bytes(&part.keys).unwrap_or_default(),
        counts,
        from_bytes(&part.values).unwrap_or_default(),
    )
}

fn bytes_of(parts: &[Part]) -> usize {
    parts.iter().map(|part| part.keys.len() + part.counts.len() + part.values.len()).sum()
}
