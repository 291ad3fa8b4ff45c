//! Collectives over a shared folder, and the start-up barrier.

use std::thread;
use std::time::Duration;

use oarlock_rolemaker::{Group, ReduceOp, Rendezvous, RendezvousError, Role};
use tempfile::TempDir;
use tokio::runtime::Runtime;

const PATIENT: Duration = Duration::from_secs(120);
const IMPATIENT: Duration = Duration::from_millis(500);
const SERVER: usize = 2;

/// Two trainers and a server.
struct Job {
    runtime: Runtime,
    folder: TempDir,
}

impl Job {
    fn new() -> Job {
        Job { runtime: Runtime::new().unwrap(), folder: TempDir::new().unwrap() }
    }

    fn join(&self, rank: usize, timeout: Duration, more: &[(&str, &str)]) -> Rendezvous {
        let (id, folder) = (rank.to_string(), self.folder.path().to_str().unwrap());
        let vars = [
            ("PADDLE_PSERVERS_IP_PORT_LIST", "127.0.0.1:3"),
            ("PADDLE_TRAINER_ENDPOINTS", "127.0.0.1:1,127.0.0.1:2"),
            ("TRAINING_ROLE", if rank == SERVER { "PSERVER" } else { "TRAINER" }),
            ("PADDLE_TRAINER_ID", &id),
            ("PADDLE_PSERVER_ID", "0"),
            ("PADDLE_GLOO_RENDEZVOUS", "2"),
            ("PADDLE_GLOO_FS_PATH", folder),
            ("SYS_JOB_ID", "../up"),
        ];
        let vars = vars.iter().chain(more).map(|&(name, value)| (name.into(), value.into()));
        let role = Role::from_vars(&vars.collect()).unwrap();
        Rendezvous::new(&role, self.runtime.handle().clone(), timeout).unwrap()
    }

    /// Starts them one after another, so that later ones find the earlier ones' files.
    fn play<T: Send>(
        &self,
        ranks: &[usize],
        play: impl Fn(usize, Rendezvous) -> T + Sync,
    ) -> Vec<T> {
        thread::scope(|scope| {
            let start = |&rank: &usize| {
                thread::sleep(Duration::from_millis(30));
                let (member, play) = (self.join(rank, PATIENT, &[]), &play);
                scope.spawn(move || play(rank, member))
            };
            let threads: Vec<_> = ranks.iter().map(start).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).collect()
        })
    }
}

#[test]
fn the_files_of_an_earlier_run_count_for_nothing() {
    let job = Job::new();
    for (run, rounds) in [(10.0, 1), (20.0, 5), (30.0, 1)] {
        job.play(&[0, 1, SERVER], |rank, mut member| {
            member.start_up(false).unwrap();
            for _ in 0..rounds {
                let sum = member.all_reduce(Group::All, &[run + rank as f64], ReduceOp::Sum);
                assert_eq!(sum.unwrap(), [3.0 * run + 3.0]);
            }
        });
    }
    let alone = job.join(SERVER, IMPATIENT, &[]).start_up(false).unwrap_err().to_string();
    assert!(alone.contains("waiting for trainer 0, trainer 1 (the start-up"), "{alone}");
}

#[test]
fn a_restarted_member_repeats_barriers_and_recent_values() {
    let job = Job::new();
    let sum = |member: &mut Rendezvous| member.all_reduce(Group::Worker, &[1.0], ReduceOp::Sum);
    let mut members = job.play(&[0, 1], |_, mut member| {
        member.barrier(Group::Worker).unwrap();
        (0..3).for_each(|_| drop(sum(&mut member).unwrap()));
        member
    });
    members.pop();
    let mut again = job.join(1, PATIENT, &[]);
    again.barrier(Group::Worker).unwrap();
    assert!(matches!(sum(&mut again), Err(RendezvousError::Overtaken { .. })));
    again.barrier(Group::Worker).unwrap();
    assert_eq!([sum(&mut again).unwrap(), sum(&mut again).unwrap()], [[2.0], [2.0]]);
}

#[test]
fn a_mock_barrier_has_one_member_and_does_not_hold_up_the_server() {
    let job = Job::new();
    let mut mock = job.join(1, PATIENT, &[("PADDLE_IS_BARRIER_ALL_ROLE", "0")]);
    for group in [Group::Worker, Group::All] {
        mock.barrier(group).unwrap();
        assert_eq!(mock.all_gather(group, b"x").unwrap(), [b"x"]);
        assert_eq!(mock.all_reduce(group, &[1.5], ReduceOp::Sum).unwrap(), [1.5]);
    }
    let canceller = mock.canceller();
    let trainer = thread::spawn(move || mock.start_up(false));
    job.join(SERVER, PATIENT, &[]).start_up(false).unwrap();
    canceller.cancel();
    assert!(matches!(trainer.join().unwrap(), Err(RendezvousError::Cancelled)));
}

#[test]
fn a_folder_that_cannot_be_written_is_named() {
    let job = Job::new();
    let file = job.folder.path().join("plain");
    std::fs::write(&file, "").unwrap();
    let mut member = job.join(0, PATIENT, &[("PADDLE_GLOO_FS_PATH", file.to_str().unwrap())]);
    let message = member.barrier(Group::All).unwrap_err().to_string();
    assert!(message.contains("file store") && message.contains("plain"), "{message}");
}
