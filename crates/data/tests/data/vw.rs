//! Vowpal Wabbit's text, and labels that have weights.

use oarlock_data::*;

use crate::support::*;

const VW: Format = Format::Vw { namespaces: None, ignore: Vec::new() };

fn weighted(data: &Data, format: Format) -> Batch {
    let mut recipe = Recipe::from(format);
    recipe.extras.weight = Some("weight".into());
    data.read_with(&recipe.fit(&data.files().unwrap(), 1).unwrap(), Labels::Required).unwrap()
}

#[test]
fn each_namespace_is_a_bag_of_valued_features() {
    let data =
        Data::new(&["1 2 'first|user a |tags:2 b c:0.25\n-1 |tags b | loose\n1 last|user a"]);
    let inputs = data.inputs(&VW).unwrap();
    assert!(inputs.iter().map(|input| &input.name).eq(["label", "user", "tags", "default"]));
    let batch = weighted(&data, VW);
    assert_eq!(
        (floats(&batch, 0), floats(&batch, 4)),
        (&[1.0, 0.0, 1.0][..], &[2.0, 1.0, 1.0][..])
    );
    assert_eq!(batch.columns[2].weights(), [2.0, 0.5, 1.0]);
    assert_eq!((keys(&batch, 1)[0], keys(&batch, 2)[0]), (keys(&batch, 1)[1], keys(&batch, 2)[2]));
    let features = data.fit(&VW).unwrap();
    let tagged =
        Dataset::with_ids(data.files().unwrap(), &features, Labels::Unused, &["tag".into()]);
    assert_eq!(first_batch(tagged.unwrap().into(), IN_ORDER).unwrap().ids, ["first", "", "last"]);

    let reader = JsonReader::new(&features).unwrap();
    let mut request = reader.parse(br#"{"rows": [{"tags": ["b:2", "c:0.5"]}]}"#).unwrap();
    let mut served = Batch::default();
    reader.read(&mut request, 0..1, &mut served).unwrap();
    assert_eq!(
        (keys(&served, 2), served.columns[2].weights()),
        (&keys(&batch, 2)[..2], &[2.0, 0.5][..])
    );
}

#[test]
fn nothing_in_a_row_is_passed_over_unasked() {
    assert_bad_data(Data::new(&["1 2 |a b"]).read(&VW), "the label has a weight");
    let only = |ignore| Format::Vw { namespaces: Some(names(&["a"])), ignore: names(ignore) };
    let data = Data::new(&["1 |a b |c d"]);
    assert_bad_data(data.read(&only(&[])), "the namespace `c` is not known");
    assert_eq!(data.read(&only(&["c"])).unwrap().rows, 1);
}

#[test]
fn a_libsvm_label_may_have_a_weight() {
    let (data, format) = (
        Data::new(&["1:0.5 3:1\n0 4:1"]),
        Format::Libsvm { dialect: Dialect::Libsvm, fields: None },
    );
    assert_bad_data(data.read(&format), "for `label:weight`, set `data.weight");
    let batch = weighted(&data, format);
    assert_eq!((keys(&batch, 1), floats(&batch, 2)), (&[3, 4][..], &[0.5, 1.0][..]));
}

#[test]
fn a_signed_hash_is_the_id_of_its_bits() {
    let batch = Data::new(&["2 -1 -9223372036854775808"]).read(&ids_only()).unwrap();
    assert_eq!(keys(&batch, 0), [u64::MAX, 1 << 63]);
}
