//! The text of the rewritten programs, and what the builder and strategy refuse.

use oarlock_graph::{
    Activation, Builder, Device, DistributedStrategy, GraphError, Initializer, Layout, Mode,
    Optimizer, Programs, Var, heter_programs, inference_program, place_dense, server_programs,
    split_trainer_programs, trainer_programs,
};

const MODES: [Mode; 3] =
    [Mode::Sync, Mode::Async { max_staleness: 2 }, Mode::Geo { k_steps: 50, max_staleness: 2 }];

fn model(hidden: usize) -> Result<(Builder, Var), GraphError> {
    let mut net = Builder::new(1);
    let (click, user) = (net.label("click")?, net.ids("user")?);
    let table = net.table("users", 4, Initializer::uniform(0.5))?;
    let pooled = net.embedding(table, [user])?;
    let wide = net.fc("fc", pooled, hidden, Activation::Sigmoid)?;
    let probability =
        if hidden == 1 { wide } else { net.fc("head", wide, 1, Activation::Sigmoid)? };
    net.output("click", probability, Some(click))?;
    let losses = net.log_loss(probability, click)?;
    let loss = net.mean(losses)?;
    Ok((net, loss))
}

fn origin(hidden: usize) -> Programs {
    let (net, loss) = model(hidden).unwrap();
    Programs::minimize(net, loss, Optimizer::momentum(0.5), Optimizer::adagrad(0.25)).unwrap()
}

fn layout(mode: Mode) -> Layout {
    Layout { mode, servers: 2, trainers: 3, server_threads: 1 }
}

#[test]
fn each_mode_rewrites_the_program_for_each_role() {
    let origin = origin(1);
    for mode in MODES {
        let (trainer, server) = (
            trainer_programs(&origin, layout(mode)).unwrap(),
            server_programs(&origin, layout(mode), 0).unwrap(),
        );
        insta::assert_snapshot!(
            mode.name(),
            format!("TRAINER\n{}\nSERVER 0\n{}", trainer.programs, server.programs)
        );
    }
}

#[test]
fn guards_cut_the_program_into_stages() -> Result<(), GraphError> {
    let mut net = Builder::new(1);
    let (click, user) = (net.label("click")?, net.ids("user")?);
    let table = net.table("users", 4, Initializer::uniform(0.5))?;
    let hidden = net.device_guard(Device::Heter(1), |net| {
        let pooled = net.embedding(table, [user])?;
        net.fc("fc", pooled, 3, Activation::Relu)
    })?;
    let logit =
        net.device_guard(Device::Heter(2), |net| net.fc("head", hidden, 1, Activation::Identity))?;
    let losses = net.logit_loss(logit, click)?;
    let loss = net.mean(losses)?;
    let (origin, layout) = (
        Programs::minimize(net, loss, Optimizer::sgd(0.5), Optimizer::sgd(0.5))?,
        layout(Mode::Sync),
    );
    let trainer = split_trainer_programs(&origin, layout, 2)?.programs;
    let [first, second] =
        [1, 2].map(|stage| heter_programs(&origin, layout, 2, stage).unwrap().programs);
    insta::assert_snapshot!(
        "heter",
        format!("TRAINER\n{trainer}\nSTAGE 1\n{first}\nSTAGE 2\n{second}")
    );
    for (stages, words) in [(1, "a `device_guard` for stage 2"), (3, "an op on stage 3")] {
        assert!(
            split_trainer_programs(&origin, layout, stages)
                .unwrap_err()
                .to_string()
                .contains(words)
        );
    }
    Ok(())
}

/// Saved models hold this form.
#[test]
fn an_inference_program_survives_json() {
    let program = inference_program(&origin(3), 1).unwrap();
    assert_eq!(program, serde_json::from_str(&serde_json::to_string(&program).unwrap()).unwrap());
    assert!(!program.to_string().contains("grad") && !program.to_string().contains("log_loss"));
}

#[test]
fn slices_cover_each_parameter_once_and_even_out_the_servers() {
    let main = origin(100_000).main;
    for servers in [1, 2, 7, 16] {
        let (slices, mut loads) = (place_dense(&main, servers), vec![0; servers]);
        for own in slices.chunk_by(|a, b| a.parameter == b.parameter) {
            let end = own
                .iter()
                .try_fold(0, |end, slice| (slice.offset == end).then_some(end + slice.len));
            assert_eq!(end, Some(main.vars[&own[0].parameter].shape.width()));
        }
        slices.iter().for_each(|slice| loads[slice.server] += slice.len);
        assert!(loads.iter().all(|load| load * servers < 750_000), "{loads:?}");
    }
}

#[test]
fn a_sync_and_k_steps_choose_the_mode() {
    let mode = |a_sync, k_steps| {
        let mut strategy = DistributedStrategy::sync();
        (strategy.a_sync, strategy.k_steps) = (a_sync, k_steps);
        Mode::of(&strategy).ok().map(Mode::name)
    };
    assert_eq!(
        [mode(false, 0), mode(true, 0), mode(true, 9), mode(false, 9)],
        [Some("sync"), Some("async"), Some("geo"), None]
    );
}

#[test]
fn mistakes_name_the_variable_or_show_the_shapes() {
    let says =
        |error: GraphError, words: &str| assert!(error.to_string().contains(words), "{error}");
    let mut net = Builder::new(1);
    let (a, b) = (net.dense("a", 2).unwrap(), net.dense("b", 3).unwrap());
    says(net.add(a, b).unwrap_err(), "[batch, 3]");
    says(net.slice(a, 1, 1..5).unwrap_err(), "slice");
    says(net.dense("a", 1).unwrap_err(), "declared twice");
    says(
        net.parameter("huge", &[usize::MAX, 2], Initializer::constant(0.0)).unwrap_err(),
        "`huge`",
    );
    says(Builder::new(1).relu(a).unwrap_err(), "another builder");
    says(
        Programs::minimize(net, a, Optimizer::sgd(0.1), Optimizer::sgd(0.1)).unwrap_err(),
        "reduce it",
    );
    let (net, loss) = model(1).unwrap();
    says(
        Programs::minimize(net, loss, Optimizer::ftrl(0.1), Optimizer::sgd(0.1)).unwrap_err(),
        "for sparse rows",
    );
}
