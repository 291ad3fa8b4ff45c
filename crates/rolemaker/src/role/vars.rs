//! Reads environment variables so that every mistake names its variable and the way out.

use std::ops::RangeInclusive;

use super::Environment;
use crate::endpoint;

/// A variable that is missing or wrong.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RoleError {
    /// A required variable is unset or empty.
    #[error("{variable} is not set; set it to {wanted}")]
    Missing { variable: &'static str, wanted: &'static str },
    /// A variable's value cannot be used.
    #[error("{variable} is {value:?}, but {problem}; set it to {wanted}")]
    Invalid { variable: &'static str, value: String, problem: String, wanted: &'static str },
    /// A variable describes a cluster, but there are no servers.
    #[error(
        "{variable} is {value:?}, but PADDLE_PSERVERS_IP_PORT_LIST is not set; list the servers \
         there as host:port,host:port, or unset {variable} to train in one process"
    )]
    NoServers { variable: &'static str, value: String },
    /// A process that finds its index in a list is not in that list.
    #[error(
        "POD_IP and PADDLE_PORT make this process {endpoint}, which is not in {variable} \
         ({value:?}); spell the host and port as the list does"
    )]
    NotListed { endpoint: String, variable: &'static str, value: String },
    /// The role is not in the variables, but comes from a peer exchange.
    #[error(
        "PADDLE_MASTER or PADDLE_NNODES is set without PADDLE_PSERVERS_IP_PORT_LIST, so this \
         process has no role until it meets its peers, as `oarlock train` does"
    )]
    NeedsPeers,
}

/// A variable's name, and the words that finish "set it to".
#[derive(Clone, Copy)]
pub(super) struct Variable {
    pub name: &'static str,
    pub wanted: &'static str,
}

impl Variable {
    pub fn missing(self) -> RoleError {
        RoleError::Missing { variable: self.name, wanted: self.wanted }
    }

    pub fn invalid(self, value: &str, problem: impl Into<String>) -> RoleError {
        let Variable { name: variable, wanted } = self;
        RoleError::Invalid { variable, value: value.to_owned(), problem: problem.into(), wanted }
    }
}

/// A whole environment.
#[derive(Clone, Copy)]
pub(super) struct Vars<'a>(pub &'a Environment);

impl<'a> Vars<'a> {
    /// Launchers set variables that do not apply to the empty string, so that counts as unset.
    pub fn optional(self, variable: Variable) -> Option<&'a str> {
        Some(self.raw(variable).trim()).filter(|value| !value.is_empty())
    }

    pub fn required(self, variable: Variable) -> Result<&'a str, RoleError> {
        self.optional(variable).ok_or(variable.missing())
    }

    pub fn number(
        self,
        variable: Variable,
        range: RangeInclusive<usize>,
    ) -> Result<usize, RoleError> {
        let number = self.required(variable)?.parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| {
            let (low, high) = range.into_inner();
            self.invalid(variable, format!("that is not a whole number from {low} to {high}"))
        })
    }

    pub fn optional_number(
        self,
        variable: Variable,
        range: RangeInclusive<usize>,
    ) -> Result<Option<usize>, RoleError> {
        self.optional(variable).map(|_| self.number(variable, range)).transpose()
    }

    pub fn endpoint(self, variable: Variable) -> Result<Option<String>, RoleError> {
        // Kubeflow's operator writes a pod's IPv6 address before the port without brackets.
        let parse = |text: &str| match text.rsplit_once(':') {
            Some((host, port)) if host.parse::<std::net::Ipv6Addr>().is_ok() => {
                endpoint::parse(&format!("[{host}]:{port}"))
            }
            _ => endpoint::parse(text),
        };
        let parsed = self.optional(variable).map(parse).transpose();
        parsed.map_err(|problem| self.invalid(variable, problem))
    }

    /// A comma-separated list of endpoints; empty if unset. Blank items are skipped.
    pub fn endpoints(self, variable: Variable) -> Result<Vec<String>, RoleError> {
        let items = self.raw(variable).split(',').map(str::trim).filter(|item| !item.is_empty());
        items
            .map(|item| endpoint::parse(item).map_err(|problem| self.invalid(variable, problem)))
            .collect()
    }

    /// Like [`Vars::endpoints`], for a list whose positions are indices.
    pub fn distinct_endpoints(self, variable: Variable) -> Result<Vec<String>, RoleError> {
        let endpoints = self.endpoints(variable)?;
        for (position, endpoint) in endpoints.iter().enumerate() {
            if endpoints[..position].iter().any(|earlier| earlier.eq_ignore_ascii_case(endpoint)) {
                return Err(self.invalid(variable, format!("{endpoint} is listed twice")));
            }
        }
        Ok(endpoints)
    }

    /// Like [`Vars::distinct_endpoints`], for a list that must have at least one.
    pub fn some_endpoints(self, variable: Variable) -> Result<Vec<String>, RoleError> {
        self.required(variable)?;
        let endpoints = Some(self.distinct_endpoints(variable)?).filter(|all| !all.is_empty());
        endpoints.ok_or_else(|| self.invalid(variable, "that lists nobody"))
    }

    /// Where `own` stands in the list that `variable` holds.
    pub fn position_in(self, variable: Variable, own: &str) -> Result<usize, RoleError> {
        let position = self.endpoints(variable)?.iter().position(|at| at.eq_ignore_ascii_case(own));
        position.ok_or_else(|| RoleError::NotListed {
            endpoint: own.to_owned(),
            variable: variable.name,
            value: self.raw(variable).to_owned(),
        })
    }

    pub fn invalid(self, variable: Variable, problem: impl Into<String>) -> RoleError {
        variable.invalid(self.raw(variable), problem)
    }

    fn raw(self, variable: Variable) -> &'a str {
        self.0.get(variable.name).map_or("", String::as_str)
    }
}
