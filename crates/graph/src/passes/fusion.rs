//! The pass that replaces runs of forward ops by one op with the same value.
//!
//! A run's last op is replaced under its own name, and the others go only if nothing reads them.
//! So every variable can still be fetched, and what is fetched changes no gradient.

use std::collections::{BTreeMap, BTreeSet};

use crate::infer::infer;
use crate::{Activation, Binary, GraphError, Op, OpKind, Place, Program, Programs};

/// The variables that are read from outside a forward program.
pub(super) struct Results<'a> {
    /// In every run.
    pub roots: &'a [String],
    /// By this step alone.
    pub fetch: &'a [String],
}

/// Makes one `fc` of a product, its bias and its activation, and one `embedding` of a table's
/// lookups that are joined side by side.
pub(super) fn fuse_ops_pass(programs: &mut Programs, results: &Results) -> Result<(), GraphError> {
    let main = &mut programs.main;
    let mut fusion = Fusion::new(main, results.roots);
    for (index, op) in main.ops().to_vec().into_iter().enumerate() {
        let fused = match op.kind {
            OpKind::Binary { function: Binary::Add } => fusion.with_bias(main, &op, index),
            OpKind::Activate { activation } => fusion.with_activation(&op, index, activation),
            OpKind::Concat { axis } => fusion.with_lookups_joined(main, &op, index, axis)?,
            _ => None,
        };
        fusion.push(fused.unwrap_or(op));
    }
    *main.ops_mut() = fusion.ops;
    main.prune([results.roots, results.fetch].concat());
    Ok(())
}

struct Fusion<'a> {
    roots: &'a [String],
    /// By variable, the numbers of the ops that read it before the pass.
    readers: BTreeMap<String, Vec<usize>>,
    /// By those numbers, whether a root depends on the op.
    feeds_roots: Vec<bool>,
    /// The new program so far, and each variable's place in it.
    ops: Vec<Op>,
    producers: BTreeMap<String, usize>,
}

impl<'a> Fusion<'a> {
    fn new(program: &Program, roots: &'a [String]) -> Self {
        let mut needed = BTreeSet::from_iter(roots);
        let mut readers = BTreeMap::<_, Vec<_>>::new();
        let mut feeds_roots = vec![false; program.ops().len()];
        for (index, op) in program.ops().iter().enumerate().rev() {
            feeds_roots[index] = op.outputs.iter().any(|name| needed.contains(name));
            needed.extend(op.inputs.iter().filter(|_| feeds_roots[index]));
            op.inputs.iter().for_each(|name| readers.entry(name.clone()).or_default().push(index));
        }
        Self { roots, readers, feeds_roots, ops: Vec::new(), producers: BTreeMap::new() }
    }

    fn push(&mut self, op: Op) {
        self.producers.extend(op.outputs.iter().map(|name| (name.clone(), self.ops.len())));
        self.ops.push(op);
    }

    fn producer(&self, name: &str) -> Option<&Op> {
        self.producers.get(name).map(|&index| &self.ops[index])
    }

    /// Whether `name` has one reader, so that fusing it computes nothing twice. Ops that only a
    /// fetch needs do not count against those that the roots need.
    fn is_private(&self, name: &String, reader: usize) -> bool {
        let counts = |&&other: &&usize| self.feeds_roots[other] || !self.feeds_roots[reader];
        let readers = self.readers.get(name).into_iter().flatten().filter(counts);
        readers.count() <= 1 && !self.roots.contains(name)
    }

    /// The op that gives `name`, if `reader` can vanish into it.
    fn absorbing(&self, name: &String, reader: &Op, index: usize) -> Option<&Op> {
        let op = self.producer(name).filter(|_| self.is_private(name, index))?;
        let is_unguarded = |op: &Op| !matches!(op.place, Place::Guarded(_));
        (op.place == reader.place || is_unguarded(op) && is_unguarded(reader)).then_some(op)
    }

    fn with_bias(&self, program: &Program, add: &Op, index: usize) -> Option<Op> {
        let [a, b] = &add.inputs[..] else { return None };
        [(a, b), (b, a)].into_iter().find_map(|(product, addend)| {
            let plain = OpKind::Matmul { transpose_a: false, transpose_b: false };
            let product = self.absorbing(product, add, index).filter(|op| op.kind == plain)?;
            let inputs = product.inputs.iter().chain([self.repeated_vector(program, addend)?]);
            let kind = OpKind::Fc { activation: Activation::Identity };
            Some(Op { place: product.place, ..Op::new(kind, inputs, &add.outputs) })
        })
    }

