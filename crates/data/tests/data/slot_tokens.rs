use oarlock_data::*;

use crate::support::*;

fn format(reversed: Option<bool>) -> Format {
    let slot = |name: &str, kind| Slot { name: name.into(), kind };
    let slots = vec![
        slot("click", SlotKind::Label),
        slot("at", SlotKind::Ignore { width: None }),
        slot("price", SlotKind::Dense { width: 2 }),
        slot("1", SlotKind::Sparse),
    ];
    Format::Slot { slots, reversed }
}

#[test]
fn tokens_come_in_any_order_and_either_way_round() {
    let expected = [
        Column::Floats(vec![1.0, 0.0]),
        Column::Floats(vec![0.5, 2.0, 3.0, 4.0]),
        Column::Ids { offsets: vec![0, 2, 2], keys: vec![7, u64::MAX], weights: vec![] },
    ];
    for text in [
        "1:7 price:0.5 click:1 at:12:30 other:x 1:18446744073709551615 price:2 \nclick:0 price:3\tprice:4",
        "7:1 0.5:price 1:click 12:30:at 18446744073709551615:1 2:price\n0:click 3:price 4:price",
    ] {
        assert_eq!(Data::new(&[text]).read(&format(None)).unwrap().columns, expected);
    }
    let features = Data::new(&[""]).fit(&format(None)).unwrap();
    let unlabelled = Data::new(&["price:1 price:2"]).read_with(&features, Labels::Unused);
    assert_eq!(floats(&unlabelled.unwrap(), 0), [0.0]);
    assert_bad_setting(Data::new(&["1:1"]).fit(&format(None)), "`data.reversed` is needed");
}

#[test]
fn a_bad_row_is_named_and_leaves_nothing() {
    const GOOD: &str = "click:1 price:1 price:2 1:5\n";
    let clean = Data::new(&[GOOD, GOOD]).read(&format(Some(false))).unwrap();
    for (line, problem) in [
        ("1:5 click", "part-0:2: expected a token such as `slot:value`, found `click`"),
        ("1:x", "slot `1`: expected an id"),
        ("price:inf", "slot `price`: expected a finite number, found `inf`"),
        ("click:1 price:1", "slot `price`: expected a count of 2, found 1"),
        ("price:1 price:2", "slot `click`: expected a count of 1, found 0"),
        ("click:1 click:1 price:1 price:2", "slot `click`: expected a count of 1, found 2"),
    ] {
        let data = Data::new(&[format!("{GOOD}{line}\n{GOOD}")]);
        assert_bad_data(data.read(&format(Some(false))), problem);
        let batch = first_batch(data.open(&format(Some(false))).unwrap(), SKIPPING).unwrap();
        assert_eq!(batch.columns, clean.columns);
    }
}
