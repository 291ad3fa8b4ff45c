//! What `fleet.init` is told, read from the role makers and from `oarlock._trace.options`.

use std::path::PathBuf;
use std::time::Duration;

use oarlock::fleet::{
    FleetOptions, GeneralOptions, Precision, RoleMaker, TlsFiles, UserDefinedRole,
};
use pyo3::prelude::*;

use crate::errors::{misuse, raise};

#[pyclass(frozen, module = "oarlock._native")]
pub struct Role(pub RoleMaker);

#[pymethods]
impl Role {
    #[staticmethod]
    fn from_env() -> PyResult<Self> {
        RoleMaker::from_env().map(Self).map_err(raise)
    }

    #[staticmethod]
    fn stand_alone() -> Self {
        Self(RoleMaker::stand_alone())
    }

    #[staticmethod]
    fn general(
        http_ip_port: Option<String>,
        path: Option<PathBuf>,
        init_timeout_seconds: f64,
        run_timeout_seconds: f64,
    ) -> PyResult<Self> {
        let mut options = GeneralOptions::default();
        (options.http_ip_port, options.path) = (http_ip_port, path);
        options.init_timeout = seconds("init_timeout_seconds", init_timeout_seconds)?;
        options.run_timeout = seconds("run_timeout_seconds", run_timeout_seconds)?;
        RoleMaker::general(&options).map(Self).map_err(raise)
    }

    #[staticmethod]
    fn user_defined(
        is_server: bool,
        index: usize,
        servers: Vec<String>,
        workers: Vec<String>,
        worker_num: usize,
    ) -> PyResult<Self> {
        let mut role =
            if is_server { UserDefinedRole::server(index) } else { UserDefinedRole::worker(index) };
        (role.server_endpoints, role.worker_endpoints) = (servers, workers);
        role.worker_num = worker_num;
        RoleMaker::user_defined(&role).map(Self).map_err(raise)
    }
}

/// `None` keeps the default.
#[derive(FromPyObject)]
pub struct Options {
    resume: bool,
    threads: Option<usize>,
    server_threads: Option<usize>,
    checkpoint_every_seconds: Option<f64>,
    checkpoint_every_steps: Option<u64>,
    keep_checkpoints: Option<usize>,
    timeout_seconds: Option<f64>,
    recovery_timeout_seconds: Option<f64>,
    bind: Option<String>,
    tls: Option<Tls>,
    half_precision: bool,
    precision: String,
    memory_limit: Option<u64>,
    disk: Option<PathBuf>,
    replicas: Option<usize>,
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Tls {
    authority: PathBuf,
    certificate: PathBuf,
    key: PathBuf,
}

impl Options {
    pub fn with_output(self, output: PathBuf) -> PyResult<FleetOptions> {
        let mut options = FleetOptions::new(output);
        options.fresh = !self.resume;
        options.keep_in_step = true;
        (options.threads, options.server_threads) = (self.threads, self.server_threads);
        options.checkpoint_every_steps = self.checkpoint_every_steps;
        options.keep_checkpoints = self.keep_checkpoints.unwrap_or(options.keep_checkpoints);
        options.replicas = self.replicas.unwrap_or(options.replicas);
        options.half_precision = self.half_precision;
        options.precision = match self.precision.as_str() {
            "f32" => Precision::F32,
            "bf16" => Precision::Bf16,
            other => return Err(misuse(format!("`precision` is {other:?}; give f32 or bf16"))),
        };
        (options.memory_limit, options.disk) = (self.memory_limit, self.disk);
        options.tls = self.tls.map(|tls| TlsFiles::new(tls.authority, tls.certificate, tls.key));
        let address = |text: String| {
            text.parse().map_err(|_| misuse(format!("`bind` is `{text}`; give an IP address")))
        };
        options.bind = self.bind.map(address).transpose()?;
        for (name, given, time) in [
            (
                "checkpoint_every_seconds",
                self.checkpoint_every_seconds,
                &mut options.checkpoint_every,
            ),
            ("timeout_seconds", self.timeout_seconds, &mut options.timeout),
            (
                "recovery_timeout_seconds",
                self.recovery_timeout_seconds,
                &mut options.recovery_timeout,
            ),
        ] {
            *time = given.map_or(Ok(*time), |given| seconds(name, given))?;
        }
        Ok(options)
    }
}

fn seconds(name: &str, value: f64) -> PyResult<Duration> {
    Duration::try_from_secs_f64(value)
        .map_err(|_| misuse(format!("`{name}` is {value}; give a number of seconds above 0")))
}