    /// The vector that `name` repeats along all axes but its last.
    fn repeated_vector(&self, program: &Program, name: &str) -> Option<&String> {
        let expand = self.producer(name)?;
        let OpKind::Expand { axes, mean: false, shape } = &expand.kind else { return None };
        let source = expand.inputs.first().filter(|_| axes.end < shape.rank())?;
        match program.vars.get(source)?.shape.axes() {
            [len] => len.fixed().and(Some(source)),
            _ => self.repeated_vector(program, source),
        }
    }

    fn with_activation(&self, op: &Op, index: usize, activation: Activation) -> Option<Op> {
        let fc = self.absorbing(op.inputs.first()?, op, index)?;
        let fused =
            Op { kind: OpKind::Fc { activation }, outputs: op.outputs.clone(), ..fc.clone() };
        (fc.kind == OpKind::Fc { activation: Activation::Identity }).then_some(fused)
    }

    /// Adds a lookup for each run of parts that come from one table, and gives what joins the rest.
    fn with_lookups_joined(
        &mut self,
        program: &mut Program,
        concat: &Op,
        index: usize,
        axis: usize,
    ) -> Result<Option<Op>, GraphError> {
        let whole = program.var(&concat.outputs[0])?.shape.clone();
        // Only then do the parts lie one after another within each example.
        if !whole.is_batched() || axis == 0 || whole.span(1..axis, 1) != 1 {
            return Ok(None);
        }
        let lookup_in = |part| {
            let width_of = |name: &String| program.vars.get(name).map(|def| def.shape.width());
            let keeps_examples = |op: &&Op| width_of(&op.outputs[0]) == width_of(part);
            self.lookup_in(part, index).filter(keeps_examples).cloned()
        };
        let found = concat.inputs.iter().map(|part| (part, lookup_in(part)));
        let found = Vec::from_iter(found);
        let mut parts = Vec::new();
        for run in found.chunk_by(|(_, a), (_, b)| {
            a.as_ref().zip(b.as_ref()).is_some_and(|(a, b)| a.inputs[0] == b.inputs[0])
        }) {
            if let [(part, _)] = run {
                parts.push((*part).clone());
                continue;
            }
            let (mut slots, mut inputs) = (Vec::new(), Vec::new());
            for lookup in run.iter().flat_map(|(_, lookup)| lookup) {
                if let OpKind::Embedding { slots: own } = &lookup.kind {
                    inputs.extend(&lookup.inputs[usize::from(!slots.is_empty())..]);
                    slots.extend(own);
                }
            }
            let rows = self.add(program, OpKind::Embedding { slots }, &inputs, Place::Bound)?;
            let len = program.var(&rows)?.shape.width() / whole.span(axis + 1..whole.rank(), 1);
            let shape = whole.splice(axis..axis + 1, &[len.into()]);
            if run.len() == found.len() {
                let kind = OpKind::Reshape { shape };
                return Ok(Some(Op { kind, inputs: vec![rows], ..concat.clone() }));
            }
            parts.push(self.add(program, OpKind::Reshape { shape }, &[&rows], concat.place)?);
        }
        Ok(Some(Op { inputs: parts, ..concat.clone() }))
    }

    /// The `embedding` that `part` is a reshaping of. One slot is about as cheap to look up again
    /// as to copy, so it may have other readers; a lookup of several may not.
    fn lookup_in<'b>(&'b self, mut part: &'b String, concat: usize) -> Option<&'b Op> {
        let mut is_private = true;
        loop {
            is_private &= self.is_private(part, concat);
            let op = self.producer(part)?;
            match &op.kind {
                OpKind::Reshape { .. } => part = op.inputs.first()?,
                OpKind::Embedding { slots } if is_private || slots.len() == 1 => return Some(op),
                _ => return None,
            }
        }
    }

    /// Appends an op with a new result, and gives that result's name.
    fn add(
        &mut self,
        program: &mut Program,
        kind: OpKind,
        inputs: &[&String],
        place: Place,
    ) -> Result<String, GraphError> {
        let mut names = (self.ops.len()..).map(|number| format!("{}@{number}", kind.name()));
        let name = names.find(|name| !program.vars.contains_key(name)).unwrap_or_default();
        let op = Op { place, ..Op::new(kind, inputs, [&name]) };
        program.declare(&name, infer(program, &op)?)?;
        self.push(op);
        Ok(name)
    }
}
