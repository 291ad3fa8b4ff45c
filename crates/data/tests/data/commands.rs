use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use oarlock_data::*;

use crate::support::*;

/// Stands in for `hadoop fs -ls`, with the folder that it runs in as the root.
const LIST: &str = r#"list() { echo Found some items; find ".${1#hdfs:}" -maxdepth 1 \
    ! \( -type d -path ".${1#hdfs:}" \) -printf '%M   3 me us %s 2024-01-31 13:45 %p\n' |
    sed 's/ [.]/ /'; }; list"#;
const CAT: &str = r#"show() { cat ".${1#hdfs:}"; }; show"#;

fn ids(pattern: PathBuf, access: &Access) -> Result<Vec<u64>, DataError> {
    let files = Files::open_with(&[pattern], access)?;
    let features = Features::fit(&ids_only(), &files, 1)?;
    let dataset = Dataset::new(files, &features, Labels::Required)?;
    Ok(keys(&first_batch(dataset.into(), IN_ORDER)?, 0).to_vec())
}

fn piped(command: &str) -> Access {
    Access { pipe_command: Some(command.into()), ..Access::default() }
}

#[test]
fn a_pipe_gets_each_file_unpacked() {
    let many: String = (3..100_000).map(|id| format!("{id}\n")).collect();
    let data = Data::new(&[b"1\n2\n".to_vec(), gzip(many)]);
    assert!(ids(data.path(""), &piped("sed 's/^/1 /'")).unwrap().into_iter().eq(1..100_000));
    assert_eq!(ids(data.path(""), &piped("head -1 | sed 's/^/1 /'")).unwrap(), [1, 3]);
}

#[test]
fn servers_learn_the_inputs_through_the_pipe() {
    let data = Data::new(&[format!("y a\n{}", "1 2\n".repeat(500_000))]);
    let recipe = Recipe::from(Format::Csv(table()));
    assert_eq!(recipe.inputs(&[data.path("")], &piped("tr ' ' ,")).unwrap()[1].name, "a");
}

#[test]
fn a_failed_pipe_gives_its_status_and_its_last_words() {
    let data = Data::new(&["1 1\n"]);
    for (command, problem) in [
        ("cat; echo it broke >&2; exit 3", "exit status 3; its standard error ends:\nit broke"),
        ("seq 99999 >&2; exit 1", "99998\n99999"),
        ("kill -9 $$", "part-0: `data.pipe_command` (kill -9 $$) was killed by signal 9"),
        ("./no-such-script", "exit status 127"),
    ] {
        assert_bad_data(ids(data.path(""), &piped(command)), problem);
    }
    let silent = Access { timeout: Duration::from_millis(50), ..piped("sleep 600 | cat") };
    assert_bad_data(ids(data.path(""), &silent), "wrote nothing for 0.05 s");
    let whole = gzip("1 1\n".repeat(100_000));
    let truncated = Data::new(&[&whole[..whole.len() - 9]]);
    assert_bad_data(ids(truncated.path(""), &piped("cat")), "the gzip archive is truncated");
}

#[test]
fn a_named_pipe_is_read_unless_it_stays_silent() {
    let data = Data::new(&[""; 0]);
    let [fed, silent] = ["fed", "silent"].map(|name| data.path(name));
    assert!(Command::new("mkfifo").args([&fed, &silent]).status().unwrap().success());
    std::thread::scope(|scope| {
        scope.spawn(|| fs::write(&fed, "1 7\n").unwrap());
        assert_eq!(ids(fed.clone(), &Access::default()).unwrap(), [7]);
    });
    let hasty = Access { timeout: Duration::from_millis(50), ..Access::default() };
    assert_bad_data(ids(silent.clone(), &hasty), "silent: nothing was written to it for 0.05 s");
}

#[test]
fn hdfs_paths_are_listed_and_read_as_text() {
    let data = Data::new(&[""; 0]);
    for folder in ["log/day 2", "log/_temporary"] {
        fs::create_dir_all(data.path(folder)).unwrap();
    }
    for (name, bytes) in [
        ("log/a'; $(touch made) \"b", b"1 1".to_vec()),
        ("log/day 2/b.gz", gzip("1 2")),
        ("log/_SUCCESS", b"x".to_vec()),
        ("log/_temporary/c", b"x".to_vec()),
    ] {
        fs::write(data.path(name), bytes).unwrap();
    }
    let access = Access {
        hdfs_list: LIST.into(),
        hdfs_cat: CAT.into(),
        command_folder: Some(data.path("")),
        ..Access::default()
    };
    assert_eq!(ids("hdfs:/log".into(), &access).unwrap(), [1, 2]);
    assert_eq!(ids("hdfs:/log/day 2/b.gz".into(), &access).unwrap(), [2]);
    assert!(!data.path("made").exists());
    assert_bad_setting(ids("hdfs:/none".into(), &access), "no data file matches `hdfs:/none`");

    let recursive = Access { hdfs_list: LIST.replace("-maxdepth 1", ""), ..access.clone() };
    assert_eq!(ids("hdfs:/log".into(), &recursive).unwrap(), [1, 2]);
    let matches = "ls -d $PWD/log/_temporary/c \"$PWD/log/day 2/b.gz\" | sed \"s|$PWD||\"; :";
    let globbing = Access { hdfs_list: matches.into(), ..access.clone() };
    assert_eq!(ids("hdfs:/log/*".into(), &globbing).unwrap(), [2]);
    let broken = Access { hdfs_list: "echo".into(), ..access };
    assert_bad_data(ids("hdfs:/none".into(), &broken), "cannot read hdfs:/none: `data.hdfs.cat`");
}

#[test]
fn a_missing_client_is_not_taken_for_data_that_is_late() {
    let list = |command: &str| {
        Access { hdfs_list: command.into(), ..Access::default() }
            .list("hdfs:/log/20240131".as_ref())
    };
    let absent = r#"list() { echo "ls: \`$1': No such file or directory" >&2; exit 1; }; list"#;
    assert_eq!(list(absent).unwrap(), [] as [PathBuf; 0]);
    assert_bad_data(list("LC_ALL=C env /no/hadoop fs -ls"), "exit status 127");
}
