//! Whole jobs on the real state machines and real files, under a fake network and clock that drop,
//! repeat, delay and partition messages, and freeze, terminate and crash processes.
//!
//! `OARLOCK_SEEDS=0..10000` runs other seeds than the usual 200. A seed replays its run exactly.

mod faults;
mod feeder;
mod job;
mod network;
mod world;

use std::collections::BTreeSet;
use std::ops::Range;

use oarlock_graph::Mode;

use self::job::{Course, Job};
use self::world::World;

fn seeds() -> Range<u64> {
    let Ok(given) = std::env::var("OARLOCK_SEEDS") else { return 0..200 };
    let (start, end) = given.split_once("..").expect("OARLOCK_SEEDS is START..END");
    start.parse().unwrap()..end.parse().unwrap()
}

/// Runs every fourth seed.
fn survives(mode: Mode, course: Course, first: u64) {
    let job = Job::new(mode, course);
    let undisturbed = World::new(&job, 0, 0).run();
    job.check_counts(&undisturbed);
    let (mut faults, mut runs) = (BTreeSet::new(), 0);
    for seed in seeds().filter(|seed| seed % 4 == first) {
        println!("seed {seed}");
        let outcome = World::new(&job, seed, 1 + seed / 4 % 12).run();
        job.check_counts(&outcome);
        if mode == Mode::Sync {
            assert_eq!(outcome.contents.digest, undisturbed.contents.digest);
            assert_eq!(outcome.summary.test, undisturbed.summary.test);
        }
        faults.extend(outcome.faults);
        runs += 1;
    }
    assert!(runs < 50 || faults.len() == faults::ALL.len(), "only {faults:?} were tried");
}

#[test]
fn sync_ends_with_the_digest_of_an_undisturbed_run() {
    survives(Mode::Sync, Course::Files, 0);
}

#[test]
fn async_counts_every_example_once() {
    survives(Mode::Async { max_staleness: 2 }, Course::Files, 1);
}

#[test]
fn geo_counts_every_example_once() {
    survives(Mode::Geo { k_steps: 4, max_staleness: 2 }, Course::Files, 2);
}

#[test]
fn half_async_counts_every_example_once() {
    survives(Mode::HalfAsync, Course::Files, 3);
}

#[test]
fn an_online_job_publishes_each_version_once() {
    survives(Mode::Sync, Course::Online, 1);
    survives(Mode::Async { max_staleness: 2 }, Course::Online, 2);
}

#[test]
fn fed_batches_count_once_in_every_mode() {
    survives(Mode::Sync, Course::Fed, 0);
    survives(Mode::Async { max_staleness: 2 }, Course::Fed, 1);
    survives(Mode::Geo { k_steps: 4, max_staleness: 2 }, Course::Fed, 2);
}

#[test]
fn garbled_messages_are_refused_and_make_no_process_panic() {
    let jobs = [
        (Mode::Sync, Course::Files),
        (Mode::Geo { k_steps: 4, max_staleness: 2 }, Course::Files),
        (Mode::Sync, Course::Online),
        (Mode::Sync, Course::Fed),
    ]
    .map(|(mode, course)| Job::new(mode, course));
    let run = |&seed: &u64| {
        println!("seed {seed}");
        World::new(&jobs[seed as usize % jobs.len()], seed, 0).run_garbled()
    };
    assert!(seeds().filter(run).count() > 0);
}
