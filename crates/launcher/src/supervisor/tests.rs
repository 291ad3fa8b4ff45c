use super::*;
use crate::member::Member::{Server, Trainer};

const TIMEOUT: Duration = Duration::from_secs(10);
const KILLED: Exit = Exit::Signal(9);
const HASTY: Option<Order> = Some(Order::Terminate { awaits_checkpoint: false });
const PATIENT: Option<Order> = Some(Order::Terminate { awaits_checkpoint: true });

fn cluster(max_restart: usize) -> (Supervisor, Instant) {
    (Supervisor::new([Server(0), Trainer(0), Trainer(1)], max_restart), Instant::now())
}

fn beat(progress: u64) -> Report {
    Report::Beat { timeout: TIMEOUT, progress }
}

fn death(member: Member, exit: Exit) -> Death {
    Death { member, exit, was_frozen: false, spent_restarts: None }
}

fn orders(supervisor: &mut Supervisor, now: Instant) -> Vec<Order> {
    std::iter::from_fn(|| supervisor.next_order(now)).take(10).collect()
}

#[test]
fn a_failure_escalates_despite_beats_and_later_deaths_are_not_blamed() {
    let (mut supervisor, mut now) = cluster(3);
    assert_eq!(supervisor.exited(Trainer(1), Exit::Code(1), now), None);
    assert_eq!(supervisor.next_order(now), None);
    now += FAILURE_GRACE;
    assert_eq!(supervisor.next_order(now), HASTY);
    assert_eq!(supervisor.exited(Trainer(0), Exit::Signal(15), now), None);
    for order in [Order::Kill(Server(0)), Order::Finish] {
        assert_eq!(supervisor.next_order(now), None);
        now += SIGNAL_DEADLINE;
        supervisor.reported(Server(0), beat(0), now);
        assert_eq!(supervisor.next_order(now), Some(order));
    }
    assert_eq!(supervisor.verdict(), Verdict::Failed(vec![death(Trainer(1), Exit::Code(1))]));
}

#[test]
fn a_killed_process_is_the_cause_even_if_seen_second() {
    let (mut supervisor, now) = cluster(0);
    let (peer, killed) = (death(Trainer(0), Exit::Code(1)), death(Server(0), KILLED));
    supervisor.exited(peer.member, peer.exit, now);
    supervisor.exited(killed.member, killed.exit, now);
    assert_eq!(supervisor.verdict(), Verdict::Failed(vec![killed, peer]));
}

#[test]
fn servers_may_not_linger_for_ever() {
    let (mut supervisor, mut now) = cluster(3);
    supervisor.exited(Trainer(0), Exit::Code(0), now);
    now += 2 * SERVER_LINGER;
    assert_eq!(supervisor.next_order(now), None);
    supervisor.exited(Trainer(1), Exit::Code(0), now);
    assert_eq!(supervisor.next_order(now + SERVER_LINGER / 2), None);
    assert_eq!(supervisor.next_order(now + SERVER_LINGER), HASTY);
    supervisor.exited(Server(0), Exit::Code(0), now + SERVER_LINGER);
    assert_eq!(supervisor.verdict(), Verdict::Lingered(vec![Server(0)]));
}

#[test]
fn only_signals_and_their_statuses_are_retried() {
    for code in 1..=255 {
        let (mut supervisor, now) = cluster(1);
        let restart = supervisor.exited(Server(0), Exit::Code(code), now);
        assert_eq!(restart.is_some(), [130, 137, 143].contains(&code), "{code}");
    }
}

#[test]
fn budgets_are_per_process_and_only_new_progress_renews_them() {
    let (mut supervisor, now) = cluster(1);
    for progress in [5, 6] {
        supervisor.reported(Trainer(1), beat(progress), now);
        assert_eq!(supervisor.exited(Server(0), KILLED, now), Some(1));
        assert_eq!(supervisor.exited(Trainer(0), KILLED, now), Some(1));
    }
    for after_rollback in [2, 6] {
        supervisor.reported(Server(0), beat(after_rollback), now);
    }
    assert_eq!(supervisor.exited(Server(0), KILLED, now), None);
    let spent = Death { spent_restarts: Some(1), ..death(Server(0), KILLED) };
    assert_eq!(supervisor.verdict(), Verdict::Failed(vec![spent]));
}

