//! Exported models under onnxruntime. Run by name, with a `python3` first on PATH that has onnx,
//! onnxruntime, safetensors and xxhash: `cargo test --test onnx`.

#[path = "../e2e/serve/cases.rs"]
mod cases;
#[allow(dead_code, unused_imports)]
#[path = "../e2e/support/mod.rs"]
mod support;

use oarlock::Result;
use oarlock::data::{DataOptions, Dataset, Format, Slot};
use oarlock::fleet::{self, DistributedStrategy, FleetOptions, RoleMaker, TrainOptions};
use oarlock::graph::{Activation, Builder, DType, Dim, Initializer, Optimizer, Var, Window};
use serde_json::{Value, json};

use self::cases::{FORMATS, case, predictions};
use self::support::{Running, Sandbox};

const TOLERANCE: f32 = 1e-5;
const CHECK: &str = "import onnx, sys; onnx.checker.check_model(sys.argv[1], full_check=True)";

/// Feeds the export with nothing but its own files and raw rows.
#[track_caller]
fn assert_agrees(sandbox: &Sandbox, output: &str, rows: &[Value]) {
    let file = format!("{output}/exported/model.onnx");
    sandbox.run(&format!("export {output}/model --onnx {file}")).succeeds();
    sandbox.write("request.json", json!({ "rows": rows }).to_string());
    let python = |arguments: &[&str]| {
        Running::start(sandbox.command("python3", "").args(arguments)).wait().succeeds()
    };
    python(&["-c", CHECK, &file]);
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/onnx_predict.py");
    let printed = python(&[script, &file, "request.json"]).stdout;
    let found =
        Vec::from_iter(printed.split_whitespace().map(|value| value.parse::<f32>().unwrap()));
    let expected = predictions(sandbox, &format!("{output}/model")).concat();
    assert_eq!(found.len(), expected.len());
    let gaps = Vec::from_iter(found.iter().zip(&expected).map(|(a, b)| (a - b).abs()));
    let widest = gaps.iter().copied().max_by(f32::total_cmp).unwrap();
    println!("{output}: at most {widest:e} apart");
    assert!(widest <= TOLERANCE, "{output}: {widest}");
}

#[test]
fn every_format_agrees() {
    for format in FORMATS {
        let (sandbox, rows) = case(format);
        sandbox.train((0, 0), &format!("output={format}")).succeeds();
        assert_agrees(&sandbox, format, &rows);
    }
}

#[test]
fn every_model_of_the_zoo_agrees() {
    let (sandbox, rows) = case("multislot");
    for (kind, settings) in [
        ("lr", ""),
        ("dnn", "model.norm=batch model.data_norm=true model.dropout=0.1"),
        ("wide_deep", "table.accessor=pslib table.embedx_threshold=2"),
        ("deepfm", "table.half_precision=true table.admit_after=4"),
        ("dcn_v2", ""),
        ("dlrm", ""),
        ("din", "model.activation=prelu"),
        ("mmoe", "model.norm=layer"),
        ("esmm", ""),
    ] {
        let longer = "train.epochs=4 optimizer.dense.learning_rate=0.01";
        sandbox
            .train((0, 0), &format!("model.kind={kind} output={kind} {longer} {settings}"))
            .succeeds();
        assert_agrees(&sandbox, kind, &rows);
    }
}

