use rustix::process::Signal;

use crate::support::{Running, Sandbox, Vars, cluster, free_port, signal, with};

fn start(sandbox: &Sandbox, workers: &str, settings: &str) -> Running {
    let settings: String =
        settings.split_whitespace().map(|setting| format!(" --set {setting}")).collect();
    sandbox.start(&format!(
        "launch --server-num 2 --trainer-num 2 --heter-worker-num {workers} job.toml{settings}"
    ))
}

#[test]
fn heter_workers_in_any_number_of_stages_change_no_bit() {
    let sandbox = Sandbox::new(&[900]);
    let settings = "model.hidden=[8,4] optimizer.clip.global_norm=0.5";
    let (digest, test) = (
        sandbox.undisturbed_digest(settings),
        sandbox.json("undisturbed/summary.json")["test"].clone(),
    );
    for (at, workers) in ["2", "1;2", "1;1;1"].into_iter().enumerate() {
        assert_eq!(
            start(&sandbox, workers, &format!("{settings} output=out{at}")).wait().json()["test"],
            test
        );
        assert_eq!(sandbox.digest(&format!("out{at}")), digest, "{workers}");
    }
    for mode in ["async", "geo"] {
        start(&sandbox, "1;2", &format!("strategy.mode={mode} output={mode}")).wait().succeeds();
        sandbox.assert_counts(mode, 1);
    }
    start(&sandbox, "1;1;1", "").wait().exits(2, "only 2 dense layers");
}

#[test]
fn a_killed_or_frozen_heter_worker_changes_no_bit() {
    let sandbox = Sandbox::new(&[3000]);
    let settings = "train.epochs=8 checkpoint.every_steps=20 cluster.timeout_seconds=3";
    let digest = sandbox.undisturbed_digest(settings);
    for (workers, how) in [("2", Signal::KILL), ("1;1", Signal::KILL), ("2", Signal::STOP)] {
        let job = start(&sandbox, workers, settings);
        sandbox.await_new_checkpoint();
        signal(sandbox.json("log/pids.json")["heter_workers"][1].as_u64().unwrap() as u32, how);
        job.wait().succeeds();
        assert!(sandbox.read("log/serverlog.0").contains("lost heter worker 1"));
        assert_eq!(sandbox.digest("out"), digest);
        std::fs::remove_dir_all(sandbox.path("out")).unwrap();
    }
}

/// A server, a trainer and a heter worker.
fn members() -> [Vars; 3] {
    let (port, mut members) = (free_port().to_string(), cluster(1, 1));
    let endpoint = format!("127.0.0.1:{port}");
    members.push(with(&with(&members[1], "TRAINING_ROLE", "HETER_TRAINER"), "PADDLE_PORT", &port));
    for (stage, vars) in ["1", "1", "2"].into_iter().zip(&mut members) {
        let neighbour =
            if stage == "1" { ("NEXT", endpoint.as_str()) } else { ("PREVIOUS", "127.0.0.1:1") };
        for (list, value) in [("ALL", endpoint.as_str()), neighbour] {
            vars.insert(format!("PADDLE_{list}_HETER_TRAINER_IP_PORT_LIST"), value.into());
        }
        let own = [
            ("STAGE_ID", stage),
            ("STAGE_NUM", "2"),
            ("PADDLE_STAGE_TRAINERS_NUM", "[1, 1]"),
            ("HETER_DEVICE_TYPE", "cpu"),
        ];
        vars.extend(own.map(|(name, value)| (name.to_owned(), value.to_owned())));
    }
    members.try_into().unwrap()
}

#[test]
fn every_process_ends_with_the_job_and_a_wrong_one_is_refused() {
    let (sandbox, [server, trainer, heter]) = (Sandbox::new(&[100]), members());
    sandbox
        .start_member(&with(&heter, "HETER_DEVICE_TYPE", "xpu"), "")
        .wait()
        .exits(2, "HETER_DEVICE_TYPE|set it to cpu");
    let running = [&trainer, &server].map(|vars| sandbox.start_member(vars, ""));
    sandbox.start_member(&heter, "model.hidden=[9]").wait().exits(2, "program differs");
    sandbox.start_member(&heter, "").wait().succeeds();
    running.into_iter().for_each(|member| drop(member.wait().succeeds()));

    let diverging = "output=diverging optimizer.dense={kind='sgd',learning_rate=1e30}";
    let running = [&heter, &trainer, &server].map(|vars| sandbox.start_member(vars, diverging));
    running
        .into_iter()
        .for_each(|member| drop(member.wait().exits(1, "heter worker 127.0.0.1|not finite")));
}

#[test]
fn a_heter_worker_that_never_starts_is_named() {
    let (sandbox, [server, trainer, _]) = (Sandbox::new(&[100]), members());
    let server = sandbox.start_member(&server, "cluster.recovery_timeout_seconds=5");
    sandbox
        .start_member(&trainer, "cluster.recovery_timeout_seconds=5")
        .wait()
        .exits(1, "heter worker 127.0.0.1|did not answer");
    server.wait().exits(1, "heter worker 127.0.0.1");
}

#[test]
fn heter_workers_whose_arithmetic_differs_are_named() {
    let (sandbox, port, mut members) = (Sandbox::new(&[200]), free_port(), members().to_vec());
    members.push(with(&members[2], "PADDLE_PORT", &port.to_string()));
    for vars in &mut members {
        vars.insert("PADDLE_STAGE_TRAINERS_NUM".into(), "[1, 2]".into());
        let is_list = |name: &str| name.contains("ALL_HETER") || name.contains("NEXT_HETER");
        let lists = vars.iter_mut().filter(|(name, _)| is_list(name));
        lists.for_each(|(_, list)| *list += &format!(",127.0.0.1:{port}"));
    }
    let members = [0, 1, 2, 3].map(|member| {
        sandbox
            .start_member(&members[member], if member == 3 { "train.precision=bf16" } else { "" })
    });
    let [_, trainer, ..] = members.map(|member| member.wait().succeeds());
    trainer
        .exits(0, &format!("heter worker 127.0.0.1:{port}|bf16 on a CPU|f32 on a CPU|last bits"));
}
