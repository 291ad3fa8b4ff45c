use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::support::{OARLOCK, Running, Sandbox, cluster};

#[test]
fn the_demo_learns_and_leaves_nothing_behind() {
    let sandbox = Sandbox::empty();
    let printed = Running::start(sandbox.command(OARLOCK, "demo").env("TMPDIR", sandbox.path("")))
        .wait()
        .succeeds()
        .stdout;
    assert!(printed.trim().strip_prefix("test AUC ").unwrap().parse::<f64>().unwrap() > 0.7);
    assert_eq!(std::fs::read_dir(sandbox.path("")).unwrap().count(), 0);
}

#[test]
fn a_moved_model_predicts_what_the_cluster_scored() {
    let sandbox = Sandbox::new(&[500]);
    let test = sandbox.train((2, 1), "").json()["test"].clone();
    std::fs::rename(sandbox.path("out/model"), sandbox.path("moved")).unwrap();
    std::fs::remove_dir_all(sandbox.path("out")).unwrap();
    assert_eq!(sandbox.run("eval moved test").json(), test);

    let predicted = sandbox.run("predict moved test").succeeds().stdout;
    let scores: Vec<f32> = predicted.lines().map(|line| line.parse().unwrap()).collect();
    let labels: Vec<bool> =
        sandbox.read("test").lines().map(|line| line.starts_with("1 1")).collect();
    let of = |label: bool| {
        scores.iter().zip(&labels).filter(move |(_, own)| **own == label).map(|(score, _)| *score)
    };
    let wins: Vec<f64> = of(true)
        .flat_map(|high| of(false).map(move |low| f64::from(high.total_cmp(&low) as i8 + 1) / 2.0))
        .collect();
    assert_eq!(scores.len(), 1000);
    assert!(
        (wins.iter().sum::<f64>() / wins.len() as f64 - test["auc"].as_f64().unwrap()).abs() < 1e-9
    );
}

#[test]
fn the_resolved_job_file_repeats_the_run_from_anywhere() {
    let sandbox = Sandbox::new(&[300]);
    sandbox.write(
        "job.toml",
        sandbox.read("job.toml").replace("lanes = 4", "").replace("batch_size = 16", ""),
    );
    sandbox.train((0, 0), "optimizer.dense.beta1=0.5").exits(0, "global batch size 64");
    let resolved = sandbox.read("out/job.toml");
    assert!(
        ["beta1 = 0.5", "lanes = 4", "batch_size = 16", "keep = 2"]
            .iter()
            .all(|line| resolved.contains(line)),
        "{resolved}"
    );
    sandbox.run("train out/job.toml --set output=again").succeeds();
    assert_eq!(sandbox.digest("again"), sandbox.digest("out"));
    let last: Value =
        serde_json::from_str(sandbox.read("out/metrics.jsonl").lines().last().unwrap()).unwrap();
    assert_eq!(last["examples"], 300);
}

#[test]
fn paths_are_relative_to_the_job_file_or_for_set_to_the_working_directory() {
    let sandbox = Sandbox::new(&[50]);
    sandbox.write("jobs [1]/job.toml", sandbox.read("job.toml"));
    sandbox.write("jobs [1]/part-0", sandbox.read("part-0"));
    let mut command = sandbox.command(OARLOCK, "train --set data.test=test");
    assert_eq!(Running::start(command.arg("jobs [1]/job.toml")).wait().json()["examples"], 50);
    assert!(sandbox.path("jobs [1]/out/model").exists());
}

#[test]
fn explain_prints_the_rewritten_programs_and_each_pass() {
    let sandbox = Sandbox::new(&[]);
    let explain = |flags| {
        sandbox
            .run(&format!("explain job.toml --server-num 2 --trainer-num 3 {flags}"))
            .succeeds()
            .stdout
    };
    let has = |text: &str, words: &str| {
        words.split('|').for_each(|word| assert!(text.contains(word), "{word} is not in\n{text}"))
    };
    has(
        &explain(""),
        "mode sync|pull_sparse(|send_barrier(|server 1 of 2, trainers 3|merge_lanes(|== placement|bytes a row",
    );
    has(
        &explain("--passes --set strategy.mode=async"),
        "mode async|model: fuse_ops_pass|trainer: delete_optimizer_pass|server 1: large_scale_sparse_pass|\n- ",
    );
    has(
        &explain("--passes --set strategy.mode=geo"),
        "k_steps 100|send_delta(|add_geo_optimizer_pass",
    );
    assert!(!sandbox.path("out").exists());
}

#[test]
fn role_prints_the_role_or_names_the_wrong_variable() {
    let (sandbox, vars) = (Sandbox::empty(), cluster(2, 3));
    let role = Running::start(sandbox.command(OARLOCK, "role").envs(&vars[1])).wait().json();
    assert_eq!(
        (&role["role"], &role["index"], &role["trainer_count"]),
        (&json!("server"), &json!(1), &json!(3))
    );
    let mut wrong = sandbox.command(OARLOCK, "role --maker cloud");
    Running::start(wrong.envs(&vars[2]).env("PADDLE_TRAINER_ID", "x"))
        .wait()
        .exits(2, "PADDLE_TRAINER_ID");
}

#[test]
fn kv_server_keeps_a_value() {
    let server = Sandbox::empty().start("kv-server --listen 127.0.0.1:0");
    server.await_log("\n");
    let ask = |request: &str| {
        let (mut stream, mut reply) = (
            TcpStream::connect(server.stderr().trim().rsplit(' ').next().unwrap()).unwrap(),
            String::new(),
        );
        stream
            .write_all(request.as_bytes())
            .and_then(|()| stream.read_to_string(&mut reply))
            .unwrap();
        reply
    };
    assert!(ask("PUT /a/b HTTP/1.0\r\nContent-Length: 2\r\n\r\nhi").contains(" 200 "));
    assert!(ask("GET /a/b HTTP/1.0\r\n\r\n").ends_with("\r\n\r\nhi"));
}

#[test]
fn the_command_gives_its_version_and_completions_that_bash_can_use() {
    let sandbox = Sandbox::empty();
    let version = sandbox.run("--version").succeeds().stdout;
    assert_eq!(version, format!("oarlock {}\n", env!("CARGO_PKG_VERSION")));

    for shell in ["zsh", "fish", "elvish", "powershell"] {
        let script = sandbox.run(&format!("completions {shell}")).succeeds().stdout;
        assert!(script.contains("server-num"), "{shell}: {script}");
    }
    sandbox.run("completions csh").exits(2, "bash");

    let script = sandbox.run("completions bash").succeeds().stdout;
    let tab = "COMP_WORDS=(oarlock train --fr) COMP_CWORD=2; _oarlock oarlock --fr train";
    sandbox.write("tab.sh", format!("{script}\n{tab}\necho \"${{COMPREPLY[@]}}\""));
    let offered = Running::start(&mut sandbox.command("bash", "tab.sh")).wait().succeeds().stdout;
    assert_eq!(offered, "--fresh\n");
}
