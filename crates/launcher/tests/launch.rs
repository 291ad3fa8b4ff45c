//! Real launches of shell scripts. Each launcher is a copy of this test binary, so that it can be
//! signalled and its output read.

use std::io::Read;
use std::path::Path;
use std::process::{Child, Command, Stdio, exit};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use oarlock_launcher::Launch;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

/// Starts a grandchild, which like the script itself keeps the FIFO `alive` open while it lives.
const PRELUDE: &str = r#"
    exec 3>alive
    me=$TRAINING_ROLE${PADDLE_TRAINER_ID:-}
    sleep 600 &
    touch "ready.$PADDLE_PORT"
"#;

/// A launcher of one server and two trainers, working in a folder of its own.
struct Launcher {
    process: Child,
    dir: TempDir,
    /// Ends when the last process that holds `alive` open has gone.
    survivors: thread::JoinHandle<()>,
    hold_alive: fs::File,
}

struct Ended {
    code: Option<i32>,
    stderr: String,
    dir: TempDir,
}

#[test]
#[ignore = "the launcher process of the other tests"]
fn act_as_launcher() {
    let Some(script) = env::var_os("LAUNCHED_SCRIPT") else { return };
    let args = vec!["-c".into(), script];
    let launch =
        Launch { servers: 1, trainers: 2, log_dir: "log".into(), program: "sh".into(), args };
    let outcome = launch.run().inspect_err(|error| eprintln!("{error}"));
    exit(outcome.map_or_else(|error| error.exit_code().into(), |()| 0));
}

impl Launcher {
    fn start(script: &str) -> Launcher {
        let dir = TempDir::new().unwrap();
        let alive = dir.path().join("alive");
        assert!(Command::new("mkfifo").arg(&alive).status().unwrap().success());
        let hold_alive = fs::File::options().read(true).write(true).open(&alive).unwrap();
        let mut reader = fs::File::open(alive).unwrap();
        let survivors = thread::spawn(move || drop(reader.read_to_end(&mut Vec::new())));
        let process = Command::new(env::current_exe().unwrap())
            .args(["--exact", "act_as_launcher", "--ignored", "--nocapture"])
            .env("LAUNCHED_SCRIPT", format!("{PRELUDE}{script}"))
            .envs([("PADDLE_TRAINER_ID", "7"), ("STAGE_ID", "7")])
            .current_dir(&dir)
            .stdout(Stdio::piped())
            .stderr(fs::File::create(dir.path().join("stderr")).unwrap())
            .spawn()
            .unwrap();
        Launcher { process, dir, survivors, hold_alive }
    }

    fn await_ready(&self) {
        eventually("every process starts", || {
            let names = fs::read_dir(&self.dir).unwrap().map(|entry| entry.unwrap().file_name());
            names.filter(|name| name.to_string_lossy().starts_with("ready.")).count() == 3
        });
    }

    /// Waits for the launcher, and checks that it leaves nothing running.
    fn end(mut self) -> Ended {
        eventually("the launcher exits", || self.process.try_wait().unwrap().is_some());
        drop(self.hold_alive);
        eventually("no process is left", || self.survivors.is_finished());
        let code = self.process.wait().unwrap().code();
        Ended { code, stderr: read(self.dir.path(), "stderr"), dir: self.dir }
    }
}

fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(50), "timed out before {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

fn read(dir: &Path, name: &str) -> String {
    fs::read_to_string(dir.join(name)).unwrap()
}

