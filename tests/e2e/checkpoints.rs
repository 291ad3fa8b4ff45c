use std::fs;

use rustix::process::Signal;

use crate::support::{OARLOCK, Running, Sandbox, cluster};

#[test]
fn raising_epochs_one_run_at_a_time_gives_the_digest_of_one_run() {
    let sandbox = Sandbox::new(&[500]);
    for epochs in 1..=5 {
        assert_eq!(
            sandbox.train((epochs % 3, 2), &format!("train.epochs={epochs}")).json()["examples"],
            500 * epochs
        );
    }
    assert_eq!(sandbox.digest("out"), sandbox.undisturbed_digest("train.epochs=5"));
    assert_eq!(
        sandbox.inspect(sandbox.checkpoints().last().unwrap())["digest"],
        sandbox.digest("out")
    );
}

#[test]
fn a_finished_job_is_repeated_refused_or_set_aside_but_never_overwritten() {
    let sandbox = Sandbox::new(&[200]);
    let (first, digest) = (sandbox.train((0, 0), "train.epochs=2").json(), sandbox.digest("out"));
    assert_eq!(
        sandbox.train((2, 1), "train.epochs=2").exits(0, "nothing is trained").json(),
        first
    );
    let refused = [
        "seed=2",
        "train.batch_size=8",
        "model.hidden=[9]",
        "strategy.mode=async",
        "optimizer.dense.learning_rate=0.1",
        "train.lanes=2",
        "train.epochs=1",
    ];
    for setting in refused {
        let key = setting.split('=').next().unwrap();
        sandbox
            .train((0, 0), &format!("train.epochs=2 {setting}"))
            .exits(2, &format!("{key}|--fresh"));
    }
    sandbox.train((1, 1), "train.epochs=3 data.train=test").exits(2, "data files|--fresh");
    assert_eq!((sandbox.json("out/summary.json"), sandbox.digest("out")), (first, digest.clone()));

    sandbox
        .train((0, 0), "train.epochs=3 train.lanes=2 optimizer.dense.learning_rate=0.1")
        .succeeds();
    sandbox.assert_counts("out", 3);
    let continued = sandbox.digest("out");
    sandbox
        .run("launch --server-num 2 --trainer-num 2 job.toml --fresh --set train.epochs=2")
        .succeeds();
    assert_eq!((sandbox.digest("out"), sandbox.digest("out/earlier/1")), (digest, continued));
}

#[test]
fn checkpoints_are_incremental_and_every_kept_one_is_whole() {
    let sandbox = Sandbox::new(&[]);
    sandbox.write(
        "part-0",
        (0..4000).map(|row| format!("1 {} 2 0 0 1 {row} 0 0\n", row % 2)).collect::<String>(),
    );
    for epochs in 1..=2 {
        sandbox
            .train(
                (2, 1),
                &format!("checkpoint.every_steps=3 checkpoint.keep=3 train.epochs={epochs}"),
            )
            .succeeds();
        let checkpoints = sandbox.checkpoints();
        assert!((3..=10).contains(&checkpoints.len()), "{checkpoints:?}");
        checkpoints.iter().for_each(|checkpoint| drop(sandbox.inspect(checkpoint)));
        assert!(checkpoints.iter().any(|name| {
            sandbox.json(&format!("{name}/manifest.json"))["content"]["parent"].is_string()
        }));
        assert_eq!(sandbox.inspect(checkpoints.last().unwrap()), sandbox.inspect("out/model"));
    }
}

#[test]
fn a_damaged_checkpoint_is_named_and_the_one_before_is_used() {
    let flip = |mut bytes: Vec<u8>| {
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
        Some(bytes)
    };
    type Damage = fn(Vec<u8>) -> Option<Vec<u8>>;
    let damages: [(&str, Damage); 5] = [
        ("part-0001.bin", flip),
        ("manifest.json", flip),
        ("part-0000.bin", |bytes| Some(bytes[..100].to_vec())),
        ("part-0001.bin", |_| None),
        ("manifest.json", |_| None),
    ];
    for (file, damage) in damages {
        let sandbox = Sandbox::new(&[300]);
        (1..=2).for_each(|epochs| {
            drop(sandbox.train((2, 1), &format!("train.epochs={epochs}")).succeeds())
        });
        let newest = sandbox.checkpoints().pop().unwrap();
        let path = format!("{newest}/{file}");
        match damage(fs::read(sandbox.path(&path)).unwrap()) {
            Some(bytes) => sandbox.write(&path, bytes),
            None => fs::remove_file(sandbox.path(&path)).unwrap(),
        }
        sandbox.run(&format!("inspect {newest}")).exits(1, &path);
        sandbox.train((2, 1), "train.epochs=3").exits(0, &path);
        assert_eq!(sandbox.digest("out"), sandbox.undisturbed_digest("train.epochs=3"));
    }
}

