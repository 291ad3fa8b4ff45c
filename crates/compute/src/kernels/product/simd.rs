//! The few vector operations of a matrix product, for each instruction set.
//!
//! An operand is made of 32-bit words. A word is one float, or in bf16 two that follow each other
//! along the inner axis, with the first in its low half.

// Intrinsics are what the kernels' speed rests on: see the matrix products in docs/performance.md.
#![allow(unsafe_code)]

use bytemuck::{Pod, Zeroable, cast};

pub(super) const LANES: usize = 16;

/// One cache line, which is one AVX-512 vector or two of AVX2.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub(super) struct Line(pub [f32; LANES]);

/// A value of such a type proves that the processor has its instructions.
pub(super) trait Simd: Copy {
    type Vector: Pod;
    /// Whether it has registers for 25 lines of sums. Otherwise a tile holds 6.
    const IS_WIDE: bool = false;

    /// `sum + a b`, word by word.
    fn mul_add(self, a: Self::Vector, b: Self::Vector, sum: Self::Vector) -> Self::Vector;

    /// A bit for each word that is not zero.
    #[inline(always)]
    fn nonzero(self, words: [f32; LANES]) -> u16 {
        (0..LANES).fold(0, |mask, at| mask | u16::from(words[at].to_bits() != 0) << at)
    }

    #[inline(always)]
    fn transpose(self, rows: [[f32; 8]; 8]) -> [[f32; 8]; 8] {
        std::array::from_fn(|column| rows.map(|row| row[column]))
    }

    /// Any address will do, since nothing is read.
    #[inline(always)]
    fn prefetch(self, _: *const f32) {}
}

/// Whatever the compiler makes of plain loops.
#[derive(Clone, Copy)]
pub(super) struct Portable;

/// An x86 processor that is left with the portable kernel has no fused multiply-add.
pub(super) const PORTABLE_FUSES: bool = !cfg!(any(target_arch = "x86", target_arch = "x86_64"));

impl Simd for Portable {
    type Vector = [f32; LANES];

    #[inline(always)]
    fn mul_add(self, a: Self::Vector, b: Self::Vector, mut sum: Self::Vector) -> Self::Vector {
        for at in 0..LANES {
            sum[at] = if PORTABLE_FUSES {
                a[at].mul_add(b[at], sum[at])
            } else {
                a[at] * b[at] + sum[at]
            };
        }
        sum
    }
}

/// Multiplies pairs of bf16 as `vdpbf16ps` does: the second of each pair, and then the first.
#[derive(Clone, Copy)]
pub(super) struct Emulated<S>(pub S);

impl<S: Simd> Simd for Emulated<S> {
    type Vector = S::Vector;
    const IS_WIDE: bool = S::IS_WIDE;

    #[inline(always)]
    fn mul_add(self, a: S::Vector, b: S::Vector, sum: S::Vector) -> S::Vector {
        let ([a_first, a_second], [b_first, b_second]) = (widen(a), widen(b));
        self.0.mul_add(a_first, b_first, self.0.mul_add(a_second, b_second, sum))
    }

    #[inline(always)]
    fn nonzero(self, words: [f32; LANES]) -> u16 {
        self.0.nonzero(words)
    }

    #[inline(always)]
    fn transpose(self, rows: [[f32; 8]; 8]) -> [[f32; 8]; 8] {
        self.0.transpose(rows)
    }

    #[inline(always)]
    fn prefetch(self, address: *const f32) {
        self.0.prefetch(address);
    }
}

#[inline(always)]
fn widen<V: Pod>(pairs: V) -> [V; 2] {
    let (mut first, mut second): ([u32; LANES], [u32; LANES]) = (cast(pairs), cast(pairs));
    for at in 0..LANES {
        first[at] <<= 16;
        second[at] &= 0xffff_0000;
    }
    [cast(first), cast(second)]
}

