#![no_main]

use oarlock_data::{Access, Files};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // The first call prints the listing, and those for its folders print nothing.
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("listing"), bytes).unwrap();
    let access = Access {
        hdfs_list: "cat listing; : > listing; :".into(),
        hdfs_cat: ":".into(),
        command_folder: Some(folder.path().to_owned()),
        ..Access::default()
    };
    Files::open_with(&["hdfs:/log".into()], &access).ok();
});
