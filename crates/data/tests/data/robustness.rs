use std::sync::Arc;

use oarlock_data::*;
use proptest::collection::vec;
use proptest::prelude::*;

use crate::support::*;

/// Random bytes mixed with the pieces of real rows, so that parsers get past their first token.
fn junk() -> impl Strategy<Value = Vec<u8>> {
    let words = [
        "1 ",
        "0 ",
        "1",
        "0",
        "2 ",
        " ",
        "\n",
        "\n",
        "\r",
        "\t",
        ",",
        ",",
        ";",
        "\"",
        ".",
        "-",
        "e9",
        "1234567",
        "a",
        "y",
        "NA",
        "y,a,b\n",
        "1,2,x\n",
        "\t\t\t\t\t\t\t\t\t\t\t\t\t",
        "\u{feff}",
    ];
    let word = prop::sample::select(words.to_vec()).prop_map(|word| word.as_bytes().to_vec());
    let piece = prop_oneof![12 => word, 1 => vec(any::<u8>(), 1..4)];
    vec(piece, 0..120).prop_map(|pieces| pieces.concat())
}

fn formats() -> [Format; 4] {
    let csv = CsvOptions { labels: names(&["y"]), dense: names(&["a"]), ..CsvOptions::default() };
    let columns = Some(names(&["y", "a", "b"]));
    [
        slots(&[
            ("y", SlotKind::Label),
            ("a", SlotKind::Dense { width: 1 }),
            ("b", SlotKind::Sparse),
        ]),
        Format::Csv(CsvOptions { columns, positive: names(&["1"]), ..csv.clone() }),
        Format::Csv(csv),
        Format::Criteo,
    ]
}

fn read_and_check_shapes(data: &Data, format: &Format, labels: Labels) -> Result<(), DataError> {
    let features = data.fit(format)?;
    assert_eq!(data.inputs(format)?, features.inputs());
    let dataset = Arc::new(Dataset::new(data.files()?, &features, labels)?);
    let batch = first_batch(dataset.clone(), SKIPPING)?;
    assert_eq!(batch.rows as u64 + batch.skipped, dataset.estimated_rows());
    for (column, input) in batch.columns.iter().zip(dataset.inputs()) {
        let width = if let InputKind::Dense { width } = input.kind { width } else { 1 };
        match column {
            Column::Floats(values) => {
                assert!(values.len() == batch.rows * width && values.iter().all(|v| v.is_finite()));
            }
            Column::Ids { offsets, keys, .. } => {
                assert_eq!(offsets[batch.rows..], [keys.len() as u32])
            }
        }
    }
    Ok(())
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn any_bytes_give_an_error_or_a_sound_batch(bytes in junk()) {
        let data = Data::new(&[bytes]);
        for format in formats() {
            for labels in [Labels::Required, Labels::Unused] {
                let _ = read_and_check_shapes(&data, &format, labels);
            }
        }
    }
}
