use oarlock_data::*;

use crate::support::*;

fn fields(first_count: &str) -> String {
    format!("{first_count}\t-1\t{}68fd1e64{}", "\t".repeat(11), "\t".repeat(25))
}

#[test]
fn counts_are_logged_and_categories_hashed() {
    let batch = Data::new(&[format!("1\t{}\n", fields("3"))]).read(&Format::Criteo).unwrap();
    assert_eq!((batch.columns.len(), floats(&batch, 0)), (28, &[1.0][..]));
    assert_eq!(floats(&batch, 1)[..3], [4f32.ln(), -2f32.ln(), 0.0]);

    let options = CsvOptions { labels: names(&["y"]), ..CsvOptions::default() };
    let csv = Data::new(&["y,C1,C26\n1,68fd1e64,"]).read(&Format::Csv(options)).unwrap();
    assert_eq!([keys(&batch, 2), keys(&batch, 27)], [keys(&csv, 1), keys(&csv, 2)]);
}

#[test]
fn only_prediction_may_leave_out_the_label() {
    let data = Data::new(&[format!("{0}\n1\t{0}", fields(""))]);
    assert_bad_data(data.read(&Format::Criteo), "part-0:1: expected 40 tab-separated fields");
    let batch = data.read_with(&data.fit(&Format::Criteo).unwrap(), Labels::Unused).unwrap();
    assert_eq!(floats(&batch, 0), [0.0, 0.0]);
    assert_eq!(floats(&batch, 1)[..13], floats(&batch, 1)[13..]);
}

#[test]
fn bad_cells_are_named() {
    let read =
        |label, count| Data::new(&[format!("{label}\t{}", fields(count))]).read(&Format::Criteo);
    assert_bad_data(read("", "1"), "column `label`: expected a label, which may not be missing");
    assert_bad_data(read("1", "inf"), "column `I1`: expected a finite number, found `inf`");
}
