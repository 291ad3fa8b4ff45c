use oarlock_data::*;

use crate::support::*;

const LIBSVM: Format = Format::Libsvm { dialect: Dialect::Libsvm, fields: None };
const LIBFFM: Format = Format::Libsvm { dialect: Dialect::Libffm, fields: None };

fn ids(offsets: &[u32], keys: &[u64], weights: &[f32]) -> Column {
    Column::Ids { offsets: offsets.into(), keys: keys.into(), weights: weights.into() }
}

#[test]
fn rows_of_one_length_have_a_field_for_each_position() {
    let data = Data::new(&["# made by hand\n+1 qid:3 1:1 7:0.5  \n-1\t2:1.0 9:-2e1 # why\n"]);
    let inputs: Vec<_> =
        data.inputs(&LIBSVM).unwrap().into_iter().map(|input| input.name).collect();
    assert_eq!(inputs, ["label", "field0", "field1"]);
    let expected = [
        Column::Floats(vec![1.0, 0.0]),
        ids(&[0, 1, 2], &[1, 2], &[]),
        ids(&[0, 1, 2], &[7, 9], &[0.5, -20.0]),
    ];
    assert_eq!(data.read(&LIBSVM).unwrap().columns, expected);

    let features = data.fit(&LIBSVM).unwrap();
    let unlabelled = Data::new(&["1:1 7:0.5\n? 2:1 9:-20"]).read_with(&features, Labels::Unused);
    assert_eq!(unlabelled.unwrap().columns[1..], expected[1..]);
    for other in ["1 1:1", "1 1:1 2:1 3:1"] {
        let read = Data::new(&[other]).read_with(&features, Labels::Required);
        assert_bad_data(read, "train with `data.fields = 1`");
    }
}

#[test]
fn rows_of_any_length_share_one_field() {
    let batch = Data::new(&["1 1:1 18446744073709551615:1", "0\n0 4:3"]).read(&LIBSVM).unwrap();
    assert_eq!(batch.columns[1..], [ids(&[0, 2, 2, 3], &[1, u64::MAX, 4], &[1.0, 1.0, 3.0])]);
}

#[test]
fn libffm_names_its_fields() {
    let data = Data::new(&["1 1:5:1 0:3:0.5 1:6:1\n0 0:4:1"]);
    let expected = [ids(&[0, 1, 2], &[3, 4], &[0.5, 1.0]), ids(&[0, 2, 2], &[5, 6], &[])];
    assert_eq!(data.read(&LIBFFM).unwrap().columns[1..], expected);
    let wider = Data::new(&["1 2:1:1"]).read_with(&data.fit(&LIBFFM).unwrap(), Labels::Required);
    assert_bad_data(wider, "expected a field below 2, found `2:1:1`");
}

#[test]
fn the_query_the_comment_and_a_field_can_be_named() {
    for (format, text) in [(LIBSVM, "1 qid:q 4:1 5:1 # row 1"), (LIBFFM, "1 qid:q 1:5:1 #row 1")] {
        let data = Data::new(&[text]);
        for (column, id) in [("qid", "q"), ("comment", "row 1"), ("field1", "5")] {
            let (files, features) = (data.files().unwrap(), data.fit(&format).unwrap());
            let dataset =
                Dataset::with_ids(files, &features, Labels::Required, &[column.into()]).unwrap();
            assert_eq!(first_batch(dataset.into(), IN_ORDER).unwrap().ids, [id]);
        }
    }
}

#[test]
fn a_bad_row_is_named_and_leaves_nothing() {
    const GOOD: &str = "1 1:1 2:1\n";
    for (line, problem) in [
        ("1 3:2 4", "part-0:2: feature 2: expected `index:value`"),
        ("1 3:nan 4:1", "found `3:nan`"),
        ("1 x3:1 4:1", "found `x3:1`"),
        ("1 0:3:1 1:4:1", "found `0:3:1`"),
        ("2 3:1 4:1", "column `label`: expected 0/1, -1/+1"),
        ("3:1 4:1", "expected a label first"),
    ] {
        let data = Data::new(&[format!("{GOOD}{line}\n{GOOD}")]);
        assert_bad_data(data.read(&LIBSVM), problem);
        let batch = first_batch(data.open(&LIBSVM).unwrap(), SKIPPING).unwrap();
        assert_eq!((keys(&batch, 1), batch.skipped), (&[1, 1][..], 1));
    }
}