#[test]
fn success_leaves_logs_and_pids_and_relays_trainer_0() {
    let mut launcher = Launcher::start(r#"echo "out $me"; echo "err $me" >&2; echo $$ >"pid.$me""#);
    let mut stdout = launcher.process.stdout.take().unwrap();
    let ended = launcher.end();
    assert_eq!((ended.code, ended.stderr.as_str()), (Some(0), "err TRAINER0\n"));
    let stdout = std::io::read_to_string(&mut stdout).unwrap();
    assert!(stdout.ends_with("out TRAINER0\n") && stdout.matches("out ").count() == 1, "{stdout}");

    let read = |name: &str| read(ended.dir.path(), name);
    assert_eq!(read("log/serverlog.0"), "out PSERVER\nerr PSERVER\n");
    assert_eq!(read("log/workerlog.1"), "out TRAINER1\nerr TRAINER1\n");
    assert_eq!(read("log/workerlog.0").matches("TRAINER0").count(), 2);
    let pid = |me| read(&format!("pid.{me}")).trim().parse::<u32>().unwrap();
    assert_eq!(
        read("log/pids.json").parse::<serde_json::Value>().unwrap(),
        serde_json::json!({"servers": [pid("PSERVER")], "trainers": [pid("TRAINER0"), pid("TRAINER1")]})
    );
}

#[test]
fn each_process_is_told_its_place_and_nothing_stale() {
    let script = r#"
        set -eux
        own=$POD_IP:$PADDLE_PORT
        test "$PADDLE_TRAINERS_NUM $PADDLE_WITH_GLOO $PADDLE_GLOO_RENDEZVOUS ${STAGE_ID:-}" = "2 1 3 "
        test "$PADDLE_GLOO_HTTP_ENDPOINT" != "$own"
        case $me in
            PSERVER) test "$own" = "$PADDLE_PSERVERS_IP_PORT_LIST" ;;
            TRAINER0) test "$own" = "${PADDLE_TRAINER_ENDPOINTS%,*}" ;;
            TRAINER1) test "$own" = "${PADDLE_TRAINER_ENDPOINTS#*,}" ;;
            *) false ;;
        esac"#;
    let ended = Launcher::start(script).end();
    assert_eq!(ended.code, Some(0), "{}", ended.stderr);
}

#[test]
fn a_failure_is_shown_and_stops_even_those_who_ignore_sigterm() {
    let script = r#"
        trap '' TERM
        if [ $me = TRAINER1 ]; then seq 100; echo "bad row 7" >&2; exit 3; fi
        sleep 600"#;
    let Ended { code, stderr, .. } = Launcher::start(script).end();
    assert_eq!(code, Some(3));
    assert!(stderr.starts_with("trainer 1 exited with status 3; its log, log/workerlog.1"));
    assert!(stderr.ends_with("    100\n    bad row 7\n") && !stderr.contains("50"), "{stderr}");
}

#[test]
fn a_killed_process_is_named_with_its_signal() {
    let Ended { code, stderr, .. } = Launcher::start("[ $me = PSERVER ] && kill -9 $$; wait").end();
    assert_eq!(code, Some(1));
    assert!(stderr.starts_with("server 0 was killed by SIGKILL"), "{stderr}");
}

#[test]
fn no_signal_to_the_launcher_leaves_a_process() {
    let cases = [(Signal::INT, Some(130)), (Signal::TERM, Some(143)), (Signal::KILL, None)];
    for (signal, code) in cases {
        let launcher = Launcher::start("wait");
        launcher.await_ready();
        kill_process(Pid::from_child(&launcher.process), signal).unwrap();
        assert_eq!(launcher.end().code, code);
    }
}

#[test]
fn a_stalled_or_closed_stdout_costs_the_log_nothing() {
    let script = r#"
        until [ -e go ]; do sleep 0.01; done
        [ $me != TRAINER0 ] || dd if=/dev/zero bs=1000 count=20000 2>/dev/null"#;
    for is_closed in [false, true] {
        let mut launcher = Launcher::start(script);
        // The test harness in the launcher's process prints first, and must not meet a closed pipe.
        launcher.await_ready();
        if is_closed {
            launcher.process.stdout = None;
        }
        fs::write(launcher.dir.path().join("go"), "").unwrap();
        let ended = launcher.end();
        assert_eq!(ended.code, Some(0));
        assert_eq!(read(ended.dir.path(), "log/workerlog.0").len(), 20_000_000);
        assert!(is_closed || ended.stderr.contains("workerlog.0 has all of it"));
    }
}

#[test]
fn mistakes_in_use_are_named_and_exit_2() {
    let dir = TempDir::new().unwrap();
    let file = dir.path().join("plain");
    fs::write(&file, "").unwrap();
    let log_dir = dir.path().join("log");
    let good = Launch { servers: 1, trainers: 1, log_dir, program: "true".into(), args: vec![] };
    for (launch, named) in [
        (Launch { servers: 0, ..good.clone() }, "--server-num is 0"),
        (Launch { trainers: usize::MAX, ..good.clone() }, "--trainer-num"),
        (Launch { program: "./absent".into(), ..good.clone() }, "./absent"),
        (Launch { program: file.clone().into(), ..good.clone() }, "plain"),
        (Launch { log_dir: file.join("log"), ..good }, "--log-dir"),
    ] {
        let error = launch.run().unwrap_err();
        assert!(error.exit_code() == 2 && error.to_string().contains(named), "{error}");
    }
}
