//! The plans that run in place of one whose ops work along the batch: one for each number of rows.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use super::Plan;
use super::backend::Gpu;
use crate::{ComputeError, Scope};

/// Training has a full batch and a few short ones.
const KEPT: usize = 16;

#[derive(Default)]
pub(crate) struct Sizing {
    pub gpu: Option<Arc<dyn Gpu>>,
    /// With their rows, the newest last.
    plans: Mutex<VecDeque<(usize, Arc<Plan>)>>,
}

impl Sizing {
    pub fn plan(&self, general: &Plan, rows: usize) -> Result<Arc<Plan>, ComputeError> {
        let mut plans = self.plans.lock().unwrap_or_else(PoisonError::into_inner);
        let kept = plans.iter().position(|&(own, _)| own == rows).and_then(|at| plans.remove(at));
        let plan = match kept {
            Some((_, plan)) => plan,
            None => Arc::new(self.make(general, rows)?),
        };
        if plans.len() == KEPT {
            plans.pop_front();
        }
        plans.push_back((rows, plan.clone()));
        Ok(plan)
    }

    fn make(&self, general: &Plan, rows: usize) -> Result<Plan, ComputeError> {
        let parameters = general.parameters.iter().map(|(name, at)| (name.clone(), at.len()));
        let scope = Scope {
            tables: general.tables.iter().map(|table| (table.name.clone(), table.dim)).collect(),
            parameters: parameters.collect(),
            states: general.states.clone(),
        };
        let mut plan = Plan::verified(general.program.for_rows(rows)?, scope)?;
        // Only their places count, and those are the same.
        plan.fetched = general.fetched.clone();
        plan.precision = general.precision;
        plan.placed = self.gpu.as_ref().map(|gpu| gpu.place(&plan, plan.precision)).transpose()?;
        Ok(plan)
    }
}
