use oarlock_data::*;

use crate::support::*;

fn draw(texts: &[impl AsRef<[u8]>], label: Option<&str>) -> Sample {
    Sample::draw(&Data::new(texts).files().unwrap(), label, 1).unwrap()
}

/// The names and then each row, with cells joined by `/` and items by `+`.
fn shown(sample: &Sample) -> String {
    let lines: Vec<_> =
        [&sample.columns].into_iter().chain(&sample.rows).map(|row| row.join("/")).collect();
    lines.join(" ").replace(Sample::LIST_SEPARATOR, "+")
}

#[test]
fn each_format_is_recognised() {
    let csv = |has_header| Detected::Csv { has_header };
    for (text, format, expected) in [
        ("Title\n\na;y\n1,5;no\n2;yes\n;\n", csv(true), "a/y 1,5/no 2/yes"),
        (
            "|a note\n39, Oslo, 7, no\n2, ?, 8, yes",
            csv(false),
            "c1/c2/c3/c4 39/Oslo/7/no 2/?/8/yes",
        ),
        ("a\tb\n1\t\"two\nlines\"", csv(true), "a/b 1/two\nlines"),
        ("1 0 2 5 6\n1 1 0", Detected::MultiSlot, "slot1/slot2 0/5+6 1/"),
        ("10:5 y:0 2:6 2:7\ny:1", Detected::Slot { reversed: false }, "y/2/10 0/6+7/5 1//"),
        ("0:1 55:2\n1:1 66:2", Detected::Slot { reversed: true }, "1/2 0/55 1/66"),
        ("# note\n-1 3:1\n+1 qid:1 4:0.5", Detected::Libsvm(Dialect::Libsvm), "label -1 +1"),
        ("0 0:3:1\n1 0:4:1", Detected::Libsvm(Dialect::Libffm), "label 0 1"),
        (
            "0:2 3:1\n1:0.5 4:1\n0:1 5:1\n1:1 3:1",
            Detected::Libsvm(Dialect::Libsvm),
            "label 0 1 0 1",
        ),
        ("1::5::a, b\n2::6::c", csv(false), "c1/c2/c3 1/5/a, b 2/6/c"),
        ("a\x01y\nb c\x011", csv(true), "a/y b c/1"),
        ("  a    y\n 10    1\n200    0", csv(true), "a/y 10/1 200/0"),
        ("a | b | y\n1 | 2 | 0\n3 | 4 | 1", csv(true), "a/b/y 1/2/0 3/4/1"),
        ("1 |u a |t b c\n-1 2 'x|u e |t d:2", Detected::Vw, "label/u/t 1/a/b+c -1/e/d"),
        (
            "{\"y\": 1, \"u\": {\"t\": [1, 2]}}\n{\"a\": 7.0}",
            Detected::JsonLines,
            "y/u.t/a 1/1+2/ //7",
        ),
    ] {
        let sample = draw(&[text], Some("y"));
        assert_eq!(
            (sample.format, shown(&sample).as_str(), sample.bad_rows),
            (format, expected, 0)
        );
    }
    let criteo = draw(&[format!("1{}{}", "\t5".repeat(13), "\t68fd1e64".repeat(26))], None);
    assert_eq!((criteo.format, criteo.columns[14].as_str()), (Detected::Criteo, "C1"));
    let parquet = draw(&[include_bytes!("../files/types.parquet")], None);
    assert_eq!((parquet.format, parquet.rows[1][14].as_str()), (Detected::Parquet, "2\x1f3"));
}

#[test]
fn a_large_table_is_sampled_from_end_to_end() {
    let rows: String = (0..200_000).map(|id| format!("{id},{:40}\n", id % 2)).collect();
    let sample = draw(&[format!("id,y\n{rows}"), "y,id\n1,200000\nbad".into()], Some("y"));
    let ids: Vec<f64> = sample.rows.iter().map(|row| sample.number(&row[0]).unwrap()).collect();
    assert!(ids.is_sorted() && ids.len() < 100_000 && ids[0] < 5e3 && ids[ids.len() - 1] > 195e3);
    assert!((195_000..205_000).contains(&sample.estimated_rows));
}
