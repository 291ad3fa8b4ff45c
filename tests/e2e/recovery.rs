//! Real processes under real signals. `tests/simulation` and `scripts/chaos` try far more moments.

use rustix::process::Signal;

use crate::support::proxy::{BEHIND, Proxy};
use crate::support::{MODES, OARLOCK, Running, Sandbox, await_that, cluster, signal, with};

/// Long enough that the job is still running after several checkpoints.
const JOB: &str = "train.epochs=12 checkpoint.every_steps=25 strategy.k_steps=10";

fn sandbox() -> Sandbox {
    Sandbox::new(&[3000, 1000])
}

/// Kills a trainer, server 1, server 0 and then everything, and runs the job again to its end.
fn kill_each(sandbox: &Sandbox, settings: &str) {
    let launcher = sandbox.start_job((2, 2), settings);
    for victim in [3, 1, 0] {
        sandbox.await_new_checkpoint();
        let pid = sandbox.pids()[victim];
        signal(pid, Signal::KILL);
        await_that("a restart", || sandbox.pids()[victim] != pid);
    }
    sandbox.await_new_checkpoint();
    launcher.signal(Signal::KILL);
    launcher.wait().exits(137, "");
    await_that("the cluster to end", || !sandbox.pids().into_iter().any(crate::support::is_alive));
    let summary = sandbox.train((2, 2), settings).exits(0, "resuming from checkpoint").json();
    assert!(summary["examples"] == 48_000 && summary["restarts"].as_u64() >= Some(3), "{summary}");
    sandbox.assert_counts("out", 12);
}

#[test]
fn sync_ends_with_the_undisturbed_digest_whichever_process_is_killed() {
    let sandbox = sandbox();
    kill_each(&sandbox, JOB);
    assert_eq!(sandbox.digest("out"), sandbox.undisturbed_digest(JOB));
}

#[test]
fn async_counts_each_example_once_whichever_process_is_killed() {
    kill_each(&sandbox(), &format!("{JOB} strategy.mode=async"));
}

#[test]
fn geo_counts_each_example_once_whichever_process_is_killed() {
    kill_each(&sandbox(), &format!("{JOB} strategy.mode=geo"));
}

#[test]
fn a_job_stops_on_three_servers_and_goes_on_with_five_and_then_one() {
    let sandbox = sandbox();
    for (shape, how, code) in
        [((3, 2), Signal::INT, 130), ((5, 1), Signal::TERM, 143), ((0, 0), Signal::INT, 130)]
    {
        let job = sandbox.start_job(shape, JOB);
        sandbox.await_new_checkpoint();
        job.signal(how);
        job.wait().exits(code, "");
    }
    sandbox.train((1, 3), JOB).exits(0, "resuming");
    assert_eq!(sandbox.digest("out"), sandbox.undisturbed_digest(JOB));
}

#[test]
fn an_interrupt_writes_a_checkpoint_first() {
    for shape in [(0, 0), (2, 2)] {
        let sandbox = sandbox();
        let job = sandbox.start_job(shape, "train.epochs=100000");
        job.await_log("progress:");
        job.signal(Signal::INT);
        job.wait().exits(130, "");
        assert!(
            sandbox.inspect(&sandbox.checkpoints()[0])["tables"][0]["shows"].as_u64() > Some(0)
        );
    }
}

#[test]
fn the_launcher_replaces_frozen_processes() {
    let sandbox = sandbox();
    let launcher = sandbox.start_job((2, 2), &format!("{JOB} cluster.timeout_seconds=2"));
    for (victim, name) in [(3, "trainer 1"), (0, "server 0")] {
        sandbox.await_new_checkpoint();
        signal(sandbox.pids()[victim], Signal::STOP);
        launcher.await_log(&format!("{name} is frozen"));
    }
    launcher.wait().succeeds();
    assert_eq!(sandbox.digest("out"), sandbox.undisturbed_digest(JOB));
}

