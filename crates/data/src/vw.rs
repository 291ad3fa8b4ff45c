//! Vowpal Wabbit's `label [weight] [tag]|namespace feature[:value] ... |namespace ...`.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use crate::cell::{Decimal, unexpected};
use crate::error::excerpt;
use crate::files::Texts;
use crate::keys::ColumnKeys;
use crate::label::LabelRule;
use crate::libsvm::{MAX_FIELDS, SURVEYED_BYTES, UNUSED_WEIGHT};
use crate::lines::{self, split_at_colon, tokens};
use crate::names::ColumnIndex;
use crate::{Column, DataError, Extras, Input, InputKind, Labels, Task, number};

/// For features that follow a bar and a space.
const UNNAMED: &str = "default";
/// The columns besides the namespaces.
const WEIGHT: usize = 0;
const TAG: usize = 1;
const FIRST_NAMESPACE: usize = 2;

/// Saved with the model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct VwSchema {
    pub namespaces: Vec<String>,
    ignore: Vec<String>,
}

pub(crate) struct VwParser {
    schema: VwSchema,
    keys: Vec<ColumnKeys>,
    /// Absent if labels are unused.
    label_rule: Option<LabelRule>,
    is_weighted: bool,
    named: Vec<usize>,
}

/// A line's parts, of which any but the namespaces may be empty.
pub(crate) struct Parts<'a> {
    pub label: &'a [u8],
    pub weight: &'a [u8],
    /// A prediction to start from.
    base: &'a [u8],
    tag: &'a [u8],
    namespaces: &'a [u8],
}

pub(crate) struct Namespace<'a> {
    pub name: &'a [u8],
    /// With the factor for its values, if it has one.
    head: &'a [u8],
    features: &'a [u8],
}

impl VwSchema {
    /// Without `namespaces`, they are those of the first rows.
    pub fn new<'a>(
        namespaces: Option<&[String]>,
        ignore: &[String],
        texts: impl FnOnce() -> Result<Texts<'a>, DataError>,
    ) -> Result<VwSchema, DataError> {
        let mut found = namespaces.unwrap_or_default().to_vec();
        if namespaces.is_none() {
            lines::visit_first(texts()?, SURVEYED_BYTES, |line| {
                for Namespace { name, .. } in Parts::of(line).iter().flat_map(Parts::namespaces) {
                    if !found.iter().chain(ignore).any(|known| known.as_bytes() == name) {
                        found.push(String::from_utf8_lossy(name).into_owned());
                    }
                }
                found.len() <= MAX_FIELDS
            })?;
        }
        Ok(VwSchema { namespaces: found, ignore: ignore.to_vec() })
    }

    pub fn inputs(&self, task: &Task) -> Vec<Input> {
        let namespaces = self.namespaces.iter().map(|name| Input::new(name, InputKind::Sparse));
        [Input::new("label", task.input_kind())].into_iter().chain(namespaces).collect()
    }

    pub fn check(&self) -> Result<(), DataError> {
        let mut seen = HashSet::from(["label".to_owned()]);
        let is_bad = |name: &&String| {
            name.is_empty()
                || name.contains([' ', '\t', '\n', '|', ':'])
                || !seen.insert(name.to_string())
        };
        let problem = match self.namespaces.iter().chain(&self.ignore).find(is_bad) {
            Some(name) => format!("holds {name:.60?}, which is taken or is no name; rename it"),
            None if (1..=MAX_FIELDS).contains(&self.namespaces.len()) => return Ok(()),
            None => format!("must hold 1 to {MAX_FIELDS} names; is this Vowpal Wabbit's text?"),
        };
        Err(DataError::setting("namespaces", problem))
    }
}

impl VwParser {
    pub fn new(
        schema: &VwSchema,
        extras: &Extras,
        labels: Labels,
        named: &[String],
    ) -> Result<VwParser, DataError> {
        let own = ["weight".into(), "tag".into()].into_iter();
        let columns =
            Vec::from_iter(own.chain(schema.namespaces.iter().chain(&schema.ignore).cloned()));
        Ok(VwParser {
            schema: schema.clone(),
            keys: schema.namespaces.iter().map(|name| ColumnKeys::new(name)).collect(),
            label_rule: (labels == Labels::Required).then(|| LabelRule::new(&extras.task, &[])),
            is_weighted: extras.weight.is_some(),
            named: ColumnIndex::in_list(&columns, "this format").find_all(named)?,
        })
    }