#[test]
fn silence_counts_after_a_first_beat_or_while_stopped() {
    let (mut supervisor, mut now) = cluster(1);
    supervisor.seen(Trainer(0), true, now);
    supervisor.seen(Trainer(1), true, now);
    supervisor.seen(Trainer(1), false, now);
    supervisor.reported(Server(0), beat(0), now);
    assert_eq!(orders(&mut supervisor, now + TIMEOUT / 2), []);
    now += TIMEOUT;
    let frozen = [Server(0), Trainer(0)];
    assert_eq!(orders(&mut supervisor, now), frozen.map(|each| Order::KillFrozen(each, TIMEOUT)));
    assert_eq!(frozen.map(|each| supervisor.exited(each, KILLED, now)), [Some(1); 2]);
    assert_eq!(orders(&mut supervisor, now + 100 * TIMEOUT), []);
}

#[test]
fn a_frozen_process_that_will_not_die_fails_the_job() {
    let (mut supervisor, now) = cluster(1);
    supervisor.reported(Server(0), beat(0), now);
    orders(&mut supervisor, now + TIMEOUT);
    orders(&mut supervisor, now + TIMEOUT + REPLACE_DEADLINE);
    let stuck = Death { was_frozen: true, ..death(Server(0), KILLED) };
    assert_eq!(supervisor.verdict(), Verdict::Failed(vec![stuck]));
}

#[test]
fn a_finished_process_may_be_silent_but_not_stopped() {
    let (mut supervisor, mut now) = cluster(3);
    supervisor.reported(Trainer(0), beat(0), now);
    supervisor.reported(Trainer(0), Report::Finished, now);
    assert_eq!(supervisor.exited(Server(0), Exit::Code(1), now), None);
    assert_eq!(orders(&mut supervisor, now), []);
    now += 100 * TIMEOUT;
    assert_eq!(orders(&mut supervisor, now), [Order::Kill(Trainer(1))]);
    assert_eq!(supervisor.exited(Trainer(1), KILLED, now), None);
    supervisor.seen(Trainer(0), true, now);
    assert_eq!(orders(&mut supervisor, now + FINISH_GRACE), [Order::Kill(Trainer(0))]);
    assert_eq!(supervisor.exited(Trainer(0), KILLED, now + FINISH_GRACE), None);
    assert_eq!(supervisor.verdict(), Verdict::Succeeded);
}

#[test]
fn an_interrupt_waits_long_only_for_those_who_beat() {
    let (mut supervisor, start) = cluster(3);
    supervisor.interrupted(2, start);
    assert_eq!(supervisor.next_order(start), PATIENT);
    assert_eq!(supervisor.exited(Trainer(0), Exit::Code(143), start), None);
    for (waited, victim) in [(SIGNAL_DEADLINE, Trainer(1)), (CHECKPOINT_DEADLINE, Server(0))] {
        supervisor.reported(Server(0), beat(0), start + waited);
        assert_eq!(orders(&mut supervisor, start + waited), [Order::Kill(victim)]);
        supervisor.exited(victim, KILLED, start + waited);
    }
}

#[test]
fn a_second_interrupt_kills_at_once_unless_it_is_an_echo() {
    let (mut supervisor, now) = cluster(3);
    let kill = Some(Order::Kill(Server(0)));
    for (at, order) in [(now, PATIENT), (now, None), (now + REPEAT_WINDOW, kill)] {
        supervisor.interrupted(2, at);
        assert_eq!(supervisor.next_order(at), order);
    }
    assert_eq!(supervisor.verdict(), Verdict::Interrupted(2));
}
