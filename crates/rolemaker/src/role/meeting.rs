//! Where a job's processes meet for their collectives, and on what terms.

use std::path::PathBuf;
use std::time::Duration;

use super::RoleKind;
use super::vars::{RoleError, Variable, Vars};

const JOB_ID: Variable = Variable { name: "SYS_JOB_ID", wanted: "a name for the job" };
const WITH_GLOO: Variable = Variable { name: "PADDLE_WITH_GLOO", wanted: "0, 1 or 2" };
const STORE_KIND: Variable = Variable {
    name: "PADDLE_GLOO_RENDEZVOUS",
    wanted: "3 for the HTTP store, or 2 with a shared folder in PADDLE_GLOO_FS_PATH",
};
pub(super) const ENDPOINT: Variable = Variable {
    name: "PADDLE_GLOO_HTTP_ENDPOINT",
    wanted: "a host:port on server 0's machine, or unset it",
};
const FOLDER: Variable =
    Variable { name: "PADDLE_GLOO_FS_PATH", wanted: "a folder that every process sees" };
pub(super) const REAL_BARRIER: Variable =
    Variable { name: "PADDLE_IS_BARRIER_ALL_ROLE", wanted: "1, or 0 for a mock barrier" };

const NO_HDFS: &str = "the HDFS store is not supported";

/// What collectives run over.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Store {
    /// A KV server at `endpoint`, inside the first process of kind `host`.
    Http { endpoint: String, host: RoleKind },
    /// A folder that every process sees.
    Folder(PathBuf),
}

#[derive(Clone, Debug)]
pub(super) struct Meeting {
    /// An unusable store is an error only for whoever needs the store.
    pub store: Result<Store, RoleError>,
    pub job_id: String,
    pub has_real_barrier: bool,
    pub init_timeout: Option<Duration>,
    pub run_timeout: Option<Duration>,
}

impl Meeting {
    pub fn new(store: Result<Store, RoleError>) -> Meeting {
        Meeting {
            store,
            job_id: String::new(),
            has_real_barrier: true,
            init_timeout: None,
            run_timeout: None,
        }
    }

    pub fn read(vars: Vars, first_server: &str) -> Result<Meeting, RoleError> {
        Ok(Meeting {
            job_id: vars.optional(JOB_ID).unwrap_or_default().to_owned(),
            has_real_barrier: vars.optional_number(REAL_BARRIER, 0..=1)? != Some(0),
            ..Meeting::new(gloo_store(vars, first_server))
        })
    }
}

impl Store {
    pub(super) fn on_server(endpoint: &str) -> Store {
        Store::Http { endpoint: endpoint.to_owned(), host: RoleKind::Server }
    }

    pub(super) fn folder(path: PathBuf, source: Variable) -> Result<Store, RoleError> {
        let text = path.to_string_lossy();
        if ["hdfs:", "afs:"].iter().any(|scheme| text.starts_with(scheme)) {
            return Err(source.invalid(&text, NO_HDFS));
        }
        Ok(Store::Folder(path))
    }
}

fn gloo_store(vars: Vars, first_server: &str) -> Result<Store, RoleError> {
    // With gloo off, the legacy launcher gives each machine a different HTTP endpoint.
    if vars.optional_number(WITH_GLOO, 0..=2)? == Some(0) {
        return Ok(Store::on_server(first_server));
    }
    match vars.optional(STORE_KIND) {
        None | Some("3") => {
            Ok(Store::on_server(vars.endpoint(ENDPOINT)?.as_deref().unwrap_or(first_server)))
        }
        Some("2") => Store::folder(vars.required(FOLDER)?.into(), FOLDER),
        Some("1") => Err(vars.invalid(STORE_KIND, NO_HDFS)),
        Some(_) => Err(vars.invalid(STORE_KIND, "there is no such store")),
    }
}
