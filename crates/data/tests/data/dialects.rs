//! A table gives the same batches however it was saved.

use oarlock_data::*;

use crate::support::*;

const CLEAN: &str = "id,title,tags,member,price,y
7,\"a \"\"b\"\", c\",1|2,true,1234.5,1
12345678,Zoë,3,false,,0
,007,,,2,1
";

fn format(adjust: impl FnOnce(&mut CsvOptions)) -> Format {
    let separators = [("tags".into(), '|')].into();
    let mut options = CsvOptions { dense: names(&["price"]), separators, ..table() };
    adjust(&mut options);
    Format::Csv(options)
}

fn read(text: &str) -> Result<Batch, DataError> {
    Data::new(&[text]).read(&format(|_| {}))
}

#[test]
fn every_spelling_gives_the_clean_batch() {
    let header = |delimiter: &str| CLEAN.lines().next().unwrap().replace(',', delimiter) + "\n";
    let unquoted = ["7~a \"b\", c~1|2~true~1234.5~1", "12345678~Zoë~3~false~~0", "~007~~~2~1"];
    let parted = |delimiter| header(delimiter) + &unquoted.join("\n").replace('~', delimiter);
    for text in [
        header(",")
            + "7.0,\"a \"\"b\"\", c\",\"[1, 2]\",True,\"1,234.5\",1\n1.2345678e+07,Zoë,[3],False,None,0\n<NA>,007,[],None,2,1",
        header(",")
            + "7.00,\"a \\\"b\\\", c\",[1 2],TRUE,1 234.5,1\n1.2345678E7,Zoë,['3'],FALSE,\u{2014},0\n-,007,-,\\N,2,1",
        header(",")
            + "7,a \"b\"\\, c,1.0|2.0,true,1'234.5,1\n12345678,Zoë,{3},false,<NA>,0\n,007,,,2,1",
        header(";")
            + "7;\"a \"\"b\"\", c\";1|2;true;1.234,5;1\n12345678;Zoë;3;false;;0\n;007;;;2;1",
        header(" ") + "7 \"a \"\"b\"\", c\" 1|2 true 1234.5 1\n12345678 Zoë 3 false  0\n 007   2 1",
        parted("::"),
        parted("\x01"),
        parted("\t"),
    ] {
        assert_eq!(read(&text).unwrap(), read(CLEAN).unwrap(), "{text}");
    }
    let given = format(|options| options.delimiter = Some("§§".into()));
    assert_eq!(Data::new(&[parted("§§")]).read(&given).unwrap(), read(CLEAN).unwrap());
}

#[test]
fn values_that_differ_keep_their_own_keys() {
    let cells = ["7", "007", "7.5", "7.50", "1e5", "100000", "68e12345", "-7", "Oslo", "oslo"];
    let text = format!("a,y\n{},1", cells.join(",1\n"));
    let batch = Data::new(&[text]).read(&Format::Csv(table())).unwrap();
    assert_eq!(std::collections::HashSet::<&u64>::from_iter(keys(&batch, 1)).len(), cells.len());
}

#[test]
fn a_model_that_names_no_rule_keys_by_text() {
    let data = Data::new(&["a,y\n7,1\n7.0,0\nNone,1\n,0\n[7],1"]);
    let features = data.fit(&Format::Csv(table())).unwrap();
    let mut saved = serde_json::to_value(&features).unwrap();
    saved.as_object_mut().unwrap().remove("key_rule").unwrap();
    let distinct = |features: &Features| {
        let batch = data.read_with(features, Labels::Required).unwrap();
        std::collections::HashSet::<&u64>::from_iter(keys(&batch, 1)).len()
    };
    assert_eq!((distinct(&features), distinct(&serde_json::from_value(saved).unwrap())), (2, 5));
}

#[test]
fn stray_quotes_swallow_no_rows() {
    let text = "a\ttitle\ty\n1\t\"Live\t1\n2\tb\t0\n3\tc\t1\n4\tmix 12\"\t0\n";
    assert_eq!(Data::new(&[text]).read(&Format::Csv(table())).unwrap().rows, 4);
    let longer = text.replace("3\tc", "5\t\"\"\t0\n3\tc");
    assert_eq!(Data::new(&[longer]).read(&Format::Csv(table())).unwrap().rows, 5);
    let data = Data::new(&[text.replace('\t', ",")]);
    assert_bad_data(data.read(&Format::Csv(table())), "part-0:2: column `title`: unbalanced");
    let unquoted = Format::Csv(CsvOptions { quoting: Some(Quoting::None), ..table() });
    assert_eq!(data.read(&unquoted).unwrap().rows, 4);
    let trusted = Format::Csv(CsvOptions { multiline: Some(true), ..table() });
    assert_eq!(data.read(&trusted).unwrap().rows, 1);
    assert!(Sample::draw(&data.files().unwrap(), None, 1).unwrap().is_unquoted);
}

#[test]
fn thousands_that_could_be_decimals_are_refused() {
    let format = Format::Csv(CsvOptions { dense: names(&["a"]), ..table() });
    assert_bad_setting(Data::new(&["a;y\n1.234;1\n1.234.567;0"]).read(&format), "`1.234`");
    assert_bad_data(Data::new(&["a,y\n\"0,125\",1"]).read(&format), "commas part its thousands");
}

#[test]
fn a_time_may_have_any_form_of_zone() {
    let sample = Sample::draw(&Data::new(&["a,y\n1,1"]).files().unwrap(), None, 1).unwrap();
    for time in ["12:00:00+00", "13:00:00+01:00", "10:30:00.000-0130", "12:00Z", "12:00:00 UTC"] {
        assert_eq!(sample.time(&format!("1970-01-01 {time}")), Some(43_200.0), "{time}");
    }
}

#[test]
fn an_encoding_is_honoured_or_refused() {
    let gbk = Data::new(&[encoding_rs::GBK.encode("城市,y\n北京,1\n联通,0").0]);
    let access = Access { encoding: Some(Encoding::named("GBK").unwrap()), ..Access::default() };
    let (files, clean) = (
        Files::open_with(&[gbk.path("")], &access).unwrap(),
        Data::new(&["城市,y\n北京,1\n联通,0"]),
    );
    let format = Format::Csv(table());
    let dataset = Dataset::new(files, &clean.fit(&format).unwrap(), Labels::Required).unwrap();
    assert_eq!(first_batch(dataset.into(), IN_ORDER).unwrap(), clean.read(&format).unwrap());
    assert_bad_setting(Encoding::named("chinese please"), "`data.encoding`");
}
