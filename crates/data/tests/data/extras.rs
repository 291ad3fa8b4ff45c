use std::sync::Arc;

use oarlock_data::*;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::support::*;

fn csv_with(change: impl FnOnce(&mut Extras)) -> Recipe {
    let mut recipe = Recipe::from(Format::Csv(table()));
    change(&mut recipe.extras);
    recipe
}

fn read(text: &str, recipe: &Recipe) -> Result<(Features, Batch), DataError> {
    let data = Data::new(&[text]);
    let features = recipe.fit(&data.files()?, 1)?;
    assert_eq!(recipe.inputs(&[data.path("")], &Access::default())?, features.inputs());
    let saved = serde_json::to_string(&features).unwrap();
    assert_eq!(serde_json::from_str::<Features>(&saved).unwrap(), features);
    data.read_with(&features, Labels::Required).map(|batch| (features, batch))
}

#[test]
fn regression_labels_keep_their_units() {
    let recipe = csv_with(|extras| extras.task = Task::Regression);
    let (features, batch) = read("y;a\n-1,5;x\n4.5;x", &recipe).unwrap();
    assert_eq!(floats(&batch, 0), [-1.5, 4.5]);
    assert_eq!(features.inputs()[0].kind, InputKind::Target);
    assert_eq!(features.label_scales(), [LabelScale { mean: 1.5, spread: 3.0 }]);
    assert_bad_data(read("y,a\ninf,x", &recipe), "column `y`: expected a finite number");
}

#[test]
fn classes_are_numbered_in_order_in_any_format() {
    let task = Task::Multiclass(names(&["low", "High", "2"]));
    let csv = csv_with(|extras| extras.task = task.clone());
    let format = slots(&[("y", SlotKind::Label), ("a", SlotKind::Sparse)]);
    let multislot = Recipe { format, ..csv.clone() };
    for (recipe, text) in
        [(&csv, "y,a\nhigh,x\n2.0,x\nlow.,x"), (&multislot, "1 High 0\n1 2 0\n1 low 0")]
    {
        let (features, batch) = read(text, recipe).unwrap();
        assert_eq!(features.inputs()[0].kind, InputKind::Class { classes: 3 });
        assert_eq!(floats(&batch, 0), [1.0, 2.0, 0.0]);
    }
    assert_bad_data(read("1 1 0", &multislot), "(`low`, `High`, `2`), found `1`");
    let alike = csv_with(|extras| extras.task = Task::Multiclass(names(&["1", "1.0"])));
    assert_bad_setting(read("y,a\n1,x", &alike), "read alike");
}

#[test]
fn weights_and_groups_follow_the_features() {
    let csv =
        csv_with(|extras| (extras.weight, extras.group) = (Some("w".into()), Some("u".into())));
    let ignored = SlotKind::Ignore { width: Some(1) };
    let format = slots(&[("y", SlotKind::Label), ("w", ignored), ("u", SlotKind::Sparse)]);
    let multislot = Recipe { format, ..csv.clone() };
    let (features, batch) = read("y,W,u\n1,0.5,7\n0,0,8\n0,3,7", &csv).unwrap();
    let inputs: Vec<_> = features.inputs().into_iter().map(|input| input.name).collect();
    assert_eq!(inputs, ["y", "u", "weight(w)", "group(u)"]);
    assert_eq!((floats(&batch, 2), keys(&batch, 3)), (&[0.5, 0.0, 3.0][..], keys(&batch, 1)));
    let same = read("1 1 1 0.5 1 7\n1 0 1 0 1 8\n1 0 1 3 1 7", &multislot).unwrap().1;
    assert_eq!(same.columns[2..], batch.columns[2..]);

    for weight in ["-1", "nan", ""] {
        let bad = read(&format!("y,w,u\n1,{weight},7"), &csv);
        assert_bad_data(bad, "part-0:2: column `w`: expected a weight");
    }
    let unweighted = Data::new(&["u\n7"]).read_with(&features, Labels::Unused).unwrap();
    assert_eq!(floats(&unweighted, 2), [1.0]);
}

#[test]
fn a_cross_hashes_every_combination() {
    let format = slots(&[("a", SlotKind::Sparse), ("B", SlotKind::Sparse)]);
    let recipe = Recipe { format, ..csv_with(|extras| extras.crosses = vec![names(&["a", "b"])]) };
    let (features, batch) = read("2 1 2 1 9\n0 1 9", &recipe).unwrap();
    assert_eq!(features.inputs()[2], Input { name: "a*B".into(), kind: InputKind::Sparse });
    let key =
        |a: u64| xxh3_64_with_seed([a, 9].map(u64::to_le_bytes).as_flattened(), xxh3_64(b"a*b"));
    assert_eq!(keys(&batch, 2), [key(1), key(2)]);
    let long = format!("101{}", " 1".repeat(101));
    assert_bad_data(read(&format!("{long} {long}"), &recipe), "has 10201 combinations");
    let unknown = csv_with(|extras| extras.crosses = vec![names(&["a", "y"])]);
    assert_bad_setting(read("y,a\n1,x", &unknown), "`data.crosses` may use has no column `y`");
}

