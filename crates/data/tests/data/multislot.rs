use oarlock_data::*;

use crate::support::*;

fn format() -> Format {
    slots(&[
        ("ids", SlotKind::Sparse),
        ("price", SlotKind::Dense { width: 2 }),
        ("note", SlotKind::Ignore { width: Some(1) }),
        ("click", SlotKind::Label),
    ])
}

#[test]
fn slots_become_columns() {
    let text = "3 0 18446744073709551615 007 2 0.5 -1.25e2 1 abc 1 1.0\n 0\t2  .5 0.00497512437811 1 é 1 0 ";
    let batch = Data::new(&[text]).read(&format()).unwrap();
    let ids = Column::Ids { offsets: vec![0, 3, 3], keys: vec![0, u64::MAX, 7], weights: vec![] };
    let price = Column::Floats(vec![0.5, -125.0, 0.5, 0.004_975_124_4]);
    assert_eq!(batch.columns, [ids, price, Column::Floats(vec![1.0, 0.0])]);
}

#[test]
fn a_bad_row_is_named_and_leaves_nothing() {
    const GOOD: &str = "1 5 2 1 2 1 x 1 0\n";
    let clean = Data::new(&[GOOD, GOOD]).read(&format()).unwrap();
    for (line, problem) in [
        (
            "1 abc",
            "slot `ids`: expected an id (a whole number from -2^63 to 2^64 - 1), found `abc`",
        ),
        ("1 18446744073709551616", "found `18446744073709551616`"),
        ("2 5 -1.5", "found `-1.5`"),
        ("1 5.0", "found `5.0`"),
        ("x 5", "slot `ids`: expected a count of values, found `x`"),
        ("99999999999999 5", "found the end of the line"),
        ("1 5 3 1 2 3", "slot `price`: expected a count of 2, found `3`"),
        ("1 5 2 1 nan", "slot `price`: expected a finite number, found `nan`"),
        ("1 5 2 1 1e39", "found `1e39`"),
        ("1 5 2 1 1.2.3", "found `1.2.3`"),
        ("1 5 2 1 2 2 x y 1 0", "slot `note`: expected a count of 1, found `2`"),
        ("1 5 2 1 2 1", "slot `note`: expected a value, found the end of the line"),
        ("1 5 2 1 2 1 x 1 2", "slot `click`: expected 0/1, -1/+1"),
        ("1 5 2 1 2 1 x 1 0 1 9", "found `1 9` after the last slot, `click`"),
    ] {
        let data = Data::new(&[format!("{GOOD}\n{line}\n{GOOD}")]);
        assert_bad_data(data.read(&format()), problem);
        let batch = first_batch(data.open(&format()).unwrap(), SKIPPING).unwrap();
        assert_eq!((&batch.columns, batch.skipped), (&clean.columns, 1));
        assert!(batch.bad_row.unwrap().contains("part-0:3: "));
    }
}

#[test]
fn unused_labels_may_hold_anything() {
    let data = Data::new(&["0 2 1 2 1 x 1 ?\n0 2 1 2 1 x 1 1"]);
    let batch = data.read_with(&data.fit(&format()).unwrap(), Labels::Unused).unwrap();
    assert_eq!(floats(&batch, 2), [0.0, 0.0]);
}

#[test]
fn slots_are_checked() {
    let inputs = |format| Recipe::from(format).inputs(&[], &Access::default());
    let twice = slots(&[("a", SlotKind::Sparse), ("a", SlotKind::Label)]);
    assert_bad_setting(inputs(twice), "two slots named `a`");
    assert_bad_setting(inputs(slots(&[("a", SlotKind::Dense { width: 0 })])), "width of 0");
    assert_bad_setting(inputs(slots(&[])), "`data.slots` has no slot");
}
