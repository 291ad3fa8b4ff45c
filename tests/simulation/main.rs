//! Whole jobs on the real state machines and real files, under a fake network and clock that reset,
//! delay and partition links, fail disks, and stall, freeze, terminate and crash processes.
//!
//! `OARLOCK_SEEDS=0..10000` runs other seeds than the usual 200. A seed replays its run exactly,
//! and `OARLOCK_SIMULATION_LOG=1` shows what its processes log.

mod direct;
mod faults;
mod feeder;
mod heter;
mod job;
mod model;
mod network;
mod process;
mod scale;
mod world;

use std::collections::BTreeSet;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use oarlock_graph::Mode;

use self::faults::Fault;
use self::job::{Course, Job, Plan};
use self::model::Model;
use self::world::World;

const ASYNC: Mode = Mode::Async { max_staleness: 2 };
const GEO: Mode = Mode::Geo { k_steps: 4, max_staleness: 2 };

const RARE_SEEDS: &[&[u64]] = &[
    // A server under a memory limit must answer a replay's pull out of turn.
    &[306, 766, 2484, 2516, 2672, 3020],
    // A disk stalls after many errors.
    &[2436],
    // A coordinator is replaced while it lives.
    &[784, 852, 3164, 9397],
    // One that is replaced just after it took the role still answers a probe.
    &[5465],
    // Two servers coordinate at once.
    &[10028, 10568, 11367],
    // A server that was replaced wakes, and helps another to take `output` from the only holder.
    &[7900, 9203],
    // A frozen coordinator wakes when its successor has ended.
    &[1509, 5938],
    // A standby that has taken over gets an empty batch before the replay.
    &[11076],
    // The only trainer restarts during a drain.
    &[2397],
];

fn seeds() -> Range<u64> {
    let Ok(given) = std::env::var("OARLOCK_SEEDS") else { return 0..200 };
    let (start, end) = given.split_once("..").expect("OARLOCK_SEEDS is START..END");
    start.parse().unwrap()..end.parse().unwrap()
}

/// Runs every fourth seed, with faults of these kinds. Gives the most rollbacks of any run.
fn survives(plan: Plan, kinds: &'static [Fault], first: u64) -> u64 {
    if std::env::var_os("OARLOCK_SIMULATION_LOG").is_some() {
        oarlock_status::log::start();
    }
    let job = Job::new(plan);
    let undisturbed =
        World::new(&Job::new(Plan { has_heter_worker: false, ..plan }), 0, &[], 0).run();
    job.check(&undisturbed);
    let (mut faults, mut runs, mut rollbacks) = (BTreeSet::new(), 0, 0);
    let rare =
        RARE_SEEDS.concat().into_iter().filter(|_| std::env::var_os("OARLOCK_SEEDS").is_none());
    let mut run = |seed: u64| {
        println!("seed {seed}");
        let outcome = World::new(&job, seed, kinds, 1 + seed / 4 % 12).run();
        job.check(&outcome);
        if plan.mode == Mode::Sync {
            assert_eq!(outcome.contents.digest, undisturbed.contents.digest);
            assert_eq!(outcome.summary.test, undisturbed.summary.test);
            let versions = outcome.published.iter().zip(&undisturbed.published);
            versions.for_each(|(found, wanted)| assert_eq!(found.1, wanted.1));
        }
        let may_go_back = kinds == faults::ALL;
        assert!(may_go_back || outcome.summary.rollbacks == 0, "after {:?}", outcome.faults);
        faults.extend(outcome.faults);
        (runs, rollbacks) = (runs + 1, outcome.summary.rollbacks.max(rollbacks));
    };
    // One failure must not hide the others of a long run.
    let fails = |&seed: &u64| catch_unwind(AssertUnwindSafe(|| run(seed))).is_err();
    let own = seeds().chain(rare).filter(|seed| seed % 4 == first);
    let failed = Vec::from_iter(own.filter(fails));
    assert!(failed.is_empty(), "the seeds {failed:?} failed");
    assert!(runs < 50 || faults.len() == kinds.len(), "only {faults:?} were tried");
    rollbacks
}

#[test]
fn sync_ends_with_the_digest_of_an_undisturbed_run() {
    let plan = Plan { lanes: 7, batch_size: 4, ..Plan::new(Mode::Sync) };
    assert!(survives(plan, faults::ALL, 0) > 0 || seeds().count() < 200);
}

#[test]
fn async_counts_every_example_once() {
    survives(Plan { lanes: 5, ..Plan::new(ASYNC) }, faults::ALL, 1);
}

#[test]
fn geo_counts_every_example_once() {
    survives(Plan::new(GEO), faults::ALL, 2);
}

#[test]
fn half_async_counts_every_example_once() {
    survives(Plan::new(Mode::HalfAsync), faults::ALL, 3);
}

#[test]
fn no_fault_of_a_link_or_a_trainer_sends_the_servers_back() {
    for (first, mode) in (0..).zip([Mode::Sync, ASYNC, GEO, Mode::HalfAsync]) {
        assert_eq!(survives(Plan::new(mode), faults::HARMLESS_TO_SERVERS, first), 0);
    }
}

