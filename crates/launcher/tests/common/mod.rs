//! Real launches of shell scripts. Each launcher is a copy of this test binary, so that it can be
//! signalled and its output read.

#![allow(dead_code, reason = "each test binary uses a part")]

use std::io::Read;
use std::path::Path;
use std::process::{Child, Command, Stdio, exit};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use oarlock_launcher::{Heartbeat, Launch, Places, Program, StorePort};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

pub const BEAT_TIMEOUT: Duration = Duration::from_secs(4);

/// Starts a grandchild, which like the script itself keeps the FIFO `alive` open while it lives.
const PRELUDE: &str = r#"
    exec 3>alive
    me=$TRAINING_ROLE${PADDLE_TRAINER_ID:-}
    echo >>"lives.$me"
    life=$(grep -c '' "lives.$me")
    await() { until [ -e "$1" ]; do sleep 0.02; done; }
    report() { REPORT=$1 "$TEST_BINARY" --exact common::act_as_heart --ignored >/dev/null; }
    sleep 600 &
    touch "ready.$PADDLE_PORT"
"#;

/// A launcher of one server and two trainers, working in a folder of its own.
pub struct Launcher {
    pub process: Child,
    pub dir: TempDir,
    /// Ends when the last process that holds `alive` open has gone.
    survivors: thread::JoinHandle<()>,
    hold_alive: fs::File,
}

pub struct Ended {
    pub code: Option<i32>,
    pub stderr: String,
    pub dir: TempDir,
}

#[test]
#[ignore = "the launcher process of the other tests"]
fn act_as_launcher() {
    let Some(script) = env::var_os("LAUNCHED_SCRIPT") else { return };
    let args = vec!["-c".into(), script];
    let max_restart = env::var("MAX_RESTART").map_or(3, |text| text.parse().unwrap());
    let launch = Launch {
        servers: Places::Free(1),
        trainers: Places::Free(2),
        store: StorePort::Any,
        heter_stages: Vec::new(),
        gpu_stages: Vec::new(),
        gpus: Vec::new(),
        max_restart,
        log_dir: "log".into(),
        status: None,
        metrics: None,
        program: Program { path: "sh".into(), args },
    };
    let outcome = launch.run().inspect_err(|error| eprintln!("{error}"));
    exit(outcome.map_or_else(|error| error.exit_code().into(), |()| 0));
}

#[test]
#[ignore = "the `report` command of the other tests' scripts"]
fn act_as_heart() {
    let (Ok(report), Some(heartbeat)) = (env::var("REPORT"), Heartbeat::from_env()) else { return };
    match report.as_str() {
        "finished" => heartbeat.finished(),
        "forever" => loop {
            heartbeat.beat(BEAT_TIMEOUT, 0);
            fs::write("beating", "").unwrap();
            thread::sleep(Duration::from_millis(100));
        },
        progress => heartbeat.beat(BEAT_TIMEOUT, progress.parse().unwrap()),
    }
}

impl Launcher {
    pub fn start(script: &str) -> Launcher {
        Launcher::start_with(script, &[])
    }

    pub fn start_with(script: &str, variables: &[(&str, &str)]) -> Launcher {
        let dir = TempDir::new().unwrap();
        let alive = dir.path().join("alive");
        assert!(Command::new("mkfifo").arg(&alive).status().unwrap().success());
        let hold_alive = fs::File::options().read(true).write(true).open(&alive).unwrap();
        let mut reader = fs::File::open(alive).unwrap();
        let survivors = thread::spawn(move || drop(reader.read_to_end(&mut Vec::new())));
        let process = Command::new(env::current_exe().unwrap())
            .args(["--exact", "common::act_as_launcher", "--ignored", "--nocapture"])
            .env("LAUNCHED_SCRIPT", format!("{PRELUDE}{script}"))
            .envs([("PADDLE_TRAINER_ID", "7"), ("STAGE_ID", "7")])
            .env("TEST_BINARY", env::current_exe().unwrap())
            .envs(variables.iter().copied())
            .current_dir(&dir)
            .stdout(Stdio::piped())
            .stderr(fs::File::create(dir.path().join("stderr")).unwrap())
            .spawn()
            .unwrap();
        Launcher { process, dir, survivors, hold_alive }
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
    }

    pub fn touch(&self, name: &str) {
        fs::write(self.dir.path().join(name), "").unwrap();
    }

    pub fn await_file(&self, name: &str) {
        eventually(&format!("{name} appears"), || self.dir.path().join(name).exists());
    }

    pub fn await_ready(&self) {
        eventually("every process starts", || {
            let names = fs::read_dir(&self.dir).unwrap().map(|entry| entry.unwrap().file_name());
            names.filter(|name| name.to_string_lossy().starts_with("ready.")).count() == 3
        });
    }

    /// Waits for the launcher, and checks that it leaves nothing running.
    pub fn end(mut self) -> Ended {
        eventually("the launcher exits", || self.process.try_wait().unwrap().is_some());
        drop(self.hold_alive);
        eventually("no process is left", || self.survivors.is_finished());
        let code = self.process.wait().unwrap().code();
        Ended { code, stderr: read(self.dir.path(), "stderr"), dir: self.dir }
    }
}

pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(50), "timed out before {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

pub fn read(dir: &Path, name: &str) -> String {
    fs::read_to_string(dir.join(name)).unwrap()
}