#[test]
fn an_id_is_carried_as_text() {
    let ids = |text: &str, format: &Format, id| {
        let (data, features) = (Data::new(&[text]), Data::new(&["y,a\n"]).fit(format)?);
        let dataset =
            Dataset::with_ids(data.files()?, &features, Labels::Unused, &[String::from(id)])?;
        first_batch(dataset.into(), SKIPPING).map(|batch| batch.ids)
    };
    let csv = csv_with(|_| {}).format;
    assert_eq!(ids("a,Row\nx,\"r, 1\"\nbad\nx,007", &csv, "row").unwrap(), ["r, 1", "007"]);
    assert_bad_setting(ids("a\nx", &csv, "row"), "has no column `row`");
    let multislot =
        slots(&[("ins_id", SlotKind::Ignore { width: Some(1) }), ("a", SlotKind::Sparse)]);
    assert_eq!(ids("1 r-1 0\n1 r-2 2 5 6", &multislot, "ins_id").unwrap(), ["r-1", "r-2"]);
    assert_eq!(ids("1 r-1 0\n1 r-2 2 5 6", &multislot, "a").unwrap(), ["", "5 6"]);
}

/// The ids on each side, which must not depend on lanes or epoch.
fn sides(data: &Data, holdout: Holdout, seed: u64) -> Result<[Vec<u64>; 2], DataError> {
    let format = slots(&[("id", SlotKind::Sparse), ("day", SlotKind::Ignore { width: None })]);
    let files = data.files()?;
    let features = Recipe { holdout: Some(holdout), ..format.into() }.fit(&files, seed)?;
    let parts = [Part::Training, Part::Validation]
        .map(|part| Arc::new(Dataset::part(files.clone(), &features, part).unwrap()));
    assert_ne!(parts[0].fingerprint(), parts[1].fingerprint());
    Ok(parts.map(|part| {
        let ids = keys(&first_batch(part.clone(), SKIPPING).unwrap(), 0).to_vec();
        let lane = |lane| {
            let plan = LanePlan { lane, lanes: 3, shuffle: true, ..SKIPPING };
            rest_of_epoch(&part, plan, Cursor { epoch: 5, ..Cursor::default() })
        };
        let batches: Vec<_> = (0..3).flat_map(lane).map(|(_, batch)| batch).collect();
        let mut again: Vec<_> = batches.iter().flat_map(|batch| keys(batch, 0)).copied().collect();
        again.sort_unstable();
        let skipped: u64 = batches.iter().map(|batch| batch.skipped).sum();
        assert_eq!((&again, part.estimated_rows()), (&ids, ids.len() as u64 + skipped));
        ids
    }))
}

#[test]
fn a_holdout_parts_the_rows() {
    let row = |id| format!("1 {id} 2 2024-01-{:02} 10:00\n", 1 + id % 10);
    let data = Data::new(&[(0..2000).map(row).collect::<String>(), "1 2000 1 01/02/24".into()]);
    let random = Holdout { fraction: 0.2, time: None, parts_groups: false };
    let [training, held_out] = sides(&data, random.clone(), 1).unwrap();
    assert!((350..450).contains(&held_out.len()));
    assert!((0..=2000).all(|id| training.contains(&id) != held_out.contains(&id)));
    assert_ne!(sides(&data, random, 2).unwrap()[1], held_out);

    let latest = Holdout { fraction: 0.22, time: Some("day".into()), parts_groups: false };
    let [training, held_out] = sides(&data, latest.clone(), 1).unwrap();
    assert!(held_out.into_iter().eq((0..2000).filter(|id| id % 10 >= 8)));
    assert_eq!(training.len(), 1600);
    let ambiguous = Data::new(&["1 1 1 01/02/2024\n1 2 1 02/02/2024"]);
    assert_bad_setting(sides(&ambiguous, latest, 1), "with the year first");
    assert_bad_setting(
        sides(&data, Holdout { fraction: 1.0, time: None, parts_groups: false }, 1),
        "below 1",
    );
}

#[test]
fn one_class_is_refused_but_a_rare_one_is_not() {
    let check = |last: &str| {
        let data = Data::new(&[format!("y,a\n{}{last}", "no,x\n".repeat(3000))]);
        data.open(&csv_with(|_| {}).format).unwrap().check_labels_vary(false)
    };
    assert_bad_data(check(""), "`y` has only one class: it reads as 0 in all 3000 training rows");
    check("yes,x").unwrap();
}