#[cfg(target_arch = "x86_64")]
pub(super) use x86::{Avx2, Avx512};

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use bytemuck::cast;

    use super::{LANES, Simd};

    #[derive(Clone, Copy)]
    pub struct Avx2(());

    /// With `BF16`, its words are pairs.
    #[derive(Clone, Copy)]
    pub struct Avx512<const BF16: bool>(Avx2);

    impl Avx2 {
        #[target_feature(enable = "avx2,fma")]
        pub fn new() -> Self {
            Self(())
        }
    }

    impl Avx512<false> {
        #[target_feature(enable = "avx512f")]
        pub fn new() -> Self {
            Self(Avx2::new())
        }
    }

    impl Avx512<true> {
        #[target_feature(enable = "avx512f,avx512bf16")]
        pub fn with_bf16() -> Self {
            Self(Avx2::new())
        }
    }

    impl Simd for Avx2 {
        type Vector = [__m256; 2];

        #[inline(always)]
        fn mul_add(self, a: Self::Vector, b: Self::Vector, sum: Self::Vector) -> Self::Vector {
            // SAFETY: `self` proves the instructions.
            unsafe { [_mm256_fmadd_ps(a[0], b[0], sum[0]), _mm256_fmadd_ps(a[1], b[1], sum[1])] }
        }

        #[inline(always)]
        fn nonzero(self, words: [f32; LANES]) -> u16 {
            let [low, high]: [__m256i; 2] = cast(words);
            // SAFETY: `self` proves the instructions.
            unsafe {
                let zero = _mm256_setzero_si256();
                let low = _mm256_movemask_ps(cast(_mm256_cmpeq_epi32(low, zero)));
                let high = _mm256_movemask_ps(cast(_mm256_cmpeq_epi32(high, zero)));
                !(low | high << 8) as u16
            }
        }

        #[inline(always)]
        fn transpose(self, rows: [[f32; 8]; 8]) -> [[f32; 8]; 8] {
            let mut rows: [__m256; 8] = cast(rows);
            // SAFETY: `self` proves the instructions.
            unsafe {
                // Single floats trade places, then pairs, and then the halves of the vectors.
                for at in [0, 2, 4, 6] {
                    let (a, b) = (rows[at], rows[at + 1]);
                    (rows[at], rows[at + 1]) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
                }
                for at in [0, 4] {
                    let [a, b, c, d] = [rows[at], rows[at + 1], rows[at + 2], rows[at + 3]];
                    rows[at] = _mm256_shuffle_ps::<0x44>(a, c);
                    rows[at + 1] = _mm256_shuffle_ps::<0xee>(a, c);
                    rows[at + 2] = _mm256_shuffle_ps::<0x44>(b, d);
                    rows[at + 3] = _mm256_shuffle_ps::<0xee>(b, d);
                }
                for at in 0..4 {
                    let (a, b) = (rows[at], rows[at + 4]);
                    rows[at] = _mm256_permute2f128_ps::<0x20>(a, b);
                    rows[at + 4] = _mm256_permute2f128_ps::<0x31>(a, b);
                }
            }
            cast(rows)
        }

        #[inline(always)]
        fn prefetch(self, address: *const f32) {
            // SAFETY: a prefetch reads nothing, and every x86-64 processor has it.
            unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
        }
    }

    impl<const BF16: bool> Simd for Avx512<BF16> {
        type Vector = __m512;
        const IS_WIDE: bool = true;

        #[inline(always)]
        fn mul_add(self, a: __m512, b: __m512, sum: __m512) -> __m512 {
            use std::mem::transmute;
            // SAFETY: `self` proves the instructions, and any bits are a vector of either type.
            unsafe {
                if BF16 {
                    let pairs = transmute::<[__m512; 2], [__m512bh; 2]>([a, b]);
                    _mm512_dpbf16_ps(sum, pairs[0], pairs[1])
                } else {
                    _mm512_fmadd_ps(a, b, sum)
                }
            }
        }

        #[inline(always)]
        fn nonzero(self, words: [f32; LANES]) -> u16 {
            // SAFETY: `self` proves the instructions.
            unsafe { _mm512_test_epi32_mask(cast(words), cast(words)) }
        }

        #[inline(always)]
        fn transpose(self, rows: [[f32; 8]; 8]) -> [[f32; 8]; 8] {
            self.0.transpose(rows)
        }

        #[inline(always)]
        fn prefetch(self, address: *const f32) {
            self.0.prefetch(address);
        }
    }
}