    pub fn parse(&self, line: &[u8], columns: &mut [Column]) -> Result<(), String> {
        let [label, inputs @ ..] = columns else { unreachable!("see `inputs`") };
        let shape = "`label [weight] [tag]|namespace feature ...`";
        let parts =
            Parts::of(line).ok_or_else(|| format!("expected {shape}, found {}", excerpt(line)))?;
        if !parts.base.is_empty() && number::float(parts.base) != Some(0.0) {
            return Err(unexpected("label", "no initial prediction after the weight", parts.base));
        }
        label.floats_mut().push(match &self.label_rule {
            None => 0.0,
            Some(_)
                if !self.is_weighted && number::float(parts.weight).is_some_and(|it| it != 1.0) =>
            {
                return Err(UNUSED_WEIGHT.into());
            }
            Some(rule) => (rule.read(parts.label, Decimal::Point))
                .map_err(|why| unexpected("label", why, parts.label))?,
        });
        for namespace in parts.namespaces() {
            let is_it = |name: &String| name.as_bytes() == namespace.name;
            let Some(at) = self.schema.namespaces.iter().position(is_it) else {
                if self.schema.ignore.iter().any(is_it) {
                    continue;
                }
                return Err(format!(
                    "the namespace {} is not known; train with it in `data.namespaces` or `data.ignore`",
                    excerpt(namespace.name)
                ));
            };
            for feature in namespace.features() {
                let expected = "`feature` or `feature:value`, with a finite number";
                let (name, value) = feature
                    .map_err(|token| unexpected(&self.schema.namespaces[at], expected, token))?;
                inputs[at].push_weighted(self.keys[at].category(name), value);
            }
        }
        inputs.iter_mut().for_each(Column::end_row);
        Ok(())
    }

    /// The text of one of the `named` columns. A namespace's is its first feature.
    pub fn text<'a>(&self, line: &'a [u8], named: usize) -> &'a [u8] {
        let text = Parts::of(line).and_then(|parts| match self.named[named] {
            WEIGHT if parts.weight.is_empty() => Some(&b"1"[..]),
            WEIGHT => Some(parts.weight),
            TAG => Some(parts.tag),
            column => {
                let mut names = self.schema.namespaces.iter().chain(&self.schema.ignore);
                let name = names.nth(column - FIRST_NAMESPACE)?.as_bytes();
                tokens(parts.namespaces().find(|namespace| namespace.name == name)?.features).next()
            }
        });
        text.unwrap_or_default()
    }
}

impl<'a> Parts<'a> {
    pub fn of(line: &'a [u8]) -> Option<Parts<'a>> {
        let (head, namespaces) = line.split_at(memchr::memchr(b'|', line)?);
        // A tag touches the bar, or begins with an apostrophe.
        let is_touching = head.last().is_some_and(|byte| !byte.is_ascii_whitespace());
        let last = tokens(head).last().filter(|last| is_touching || last.starts_with(b"'"));
        let numbers = &head[..head.trim_ascii_end().len() - last.map_or(0, <[u8]>::len)];
        let (mut numbers, tag) = (tokens(numbers), last.unwrap_or_default());
        let (label, weight) =
            (numbers.next().unwrap_or_default(), numbers.next().unwrap_or_default());
        let base = numbers.next().unwrap_or_default();
        let tag = tag.strip_prefix(b"'").unwrap_or(tag);
        let is_sound =
            numbers.next().is_none() && (weight.is_empty() || number::float(weight).is_some());
        is_sound.then_some(Parts { label, weight, base, tag, namespaces: &namespaces[1..] })
    }

    /// Those that have features.
    pub fn namespaces(&self) -> impl Iterator<Item = Namespace<'a>> + use<'a> {
        self.namespaces.split(|&byte| byte == b'|').filter_map(|text| {
            let (head, features) = text.split_at(memchr::memchr2(b' ', b'\t', text)?);
            let name = split_at_colon(head).map_or(head, |(name, _)| name);
            let name = if name.is_empty() { UNNAMED.as_bytes() } else { name };
            tokens(features).next().map(|_| Namespace { name, head, features })
        })
    }
}

impl<'a> Namespace<'a> {
    /// Each with its value, or the token that is at fault.
    pub fn features(&self) -> impl Iterator<Item = Result<(&'a [u8], f32), &'a [u8]>> + use<'a> {
        let valued = |token: &'a [u8]| match split_at_colon(token) {
            Some((name, value)) => number::float(value).map(|value| (name, value)).ok_or(token),
            None => Ok((token, 1.0)),
        };
        let factor = valued(self.head).map(|(_, factor)| factor);
        tokens(self.features).map(move |token| {
            let ((name, value), factor) = (valued(token)?, factor?);
            Some((name, value * factor)).filter(|(_, value)| value.is_finite()).ok_or(token)
        })
    }
}
