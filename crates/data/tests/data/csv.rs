use oarlock_data::*;

use crate::support::*;

const CLEAN: &str = "city,age,y\nOslo,1.5,1\nRio,,0\n,40,1\n";

/// The label `y` and the number `age`, changed by `change`.
fn csv(change: impl FnOnce(&mut CsvOptions)) -> Format {
    let mut options =
        CsvOptions { labels: names(&["y"]), dense: names(&["age"]), ..CsvOptions::default() };
    change(&mut options);
    Format::Csv(options)
}

fn plain() -> Format {
    csv(|_| {})
}

fn headerless() -> Format {
    csv(|options| options.columns = Some(names(&["city", "age", "y"])))
}

#[test]
fn a_number_gives_a_dense_value_and_a_bucket() {
    let data = Data::new(&["", CLEAN]);
    let inputs = data.inputs(&plain()).unwrap();
    assert_eq!(inputs, data.fit(&plain()).unwrap().inputs());
    let described: Vec<_> = inputs.iter().map(|input| (input.name.as_str(), input.kind)).collect();
    let (label, dense, sparse) =
        (InputKind::Label, InputKind::Dense { width: 1 }, InputKind::Sparse);
    assert_eq!(described, [("y", label), ("dense", dense), ("city", sparse), ("age", sparse)]);

    let batch = data.read(&plain()).unwrap();
    assert_eq!([floats(&batch, 0), floats(&batch, 1)], [[1.0, 0.0, 1.0], [-1.0, 0.0, 0.0]]);
}

#[test]
fn keys_are_frozen() {
    let batch = Data::new(&[CLEAN]).read(&plain()).unwrap();
    assert_eq!(
        keys(&batch, 2),
        [0x7803_09eb_ba0e_0dd9, 0xac7b_7762_278f_7a47, 0x43aa_e4b7_a099_069e]
    );
    assert_eq!(
        keys(&batch, 3),
        [0x6eb4_5646_25c4_ff13, 0x10da_eaa2_9cf9_4a06, 0x6eb4_5646_25c4_ff13]
    );
}

#[test]
fn ordinary_files_read_like_the_clean_one() {
    let clean = Data::new(&[CLEAN]);
    let (features, expected) = (clean.fit(&plain()).unwrap(), clean.read(&plain()).unwrap());
    for text in [
        "\u{feff}\"City\";\"AGE\";\"y\"\r\n\"Oslo\";1,5;\"yes\"\r\n\r\nRio;NA;No\r\n\"\";40;TRUE",
        "Report, 2024\ny\n\ncity , age, y\n \"Oslo\" , 1.50, 1.0\nRio, ?, 0.0\nnull, 4e1, 1\n",
        "y\textra\tage\tcity\n1\ta,b,c,d,e\t1.5\tOslo\n0\t\t\tRio\n1\t\t40\t\n",
        "Report,,\n,,\ncity,age,y\nOslo,1.5,1\n,,\nRio,,0\n,40,1\n , ,\n",
        "|city|age|y\n0|Oslo|1.5|1\n1|Rio||0\n2||40|1\n",
    ] {
        let batch = Data::new(&[text]).read_with(&features, Labels::Required);
        assert_eq!(batch.unwrap(), expected, "{text}");
    }
}

#[test]
fn each_file_has_its_own_header() {
    let parts = Data::new(&["city,age,y\nOslo,1.5,1", "y;age;city", "y;age;city\n0;;Rio\n1;40;"]);
    assert_eq!(parts.read(&plain()).unwrap(), Data::new(&[CLEAN]).read(&plain()).unwrap());
}

#[test]
fn quotes_protect_delimiters_and_quotes() {
    let parts = ["city,age,y\n\"a,\"\"b\"\" c\",1,1", "city;age;y\na,\"b\" c;1;1"];
    let batch = Data::new(&parts).read(&plain()).unwrap();
    assert_eq!(keys(&batch, 2)[0], keys(&batch, 2)[1]);
}

#[test]
fn columns_name_a_headerless_file() {
    let expected = Data::new(&[CLEAN]).read(&plain()).unwrap();
    let rows = "Oslo, 1.5, 1\nRio, ?, 0\n?, 40, 1\n\n";
    for text in [rows, &format!("|1x3 Cross validator\n{rows}"), CLEAN] {
        assert_eq!(Data::new(&[text]).read(&headerless()).unwrap(), expected);
    }
    let short_first_row = Data::new(&[format!("Oslo, 1.5\n{rows}")]).read(&headerless());
    assert_bad_data(short_first_row, "part-0:1: column `y` is missing");
}

