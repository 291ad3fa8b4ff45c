//! Memory for slabs. A large table's rows lie in huge pages, since finding a small page costs about
//! as much as fetching the row from it. A profile of `scripts/bench peer`'s `light` shows it.

// Slabs of one mapping belong to different threads, and no safe type cuts a mapping up.
#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::Arc;

use memmap2::{MmapOptions, MmapRaw};
use parking_lot::Mutex;

pub(super) const CHUNK_BYTES: usize = 4 << 20;

/// Gives out slabs of one size, from the first chunks that have room. The last chunk goes back to
/// the system with its last slab.
pub(super) struct Arena {
    slab_words: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    chunks: Vec<MmapRaw>,
    /// The slabs that nobody has, numbered through all chunks.
    free: BTreeSet<usize>,
}

/// Its words may be left from earlier use.
pub(super) struct Slab {
    words: Words,
    /// With its number there, unless it is from the heap.
    arena: Option<(Arc<Arena>, usize)>,
}

#[derive(Clone, Copy)]
struct Words(NonNull<[u32]>);

// SAFETY: only the one `Slab` that has them reads or writes them, as a `Box` would.
unsafe impl Send for Words {}
// SAFETY: as above.
unsafe impl Sync for Words {}

impl Arena {
    pub fn new(slab_words: usize) -> Arc<Self> {
        Arc::new(Self { slab_words, state: Mutex::default() })
    }

    pub fn take(self: &Arc<Self>) -> Slab {
        let (state, per_chunk) = (&mut *self.state.lock(), self.per_chunk());
        if state.free.is_empty()
            && per_chunk > 0
            && let Ok(memory) = MmapOptions::new().len(CHUNK_BYTES).map_anon()
        {
            #[cfg(target_os = "linux")]
            memory.advise(memmap2::Advice::HugePage).ok();
            state.free.extend((0..per_chunk).map(|at| state.chunks.len() * per_chunk + at));
            state.chunks.push(memory.into());
        }
        let slab = state.free.pop_first().and_then(|number| {
            let chunk = state.chunks[number / per_chunk].as_mut_ptr().cast::<u32>();
            let first = NonNull::new(chunk.wrapping_add(number % per_chunk * self.slab_words))?;
            let words = Words(NonNull::slice_from_raw_parts(first, self.slab_words));
            Some(Slab { words, arena: Some((self.clone(), number)) })
        });
        slab.unwrap_or_else(|| Slab::on_heap(self.slab_words))
    }

    /// Moves a slab's words to a new one.
    pub fn adopt(self: &Arc<Self>, slab: &mut Slab) {
        let mut moved = self.take();
        moved.copy_from_slice(slab);
        *slab = moved;
    }

    pub fn has_chunks(&self) -> bool {
        !self.state.lock().chunks.is_empty()
    }

    /// Empties the last chunks into the gaps of the others, so that less than one chunk is spare.
    /// It must be shown every slab that has been taken.
    pub fn compact<'a>(self: &Arc<Self>, slabs: impl Iterator<Item = &'a mut Slab>) {
        let (state, per_chunk) = (self.state.lock(), self.per_chunk().max(1));
        let (spare, chunks) = (state.free.len() / per_chunk, state.chunks.len());
        drop(state);
        if spare > 0 {
            let is_past = |&(_, number): &(_, usize)| number >= (chunks - spare) * per_chunk;
            slabs.filter(|it| it.arena.as_ref().is_some_and(is_past)).for_each(|it| self.adopt(it));
        }
    }

    fn give_back(&self, number: usize) {
        let (State { chunks, free }, per_chunk) = (&mut *self.state.lock(), self.per_chunk());
        free.insert(number);
        while let Some(first) = chunks.len().checked_sub(1).map(|last| last * per_chunk)
            && free.range(first..).count() == per_chunk
        {
            free.split_off(&first);
            chunks.pop();
        }
    }

    fn per_chunk(&self) -> usize {
        CHUNK_BYTES / 4 / self.slab_words
    }
}

impl Slab {
    pub fn on_heap(len: usize) -> Self {
        Self { words: Words(Box::leak(vec![0; len].into_boxed_slice()).into()), arena: None }
    }
}

impl Deref for Slab {
    type Target = [u32];

    #[inline(always)]
    fn deref(&self) -> &[u32] {
        // SAFETY: they are initialised, no other slab overlaps them, and their chunk stays mapped
        // until this one is given back.
        unsafe { self.words.0.as_ref() }
    }
}

impl DerefMut for Slab {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u32] {
        // SAFETY: as in `deref`.
        unsafe { self.words.0.as_mut() }
    }
}

impl Drop for Slab {
    fn drop(&mut self) {
        match &self.arena {
            Some((arena, number)) => arena.give_back(*number),
            // SAFETY: `on_heap` leaked this box.
            None => drop(unsafe { Box::from_raw(self.words.0.as_ptr()) }),
        }
    }
}

#[test]
fn slabs_lie_apart_and_their_memory_is_reused_or_given_back() {
    const LEN: usize = CHUNK_BYTES / 4 / 3;
    let arena = Arena::new(LEN);
    let chunks = || arena.state.lock().chunks.len();
    let marks = |slabs: &[Slab]| Vec::from_iter(slabs.iter().map(|it| (it[0] + it[LEN - 1]) / 2));
    let mut slabs = Vec::from_iter((0..10).map(|_| arena.take()));
    slabs.iter_mut().zip(1..).for_each(|(slab, mark)| slab.fill(mark));
    assert_eq!((marks(&slabs), chunks()), (Vec::from_iter(1..=10), 4));

    slabs.truncate(9);
    slabs.remove(1);
    assert_eq!((arena.take()[0], chunks()), (2, 3));
    slabs.retain(|slab| slab[0] % 3 != 0);
    arena.compact(slabs.iter_mut());
    assert_eq!((marks(&slabs), chunks()), (vec![1, 4, 5, 7, 8], 2));
    assert_eq!(Arena::new(CHUNK_BYTES).take().len(), CHUNK_BYTES);
}
