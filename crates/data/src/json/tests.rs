//! The short ways give what the general ones do.

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use serde_json::json;

use super::*;

const VALUES: &str = r#"7|0|-3|17.0|1e3|2.5E-2|007|1.|-|18446744073709551615|123456789012345678901234|null|true|nul
"7"|" 7 "|"NA"|""|"a,b"|"é"|"[1, 2]"|"a\"b"|"x\r\ny"|"\u001e"|"1,5"|"a;b"|"'q'"|"2024-01-31 10:00"
[]|[1]|[1, 2]|[0.5,"2"]|[null, 3]|["a", ""]|[[1]]|[1,]|{"a": 1}"#;
const PLAIN: [&str; 4] = ["7", "12", "[1, 2]", "[3,4]"];

fn readers() -> Vec<JsonReader> {
    let number = json!({ "center": 1.0, "scale": 2.0, "edges": [0.0, 5.0], "is_open": true });
    let features = json!([
        { "name": "a", "kind": "category" },
        { "name": "b", "kind": "number", "center": 1.0, "scale": 2.0, "edges": [0.0], "is_open": true },
        { "name": "c", "kind": "vector", "items": [number, number] },
        { "name": "d", "kind": "category", "separator": ";" },
    ]);
    let table = |(rule, crosses)| {
        json!({ "format": "csv", "labels": ["y"], "positive": [], "features": features, "key_rule": rule,
            "crosses": crosses, "weight": "w" })
    };
    let slot = |name: &str, kind| crate::Slot { name: name.into(), kind };
    let slots = vec![
        slot("a", crate::SlotKind::Sparse),
        slot("y", crate::SlotKind::Label),
        slot("b", crate::SlotKind::Dense { width: 1 }),
        slot("c", crate::SlotKind::Dense { width: 2 }),
        slot("d", crate::SlotKind::Sparse),
    ];
    let slots = crate::Recipe::from(crate::Format::MultiSlot(slots)).without_files().unwrap();
    let tables =
        [("text", json!([["a", "d"]])), ("value", json!([["a", "d"]])), ("value", json!([]))];
    let tables = tables.map(|it| serde_json::from_value(table(it)).unwrap());
    tables.into_iter().chain(slots).map(|features| JsonReader::new(&features).unwrap()).collect()
}

fn body(random: &mut SmallRng) -> String {
    let values = Vec::from_iter(VALUES.split(['|', '\n']));
    let mut object = |share: f64| {
        let cells =
            ["a", "b", "c", "D", "other"].into_iter().enumerate().filter_map(|(at, name)| {
                let plain = PLAIN[2 * usize::from(at == 2) + random.random_range(0..2)];
                let value = if random.random_bool(0.12) { values.choose(random)? } else { plain };
                let space = if random.random_bool(0.1) { " " } else { "" };
                random.random_bool(share).then(|| format!("\"{name}\" :{space}{value}{space}"))
            });
        let cells = Vec::from_iter(cells);
        format!("{{{}}}", cells.join(if random.random_bool(0.02) { " " } else { ", " }))
    };
    format!(
        r#"{{"context": {}, "rows": [{}, {},{}]}}"#,
        object(0.95),
        object(0.5),
        object(0.5),
        object(0.5)
    )
}

#[test]
fn scanning_and_direct_reading_change_no_batch_and_no_error() {
    let (mut random, mut sound, mut scanned) = (SmallRng::seed_from_u64(1), 0, 0);
    for (direct, plain) in readers().into_iter().zip(readers()) {
        let plain = JsonReader { direct: None, ..plain };
        for body in (0..4000).map(|_| body(&mut random)) {
            if let Some(request) = request::scan::scan(&body, &direct.names) {
                assert_eq!(Ok(request), JsonRequest::read(&body, &direct.names), "{body}");
                scanned += 1;
            }
            let [one, other] = [&direct, &plain].map(|reader| {
                let mut batch = Batch::default();
                reader.read(&mut reader.parse(body.as_bytes())?, 0..3, &mut batch).map(|()| batch)
            });
            assert_eq!(one, other, "{body}");
            sound += usize::from(one.is_ok());
        }
    }
    assert!(sound > 3000 && scanned > 3000, "{sound} {scanned}");
}
