//! Every pass does real work: without it, a small job fails, learns something else or holds more.

mod job;

use std::collections::BTreeSet;

use oarlock_graph::{Mode, PassDriver};

use self::job::{Job, Outcome};

const GEO: Mode = Mode::Geo { k_steps: 1, max_staleness: 0 };

const JOBS: [Job; 5] = [
    Job { mode: Mode::Sync, stages: 0 },
    Job { mode: Mode::Async { max_staleness: 1 }, stages: 0 },
    Job { mode: GEO, stages: 0 },
    Job { mode: Mode::Sync, stages: 2 },
    Job { mode: GEO, stages: 2 },
];

#[test]
fn a_job_misses_each_of_its_passes() {
    // A heter job's last pass also cleans up after earlier ones, so it answers only for its own.
    let mut without_heter = BTreeSet::new();
    for job in JOBS {
        let whole = job.run(PassDriver::default()).unwrap();
        without_heter.extend(whole.passes.iter().copied().filter(|_| job.stages == 0));
        for &pass in
            whole.passes.iter().filter(|&it| job.stages == 0 || !without_heter.contains(it))
        {
            let Ok(without) = job.run(PassDriver::without(pass)) else { continue };
            let is_missed = !is_close(&without, &whole)
                || without.floats_held > whole.floats_held
                || without.server_threads != whole.server_threads;
            assert!(is_missed, "{job:?} does as well without {pass}");
        }
    }
}

/// With one lane and a trade after each batch, all modes take the same steps.
#[test]
fn every_job_learns_the_same() {
    let outcomes = JOBS.map(|job| job.run(PassDriver::default()).unwrap());
    for outcome in &outcomes {
        assert!(outcome.losses.is_sorted_by(|a, b| a > b), "{:?}", outcome.losses);
        assert!(is_close(outcome, &outcomes[0]), "{:?}", outcome.losses);
    }
}

#[test]
fn a_start_up_op_that_a_pass_should_have_removed_is_refused_by_name() {
    for (pass, words) in [
        ("fake_init_ops_pass", "rows = init()"),
        ("init_from_server_pass", "w = init()"),
        ("delete_unused_in_startup_pass", "no use for `init` of `rows`"),
        ("build_pserver_startup_program_pass", "does not make `"),
    ] {
        let error = JOBS[0].run(PassDriver::without(pass)).unwrap_err().to_string();
        assert!(error.contains(words), "{pass}: {error}");
    }
}

#[test]
fn the_manual_lists_every_pass() {
    let manual = include_str!("../../../../docs/architecture.md");
    let passes = JOBS.iter().flat_map(|job| job.run(PassDriver::default()).unwrap().passes);
    let unlisted =
        BTreeSet::from_iter(passes.filter(|pass| !manual.contains(&format!("`{pass}`"))));
    assert!(unlisted.is_empty(), "{unlisted:?}");
}

fn is_close(a: &Outcome, b: &Outcome) -> bool {
    a.losses.iter().zip(&b.losses).all(|(a, b)| (a - b).abs() < 1e-5)
}
