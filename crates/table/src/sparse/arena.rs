//! Memory for slabs. A large table's rows lie in huge pages, since finding a small page costs about
//! as much as fetching the row from it. A profile of `scripts/bench peer`'s `light` shows it.

// Slabs of one mapping belong to different threads, and no safe type cuts a mapping up.
#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::{Arc, Weak};

use memmap2::{MmapOptions, MmapRaw};
use parking_lot::Mutex;

const CHUNK_BYTES: usize = 16 << 20;

/// Gives out slabs of one size. A chunk goes back to the system with its last slab.
#[derive(Default)]
pub(super) struct Arena(Mutex<Vec<Weak<Chunk>>>);

struct Chunk {
    memory: MmapRaw,
    /// The slabs of it that nobody has.
    free: Mutex<Vec<Words>>,
}

/// Its words may be left from earlier use.
pub(super) struct Slab {
    words: Words,
    /// `None` if they are from the heap.
    chunk: Option<Arc<Chunk>>,
}

#[derive(Clone, Copy)]
struct Words(NonNull<[u32]>);

// SAFETY: only the one `Slab` that has them reads or writes them, as a `Box` would.
unsafe impl Send for Words {}
// SAFETY: as above.
unsafe impl Sync for Words {}

impl Arena {
    /// `len` must be the same in every call.
    pub fn take(&self, len: usize) -> Slab {
        let chunks = &mut *self.0.lock();
        let mut live = chunks.iter().rev().filter_map(Weak::upgrade);
        let slab = live.find_map(Chunk::take).or_else(|| {
            let chunk = Arc::new(Chunk::new(len)?);
            chunks.retain(|chunk| chunk.strong_count() > 0);
            chunks.push(Arc::downgrade(&chunk));
            chunk.take()
        });
        slab.unwrap_or_else(|| Slab::on_heap(len))
    }
}

impl Chunk {
    fn new(len: usize) -> Option<Self> {
        let memory = MmapRaw::from(MmapOptions::new().len(CHUNK_BYTES).map_anon().ok()?);
        #[cfg(target_os = "linux")]
        memory.advise(memmap2::Advice::HugePage).ok();
        let chunk = Self { memory, free: Mutex::default() };
        let start = chunk.memory.as_mut_ptr().cast::<u32>();
        let words = |at: usize| {
            let first = NonNull::new(start.wrapping_add(at * len))?;
            Some(Words(NonNull::slice_from_raw_parts(first, len)))
        };
        // Taken from the front, so that pages fill one by one.
        chunk.free.lock().extend((0..CHUNK_BYTES / 4 / len).rev().filter_map(words));
        Some(chunk)
    }

    fn take(self: Arc<Self>) -> Option<Slab> {
        let words = self.free.lock().pop()?;
        Some(Slab { words, chunk: Some(self) })
    }
}

impl Slab {
    pub fn on_heap(len: usize) -> Self {
        Self { words: Words(Box::leak(vec![0; len].into_boxed_slice()).into()), chunk: None }
    }
}

impl Deref for Slab {
    type Target = [u32];

    #[inline(always)]
    fn deref(&self) -> &[u32] {
        // SAFETY: they are initialised, no other slab overlaps them, and `chunk` keeps them mapped.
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
        match &self.chunk {
            Some(chunk) => chunk.free.lock().push(self.words),
            // SAFETY: `on_heap` leaked this box.
            None => drop(unsafe { Box::from_raw(self.words.0.as_ptr()) }),
        }
    }
}

#[test]
fn slabs_lie_apart_and_their_memory_is_reused_or_given_back() {
    const LEN: usize = CHUNK_BYTES / 4 / 3;
    let arena = Arena::default();
    let chunks = || arena.0.lock().iter().filter(|chunk| chunk.strong_count() > 0).count();
    let mut slabs = Vec::from_iter((0..7).map(|_| arena.take(LEN)));
    slabs.iter_mut().zip(1..).for_each(|(slab, mark)| slab.fill(mark));
    assert!(slabs.iter().zip(1..).all(|(slab, mark)| [slab[0], slab[LEN - 1]] == [mark; 2]));
    assert_eq!(chunks(), 3);

    slabs.truncate(6);
    slabs.remove(1);
    assert_eq!((arena.take(LEN)[0], chunks()), (2, 2));
    assert_eq!(Arena::default().take(CHUNK_BYTES).len(), CHUNK_BYTES);
}
