//! The same bits on any instruction set, in f32 and in bf16.

use crate::support::deep::sandbox;
use crate::support::{Done, OARLOCK, Running, Sandbox, cluster};

#[cfg(target_arch = "x86_64")]
const KINDS: [&str; 9] =
    ["lr", "dnn", "wide_deep", "deepfm", "dcn_v2", "dlrm", "din", "mmoe", "esmm"];

fn train_on(sandbox: &Sandbox, instructions: &str, settings: &str) -> Done {
    let line = settings
        .split_whitespace()
        .fold("train job.toml".to_owned(), |line, setting| format!("{line} --set {setting}"));
    Running::start(sandbox.command(OARLOCK, &line).env("OARLOCK_CPU", instructions)).wait()
}

#[cfg(target_arch = "x86_64")]
#[test]
fn avx2_gives_the_digest_of_the_best_instructions_for_every_model() {
    let sandbox = sandbox();
    let bf16 = ["dnn train.precision=bf16", "dcn_v2 train.precision=bf16"];
    for (at, model) in KINDS.iter().chain(&bf16).enumerate() {
        let wide = if *model == "lr" { "" } else { "model.hidden=[80,70]" };
        let [best, avx2] = ["", "avx2"].map(|instructions| {
            let output = format!("{at}{instructions}");
            let settings = format!("model.kind={model} {wide} train.epochs=1 output={output}");
            train_on(&sandbox, instructions, &settings).succeeds();
            sandbox.digest(&output)
        });
        assert_eq!(best, avx2, "{model}");
    }
}

#[test]
fn an_unknown_instruction_set_is_refused() {
    train_on(&sandbox(), "avx3", "").exits(2, "OARLOCK_CPU is \"avx3\"|avx2");
}

#[test]
fn bf16_learns_as_f32_does_and_gives_one_digest_on_any_cluster() {
    let (sandbox, bf16) = (sandbox(), "model.kind=dnn train.precision=bf16");
    let aucs = [((2, 2), bf16), ((0, 0), "model.kind=dnn output=f32")].map(|(shape, settings)| {
        sandbox.train(shape, settings).json()["test"]["auc"].as_f64().unwrap()
    });
    assert!(aucs[0] > 0.78 && (aucs[0] - aucs[1]).abs() < 0.005, "{aucs:?}");
    assert_eq!(sandbox.digest("out"), sandbox.undisturbed_digest(bf16));
    assert_ne!(sandbox.digest("out"), sandbox.digest("f32"));
}

#[test]
fn trainers_whose_arithmetic_differs_are_named() {
    let (sandbox, vars) = (Sandbox::new(&[200]), cluster(1, 2));
    let members = [0, 1, 2].map(|member| {
        sandbox.start_member(&vars[member], if member == 2 { "train.precision=bf16" } else { "" })
    });
    let [server, ..] = members.map(|member| member.wait().succeeds());
    server.exits(0, "trainer 0|trainer 1|bf16 on a CPU|f32 on a CPU|last bits");
}
