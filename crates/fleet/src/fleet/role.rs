use std::time::Duration;

use oarlock_rolemaker::{
    Environment, GeneralOptions, PeerExchange, Role, Roster, UserDefinedRole, environment, token,
};

use oarlock_launcher::FIRST_SERVERS_VARIABLE;
use oarlock_wire::MAX_SERVERS;

use super::signals;
use crate::{Error, Result};

/// Decides what a process is in its job. `docs/paddle.md` lists each maker's variables. Making one
/// contacts nobody.
#[derive(Clone)]
pub struct RoleMaker(Source);

#[derive(Clone)]
enum Source {
    Known(Box<Role>),
    Peers(PeerExchange, Environment),
}

impl RoleMaker {
    /// Reads the `PADDLE_*` variables of whichever set-up started this process: one of Paddle's
    /// launchers, pslib, paddle-operator or Kubeflow. With none, the process is stand-alone.
    pub fn from_env() -> Result<Self> {
        Self::from_vars(environment())
    }

    /// Like [`from_env`](Self::from_env), with these in place of the environment's role variables.
    pub fn from_vars(
        vars: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Result<Self> {
        let vars: Environment =
            vars.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        match Role::from_vars(&vars) {
            Err(oarlock_rolemaker::RoleError::NeedsPeers) => {
                Ok(Self(Source::Peers(PeerExchange::from_vars(&vars)?, vars)))
            }
            role => Ok(Self::known(role?)),
        }
    }

    /// Reads the environment only as Fleet's `PaddleCloudRoleMaker` does.
    pub fn cloud() -> Result<Self> {
        Ok(Self::known(Role::cloud(&environment())?))
    }

    /// Reads the environment as pslib's `GeneralRoleMaker` does.
    pub fn general(options: &GeneralOptions) -> Result<Self> {
        Ok(Self::known(Role::general(&environment(), options)?))
    }

    /// Takes the role as given, as Fleet's `UserDefinedRoleMaker` does.
    pub fn user_defined(role: &UserDefinedRole) -> Result<Self> {
        Ok(Self::known(Role::user_defined(role)?))
    }

    /// The whole job in this process, whatever the environment says.
    pub fn stand_alone() -> Self {
        Self::known(Role::stand_alone())
    }

    /// Meets the peers, if the role depends on them. The roster must live as long as the job.
    pub(super) fn resolve(self, timeout: Duration) -> Result<(Role, Option<Roster>)> {
        let (exchange, vars) = match self.0 {
            Source::Known(role) => return Ok((*role, None)),
            Source::Peers(exchange, vars) => (exchange, vars),
        };
        let roster = exchange.join_unless(signals::host_interrupts, token().as_deref(), timeout)?;
        Ok((roster.role(&vars)?, Some(roster)))
    }

    fn known(role: Role) -> Self {
        Self(Source::Known(Box::new(role)))
    }
}

/// As many as are listed, unless this process joins a job that has been resized.
pub(super) fn first_servers(role: &Role) -> Result<usize> {
    let given = std::env::var(FIRST_SERVERS_VARIABLE).ok().filter(|text| !text.is_empty());
    let Some(text) = given.filter(|_| role.is_distributed()) else {
        return Ok(role.server_endpoints().len().max(1));
    };
    text.trim().parse().ok().filter(|count| (1..=MAX_SERVERS as usize).contains(count)).ok_or_else(|| {
        Error::usage(format!(
            "{FIRST_SERVERS_VARIABLE} is {text:.40?}; give the number of servers that the running job began with"
        ))
    })
}

/// Leaves out the environment, which holds the token.
impl std::fmt::Debug for RoleMaker {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match &self.0 {
            Source::Known(role) => role.fmt(f),
            Source::Peers(exchange, _) => exchange.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use oarlock_rolemaker::Ports;

    use super::*;
    use crate::fleet::{FleetOptions, World, init};

    #[test]
    fn with_http_ip_port_trainer_0_hosts_the_store() {
        let port = Ports::claim(1).unwrap();
        let mut options = GeneralOptions::default();
        options.http_ip_port = Some(format!("127.0.0.1:{}", port.numbers[0]));
        options.run_timeout = Duration::from_secs(100);
        let gather = |id: &str| {
            let vars = [
                ("PADDLE_PSERVERS_IP_PORT_LIST", "127.0.0.1:1"),
                ("PADDLE_TRAINER_ENDPOINTS", "127.0.0.1:2,127.0.0.1:3"),
                ("TRAINING_ROLE", "TRAINER"),
                ("PADDLE_TRAINER_ID", id),
            ];
            let role = Role::general(&vars.map(|(k, v)| (k.into(), v.into())).into(), &options)?;
            let mut fleet = init(RoleMaker::known(role), FleetOptions::new("unused"))?;
            fleet.all_gather(fleet.index() as f64, World::Worker)
        };
        std::thread::scope(|scope| {
            for trainer in ["1", "0"].map(|id| scope.spawn(move || gather(id))) {
                assert_eq!(trainer.join().unwrap().unwrap(), [0.0, 1.0]);
            }
        });
    }
}