/// The ops that no model of the zoo has, each as an output.
fn other_ops() -> Result<(Builder, Var)> {
    let mut net = Builder::new(1);
    let (click, price, history) =
        (net.label("click")?, net.dense("price", 2)?, net.ids("history")?);
    let table = net.table("items", 4, Initializer::truncated_normal(0.1, 0.5))?;
    let (sequence, mask) = net.sequence(table, history, 3)?;
    let x = net.fc("x", price, 3, Activation::Tanh)?;
    let logit = net.fc("head", x, 1, Activation::Identity)?;
    let (probability, exp) = (net.sigmoid(logit)?, net.exp(x)?);
    let (zero, swapped) = (net.constant(0.0)?, net.transpose(sequence, 1, 2)?);
    let (is_positive, wide) = (net.greater(x, zero)?, net.scale(x, 7.0, 0.5)?);
    let (bias, class) =
        (net.parameter("bias", &[3], Initializer::uniform(1.0))?, net.cast(click, DType::Int)?);
    let outputs = [
        net.log(exp)?,
        net.sqrt(exp)?,
        net.pow(exp, -1.5)?,
        net.clip(x, -0.1, 0.2)?,
        net.div(x, exp)?,
        net.sub(x, bias)?,
        net.equal(mask, zero)?,
        net.select(is_positive, x, exp)?,
        net.cast(wide, DType::Int)?,
        net.gather(sequence, 2, &[3, 0, 3])?,
        net.slice(sequence, 1, 1..3)?,
        net.matmul(swapped, sequence)?,
        net.reduce_mean(sequence, 1)?,
        net.masked_softmax(x, mask)?,
        net.softmax(sequence)?,
        net.stop_gradient(x)?,
        net.log_loss(probability, click)?,
        net.logit_loss(logit, click)?,
        net.squared_error(logit, click)?,
        net.softmax_cross_entropy(x, class)?,
        price,
    ];
    let composed = composed_ops(&mut net, sequence, x, click)?;
    for (at, value) in outputs.into_iter().chain(composed).enumerate() {
        net.output(&format!("output{at}"), value, None)?;
    }
    net.output("click", probability, Some(click))?;
    let (losses, size) = (net.logit_loss(logit, click)?, net.mean(sequence)?);
    let (loss, shift) = (net.mean(losses)?, net.mean(bias)?);
    let mut rest = net.mul(size, shift)?;
    for value in composed {
        rest = net.mean(value).and_then(|mean| net.add(rest, mean))?;
    }
    let loss = net.add(loss, rest)?;
    Ok((net, loss))
}

/// Of a `sequence` of `[batch, 3, 4]` and an `x` of `[batch, 3]`.
fn composed_ops(net: &mut Builder, sequence: Var, x: Var, click: Var) -> Result<[Var; 16]> {
    let kernel = net.parameter("kernel", &[2, 4, 2], Initializer::uniform(1.0))?;
    let (window, small) = ([Window::new(2).same_padding()], net.scale(x, 0.5, 0.0)?);
    let (mask, places) = (net.values(&[3], &[1.0, 0.0, 1.0])?, net.arange(3)?);
    let twice = net.concat(&[x, small], 0)?;
    let columns = net.transpose(x, 0, 1).and_then(|columns| net.exp(columns))?;
    let own_rows = net.arange(Dim::ROWS)?;
    Ok([
        net.conv(sequence, kernel, &window)?,
        net.max_pool(sequence, &window)?,
        net.gru("gru", sequence, 2)?,
        net.lstm("lstm", sequence, 2)?,
        net.attention([sequence; 3], 2, None, 0.0)?,
        net.einsum("bij,bi->bj", &[sequence, x])?,
        net.top_k(x, 1, 2)?.0,
        net.masked_select(x, mask, 2)?,
        net.triu(sequence, 1)?,
        net.reduce_prod(x, 1).and_then(|product| net.reshape(product, &[1]))?,
        net.log1p(small)?,
        net.sequence_mask(click, 2)?,
        net.mul(x, places)?,
        net.narrow(twice, 0, Dim::ROWS..Dim::ROWS.times(2.into()).unwrap())?,
        net.transpose(columns, 0, 1)?,
        net.take(x, 0, own_rows)?,
    ])
}

#[test]
fn every_other_op_agrees() -> Result<()> {
    let ((sandbox, rows), (net, loss)) = (case("slot"), other_ops()?);
    let mut fleet = fleet::init(RoleMaker::stand_alone(), FleetOptions::new(sandbox.path("own")))?;
    fleet
        .distributed_optimizer(Optimizer::sgd(0.01), DistributedStrategy::sync())
        .minimize(net, loss)?;
    fleet.init_worker()?;
    let format = Format::slot(
        [Slot::label("click"), Slot::dense("price", 2), Slot::sparse("history")],
        Some(true),
    );
    let data = Dataset::open(&format, [sandbox.path("train")], DataOptions::default())?;
    fleet.train_from_dataset(&data, &TrainOptions::default())?;
    fleet.save(&data)?;
    fleet.stop_worker()?;
    assert_agrees(&sandbox, "own", &rows);
    sandbox.run("export own/model --onnx own/exported/model.onnx").exits(2, "model.onnx exists");
    Ok(())
}
