//! Restarts, heartbeats and the wait for a checkpoint, with real processes.

mod common;

use std::net::UdpSocket;
use std::thread::sleep;
use std::time::Duration;

use common::{BEAT_TIMEOUT, Ended, Launcher, eventually, read};
use rustix::process::Signal;

#[test]
fn a_killed_process_comes_back_in_the_same_place() {
    let launcher = Launcher::start(
        r#"
        echo "$me $PADDLE_PORT $OARLOCK_RUN_ID $OARLOCK_TOKEN" >>"place.$me"
        echo "life $life of $me" >&2
        case $life in 1) kill -9 $$ ;; 2) exit 143 ;; esac
        printf $$ >"pid.$me"; printf $PADDLE_PORT >"port.$me"; touch "back.$me"; await go"#,
    );
    ["PSERVER", "TRAINER0", "TRAINER1"]
        .iter()
        .for_each(|me| launcher.await_file(&format!("back.{me}")));
    let port: u16 = read(launcher.dir.path(), "port.PSERVER").parse().unwrap();
    assert!(UdpSocket::bind(("127.0.0.1", port)).is_err(), "the port is no longer reserved");
    launcher.touch("go");
    let Ended { code, stderr, dir } = launcher.end();
    assert_eq!(code, Some(0), "{stderr}");
    assert_eq!(stderr.matches("starting it again").count(), 6, "{stderr}");
    assert!(stderr.contains("life 3 of TRAINER0"), "{stderr}");

    let read = |name: &str| read(dir.path(), name);
    let pids: serde_json::Value = read("log/pids.json").parse().unwrap();
    for (me, log, pid) in [
        ("PSERVER", "log/serverlog.0", &pids["servers"][0]),
        ("TRAINER0", "log/workerlog.0", &pids["trainers"][0]),
    ] {
        let (places, log) = (read(&format!("place.{me}")), read(log));
        assert_eq!(places, places.split_inclusive('\n').next().unwrap().repeat(3));
        assert_eq!(pid.to_string(), read(&format!("pid.{me}")));
        let starts: Vec<_> = log.lines().map(|line| &line[..6]).collect();
        assert_eq!(starts, ["life 1", "launch", "life 2", "launch", "life 3"]);
    }
}

#[test]
fn restarts_run_out_and_name_the_flag() {
    for (max_restart, reason) in [("0", "--max-restart is 0"), ("2", "(--max-restart 2)")] {
        let script = "[ $me = PSERVER ] && kill -9 $$; wait";
        let Ended { code, stderr, dir } =
            Launcher::start_with(script, &[("MAX_RESTART", max_restart)]).end();
        assert!(code == Some(1) && stderr.contains(reason), "{stderr}");
        assert!(stderr.contains("server 0 was killed by SIGKILL"), "{stderr}");
        let restarts = read(dir.path(), "lives.PSERVER").lines().count() - 1;
        assert_eq!(restarts.to_string(), max_restart);
    }
}

#[test]
fn progress_renews_the_restarts() {
    let script = "if [ $me = TRAINER1 ] && [ $life -lt 5 ]; then report $life; kill -9 $$; fi";
    let ended = Launcher::start_with(script, &[("MAX_RESTART", "1")]).end();
    assert_eq!(ended.code, Some(0), "{}", ended.stderr);
}

#[test]
fn silent_and_stopped_processes_are_replaced() {
    let script = "case $me.$life in PSERVER.1) report 0; wait ;; TRAINER1.1) kill -STOP $$ ;; esac";
    let Ended { code, stderr, .. } = Launcher::start(script).end();
    assert_eq!(code, Some(0), "{stderr}");
    assert!(stderr.contains("server 0 is frozen") && stderr.contains("trainer 1 is frozen"));
}

#[test]
fn time_for_which_the_launcher_was_suspended_is_not_silence() {
    let script = "[ $me != PSERVER ] || { report 0; touch beaten; await go; }";
    let launcher = Launcher::start(script);
    launcher.await_file("beaten");
    sleep(Duration::from_millis(200));
    launcher.signal(Signal::STOP);
    sleep(2 * BEAT_TIMEOUT);
    launcher.signal(Signal::CONT);
    sleep(Duration::from_millis(200));
    launcher.touch("go");
    let Ended { code, stderr, .. } = launcher.end();
    assert_eq!((code, stderr.as_str()), (Some(0), ""));
}

#[test]
fn after_the_finish_deaths_and_stragglers_do_not_matter() {
    let script = "[ $me != PSERVER ] || { report finished; kill -9 $$; }; wait";
    let Ended { code, stderr, .. } = Launcher::start(script).end();
    assert_eq!((code, stderr.as_str()), (Some(0), ""));
}

#[test]
fn an_error_after_saying_finished_still_fails() {
    let ended = Launcher::start("[ $me != TRAINER1 ] || { report finished; exit 2; }").end();
    assert_eq!(ended.code, Some(2), "{}", ended.stderr);
}

#[test]
fn an_interrupt_waits_for_those_who_beat_until_it_is_repeated() {
    let script = r#"
        [ $me = PSERVER ] || wait
        trap '' TERM
        report forever &
        await beating; await go; touch saved; sleep 600"#;
    let launcher = Launcher::start(script);
    launcher.await_file("beating");
    launcher.signal(Signal::INT);
    eventually("the launcher says that it waits", || {
        read(launcher.dir.path(), "stderr").contains("a second Ctrl-C ends it now")
    });
    // Longer than a silent process gets.
    sleep(Duration::from_secs(7));
    launcher.touch("go");
    launcher.await_file("saved");
    launcher.signal(Signal::INT);
    let Ended { code, stderr, .. } = launcher.end();
    assert!(code == Some(130) && !stderr.contains("again"), "{stderr}");
}
