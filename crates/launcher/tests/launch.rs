//! What a launch gives its processes, and how it ends.

mod common;

use std::fs;

use common::{Ended, Launcher, read};
use oarlock_launcher::{Launch, Places, Program, StorePort};
use rustix::process::Signal;
use tempfile::TempDir;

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
fn an_error_that_every_process_repeats_is_shown_once() {
    let script = "trap '' TERM; await go; echo 'error: no such column' >&2; exit 2";
    let launcher = Launcher::start(script);
    launcher.await_ready();
    launcher.touch("go");
    let Ended { code, stderr, .. } = launcher.end();
    assert_eq!(code, Some(2));
    assert!(stderr.contains("ends:\n    error: no such column\n"), "{stderr}");
    assert!(!stderr.contains("also") && !stderr.contains("again"), "{stderr}");
}

#[test]
fn each_launch_has_its_own_run_id_and_a_token_unless_given_one() {
    let [first, second, given] = ["", "", "sesame"].map(|token| {
        let script = r#"printf %s "$OARLOCK_RUN_ID $OARLOCK_TOKEN" >"id.$me""#;
        let ended = Launcher::start_with(script, &[("OARLOCK_TOKEN", token)]).end();
        let identity = read(ended.dir.path(), "id.PSERVER");
        assert_eq!(identity, read(ended.dir.path(), "id.TRAINER1"));
        let (run_id, token) = identity.split_once(' ').unwrap();
        (run_id.parse::<std::num::NonZeroU64>().unwrap(), token.to_owned())
    });
    assert!(first.0 != second.0 && first.1 != second.1);
    assert_eq!((first.1.len(), given.1.as_str()), (64, "sesame"));
}

#[test]
fn no_signal_to_the_launcher_leaves_a_process() {
    let cases = [(Signal::INT, Some(130)), (Signal::TERM, Some(143)), (Signal::KILL, None)];
    for (signal, code) in cases {
        let launcher = Launcher::start("wait");
        launcher.await_ready();
        launcher.signal(signal);
        assert_eq!(launcher.end().code, code);
    }
}

#[test]
fn a_stalled_or_closed_stdout_costs_the_log_nothing() {
    let script = r#"
        await go
        [ $me != TRAINER0 ] || dd if=/dev/zero bs=1000 count=20000 2>/dev/null"#;
    for is_closed in [false, true] {
        let mut launcher = Launcher::start(script);
        // The test harness in the launcher's process prints first, and must not meet a closed pipe.
        launcher.await_ready();
        if is_closed {
            launcher.process.stdout = None;
        }
        launcher.touch("go");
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
    let program = |path| Program { path, args: vec![] };
    let good = Launch {
        servers: Places::Free(1),
        trainers: Places::Free(1),
        store: StorePort::Any,
        heter_stages: Vec::new(),
        gpu_stages: Vec::new(),
        gpus: Vec::new(),
        max_restart: 3,
        log_dir,
        status: None,
        metrics: None,
        program: program("true".into()),
    };
    for (launch, named) in [
        (Launch { servers: Places::Free(0), ..good.clone() }, "--server-num is 0"),
        (Launch { trainers: Places::Free(usize::MAX), ..good.clone() }, "--trainer-num"),
        (Launch { program: program("./absent".into()), ..good.clone() }, "./absent"),
        (Launch { program: program(file.clone().into()), ..good.clone() }, "plain"),
        (Launch { log_dir: file.join("log"), ..good }, "--log-dir"),
    ] {
        let error = launch.run().unwrap_err();
        assert!(error.exit_code() == 2 && error.to_string().contains(named), "{error}");
    }
}