/// A test for each mode, as these are the longest.
fn standbys_take_over_and_nothing_goes_back(mode: Mode, first: u64) {
    let plan = Plan { replicas: 2, rows: 400, ..Plan::new(mode) };
    assert_eq!(survives(plan, faults::COVERED_BY_REPLICAS, first), 0);
}

#[test]
fn a_standby_takes_over_in_sync() {
    standbys_take_over_and_nothing_goes_back(Mode::Sync, 0);
}

#[test]
fn a_standby_takes_over_in_async() {
    standbys_take_over_and_nothing_goes_back(ASYNC, 1);
}

#[test]
fn a_standby_takes_over_in_geo() {
    standbys_take_over_and_nothing_goes_back(GEO, 2);
}

#[test]
fn a_standby_takes_over_in_half_async() {
    standbys_take_over_and_nothing_goes_back(Mode::HalfAsync, 3);
}

#[test]
fn online_and_fed_jobs_fail_over_too() {
    let plan = |mode, course| Plan { replicas: 2, course, ..Plan::new(mode) };
    let linear = |mode| Plan { model: Model::Linear, ..plan(mode, Course::Fed) };
    let plans = [
        plan(Mode::Sync, Course::Online),
        plan(Mode::Sync, Course::Fed),
        linear(ASYNC),
        linear(GEO),
    ];
    for (first, plan) in (0..).zip(plans) {
        assert_eq!(survives(plan, faults::COVERED_BY_REPLICAS, first), 0);
    }
}

/// Failovers, moves, rollbacks and changes of coordinator may come in the middle of each other.
mod overlapping {
    use super::*;

    fn plan(mode: Mode) -> Plan {
        Plan { replicas: 2, ..Plan::new(mode) }
    }

    #[test]
    fn in_sync_under_a_memory_limit() {
        survives(
            Plan { lanes: 7, batch_size: 4, is_cramped: true, ..plan(Mode::Sync) },
            faults::ALL,
            0,
        );
    }

    #[test]
    fn in_async() {
        let mode = Mode::Async { max_staleness: 1 };
        survives(Plan { lanes: 2, model: Model::Linear, ..plan(mode) }, faults::ALL, 1);
    }

    #[test]
    fn in_an_online_job() {
        survives(Plan { course: Course::Online, ..plan(Mode::Sync) }, faults::ALL, 2);
    }

    #[test]
    fn in_geo() {
        survives(plan(GEO), faults::ALL, 3);
    }
}

/// Each batch is its own update on two async lanes, and a geo trainer's share is known if it has
/// the only lane, or one of two that are fed.
#[test]
fn constant_gradients_add_up_to_known_weights() {
    let plan = |mode| Plan { model: Model::Linear, ..Plan::new(mode) };
    survives(Plan { lanes: 2, ..plan(Mode::Async { max_staleness: 1 }) }, faults::ALL, 0);
    survives(Plan { lanes: 1, ..plan(GEO) }, faults::ALL, 1);
    survives(Plan { course: Course::Fed, ..plan(GEO) }, faults::ALL, 2);
    survives(Plan { course: Course::Fed, ..plan(ASYNC) }, faults::ALL, 3);
}

#[test]
fn back_pressure_changes_no_bit_and_loses_nothing() {
    let plan = |mode| Plan { lanes: 7, batch_size: 4, is_cramped: true, ..Plan::new(mode) };
    survives(plan(Mode::Sync), faults::ALL, 2);
    survives(plan(ASYNC), faults::ALL, 3);
}

#[test]
fn heter_workers_that_come_and_go_change_no_bit() {
    survives(Plan { has_heter_worker: true, ..Plan::new(Mode::Sync) }, faults::ALL, 3);
}

#[test]
fn an_online_job_publishes_each_version_once() {
    survives(Plan { course: Course::Online, ..Plan::new(Mode::Sync) }, faults::ALL, 1);
    survives(Plan { course: Course::Online, ..Plan::new(ASYNC) }, faults::ALL, 2);
}

#[test]
fn fed_batches_count_once_in_every_mode() {
    for (first, mode) in (0..).zip([Mode::Sync, ASYNC, GEO]) {
        survives(Plan { course: Course::Fed, ..Plan::new(mode) }, faults::ALL, first);
    }
}

#[test]
fn trainers_that_stay_in_their_own_code_for_a_day_are_named() {
    for course in [Course::Files, Course::Fed] {
        let failure =
            World::new(&Job::new(Plan { course, ..Plan::new(Mode::Sync) }), 1, &[], 0).run_idle();
        assert!(
            failure.contains("trainer 0") && failure.contains("to make a call or feed a batch"),
            "{failure}"
        );
    }
}

#[test]
fn garbled_messages_are_refused_and_make_no_process_panic() {
    let jobs = [
        (Mode::Sync, Course::Files),
        (ASYNC, Course::Files),
        (GEO, Course::Files),
        (Mode::Sync, Course::Online),
        (Mode::Sync, Course::Fed),
    ]
    .map(|(mode, course)| Job::new(Plan { course, ..Plan::new(mode) }));
    let run = |&seed: &u64| {
        println!("seed {seed}");
        World::new(&jobs[seed as usize % jobs.len()], seed, &[], 0).run_garbled()
    };
    assert!(seeds().filter(run).count() > 0);
}
