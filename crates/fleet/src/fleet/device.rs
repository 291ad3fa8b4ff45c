//! Which device a worker or heter worker computes on.

use oarlock_compute::{Device, Precision};

use super::Fleet;
use crate::{Place, Result};

impl Fleet {
    /// Changes [`FleetOptions::device`](super::FleetOptions::device) for the calls and steps that
    /// follow. The weights are on the servers, so nothing is lost.
    pub fn set_device(&mut self, place: Place) {
        self.options.device = place;
    }

    /// For scoring, which is in f32 so that it gives what the saved model will.
    pub(super) fn device(&self) -> Result<Device> {
        self.place().open(self.role.local_rank(), Precision::F32)
    }

    #[doc(hidden)]
    pub fn training_device(&self) -> Result<Device> {
        let has_layers = self.is_heter_worker() || !self.role.is_heter_job();
        let precision = if has_layers { self.options.precision } else { Precision::F32 };
        self.place().open(self.role.local_rank(), precision)
    }

    fn place(&self) -> Place {
        let is_gpu_stage = self.role.heter_device().is_some_and(|device| device.starts_with("gpu"));
        match self.options.device {
            Place::Cpu if is_gpu_stage => Place::Gpu,
            place => place,
        }
    }
}
