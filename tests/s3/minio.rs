//! MinIO on loopback, and commands that know no other endpoint.

use std::net::TcpStream;
use std::process::Command;

use crate::support::{Done, OARLOCK, Running, Sandbox, await_that, free_port};

const USER: &str = "oarlock-test";
const SECRET: &str = "not-a-real-secret";

/// With the bucket `logs`. It ends when this is dropped.
pub struct Server {
    _process: Running,
    pub endpoint: String,
}

impl Server {
    pub fn start(sandbox: &Sandbox) -> Server {
        let minio = std::env::var("MINIO").unwrap_or("minio".into());
        let found = Command::new(&minio).arg("--version").output();
        found.expect("MinIO is missing; install conda-forge's minio-server, or set MINIO");
        let address = format!("127.0.0.1:{}", free_port());
        let mut command = sandbox.command(&minio, &format!("server --address {address} store"));
        command.env("HOME", sandbox.path("")).envs([
            ("MINIO_ROOT_USER", USER),
            ("MINIO_ROOT_PASSWORD", SECRET),
            ("MINIO_BROWSER", "off"),
            ("MINIO_UPDATE", "off"),
        ]);
        let server = Server {
            _process: Running::start(&mut command),
            endpoint: format!("http://{address}"),
        };
        await_that("MinIO to listen", || TcpStream::connect(&address).is_ok());
        await_that("MinIO to make a bucket", || server.put(sandbox, "", "-X PUT"));
        server
    }

    /// Through curl, so that the client under test has no part in it.
    pub fn ask(&self, sandbox: &Sandbox, key: &str, options: &str) -> Option<String> {
        let line = format!(
            "--silent --fail --max-time 30 --aws-sigv4 aws:amz:us-east-1:s3 --user {USER}:{SECRET} \
             -H x-amz-content-sha256:UNSIGNED-PAYLOAD {options} {}/logs{key}",
            self.endpoint
        );
        let output = sandbox.command("curl", &line).output().expect("curl is missing");
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into())
    }

    pub fn put(&self, sandbox: &Sandbox, key: &str, options: &str) -> bool {
        self.ask(sandbox, key, options).is_some()
    }

    pub fn keys(&self, sandbox: &Sandbox) -> Vec<String> {
        self.listed(sandbox, "?list-type=2")
    }

    /// The keys of the multipart uploads that are neither completed nor aborted.
    pub fn uploads(&self, sandbox: &Sandbox) -> Vec<String> {
        self.listed(sandbox, "?uploads=")
    }

    fn listed(&self, sandbox: &Sandbox, query: &str) -> Vec<String> {
        let answer = self.ask(sandbox, query, "").unwrap();
        let keys = answer.split("<Key>").skip(1);
        keys.map(|rest| rest.split_once('<').unwrap().0.to_owned()).collect()
    }
}

pub fn run(sandbox: &Sandbox, endpoint: &str, line: &str, changes: &[(&str, &str)]) -> Done {
    start(sandbox, endpoint, line, changes).wait()
}

pub fn start(sandbox: &Sandbox, endpoint: &str, line: &str, changes: &[(&str, &str)]) -> Running {
    Running::start(command(sandbox, endpoint, OARLOCK, line).envs(changes.iter().copied()))
}

/// Every run names its endpoint, so none can reach past loopback.
pub fn command(sandbox: &Sandbox, endpoint: &str, program: &str, line: &str) -> Command {
    let mut command = sandbox.command(program, line);
    command.envs([("AWS_ACCESS_KEY_ID", USER), ("AWS_SECRET_ACCESS_KEY", SECRET)]);
    command.env("AWS_ENDPOINT_URL", endpoint);
    command
}
