//! Which of the processor's instructions the products use.

use std::sync::LazyLock;

use super::simd::PORTABLE_FUSES;
use super::{Epilogue, Matrix, Multiplier, Product};
use crate::Precision;

const VARIABLE: &str = "OARLOCK_CPU";

/// An instruction set that this processor has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Instructions(Set);

/// Each includes those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Set {
    Portable,
    Avx2,
    Avx512,
    Avx512Bf16,
}

impl Instructions {
    /// The best that there is, or what `OARLOCK_CPU` names.
    pub fn chosen() -> Result<Self, String> {
        static CHOSEN: LazyLock<Result<Instructions, String>> = LazyLock::new(|| {
            Instructions::named(&std::env::var_os(VARIABLE).unwrap_or_default().to_string_lossy())
        });
        CHOSEN.clone()
    }

    /// Whether a product is added without being rounded first, as on nearly all processors.
    pub fn has_fused_multiply_add(self) -> bool {
        self.0 != Set::Portable || PORTABLE_FUSES
    }

    /// Whether bf16 has instructions of its own, and is not emulated.
    pub fn has_bf16(self) -> bool {
        self.0 == Set::Avx512Bf16
    }

    pub(super) fn set(self) -> Set {
        self.0
    }

    pub(super) fn named(name: &str) -> Result<Self, String> {
        let wanted = match name {
            "" => return Ok(Self::available().last().unwrap_or(Self(Set::Portable))),
            "avx2" => Self(Set::Avx2),
            "avx512" => Self(Set::Avx512),
            _ => {
                return Err(format!(
                    "{VARIABLE} is {name:?}; set it to avx2 or avx512, or unset it"
                ));
            }
        };
        Self::available().find(|&it| it == wanted).ok_or_else(|| {
            format!("{VARIABLE} is {name}, which this processor does not have; unset it")
        })
    }

    pub(super) fn available() -> impl Iterator<Item = Self> {
        let all = [Set::Portable, Set::Avx2, Set::Avx512, Set::Avx512Bf16].map(Self);
        all.into_iter().take_while(|it| it.is_detected() && (!it.has_bf16() || it.keeps_the_bits()))
    }

    fn is_detected(self) -> bool {
        #[cfg(target_arch = "x86_64")]
        {
            use std::is_x86_feature_detected as has;
            match self.0 {
                Set::Portable => true,
                Set::Avx2 => has!("avx2") && has!("fma") && has!("bmi1"),
                Set::Avx512 => has!("avx512f") && has!("avx512vl") && has!("avx512bw"),
                Set::Avx512Bf16 => has!("avx512bf16"),
            }
        }
        #[cfg(not(target_arch = "x86_64"))]
        (self.0 == Set::Portable)
    }

    /// Makers of processors have rounded dot products in several ways, and one model on any cluster
    /// matters more than speed. So the instructions are used only if they round as their emulation.
    fn keeps_the_bits(self) -> bool {
        let value = |at: usize| (at * 7919 % 2003) as f32 / (1 + at * at % 97) as f32 - 20.0;
        let values = Vec::from_iter((0..1024).map(value));
        let [found, wanted] = [self, Self(Set::Avx512)].map(|instructions| {
            let (a, mut out) = (Matrix::new(&values, 32), vec![0.0; 1024]);
            let product = Product { a, b: a, kept: None, epilogue: Epilogue::default() };
            Multiplier::new(instructions, Precision::Bf16).multiply(product, &mut out);
            out
        });
        found == wanted
    }
}

/// Intel's server cores do two 512-bit multiply-adds a cycle, and Zen 4 one. Zen 5 does two, but
/// was measured to break even nearer to Zen 4. It decides only which kernel is faster, and so
/// changes no bit.
pub(super) fn has_two_wide_multipliers() -> bool {
    static IS_INTEL: LazyLock<bool> = LazyLock::new(|| {
        cfg_select! {
            target_arch = "x86_64" => std::arch::x86_64::__cpuid(0).ebx.to_le_bytes() == *b"Genu",
            _ => false,
        }
    });
    *IS_INTEL
}
