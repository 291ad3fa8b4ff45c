//! Standbys that take over, and jobs that change their size while they run.

use rustix::process::Signal;
use serde_json::Value;

use crate::support::{MODES, Running, Sandbox, await_that, cluster, free_port, signal, with};

const EPOCHS: u64 = 40;
const JOB: &str = "train.epochs=40 checkpoint.every_steps=200 strategy.k_steps=10";

/// A job with no end in reach, so that no test races with its end.
struct Launched {
    sandbox: Sandbox,
    launcher: Running,
    status: String,
}

impl Launched {
    fn new(flags: &str, settings: &str) -> Self {
        Self::in_sandbox(sandbox(), flags, settings)
    }

    fn in_sandbox(sandbox: Sandbox, flags: &str, settings: &str) -> Self {
        let status = format!("127.0.0.1:{}", free_port());
        let settings = format!("{JOB} {settings} train.epochs=100000").replace(' ', " --set ");
        let launcher =
            sandbox.start(&format!("launch {flags} --status {status} job.toml --set {settings}"));
        sandbox.await_new_checkpoint();
        Self { sandbox, launcher, status }
    }

    fn await_status(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let status = std::cell::RefCell::new(Value::Null);
        await_that(what, || {
            let shown = self.sandbox.run(&format!("status {} --json", self.status)).stdout;
            *status.borrow_mut() = serde_json::from_str(&shown).unwrap_or_default();
            holds(&status.borrow())
        });
        status.into_inner()
    }

    fn await_holders(&self, holders: &[u64]) -> Value {
        self.await_status("the shards to settle", |status| {
            let placement = &status["placement"];
            placement["is_settled"] == true && placement["holders"] == Value::from(holders)
        })
    }

    /// Stops it, and has one process finish the epochs that it has begun, and one more. Gives how
    /// many those are, and the summary.
    fn finish_alone(self, settings: &str) -> (Sandbox, u64, Value) {
        let status = self.await_status("training", |status| status["phase"] == "training");
        assert_eq!(status["summary"]["rollbacks"], 0);
        self.launcher.signal(Signal::INT);
        self.launcher.wait().exits(130, "");
        let newest = self.sandbox.checkpoints().pop().unwrap();
        let state = self.sandbox.json(&format!("{newest}/manifest.json"));
        let cursors = state["content"]["attachment"]["position"]["cursors"].as_array().unwrap();
        let epochs = 2 + cursors.iter().map(|it| it["epoch"].as_u64().unwrap()).max().unwrap();
        let settings = format!("{JOB} {settings} train.epochs={epochs}");
        let summary = self.sandbox.train((0, 0), &settings).json();
        assert_eq!(summary["rollbacks"], 0);
        if summary["mode"] == "sync" {
            assert_eq!(self.sandbox.digest("out"), self.sandbox.undisturbed_digest(&settings));
        }
        (self.sandbox, epochs, summary)
    }

    /// Likewise, and every example of [`sandbox`] has counted once in each epoch.
    fn finish(self, settings: &str) {
        let (sandbox, epochs, summary) = self.finish_alone(settings);
        assert_eq!(summary["examples"], 4000 * epochs);
        sandbox.assert_counts("out", epochs);
    }
}

fn sandbox() -> Sandbox {
    Sandbox::new(&[3000, 1000])
}

#[test]
fn any_server_may_die_and_then_another() {
    for (mode, [first, second]) in MODES.into_iter().zip([[0, 1], [1, 0], [2, 1]]) {
        let settings = format!("cluster.replicas=2 strategy.mode={mode}");
        let job = Launched::new("--server-num 3 --trainer-num 2 --max-restart 0", &settings);
        let (pids, mut left) = (job.sandbox.pids(), vec![0, 1, 2]);
        for victim in [first, second] {
            let status = job.await_holders(&left);
            assert_eq!(status["placement"]["shards_with_one_holder"], 0);
            signal(pids[victim as usize], Signal::KILL);
            left.retain(|&server| server != victim);
        }
        let status = job.await_holders(&left);
        assert_eq!(status["placement"]["coordinator"], left[0]);
        job.sandbox.await_new_checkpoint();
        job.finish(&settings);
    }
}

#[test]
fn the_launcher_gives_up_once_a_shard_has_no_holder() {
    let settings = "cluster.replicas=2 cluster.timeout_seconds=2";
    let job = Launched::new("--server-num 3 --trainer-num 1 --max-restart 0", settings);
    job.await_holders(&[0, 1, 2]);
    job.sandbox.pids()[1..3].iter().for_each(|&pid| signal(pid, Signal::KILL));
    job.launcher.wait().exits(1, "was killed by SIGKILL");
}

#[test]
fn a_server_that_comes_back_is_given_shards_again_and_two_deaths_go_back() {
    let job = Launched::new("--server-num 3 --trainer-num 1", "cluster.replicas=2");
    let generation = |status: &Value| status["placement"]["generation"].as_u64();
    let before = generation(&job.await_holders(&[0, 1, 2]));
    signal(job.sandbox.pids()[0], Signal::KILL);
    job.await_status("a failover", |status| generation(status) > before);
    assert_eq!(job.await_holders(&[0, 1, 2])["summary"]["rollbacks"], 0);

    let pids = job.sandbox.pids();
    [Signal::STOP, Signal::KILL]
        .into_iter()
        .for_each(|how| pids[1..3].iter().for_each(|&it| signal(it, how)));
    job.await_status("a rollback", |status| status["summary"]["rollbacks"] == 1);
    job.sandbox.await_new_checkpoint();
}

