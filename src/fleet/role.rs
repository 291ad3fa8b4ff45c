use std::collections::BTreeMap;

use oarlock_rolemaker::Role;

use crate::Result;

/// Decides what a process is in its job. `docs/cluster.md` lists the variables.
#[derive(Debug, Clone)]
pub struct RoleMaker(pub(super) Role);

impl RoleMaker {
    /// Reads the `PADDLE_*` variables, as Paddle's cloud role maker does. With none, the process is
    /// stand-alone.
    pub fn from_env() -> Result<Self> {
        Ok(Self(Role::from_env()?))
    }

    /// Like [`from_env`](Self::from_env), with these in place of the environment's variables.
    pub fn from_vars(
        vars: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Result<Self> {
        let vars: BTreeMap<String, String> =
            vars.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        Ok(Self(Role::from_vars(&vars)?))
    }

    /// The whole job in this process, whatever the environment says.
    pub fn stand_alone() -> Self {
        Self(Role::stand_alone())
    }
}
