use std::ops::Range;

use oarlock_graph::{Rule, slice_len};
use xxhash_rust::xxh3::xxh3_64;

use crate::rule::update_part;
use crate::{Init, all_finite};

/// The run of one dense parameter that a server holds, with its optimizer state.
pub struct DenseSlice {
    pub parameter: usize,
    pub offset: usize,
    pub weights: Vec<f32>,
    pub state: Vec<f32>,
    /// Whose state it holds, if any.
    rule: Option<Rule>,
}

impl DenseSlice {
    pub fn new(
        parameter: usize,
        offset: usize,
        len: usize,
        init: &Init,
        rule: Option<Rule>,
    ) -> Self {
        let mut weights = vec![0.0; len];
        init.dense(offset, &mut weights);
        let mut slice = Self { parameter, offset, weights, state: Vec::new(), rule: None };
        rule.into_iter().for_each(|rule| slice.init_state(rule));
        slice
    }

    /// Gives it the starting state of `rule`.
    pub fn init_state(&mut self, rule: Rule) {
        self.state = vec![rule.initial_state(); rule.state_len(self.weights.len())];
        self.rule = Some(rule);
    }

    /// Applies a gradient at `factor` times the learning rate, or adds a delta. False if a weight
    /// or its state stopped being finite.
    #[must_use]
    pub fn apply(&mut self, values: &[f32], factor: f32) -> bool {
        let rule = self.rule.map(|rule| rule.scaled(factor));
        self.blocks(usize::MAX).into_iter().all(|block| block.apply(rule, values))
    }

    /// Runs of `len` weights, which threads can update at once, with the same result as `apply`.
    /// Every one must be applied.
    pub fn blocks(&mut self, len: usize) -> Vec<DenseBlock<'_>> {
        let (whole, scalars) = (self.weights.len(), self.scalars());
        let block = |weights, planes| DenseBlock { weights, planes, scalars: Vec::new() };
        if whole <= len {
            return vec![block(&mut self.weights, vec![&mut self.state])];
        }
        let planes = self.state.len() - scalars;
        let (planes, scalars) = self.state.split_at_mut(planes);
        let mut blocks =
            Vec::from_iter(self.weights.chunks_mut(len).map(|run| block(run, Vec::new())));
        for plane in planes.chunks_mut(whole) {
            blocks
                .iter_mut()
                .zip(plane.chunks_mut(len))
                .for_each(|(block, run)| block.planes.push(run));
        }
        // The scalars move alike in every block, so the first keeps them and the rest get copies.
        blocks[1..].iter_mut().for_each(|block| block.scalars = scalars.to_vec());
        blocks[0].planes.push(scalars);
        blocks
    }

    /// Floats of state that the whole parameter shares; the rest is one float a weight, in planes.
    pub fn scalars(&self) -> usize {
        self.rule.map_or(0, |rule| rule.state_len(0))
    }
}

/// Part of a [`DenseSlice`].
pub struct DenseBlock<'a> {
    pub weights: &'a mut [f32],
    /// Its state is these, and then `scalars`.
    planes: Vec<&'a mut [f32]>,
    scalars: Vec<f32>,
}

impl DenseBlock<'_> {
    /// Applies a gradient by `rule`, whose state the slice must hold, or with none adds a delta.
    /// False if a weight or its state stopped being finite.
    #[must_use]
    pub fn apply(mut self, rule: Option<Rule>, values: &[f32]) -> bool {
        let mut planes = self.planes;
        planes.push(&mut self.scalars);
        match rule {
            Some(rule) => update_part(rule, self.weights, &mut planes, values),
            None => self.weights.iter_mut().zip(values).for_each(|(weight, by)| *weight += by),
        }
        all_finite(self.weights) && planes.iter().all(|plane| all_finite(plane))
    }
}

/// The run of a dense table that a server holds, where no program has placed it. It may be empty.
pub fn dense_span(name: &str, len: usize, (server, servers): (usize, usize)) -> Range<usize> {
    let (first, piece) =
        ((xxh3_64(name.as_bytes()) % servers as u64) as usize, slice_len(len, servers));
    let start = len.min((server + servers - first) % servers * piece);
    start..len.min(start + piece)
}

#[test]
fn blocks_change_no_bit() {
    use oarlock_graph::{Distribution, Optimizer};

    let optimizers = [
        Optimizer::sgd(0.1),
        Optimizer::adagrad(0.1),
        Optimizer::adam(0.1),
        Optimizer::rmsprop(0.1),
        Optimizer::ftrl(0.1),
    ];
    for rule in optimizers.map(|it| Some(Rule::from(it).per_weight())).into_iter().chain([None]) {
        for len in [3, 5, 10] {
            let init = Init::new(Distribution::Uniform(0.5), 1, "w");
            let [mut wanted, mut whole, mut parted] =
                [(); 3].map(|()| DenseSlice::new(0, 0, 10, &init, rule));
            for step in 0..3 {
                let gradient = Vec::from_iter((0..10).map(|at| ((at + 10 * step) as f32).sin()));
                let halved = rule.map(|rule| rule.scaled(0.5));
                match halved {
                    Some(it) => {
                        crate::update(it, &mut wanted.weights, &mut wanted.state, &gradient)
                    }
                    None => wanted.weights.iter_mut().zip(&gradient).for_each(|(it, by)| *it += by),
                }
                assert!(whole.apply(&gradient, 0.5));
                let mut blocks = parted.blocks(len).into_iter().zip(gradient.chunks(len));
                assert!(blocks.all(|(block, gradient)| block.apply(halved, gradient)));
            }
            for found in [whole, parted] {
                assert!(found.weights == wanted.weights && found.state == wanted.state, "{rule:?}");
            }
        }
    }
}
