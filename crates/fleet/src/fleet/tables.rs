//! What the tables' options and the memory limit mean for a job's servers and its checkpoints.

use oarlock_graph::{Formula, Rule, TableOptions};
use oarlock_pserver::{MemoryLimit, Overflow};
use oarlock_storage::store;
use oarlock_table::{Init, Spec};

use super::{Distributed, FleetOptions, Settings, WhenFull, fingerprint};
use crate::{Error, Result};

impl FleetOptions {
    #[doc(hidden)]
    pub fn memory(&self) -> Option<MemoryLimit> {
        let overflow = match self.when_full {
            WhenFull::Disk => Overflow::Disk {
                folder: self.disk.clone().unwrap_or_else(|| {
                    if store::is_s3(&self.output) {
                        std::env::temp_dir()
                    } else {
                        self.output.join(".disk")
                    }
                }),
                // Several jobs may share the folder.
                prefix: format!("oarlock-{}", fingerprint(&store::absolute(&self.output).ok())),
            },
            WhenFull::Evict => Overflow::Evict,
            WhenFull::Stop => Overflow::Stop,
        };
        Some(MemoryLimit::new(self.memory_limit?, overflow))
    }
}

impl Distributed {
    /// Each table's name and layout, though not its starting values.
    pub fn table_specs(&self) -> impl Iterator<Item = (String, Spec)> {
        self.origin.main.tables().into_iter().map(|(name, dim)| {
            let (rule, policy) =
                (self.training.rule_of(&name), self.origin.main.policies.get(&name));
            (name, Spec::new(dim, rule, Init::zeros(), policy.cloned()))
        })
    }

    /// Geo trainers update whole rows by themselves, knowing nothing of other trainers' shows.
    pub fn check_geo(&self) -> Result<()> {
        for (name, policy) in &self.origin.main.policies {
            let rule = self.training.rule_of(name);
            let setting = match rule.formula {
                _ if policy.embedx_threshold.is_some() => "embedx_threshold",
                Formula::Pslib(_) => rule.name(),
                _ => continue,
            };
            return Err(Error::usage(format!(
                "table `{name}` has `{setting}`, which is not for geo; use sync or async"
            )));
        }
        Ok(())
    }
}

impl Settings {
    /// A table that has no options adds nothing, so that a checkpoint without any matches.
    pub(super) fn add_tables(&mut self, program: &Distributed) {
        for (name, spec) in program.table_specs() {
            let options = program.training.options_of(&name);
            let policy = program.origin.main.policies.get(&name);
            if options.optimizer.is_none() && policy.is_none() {
                continue;
            }
            let rules = spec.info(&name, true).rules.join(" and ");
            let storage = match policy {
                Some(TableOptions { half_precision: true, .. }) => "managed, in half precision",
                Some(_) => "managed",
                None => "plain",
            };
            self.fix(format!("table `{name}`"), format!("{storage}, with {rules}"));
            policy
                .iter()
                .for_each(|policy| self.note(format!("the options of table `{name}`"), policy));
            for (setting, value) in
                options.optimizer.iter().flat_map(|own| Rule::from(own.clone()).settings())
            {
                self.note(format!("tables.{name}.optimizer.{setting}"), value);
            }
        }
    }
}