#[test]
fn prediction_needs_no_label() {
    let clean = Data::new(&[CLEAN]);
    let expected = clean.read(&plain()).unwrap();
    for (format, text) in [
        (plain(), "age,city\n1.5,Oslo\n,Rio\n40,"),
        (plain(), "city,age,y\nOslo,1.5,what\nRio,,\n,40,1"),
        (headerless(), "Oslo,1.5\nRio,\n,40"),
        (headerless(), "Oslo,1.5,?\nRio,,1\n,40,1"),
    ] {
        let features = clean.fit(&format).unwrap();
        let batch = Data::new(&[text]).read_with(&features, Labels::Unused).unwrap();
        assert_eq!(
            (floats(&batch, 0), &batch.columns[1..]),
            (&[0.0; 3][..], &expected.columns[1..])
        );
    }
}

#[test]
fn positive_values_are_matched_loosely() {
    let data = Data::new(&["age,y\n1,>50K\n1,>50k.\n1,<=50K\n1,2.0\n"]);
    let format = |positive: &[&str]| csv(|options| options.positive = names(positive));
    assert_eq!(floats(&data.read(&format(&[">50K", "2"])).unwrap(), 0), [1.0, 1.0, 0.0, 1.0]);
    assert_bad_setting(data.fit(&format(&["rich"])), "column `y` holds `2.0`, `<=50K`, `>50K`");
    let missing = Data::new(&["age,y\n1,a\n1,?"]).read(&format(&["a"]));
    assert_bad_data(missing, "part-0:3: column `y`: expected a label, which may not be missing");
}

#[test]
fn a_bad_row_is_named_and_leaves_nothing() {
    for (line, problem) in [
        ("Oslo,old,1", "part-0:5: column `age`: expected a finite number, found `old`"),
        ("Oslo,-inf,1", "found `-inf`"),
        ("Oslo,1e39,1", "found `1e39`"),
        ("Oslo,\"1,00\",1", "commas part its thousands"),
        ("Oslo,1,maybe", "`data.positive`), found `maybe`"),
        ("Oslo,1", "column `y` is missing: expected 3 cells separated by `,`, found 2"),
        ("Oslo,1,1,1", "cells after the last column"),
        ("\"open,1,1", "part-0:5: column `city`: unbalanced quote (if cells hold line breaks"),
        ("\"a\"b,1,1", "text after the closing quote"),
        ("city,age,y", "the header is repeated"),
    ] {
        let data = Data::new(&[format!("{CLEAN}{line}\n")]);
        assert_bad_data(data.read(&plain()), problem);
        let batch = first_batch(data.open(&plain()).unwrap(), SKIPPING).unwrap();
        assert_eq!((batch.rows, floats(&batch, 0).len(), keys(&batch, 2).len()), (3, 3, 3));
    }
}

#[test]
fn mistaken_settings_are_explained() {
    let data = Data::new(&[CLEAN]);
    for (format, problem) in [
        (csv(|o| o.ignore = names(&["citty"])), "has no column `citty`; did you mean `city`?"),
        (csv(|o| o.sparse = Some(names(&["town"]))), "no column `town`; it has `city`, `age`, `y`"),
        (csv(|o| o.ignore = names(&["Age"])), "`data.ignore` names `Age`, which is already in"),
        (csv(|o| o.columns = Some(names(&["age"]))), "`data.columns` has no column `y`"),
        (csv(|o| o.columns = Some(names(&["y", "age", "Y"]))), "two columns named `y`"),
        (csv(|o| o.labels = names(&[" "])), "`data.label` is empty"),
        (csv(|o| o.labels.clear()), "`data.label` is missing"),
        (csv(|o| o.delimiter = Some("\"".into())), "`data.delimiter` is \"\\\"\""),
    ] {
        assert_bad_setting(data.fit(&format), problem);
    }
    assert_bad_setting(
        Data::new(&["Oslo,1,1"]).fit(&plain()),
        "name its columns in `data.columns`",
    );
}

