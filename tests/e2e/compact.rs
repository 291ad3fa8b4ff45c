//! `export --compact`.

use crate::support::Sandbox;

#[test]
fn a_compact_model_is_small_and_scores_nearly_as_its_original() {
    let sandbox = Sandbox::new(&[3000]);
    let rare = (1000..6000).map(|id| format!("1 {} 2 0.5 1 1 1 1 100 1 {id}\n", id % 2));
    sandbox.write("part-1", rare.collect::<String>());
    sandbox.train((2, 1), "model.embedding_dim=8").succeeds();
    for (name, flags, most) in
        [("int8", "", 0.36), ("f16", "--rows f16", 0.43), ("few", "--min-shows 2", 0.05)]
    {
        let report =
            sandbox.run(&format!("export out/model --compact {name} {flags} --test test")).json();
        let [ratio, change] = ["size_ratio", "auc_change"].map(|key| report[key].as_f64().unwrap());
        assert!(ratio < most && change.abs() < 5e-4, "{report}");
        assert_eq!(report["tables"][0]["dropped_rows"], if name == "few" { 5000 } else { 0 });
        assert_eq!(report["test"]["auc"], sandbox.run(&format!("eval {name} test")).json()["auc"]);
    }
    sandbox.train((0, 0), "model.embedding_dim=8 output=warm train.init_from=f16").succeeds();
    for (line, words) in [
        ("export out/model --compact int8", "int8 exists"),
        ("export int8 --compact again --min-shows 2", "has no counts"),
        ("export out/model --onnx m.onnx --rows f16", "cannot be used with"),
        ("export out/model --compact again --test absent", "no data file"),
        (&format!("export {} --compact again", sandbox.checkpoints()[0]), "is a checkpoint"),
    ] {
        sandbox.run(line).exits(2, words);
    }
    assert!(!sandbox.path("again").exists());
}
