//! Divides one table's keys and values among the servers, and joins their answers.

use bytes::Bytes;
use oarlock_table::{Counts, KeyIndex, ShardMap, all_finite, dense_span};
use oarlock_wire::proto::direct::{Definition, Part};
use oarlock_wire::tensor::to_bytes;
use oarlock_wire::{Failure, MAX_KEYS};

/// A table's values, as a caller gives them.
#[derive(Clone, Copy)]
pub struct Values<'a> {
    pub name: &'a str,
    /// For a sparse table.
    pub keys: Option<&'a [u64]>,
    /// How often each key was seen, if not once.
    pub shows: Option<&'a [u32]>,
    pub values: &'a [f32],
}

/// A dense table, or some rows of a sparse one.
#[derive(Debug, Default, PartialEq)]
pub struct Pulled {
    /// Each key once, in the order of `values`.
    pub keys: Vec<u64>,
    /// For each key that was asked for, its place among those.
    pub places: Vec<u32>,
    pub values: Vec<f32>,
}

pub(super) struct Spread {
    name: String,
    width: usize,
    /// In a sparse table, each server's run of the distinct keys; in a dense one, of the floats.
    spans: Vec<std::ops::Range<usize>>,
    is_sparse: bool,
    keys: Vec<u64>,
    places: Vec<u32>,
}

impl Spread {
    pub fn new(
        definition: &Definition,
        keys: Option<&[u64]>,
        shards: &ShardMap,
        index: &mut KeyIndex,
    ) -> Result<Self, Failure> {
        let (name, width) = (definition.name.clone(), definition.width().map_err(Failure::usage)?);
        let servers = shards.groups();
        let keys = match (definition.is_sparse, keys) {
            (true, Some(keys)) if keys.len() <= MAX_KEYS => keys,
            (true, Some(_)) => {
                return Err(Failure::usage(format!(
                    "table `{name}` takes at most {MAX_KEYS} keys at once"
                )));
            }
            (true, None) => {
                return Err(Failure::usage(format!("table `{name}` is sparse; give its keys")));
            }
            (false, Some(_)) => {
                return Err(Failure::usage(format!("table `{name}` is dense, and has no keys")));
            }
            (false, None) => {
                let spans = (0..servers)
                    .map(|server| dense_span(&name, width, (server, servers)))
                    .collect();
                return Ok(Self {
                    name,
                    width,
                    spans,
                    is_sparse: false,
                    keys: Vec::new(),
                    places: Vec::new(),
                });
            }
        };
        let mut places = Vec::with_capacity(keys.len());
        index.clear();
        index.number_all(keys, &mut places);
        let route = shards.route(index.keys());
        places.iter_mut().for_each(|place| *place = route.places[*place as usize]);
        let spans = (0..servers).map(|server| route.range(server)).collect();
        Ok(Self { name, width, spans, is_sparse: true, keys: route.keys, places })
    }

    pub fn keys_for(&self, server: usize) -> Part {
        let keys = if self.is_sparse {
            self.keys[self.spans[server].clone()].to_vec()
        } else {
            Vec::new()
        };
        Part { name: self.name.clone(), keys: to_bytes(keys), ..Part::default() }
    }

    /// One part for each server. A repeated key gets the sum of its values, or with `keeps_last`, the last.
    pub fn divide(&self, given: Values, keeps_last: bool) -> Result<Vec<Part>, Failure> {
        let (name, rows) = (&self.name, if self.is_sparse { self.places.len() } else { 1 });
        if given.values.len() != rows * self.width
            || given.shows.is_some_and(|shows| shows.len() != rows)
        {
            return Err(Failure::usage(format!(
                "table `{name}` takes {rows} × {} numbers here, not {}",
                self.width,
                given.values.len()
            )));
        }
        let mut counts = vec![Counts::default(); self.keys.len()];
        let mut values = if self.is_sparse {
            vec![0.0; self.keys.len() * self.width]
        } else {
            given.values.to_vec()
        };
        for (at, (&place, row)) in
            self.places.iter().zip(given.values.chunks_exact(self.width)).enumerate()
        {
            let (shows, sum) = (
                &mut counts[place as usize].show,
                &mut values[place as usize * self.width..][..self.width],
            );
            *shows = shows.saturating_add(given.shows.map_or(1, |shows| shows[at]));
            sum.iter_mut()
                .zip(row)
                .for_each(|(sum, value)| *sum = if keeps_last { *value } else { *sum + value });
        }
        if !all_finite(&values) {
            return Err(Failure::usage(format!(
                "a value for table `{name}` is not finite; nothing was sent"
            )));
        }
        let (counts, values) = (to_bytes(counts), to_bytes(values));
        let part = |server: usize| {
            let (span, bytes) = (&self.spans[server], 4 * self.floats_each());
            let counts = if self.is_sparse {
                counts.slice(8 * span.start..8 * span.end)
            } else {
                Bytes::new()
            };
            Part {
                counts,
                values: values.slice(bytes * span.start..bytes * span.end),
                ..self.keys_for(server)
            }
        };
        Ok((0..self.spans.len()).map(part).collect())
    }

    /// `None` if an answer has another size than its span.
    pub fn join<'a>(self, answers: impl Iterator<Item = Option<&'a Bytes>>) -> Option<Pulled> {
        let each = self.floats_each();
        let mut values = vec![0.0_f32; self.spans.iter().map(|span| each * span.len()).sum()];
        for (span, answer) in self.spans.iter().zip(answers) {
            let bytes: &mut [u8] =
                bytemuck::cast_slice_mut(&mut values[each * span.start..each * span.end]);
            bytes.copy_from_slice(answer.filter(|answer| answer.len() == bytes.len())?);
        }
        Some(Pulled { keys: self.keys, places: self.places, values })
    }

    fn floats_each(&self) -> usize {
        if self.is_sparse { self.width } else { 1 }
    }
}
