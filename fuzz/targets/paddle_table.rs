#![no_main]

use oarlock_convert::paddle::{ImportOptions, Layout, Rule, TableChoice, import};
use oarlock_storage::saved::Saved;

// Whatever imports must be a whole folder with that many rows. The length picks the layout.
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("part-000-00000"), bytes).unwrap();
    let (rule, out) = (Rule::all()[bytes.len() % 6], folder.path().join("out"));
    let layout = Layout { dim: 1 + bytes.len() / 6 % 4, embed_rule: rule, embedx_rule: rule };
    let tables = vec![TableChoice { id: None, name: "table".into(), layout }];
    if let Ok(rows) = import(folder.path(), &out, &ImportOptions { tables, is_partial: false }) {
        assert_eq!(Saved::open(&out).unwrap().contents().unwrap().tables[0].rows, rows[0]);
    }
});
