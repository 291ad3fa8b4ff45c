use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, test_kill_process};
use serde_json::Value;

const DEADLINE: Duration = Duration::from_secs(120);

/// Killed when dropped.
pub struct Running {
    child: Child,
    stdout: File,
    stderr: File,
}

#[derive(Debug)]
pub struct Done {
    /// As a shell gives it.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| tempfile::tempfile().unwrap());
        command
            .stdin(Stdio::null())
            .stdout(stdout.try_clone().unwrap())
            .stderr(stderr.try_clone().unwrap());
        Self { child: command.spawn().unwrap(), stdout, stderr }
    }

    pub fn signal(&self, which: Signal) {
        signal(self.child.id(), which);
    }

    pub fn stderr(&self) -> String {
        contents(&self.stderr)
    }

    #[track_caller]
    pub fn await_log(&self, text: &str) {
        await_that(text, || self.stderr().contains(text));
    }

    #[track_caller]
    pub fn wait(mut self) -> Done {
        await_that("a process to end", || self.child.try_wait().unwrap().is_some());
        let status = self.child.wait().unwrap();
        let code = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap();
        let done = Done { code, stdout: contents(&self.stdout), stderr: self.stderr() };
        assert!(!done.stderr.contains("panicked"), "{}", done.stderr);
        done
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
        if std::thread::panicking() {
            eprintln!("--- a process's log:\n{}", self.stderr());
        }
    }
}

impl Done {
    #[track_caller]
    pub fn succeeds(self) -> Self {
        self.exits(0, "")
    }

    /// With this code, and every `|`-separated part of `words` on standard error.
    #[track_caller]
    pub fn exits(self, code: i32, words: &str) -> Self {
        let has_words = words.split('|').all(|part| self.stderr.contains(part));
        assert!(
            self.code == code && has_words,
            "wanted {code} and {words:?}, got {}:\n{}",
            self.code,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.succeeds().stdout).unwrap()
    }
}

#[track_caller]
pub fn await_that(what: &str, mut is_so: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_so() {
        assert!(start.elapsed() < DEADLINE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(3));
    }
}

pub fn signal(pid: u32, which: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), which).unwrap();
}

/// An orphan that nobody has reaped yet is not.
pub fn is_alive(pid: u32) -> bool {
    let is_zombie = std::fs::read_to_string(format!("/proc/{pid}/stat"))
        .is_ok_and(|stat| stat.contains(") Z "));
    test_kill_process(Pid::from_raw(pid as i32).unwrap()).is_ok() && !is_zombie
}

fn contents(file: &File) -> String {
    let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
    file.read_exact_at(&mut bytes, 0).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}