#[test]
fn lanes_follow_trainers_that_leave_freeze_wake_and_are_added_without_a_rollback() {
    let (sandbox, vars, settings) =
        (sandbox(), cluster(1, 3), format!("{JOB} cluster.timeout_seconds=3"));
    let [server, first, leaver, sleeper] =
        [0, 1, 2, 3].map(|member| sandbox.start_member(&vars[member], &settings));
    sandbox.await_new_checkpoint();
    leaver.signal(Signal::TERM);
    leaver.wait().exits(143, "");
    server.await_log("trainer 1 has left");
    sleeper.signal(Signal::STOP);
    server.await_log("lost trainer 2: it was silent");
    sandbox.await_new_checkpoint();
    sleeper.signal(Signal::CONT);
    let added = sandbox.start_member(
        &with(&with(&vars[1], "PADDLE_TRAINERS_NUM", "4"), "PADDLE_TRAINER_ID", "3"),
        &settings,
    );
    server.await_log("trainer 3 has joined");
    [server, sleeper, added].into_iter().for_each(|process| drop(process.wait().succeeds()));
    assert!(!first.wait().succeeds().stderr.contains("resuming"));
    assert_eq!(sandbox.digest("out"), sandbox.undisturbed_digest(JOB));
}

#[test]
fn a_terminated_server_with_none_to_take_its_shards_checkpoints_and_is_waited_for() {
    let (sandbox, vars) = (sandbox(), cluster(1, 1));
    let mut members: Vec<Running> =
        vars.iter().map(|vars| sandbox.start_member(vars, JOB)).collect();
    for server in [0, 0] {
        sandbox.await_new_checkpoint();
        members[server].signal(Signal::TERM);
        members.remove(server).wait().exits(143, "run the job again");
        members.insert(server, sandbox.start_member(&vars[server], JOB));
    }
    members.into_iter().for_each(|process| drop(process.wait().succeeds()));
    assert_eq!(sandbox.json("out/summary.json")["rollbacks"], 2);
    assert_eq!(sandbox.digest("out"), sandbox.undisturbed_digest(JOB));
}

#[test]
fn connections_of_every_kind_break_and_nothing_goes_back() {
    for mode in MODES {
        let (sandbox, vars, proxy) = (sandbox(), cluster(3, 2), Proxy::default());
        vars[..3].iter().for_each(|server| proxy.listen(server["PADDLE_PORT"].parse().unwrap()));
        let settings = format!("{JOB} strategy.mode={mode}");
        let bound = format!("{settings} cluster.bind={BEHIND}");
        let members = Vec::from_iter(vars.iter().map(|vars| sandbox.start_member(vars, &bound)));
        sandbox.await_new_checkpoint();
        let mut breaks = 0;
        await_that("the job's end", || {
            breaks += usize::from(proxy.break_oldest());
            breaks > 200 || sandbox.path("out/summary.json").exists()
        });
        members.into_iter().for_each(|process| drop(process.wait().succeeds()));
        let summary = sandbox.json("out/summary.json");
        // The job has 8 links, and began with a connection from each process to the barrier.
        assert!(
            breaks > 13 && summary["rollbacks"] == 0 && summary["restarts"] == 0,
            "{breaks}: {summary}"
        );
        sandbox.assert_counts("out", 12);
        if mode == "sync" {
            assert_eq!(sandbox.digest("out"), sandbox.undisturbed_digest(&settings));
        }
    }
}

#[test]
fn a_trainer_whose_read_never_returns_is_named_and_loses_its_lanes() {
    let (sandbox, vars) = (sandbox(), cluster(2, 2));
    for file in ["job.toml", "part-0", "part-1", "test"] {
        sandbox.write(&format!("copy/{file}"), sandbox.read(file));
    }
    let flags = format!("--set cluster.timeout_seconds=3 --set {}", JOB.replace(' ', " --set "));
    let start = |(vars, job)| {
        Running::start(sandbox.command(OARLOCK, &format!("train {job} {flags}")).envs(vars))
    };
    let members = Vec::from_iter(
        vars.iter().zip(["job.toml", "job.toml", "job.toml", "copy/job.toml"]).map(start),
    );
    sandbox.await_new_checkpoint();
    // Opening a pipe that nobody writes to blocks.
    Running::start(&mut sandbox.command("mkfifo", "pipe")).wait().succeeds();
    std::fs::rename(sandbox.path("pipe"), sandbox.path("copy/part-0")).unwrap();
    members[0].await_log("trainer 1 makes no progress: it has been reading");
    members.into_iter().for_each(|process| drop(process.wait().succeeds()));
    assert_eq!(sandbox.json("out/summary.json")["rollbacks"], 0);
    assert_eq!(sandbox.digest("out"), sandbox.undisturbed_digest(JOB));
}