#[test]
fn a_frozen_coordinator_is_replaced_and_changes_nothing_when_it_wakes() {
    let (sandbox, vars) = (sandbox(), cluster(3, 2));
    let settings = format!("{JOB} cluster.replicas=2 cluster.timeout_seconds=3");
    let members = Vec::from_iter(vars.iter().map(|vars| sandbox.start_member(vars, &settings)));
    sandbox.await_new_checkpoint();
    members[0].signal(Signal::STOP);
    members[1].await_log("going on without server 0");
    members[0].signal(Signal::CONT);
    members[0].await_log("server 1 coordinates this job");
    members.into_iter().for_each(|process| drop(process.wait().succeeds()));
    assert_eq!(sandbox.json("out/summary.json")["rollbacks"], 0);
    assert_eq!(sandbox.digest("out"), sandbox.undisturbed_digest(JOB));
}

#[test]
fn a_job_grows_and_shrinks_while_it_trains() {
    for settings in
        ["strategy.mode=sync", "strategy.mode=async cluster.replicas=2", "strategy.mode=geo"]
    {
        let job = Launched::new("--server-num 2 --trainer-num 2", settings);
        for (servers, trainers) in [(4, 3), (3, 1), (1, 2)] {
            job.sandbox
                .run(&format!("resize --server-num {servers} --trainer-num {trainers}"))
                .succeeds();
            assert_eq!(job.sandbox.pids().len() as u64, servers + trainers);
            job.await_holders(&Vec::from_iter(0..servers));
            job.sandbox.await_new_checkpoint();
        }
        job.finish(settings);
    }
}

#[test]
fn rows_on_disk_and_keys_that_await_admission_move_too() {
    let settings =
        "cluster.replicas=2 table.admit_after=3 table.memory_limit=48MiB model.embedding_dim=256";
    let (sandbox, rows) = (sandbox(), 0..20_000_u64);
    let row = |at: u64| {
        format!("1 {} 2 0.5 1 1 {} 1 {} 1 {}\n", at % 2, at / 3, 50_000 + at / 4, 90_000 + at)
    };
    sandbox.write("part-1", rows.map(row).collect::<String>());
    // The first checkpoint is early in the second epoch, before the last slot's keys are admitted.
    let settings = format!("train.batch_size=64 checkpoint.every_steps=100 {settings}");
    let flags = "--server-num 3 --trainer-num 1 --max-restart 0";
    let job = Launched::in_sandbox(sandbox, flags, &settings);
    job.sandbox.run("resize --server-num 2").succeeds();
    job.await_holders(&[0, 1]);
    signal(job.sandbox.pids()[1], Signal::KILL);
    job.await_holders(&[0]);
    let (_, epochs, summary) = job.finish_alone(&settings);
    assert!(summary["mode"] == "sync" && summary["examples"] == 23_000 * epochs, "{summary}");
}

#[test]
fn a_resize_that_cannot_be_made_is_refused_and_changes_nothing() {
    let sandbox = sandbox();
    sandbox.run("resize --server-num 2").exits(2, "no `oarlock launch` is running");
    sandbox.run("resize").exits(2, "give --server-num");
    sandbox.run("resize --trainer-num 0").exits(2, "must be from 1 to");

    let row = |at: u64| format!("1 {} 2 0.5 1 1 {at} 1 1 1 2\n", at % 2);
    sandbox.write("part-1", (1000..41_000).map(row).collect::<String>());
    let settings =
        "train.epochs=100000 model.embedding_dim=256 table.memory_limit=56MiB table.when_full=stop";
    let launcher = sandbox.start_job((3, 1), settings);
    launcher.await_log("epoch 2");
    let pids = sandbox.pids();
    sandbox.run("resize --server-num 1").exits(2, "a server would hold about|leaves it room for");
    assert_eq!(sandbox.pids(), pids);
}

#[test]
fn a_server_joins_by_its_variables_and_sigterm_drains_any() {
    let (sandbox, vars) = (sandbox(), cluster(3, 1));
    let list = &vars[0]["PADDLE_PSERVERS_IP_PORT_LIST"];
    let first_two =
        |vars| with(vars, "PADDLE_PSERVERS_IP_PORT_LIST", list.rsplit_once(',').unwrap().0);
    let settings = format!("{JOB} train.epochs={}", 2 * EPOCHS);
    let [first, second, trainer] =
        [0, 1, 3].map(|at| sandbox.start_member(&first_two(&vars[at]), &settings));
    sandbox.await_new_checkpoint();
    sandbox.start_member(&vars[2], &settings).wait().exits(2, "OARLOCK_FIRST_SERVERS=2");
    let third = sandbox.start_member(&with(&vars[2], "OARLOCK_FIRST_SERVERS", "2"), &settings);
    trainer.await_log("the shards are now on servers 0, 1, 2");
    first.signal(Signal::TERM);
    first.wait().exits(143, "the job goes on");
    [second, third, trainer].into_iter().for_each(|process| drop(process.wait().succeeds()));
    assert_eq!(sandbox.json("out/summary.json")["rollbacks"], 0);
    sandbox.assert_counts("out", 2 * EPOCHS);
    assert_eq!(sandbox.digest("out"), sandbox.undisturbed_digest(&settings));
    // Its parts follow the moves, and prediction must find every row in them.
    assert_eq!(sandbox.json("out/model/manifest.json")["format_version"], 3);
    let predictions =
        |output| sandbox.run(&format!("predict {output}/model test")).succeeds().stdout;
    assert_eq!(predictions("out"), predictions("undisturbed"));
}
