use std::fs;
use std::path::Path;

use oarlock_storage::saved::PartWriter;
use oarlock_wire::proto::failure::Kind;

use super::*;

const RUN: u64 = 7;

fn output(folder: &Path, run: u64) -> Output {
    Output::new(CoordinatorConfig::for_tests(folder, run))
}

fn open(output: &mut Output, peer_runs: &[u64]) -> Result<Opened, Failure> {
    open_keeping(output, peer_runs, None)
}

/// From generation 1.
fn take_over(output: &mut Output) -> Result<Opened, Failure> {
    open_keeping(output, &[output.config.run], Some(1))
}

fn open_keeping(
    output: &mut Output,
    peer_runs: &[u64],
    keeps: Option<u64>,
) -> Result<Opened, Failure> {
    output.open(&OpenRequest {
        ticket: 1,
        passes: Vec::new(),
        online: None,
        peer_runs: peer_runs.into(),
        damaged: Vec::new(),
        new_restarts: 0,
        goes_back: false,
        keeps,
    })
}

fn write_parts(output: &Output, name: &str) -> Manifest {
    let part = PartWriter::create(&output.folders.partial(name).unwrap(), 0).unwrap();
    Manifest {
        parent: None,
        tables: Vec::new(),
        parameters: Vec::new(),
        parts: vec![part.finish().unwrap()],
        shards: Vec::new(),
        is_sorted: false,
        compact: None,
        attachment: if name.contains("step") {
            serde_json::to_value(CheckpointState::default()).unwrap()
        } else {
            name.into()
        },
    }
}

fn save(output: &mut Output, name: &str, target: Target) -> Result<Outcome, Failure> {
    let manifest = write_parts(output, name);
    output.complete(name.into(), target, &manifest, 0)
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(outcome: Result<T, Failure>, kind: Kind, words: &str) {
    let failure = outcome.unwrap_err();
    assert!(failure.kind() == kind && failure.message.contains(words), "{failure}");
}

#[test]
fn a_successor_takes_over_from_a_live_holder_and_keeps_other_jobs_out() {
    let folder = tempfile::tempdir().unwrap();
    let [mut first, mut second] = [RUN; 2].map(|run| output(folder.path(), run));
    let stranger = || open(&mut output(folder.path(), RUN + 1), &[]);
    open(&mut first, &[]).unwrap();
    assert_fails(stranger(), Kind::Usage, "another running job");
    assert_fails(take_over(&mut output(folder.path(), RUN + 1)), Kind::Other, "taken over");
    save(&mut first, "000001-1-step-1", Target::Checkpoint).unwrap();

    assert_eq!(take_over(&mut second).unwrap().rollbacks, 0);
    assert_fails(take_over(&mut output(folder.path(), RUN)), Kind::Other, "taken over");
    assert_eq!((first.hold.is_taken_over(), second.hold.is_taken_over()), (true, false));
    assert_fails(
        save(&mut first, "000001-2-step-2", Target::Checkpoint),
        Kind::Other,
        "taken over",
    );
    assert_fails(save(&mut first, "000001-3-model", Target::Model), Kind::Other, "taken over");
    assert_fails(first.finish("{}", false), Kind::Other, "taken over");
    assert_fails(take_over(&mut first), Kind::Other, "taken over");
    assert_fails(stranger(), Kind::Usage, "another running job");

    let manifest = write_parts(&second, "000002-1-step-2");
    drop(first);
    assert_fails(stranger(), Kind::Usage, "another running job");
    second.complete("000002-1-step-2".into(), Target::Checkpoint, &manifest, 0).unwrap();
    assert_eq!(second.folders.checkpoints().unwrap(), ["000002-1-step-2", "000001-1-step-1"]);
    assert!(!folder.path().join("model").exists());
    drop(second);
    assert!(Folders::new(folder.path().into()).lock(false).is_ok());
}

#[test]
fn a_holder_that_froze_after_its_check_cannot_replace_the_successor_s_model() {
    let folder = tempfile::tempdir().unwrap();
    let [mut first, mut second] = [RUN; 2].map(|run| output(folder.path(), run));
    open(&mut first, &[]).unwrap();
    let manifest = write_parts(&first, "000001-1-model");
    take_over(&mut second).unwrap();
    save(&mut second, "000002-1-model", Target::Model).unwrap();
    assert!(first.put_in_place("000001-1-model", true, &manifest).is_err());
    assert_eq!(Manifest::read(&folder.path().join("model")).unwrap().attachment, "000002-1-model");
}

#[test]
fn a_kill_between_the_old_model_and_the_new_leaves_the_new() {
    let folder = tempfile::tempdir().unwrap();
    let [mut first, mut second] = [RUN; 2].map(|run| output(folder.path(), run));
    open(&mut first, &[]).unwrap();
    let partial = first.folders.partial("000001-1-model").unwrap();
    write_parts(&first, "000001-1-model").write(&partial).unwrap();
    write_parts(&first, "000001-2-model");
    take_over(&mut second).unwrap();
    assert_eq!(Manifest::read(&folder.path().join("model")).unwrap().attachment, "000001-1-model");
}

#[test]
fn peers_vouch_for_a_new_server_0_but_not_for_an_empty_output() {
    let [folder, empty] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let mut frozen = output(folder.path(), RUN);
    open(&mut frozen, &[]).unwrap();
    let opened = open(&mut output(folder.path(), RUN + 1), &[RUN]).unwrap();
    assert_eq!((opened.run, opened.generation, frozen.hold.is_taken_over()), (RUN, 2, true));

    assert_fails(open(&mut output(empty.path(), RUN), &[RUN]), Kind::Usage, "has been running");
    assert_eq!(empty.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_holder_outlasts_the_loss_of_its_lock_file_but_not_of_all_its_work() {
    let folder = tempfile::tempdir().unwrap();
    let mut holder = output(&folder.path().join("out"), RUN);
    open(&mut holder, &[]).unwrap();
    fs::remove_file(folder.path().join("out/.lock")).unwrap();
    save(&mut holder, "000001-1-step-1", Target::Checkpoint).unwrap();
    fs::remove_dir_all(folder.path().join("out")).unwrap();
    assert_fails(open(&mut holder, &[RUN]), Kind::Usage, "has been running");
}

#[test]
fn rivals_never_write_the_same_bytes() {
    let [one, other] = [(); 2].map(|()| {
        let folder = tempfile::tempdir().unwrap();
        open(&mut output(folder.path(), RUN), &[]).unwrap();
        output(folder.path(), RUN).hold.take_over(&[RUN], 1).unwrap();
        fs::read(folder.path().join("run.json")).unwrap()
    });
    assert_ne!(one, other);
}

#[test]
fn holding_the_lock_is_no_right_to_keep_outdated_weights() {
    let folder = tempfile::tempdir().unwrap();
    let [mut first, mut second] = [RUN; 2].map(|run| output(folder.path(), run));
    (0..2).for_each(|_| drop(open(&mut first, &[]).unwrap()));
    open(&mut second, &[RUN]).unwrap();
    assert_fails(take_over(&mut second), Kind::Other, "taken over");
    assert_eq!(open_keeping(&mut second, &[RUN], Some(2)).unwrap().generation, 4);
}
