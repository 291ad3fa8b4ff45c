//! Whole jobs from the variables of pslib, paddle-operator and Kubeflow.

use rustix::process::Signal;

use crate::support::{
    OARLOCK, Running, Sandbox, Vars, await_that, cluster, free_port, is_alive, with,
};

const LONG: &str = "train.epochs=40 checkpoint.every_steps=20";

fn vars(pairs: &[(&str, &str)]) -> Vars {
    pairs.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect()
}

fn endpoints(count: usize) -> String {
    Vec::from_iter((0..count).map(|_| format!("127.0.0.1:{}", free_port()))).join(",")
}

/// Two servers and then two trainers, none of which is told a count, host or port.
fn pslib() -> Vec<Vars> {
    let (servers, trainers) = (endpoints(2), endpoints(2));
    let member = |role, id_variable, id| {
        vars(&[
            ("PADDLE_PSERVERS_IP_PORT_LIST", &servers),
            ("PADDLE_TRAINER_ENDPOINTS", &trainers),
            ("TRAINING_ROLE", role),
            (id_variable, id),
        ])
    };
    let servers = ["0", "1"].map(|id| member("PSERVER", "PADDLE_PSERVER_ID", id));
    [servers, ["0", "1"].map(|id| member("TRAINER", "PADDLE_TRAINER_ID", id))].concat()
}

/// Two masters and then two workers.
fn kubeflow() -> Vec<Vars> {
    let master = endpoints(1);
    let pod = |count| {
        vars(&[
            ("PADDLE_MASTER", &master),
            ("PADDLE_JOB_ID", "clicks"),
            ("PADDLE_NNODES", "4"),
            (count, "1"),
        ])
    };
    ["PADDLE_SERVER_NUM", "PADDLE_TRAINER_NUM"].map(|count| [pod(count), pod(count)]).concat()
}

#[track_caller]
fn run_all(sandbox: &Sandbox, members: &[Vars], settings: &str) {
    let running: Vec<_> = members.iter().map(|vars| sandbox.start_member(vars, settings)).collect();
    running.into_iter().for_each(|process| drop(process.wait().succeeds()));
}

/// A pod's processes all end before it is started again.
fn await_end_of_launch(sandbox: &Sandbox, log_dir: &str) {
    let pids = sandbox.read(&format!("{log_dir}/pids.json"));
    for pid in pids.split(|c: char| !c.is_ascii_digit()).flat_map(str::parse) {
        await_that("a pod to end", || !is_alive(pid));
    }
}

#[test]
fn a_pslib_job_runs_twice_over_one_file_store() {
    let sandbox = Sandbox::new(&[200]);
    let store = vars(&[("PADDLE_GLOO_RENDEZVOUS", "2"), ("PADDLE_GLOO_FS_PATH", "store")]);
    let members: Vec<Vars> =
        pslib().into_iter().map(|own| own.into_iter().chain(store.clone()).collect()).collect();
    let digest = sandbox.undisturbed_digest("");
    for output in ["first", "second"] {
        run_all(&sandbox, &members, &format!("output={output}"));
        assert_eq!(sandbox.digest(output), digest);
    }
    assert!(sandbox.path("store/all").is_dir());
    let alone = sandbox.start_member(&members[0], "cluster.recovery_timeout_seconds=1");
    alone.wait().exits(1, "waiting for trainer 0, trainer 1, server 1");
    let hdfs = with(&members[2], "PADDLE_GLOO_RENDEZVOUS", "1");
    sandbox.start_member(&hdfs, "").wait().exits(2, "HDFS|PADDLE_GLOO_FS_PATH");
}

#[test]
fn without_the_barrier_a_job_runs_though_a_trainer_never_comes() {
    let (sandbox, members) = (Sandbox::new(&[200]), pslib());
    let digest = sandbox.undisturbed_digest("");
    let [first, second, _, trainer] = members.try_into().unwrap();
    let mock = with(&trainer, "PADDLE_IS_BARRIER_ALL_ROLE", "0");
    run_all(&sandbox, &[first.clone(), second.clone(), mock], "output=mock");
    let hasty = with(&first, "FLAGS_LAUNCH_BARRIER", "0");
    run_all(&sandbox, &[hasty, second, trainer], "output=hasty");
    assert_eq!([sandbox.digest("mock"), sandbox.digest("hasty")], [digest.clone(), digest]);
}

