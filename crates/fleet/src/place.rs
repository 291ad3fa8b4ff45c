//! Where a model is computed, and how that becomes one of a host's GPUs.

use std::fmt;
use std::str::FromStr;

use oarlock_compute::{Choice, Device, Precision};

use crate::{Error, Result};

const SELECTED: &str = "FLAGS_selected_gpus";

/// Where a model's dense network is computed. Its tables stay in the hosts' memory.
///
/// It parses from `cpu`, `gpu` and `gpu:N`. A GPU needs the `gpu` feature.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Place {
    /// On this process's threads.
    #[default]
    Cpu,
    /// On the GPU that `FLAGS_selected_gpus` names. Without it, a host's processes take its GPUs
    /// in turn.
    Gpu,
    /// On this one of the GPUs that `CUDA_VISIBLE_DEVICES` leaves, counted from 0.
    GpuNumber(usize),
}

impl Place {
    #[doc(hidden)]
    pub const FORMS: &str = "cpu, gpu, or gpu:N for a GPU by its number";

    /// `rank` counts the processes of this role that come before this one on its host.
    pub(crate) fn open(self, rank: usize, precision: Precision) -> Result<Device> {
        let choice = match self {
            Self::Cpu => return Device::cpu(precision).map_err(Error::usage),
            Self::Gpu => {
                selected(&std::env::var_os(SELECTED).unwrap_or_default().to_string_lossy(), rank)?
            }
            Self::GpuNumber(number) => Choice::Number(number),
        };
        Device::gpu(choice, precision).map_err(|why| {
            Error::usage(format!("cannot compute on a GPU: {why}. The device `cpu` needs none"))
        })
    }
}

fn selected(list: &str, rank: usize) -> Result<Choice> {
    if list.trim().is_empty() {
        return Ok(Choice::Rank(rank));
    }
    let numbers: Vec<usize> = list
        .split(',')
        .map(|number| number.trim().parse())
        .collect::<Result<_, _>>()
        .map_err(|_| {
            Error::usage(format!("{SELECTED} is {list:?}; set it to a GPU's number, or unset it"))
        })?;
    Ok(Choice::Number(numbers[rank % numbers.len()]))
}

impl FromStr for Place {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let numbered = || Some(Self::GpuNumber(text.strip_prefix("gpu:")?.parse().ok()?));
        match text {
            "cpu" => Ok(Self::Cpu),
            "gpu" => Ok(Self::Gpu),
            _ => numbered().ok_or_else(|| {
                Error::usage(format!("{text:?} is no device; give {}", Self::FORMS))
            }),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.write_str("cpu"),
            Self::Gpu => f.write_str("gpu"),
            Self::GpuNumber(number) => write!(f, "gpu:{number}"),
        }
    }
}

#[test]
fn the_selected_gpus_are_taken_in_turn() {
    assert_eq!(selected("", 3).unwrap(), Choice::Rank(3));
    assert_eq!(selected("2", 3).unwrap(), Choice::Number(2));
    assert_eq!(selected("4, 6", 3).unwrap(), Choice::Number(6));
    assert!(selected("0,", 0).unwrap_err().to_string().contains(SELECTED));
}