#[test]
fn listed_columns_give_the_inputs_without_the_files() {
    let data = Data::new(&[CLEAN]);
    for format in [headerless(), csv(|options| options.sparse = Some(names(&["City"])))] {
        let inputs = Data::new(&[""; 0]).inputs(&format).unwrap();
        assert_eq!(inputs, data.open(&format).unwrap().inputs());
    }
}

#[test]
fn the_saved_form_is_frozen_and_checked() {
    let saved = r#"{"format":"csv","labels":["y"],"positive":[],"columns":null,"delimiter":null,"features":[{"name":"city","kind":"category"},{"name":"age","kind":"number","center":40.0,"scale":38.5,"edges":[]}]}"#;
    let load = |json: &str| serde_json::from_str::<Features>(json).map_err(|e| e.to_string());
    let mut features = Data::new(&[CLEAN]).fit(&plain()).unwrap();
    let with_rule = saved.replace("}]}", r#"}],"key_rule":"value"}"#);
    assert_eq!(serde_json::to_string(&features).unwrap(), with_rule);
    features.key_by_text();
    assert_eq!(serde_json::to_string(&features).unwrap(), saved);
    assert_eq!(load(saved).unwrap(), features);
    assert!(load(&saved.replace("38.5", "0")).unwrap_err().contains("damaged"));
    assert!(load(&saved.replace("[]}", "[2,1]}")).unwrap_err().contains("damaged"));

    let multislot = r#"{"format":"multislot","slots":[{"name":"y","kind":"label"},{"name":"x","kind":{"dense":{"width":2}}}]}"#;
    for saved in [multislot, r#"{"format":"criteo"}"#] {
        assert_eq!(serde_json::to_string(&load(saved).unwrap()).unwrap(), saved);
    }
    assert!(load(&multislot.replace('2', "0")).is_err());
}

#[test]
fn a_category_has_one_key_in_any_encoding() {
    let text = "ciudad€,y\nSão Paulo,1\n";
    let windows_1252 = b"ciudad\x80,y\nS\xe3o Paulo,1\n".to_vec();
    let data = Data::new(&[text.into(), windows_1252, utf16(text, u16::to_le_bytes)]);
    let batch = data.read(&Format::Csv(table())).unwrap();
    assert_eq!(keys(&batch, 1), [keys(&batch, 1)[0]; 3]);
}

#[test]
fn quoted_cells_may_hold_line_breaks() {
    let text = "\"long\nname\",y\n\"a,1\n\n\"\"b\"\",1\nc\",0\n\"open,1\n\"d\ne\",1\nlast,maybe\n";
    let data = Data::new(&[text.to_owned(), text.replace('\n', "\r\n")]);
    let format = Format::Csv(table());
    assert_eq!(data.inputs(&format).unwrap()[1].name, "long\nname");
    let batch = first_batch(data.open(&format).unwrap(), SKIPPING).unwrap();
    assert_eq!((floats(&batch, 0), batch.skipped), (&[0.0, 1.0, 0.0, 1.0][..], 4));
    assert_eq!(keys(&batch, 1)[..2], keys(&batch, 1)[2..]);
    assert!(batch.bad_row.unwrap().contains("part-0:7: column `long\nname`: unbalanced quote"));

    let never = Format::Csv(CsvOptions { multiline: Some(false), ..table() });
    assert_bad_data(Data::new(&["a,y\n\"b\nc\",1"]).read(&never), "part-0:2: column `a`: unbal");
}

#[test]
fn a_separator_makes_a_list_of_a_cell() {
    let lists = |name: &str| {
        Format::Csv(CsvOptions { separators: [(name.to_owned(), '|')].into(), ..table() })
    };
    let batch = Data::new(&["tags,y\na| b||NA,1\n,0\n|,1"]).read(&lists("Tags")).unwrap();
    let singly = Data::new(&["tags,y\na,1\nb,1\n,1\n,1"]).read(&Format::Csv(table())).unwrap();
    let (offsets, keys) = (vec![0, 2, 3, 4], keys(&singly, 1).to_vec());
    assert_eq!(batch.columns[1], Column::Ids { offsets, keys, weights: vec![] });
    assert_bad_setting(Data::new(&["tags,y"]).fit(&lists("y")), "not one of the sparse columns");
}
