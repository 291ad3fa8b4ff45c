use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde_json::Value;

use crate::support::{OARLOCK, Running, Sandbox, await_that};

pub struct Server {
    pub process: Running,
    pub address: String,
}

impl Server {
    /// An empty token is none.
    pub fn start(sandbox: &Sandbox, model: &str, token: &str) -> Self {
        let line = format!("serve {model} --listen 127.0.0.1:0");
        Self::of(sandbox.command(OARLOCK, &line).env("OARLOCK_TOKEN", token))
    }

    pub fn of(command: &mut std::process::Command) -> Self {
        let process = Running::start(command);
        let address =
            || Some(process.stderr().split_once("listening on ")?.1.split_once('\n')?.0.to_owned());
        await_that("the server to listen", || address().is_some());
        Self { address: address().unwrap(), process }
    }

    /// Sends a request's head, where `line` is the method and the path.
    pub fn begin(&self, line: &str, headers: &str, len: usize) -> TcpStream {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let head = format!(
            "{line} HTTP/1.1\r\nHost: test\r\nConnection: close\r\nContent-Length: {len}\r\n{headers}\r\n"
        );
        stream.write_all(head.as_bytes()).unwrap();
        stream
    }

    pub fn call(&self, line: &str, headers: &str, body: &str) -> (u16, Value) {
        finish(self.begin(line, headers, body.len()), body)
    }

    #[track_caller]
    pub fn predict(&self, request: &Value) -> Value {
        let (status, answer) = self.call("POST /predict", "", &request.to_string());
        assert_eq!(status, 200, "{answer}");
        answer
    }

    pub fn await_version(&self, name: &str) {
        await_that(name, || self.call("GET /readyz", "", "").1["model_version"] == name);
    }
}

pub fn finish(mut stream: TcpStream, body: &str) -> (u16, Value) {
    let mut answer = String::new();
    stream.write_all(body.as_bytes()).and_then(|()| stream.read_to_string(&mut answer)).unwrap();
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    (head[9..12].parse().unwrap(), serde_json::from_str(body).unwrap())
}

/// Each row's values of these outputs, side by side as `predict` prints them.
pub fn by_row(outputs: &[&Value]) -> Vec<Vec<f32>> {
    let values = |value: &Value| value.as_array().cloned().unwrap_or(vec![value.clone()]);
    let row = |at: usize| {
        let numbers = outputs.iter().flat_map(|output| values(&output[at]));
        numbers.map(|number| number.to_string().parse().unwrap()).collect()
    };
    (0..outputs[0].as_array().unwrap().len()).map(row).collect()
}
