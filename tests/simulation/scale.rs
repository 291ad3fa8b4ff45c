//! A job of 100 servers and 400 trainers.

use oarlock_graph::Mode;

use crate::job::{Job, Plan};
use crate::world::World;

#[test]
#[ignore = "its 40,000 links take minutes; .ci/run runs it"]
fn the_coordinators_messages_do_not_grow_with_the_batches() {
    for mode in [Mode::Sync, Mode::Async { max_staleness: 1 }] {
        let shape = Some((100, 400));
        let job = Job::new(Plan {
            shape,
            lanes: 400,
            rows: 100_000,
            batch_size: 1,
            checkpoint_steps: None,
            ..Plan::new(mode)
        });
        let mut world = World::new(&job, 1, &[], 0);
        let [slow, fast] = [5, 1].map(|ticks_per_task| world.measure(ticks_per_task));
        println!("{mode}: {slow:?} and {fast:?} batches and coordinator's messages a second");
        // In a second: 4 lines of progress for each trainer, 2 vitals of each server, and 10 reports.
        let most = 4.0 * 400.0 + 2.0 * 100.0 + 10.0;
        assert!(fast.0 > 2.0 * slow.0 && fast.0 > 2.0 * most && fast.1.max(slow.1) <= most);
    }
}
