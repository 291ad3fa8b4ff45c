//! Oarlock against the real Paddle 2.6.2. Run by name, with a `python3` that has Paddle first on
//! PATH: `cargo test --test paddle`.
//!
//! Paddle's servers listen on every interface, so each test has a network of its own, made by
//! `unshare`, that holds only loopback.

#[allow(dead_code, unused_imports)]
#[path = "../e2e/support/mod.rs"]
mod support;
mod tables;

use support::{Done, OARLOCK, Running, Sandbox};

const PRELUDE: &str = r#"
    ip link set lo up
    python3 -c 'import importlib.metadata as m; assert m.version("paddlepaddle") == "2.6.2"'
    paddle="python3 -m paddle.distributed.launch"
    shim=$REPOSITORY/scripts/run_oarlock.py
"#;

/// Runs a shell script in new namespaces. Whatever it leaves running dies with it.
fn isolated(sandbox: &Sandbox, script: &str) -> Done {
    let namespaces = "--map-root-user --net --mount --uts --pid --fork --kill-child sh -euc";
    let repository = env!("CARGO_MANIFEST_DIR");
    let mut command = sandbox.command("unshare", namespaces);
    command
        .arg(format!("{PRELUDE}{script}"))
        .env("HOME", sandbox.path(""))
        .env("REPOSITORY", repository)
        .env("REAL_OARLOCK", OARLOCK)
        .env("OARLOCK", format!("{repository}/tests/paddle/record_exit.py"));
    Running::start(&mut command).wait().succeeds()
}

/// The script's job gives the digest of `oarlock launch`, and all its processes exit 0.
fn trains(processes: usize, script: &str) {
    let sandbox = Sandbox::new(&[300, 200]);
    let wait = format!("\nuntil [ $(wc -l <exits) -ge {processes} ]; do sleep 0.1; done");
    isolated(&sandbox, &format!("touch exits\n{script}{wait}"));
    assert_eq!(sandbox.read("exits"), "0\n".repeat(processes));
    sandbox.train((2, 2), "output=own").succeeds();
    assert_eq!(sandbox.digest("out"), sandbox.digest("own"));
}

#[test]
fn the_current_launcher_runs_a_job_from_counts() {
    trains(4, "$paddle --server_num 2 --trainer_num 2 $shim train job.toml");
}

#[test]
fn the_current_launcher_runs_the_binary_itself_from_lists() {
    let lists = "--servers 127.0.0.1:7001,127.0.0.1:7002 --trainers 127.0.0.1:7003";
    trains(0, &format!("$paddle {lists} $REAL_OARLOCK train job.toml"));
}

#[test]
fn the_legacy_launcher_runs_a_job() {
    trains(5, "$paddle --server_num 3 --worker_num 2 $shim train job.toml");
}

#[test]
fn the_legacy_launcher_runs_a_heter_job() {
    let heter = "--heter_worker_num '2;1' --heter_devices 'cpu;cpu'";
    trains(7, &format!("$paddle --server_num 2 --worker_num 2 {heter} $shim train job.toml"));
}

#[test]
fn paddles_launcher_and_ours_exchange_peers_whichever_hosts() {
    let nodes = "--master 127.0.0.1:7000 --nnodes 2 --server_num 1 --trainer_num 1";
    let theirs = format!("$paddle {nodes} --log_dir theirs $shim train job.toml");
    let ours = format!("$REAL_OARLOCK launch {nodes} $OARLOCK train job.toml");
    let await_store = "until ss -Hltn sport 7000 | grep -q .; do sleep 0.1; done";
    for (first, second) in [(&theirs, &ours), (&ours, &theirs)] {
        trains(4, &format!("{first} &\n{await_store}\n{second}\nwait $!"));
    }
}

#[test]
fn paddles_clients_use_both_dialects() {
    let script = "
        $REAL_OARLOCK kv-server --listen 127.0.0.1:7000 --dialect prefix &
        $REAL_OARLOCK kv-server --listen 127.0.0.1:7001 --dialect scoped &
        client=\"python3 $REPOSITORY/tests/paddle/kv_clients.py\"
        $client prefix 7000
        $client gloo 7001 0 >first &
        $client gloo 7001 1
        wait $!";
    let sandbox = Sandbox::empty();
    let printed = isolated(&sandbox, script).stdout;
    assert!(printed.contains("listed {'/job/a': 'é', '/job/b': '2'}"), "{printed}");
    assert!(printed.contains("sum [3.0]") && sandbox.read("first").contains("sum [3.0]"));
}

/// `pod NAME PROGRAM...` starts a pod of a Kubeflow job with one master and one worker.
const KUBEFLOW: &str = r#"
    echo '127.0.0.1 localhost' >hosts
    mount --bind hosts /etc/hosts
    export PADDLE_JOB_ID=clicks PADDLE_NNODES=2
    pod() { exec unshare --uts sh -c 'hostname clicks-$0 && exec "$@"' "$@"; }
"#;

#[test]
fn kubeflow_pods_wait_for_a_name_that_resolves_late() {
    let script = "
        job=\"$OARLOCK train job.toml\"
        PADDLE_TRAINER_NUM=1 PADDLE_MASTER=master-service:7000 pod worker-0 $job &
        PADDLE_SERVER_NUM=1 PADDLE_MASTER=127.0.0.2:7000 pod master-0 $job 2>master.log &
        until ss -Hltn sport 7000 | grep -q .; do sleep 0.1; done
        echo '127.0.0.2 master-service' >>hosts
        until grep -q 'own name, clicks-master-0:' master.log; do sleep 0.1; done
        echo '127.0.0.2 clicks-master-0' >>hosts
        wait";
    trains(2, &format!("{KUBEFLOW}{script}"));
}

#[test]
fn a_kubeflow_master_may_come_back_at_another_address() {
    let script = r#"
        job="$REAL_OARLOCK train job.toml --set train.epochs=100 --set checkpoint.every_steps=20"
        master_at() { PADDLE_SERVER_NUM=1 PADDLE_MASTER=$1:7000 pod master-0 $job & }
        echo '127.0.0.2 clicks-master-0' >hosts
        master_at 127.0.0.2
        master=$!
        until ss -Hltn sport 7000 | grep -q .; do sleep 0.1; done
        PADDLE_TRAINER_NUM=1 PADDLE_MASTER=clicks-master-0:7000 pod worker-0 $job &
        worker=$!
        until ls out/checkpoints 2>/dev/null | grep -q step; do sleep 0.01; done
        # The name moves first: on loopback, the worker could take over the old address.
        echo '127.0.0.3 clicks-master-0' >hosts
        kill -s KILL $master
        wait $master || true
        master_at 127.0.0.3
        wait $!
        wait $worker"#;
    let sandbox = Sandbox::new(&[500]);
    let log = isolated(&sandbox, &format!("{KUBEFLOW}{script}")).stderr;
    assert!(log.contains("lost server 0"), "{log}");
    assert_eq!(sandbox.digest("out"), sandbox.undisturbed_digest("train.epochs=100"));
}