#[test]
fn a_flipped_bit_in_a_base_leaves_a_whole_checkpoint() {
    // The second checkpoint of a run, and one that is far along a chain.
    for every in [40, 3] {
        let sandbox = Sandbox::new(&[]);
        let rows = (0..4000).map(|row| format!("1 {} 2 0 0 1 {row} 0 0\n", row % 2));
        sandbox.write("part-0", rows.collect::<String>());
        sandbox.train((0, 0), &format!("checkpoint.every_steps={every}")).succeeds();
        let is_base = |name: &String| {
            sandbox.json(&format!("{name}/manifest.json"))["content"]["parent"].is_null()
        };
        let part = sandbox.checkpoints().into_iter().rfind(is_base).unwrap() + "/part-0000.bin";
        let mut bytes = fs::read(sandbox.path(&part)).unwrap();
        *bytes.last_mut().unwrap() ^= 1;
        sandbox.write(&part, bytes);
        sandbox.train((0, 0), "train.epochs=2").exits(0, &format!("{part}|resuming"));
        assert_eq!(sandbox.digest("out"), sandbox.undisturbed_digest("train.epochs=2"));
    }
}

#[test]
fn a_command_that_is_run_again_under_one_run_id_starts_afresh_once() {
    for program in ["train", "launch --server-num 2 --trainer-num 1"] {
        let sandbox = Sandbox::new(&[200]);
        let run = |id: &str, epochs: u32| {
            let line = format!("{program} job.toml --fresh --set train.epochs={epochs}");
            Running::start(sandbox.command(OARLOCK, &line).env("OARLOCK_RUN_ID", id)).wait()
        };
        run("job-a", 1).succeeds();
        run("job-a", 2).exits(0, "resuming");
        assert!(!sandbox.path("out/earlier").exists());
        run("job-b", 1).succeeds();
        sandbox.assert_counts("out", 1);
        sandbox.assert_counts("out/earlier/1", 2);
    }
}

#[test]
fn a_lone_server_that_comes_back_to_an_empty_output_stops_the_job() {
    let (sandbox, vars) = (Sandbox::new(&[300]), cluster(1, 1));
    let settings = "train.epochs=100000 checkpoint.every_steps=50";
    let [server, trainer] = [0, 1].map(|member| sandbox.start_member(&vars[member], settings));
    sandbox.await_new_checkpoint();
    drop(server);
    fs::remove_dir_all(sandbox.path("out")).unwrap();
    for process in [sandbox.start_member(&vars[0], settings), trainer] {
        process.wait().exits(2, "has been running|empty");
    }
}

#[test]
fn with_no_whole_checkpoint_the_user_decides() {
    let sandbox = Sandbox::new(&[100]);
    sandbox.train((0, 0), "").succeeds();
    sandbox.write(&format!("{}/part-0000.bin", sandbox.checkpoints()[0]), "");
    sandbox
        .train((0, 0), "train.epochs=2")
        .exits(1, "no checkpoint is whole|part-0000.bin|--fresh");
    sandbox.assert_counts("out", 1);
}

#[test]
fn a_write_that_fails_names_its_file_and_costs_no_checkpoint() {
    let (sandbox, settings) = (Sandbox::new(&[300]), "model.hidden=[100,100]");
    sandbox.train((0, 0), settings).succeeds();
    // A limit on the size of files fails a write just as a full disk does.
    let script = format!(
        "trap '' XFSZ; ulimit -f 40; exec \"$0\" train job.toml --set '{settings}' --set train.epochs=2 \
         --set cluster.recovery_timeout_seconds=2"
    );
    Running::start(sandbox.command("sh", "-c").args([&script, OARLOCK]))
        .wait()
        .exits(1, "cannot write|part-0000.bin");
    assert_eq!(sandbox.checkpoints().len(), 1);
    sandbox.train((0, 0), &format!("{settings} train.epochs=2")).exits(0, "resuming");
    assert_eq!(
        sandbox.digest("out"),
        sandbox.undisturbed_digest(&format!("{settings} train.epochs=2"))
    );
}

#[test]
fn a_live_job_keeps_its_output_to_itself_and_a_dead_one_does_not() {
    let sandbox = Sandbox::new(&[300]);
    let first = sandbox.start_job((0, 0), "train.epochs=100000");
    first.await_log("progress:");
    sandbox.run("train job.toml --fresh").exits(2, "another running job");
    first.signal(Signal::KILL);
    first.wait().exits(137, "");
    sandbox.train((0, 0), "").succeeds();
}

#[test]
fn an_output_that_the_servers_do_not_share_is_refused_at_the_start() {
    let (sandbox, vars) = (Sandbox::new(&[300]), cluster(2, 1));
    let members = [(0, ""), (1, "output=elsewhere"), (2, "")]
        .map(|(member, settings)| sandbox.start_member(&vars[member], settings));
    members
        .into_iter()
        .for_each(|process| drop(process.wait().exits(2, "server 1|every server shares")));
}