#[test]
fn tuning_variables_are_honoured_or_reported() {
    let sandbox = Sandbox::new(&[50]);
    sandbox.write("job.toml", sandbox.read("job.toml").replace("threads = 1\n", ""));
    let tuned =
        vars(&[("CPU_NUM", "3"), ("FLAGS_rpc_deadline", "1"), ("FLAGS_communicator_x", "")]);
    let log = sandbox.start_member(&tuned, "").wait().succeeds().stderr;
    for variable in ["FLAGS_rpc_deadline", "FLAGS_communicator_x"] {
        assert_eq!(log.matches(&format!("{variable} has no effect")).count(), 1, "{log}");
    }
    assert!(sandbox.read("out/job.toml").contains("threads = 3"));
    run_all(&sandbox, &[tuned], "output=explicit train.threads=2");
    assert!(sandbox.read("explicit/job.toml").contains("threads = 2"));
    for variable in ["CPU_NUM", "FLAGS_LAUNCH_BARRIER"] {
        sandbox.start_member(&vars(&[(variable, "many")]), "").wait().exits(2, variable);
    }
}

#[test]
fn operator_pods_run_a_heter_job_under_the_launch_command() {
    let (sandbox, mut pods, heter) = (Sandbox::new(&[200]), cluster(2, 1), endpoints(1));
    pods[1].insert("PADDLE_TRAINER_ID".into(), "1".into());
    pods.push(with(&pods[2], "TRAINING_ROLE", "HETER"));
    let start = |pod: &Vars| {
        let mut command = sandbox.command(OARLOCK, "launch job.toml");
        command.envs(pod).env("PADDLE_TRAINING_ROLE", &pod["TRAINING_ROLE"]);
        Running::start(command.env("POD_IP", "localhost").env("PADDLE_HETER_ENDPOINTS", &heter))
    };
    let running: Vec<_> = pods.iter().map(start).collect();
    running.into_iter().for_each(|process| drop(process.wait().succeeds()));
    assert_eq!(sandbox.digest("out"), sandbox.undisturbed_digest(""));
}

#[test]
fn kubeflow_pods_find_their_roles_and_each_may_be_restarted() {
    for command in ["train", "launch"] {
        let (sandbox, pods) = (Sandbox::new(&[500]), kubeflow());
        let start = |pod: usize| {
            let settings = LONG.replace(' ', " --set ");
            let mut command =
                sandbox.command(OARLOCK, &format!("{command} job.toml --set {settings}"));
            command.envs(&pods[pod]).env("PADDLE_LOG_DIR", format!("log-{pod}"));
            Running::start(command.env("OARLOCK_TOKEN", "sesame"))
        };
        let mut running: Vec<_> = (0..4).map(start).collect();
        for pod in [0, 3, 1] {
            sandbox.await_new_checkpoint();
            let old = running.remove(pod);
            old.signal(Signal::KILL);
            old.wait().exits(137, "");
            await_end_of_launch(&sandbox, &format!("log-{pod}"));
            running.insert(pod, start(pod));
        }
        running.into_iter().for_each(|process| drop(process.wait().succeeds()));
        assert_eq!(sandbox.digest("out"), sandbox.undisturbed_digest(LONG));
    }
}

#[test]
fn a_pod_whose_peers_never_come_says_so() {
    let (sandbox, pods) = (Sandbox::new(&[10]), kubeflow());
    let lonely = sandbox.start_member(&pods[0], "cluster.recovery_timeout_seconds=0.5");
    lonely.wait().exits(1, "waiting for 3 of 4 nodes");
    Running::start(sandbox.command(OARLOCK, "role").envs(&pods[0])).wait().exits(2, "its peers");
}
