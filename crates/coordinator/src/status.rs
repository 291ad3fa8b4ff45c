//! Describes the job as it is now.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use oarlock_graph::Mode;
use oarlock_metrics::Summary;
use oarlock_status::{
    Checkpoint, Phase, Placement, Process, Role, Shares, Staleness, State, Status,
};
use oarlock_wire::PeerId;
use oarlock_wire::proto::hello::Kind;

use crate::context::Context;
use crate::placement;
use crate::stage::Stage;
use crate::watch::{Account, Spent};

/// Servers report twice a second, and most batches take far less.
const SILENCE: Duration = Duration::from_secs(3);

/// Of the calls that are done.
pub(crate) fn summarize(job: &Context) -> Summary {
    let mut summary = job.history.summary();
    summary.mode = job.config.mode.name().into();
    summary.device = job.watch.device();
    summary.restarts = job.generation.restarts + job.members.new_restarts;
    summary.rollbacks = job.generation.rollbacks;
    summary.longest_pause_seconds = (job.watch.longest_pause_seconds * 1e3).round() / 1e3;
    summary
}

pub(crate) fn describe(stage: &Stage, job: &Context, now: Duration) -> Status {
    let (phase, watch, mut summary) = (phase(stage, job), &job.watch, summarize(job));
    let account = if phase == Phase::Finished { &watch.whole } else { &watch.recent };
    if let Some(pass) = stage.training() {
        summary.train = [summary.train, pass.tally.position.totals].into_iter().sum();
    }
    let total = |of: fn(&Spent) -> f64| account.trainers.values().map(of).sum::<f64>();
    let (view, loads) =
        (View { stage, job, phase, account, now }, placement::loads(&job.members.map));
    let servers = job.members.servers().into_iter().map(|index| {
        let [primary, standby] = loads.get(&index).copied().unwrap_or_default().map(Some);
        Process { primary_shards: primary, standby_shards: standby, ..view.server(index) }
    });
    let mut processes = Vec::from_iter(servers.chain(view.workers()));
    // A trainer that has gone no longer waits.
    let threads = processes
        .iter()
        .filter(|process| process.state != State::Missing)
        .filter_map(|process| process.threads);
    let available = account.seconds * threads.map(f64::from).sum::<f64>();
    if phase == Phase::Finished {
        processes.iter_mut().for_each(|process| process.state = State::Finished);
    }
    let [sum, batches, _] = account.staleness;
    let aged = |(checkpoint, begun_at): &(Checkpoint, Duration)| Checkpoint {
        age_seconds: (now - *begun_at).as_secs_f64(),
        ..checkpoint.clone()
    };
    let status = Status {
        output: job.config.output.display().to_string(),
        phase,
        verdict: String::new(),
        summary,
        epoch: watch.lanes.iter().map(|lane| lane.epoch).min().unwrap_or(0),
        epochs: watch.epochs,
        expected_examples: watch.expected_examples,
        curve: watch.curve.points(),
        validation_auc: watch.curve.validation_auc.clone(),
        time: Shares::of(
            total(|spent| spent.reading),
            total(|spent| spent.computing),
            total(|spent| spent.gpu),
            available,
        )
        .filter(|_| total(|spent| spent.examples) > 0.0),
        processes,
        lanes: watch.lanes.clone(),
        staleness: Staleness { mean: sum / batches.max(1.0), max: watch.whole.staleness[2] as u64 },
        checkpoints: watch.checkpoints.iter().map(aged).collect(),
        lag: watch.lag,
        failed_saves: job.saver.failures,
        placement: describe_placement(stage, job),
        plots: watch.plots.clone(),
    };
    status.judged()
}

fn describe_placement(stage: &Stage, job: &Context) -> Placement {
    let Context { config, members, mover, watch, .. } = job;
    let (map, (table_bytes, room_bytes)) = (&members.map, watch.usage(&members.map));
    let is_single = |&shard: &usize| {
        map.group_of_shard(shard).holders().filter(|&it| members.is_here(it)).count() < 2
    };
    let is_running = (stage.is_loaded() || stage.is_ending()) && members.has_all_links();
    Placement {
        coordinator: members.server_of(PeerId::OWN).unwrap_or(0) as u32,
        generation: map.generation(),
        holders: map.holders.keys().copied().collect(),
        replicas: config.replicas as u32,
        shards: map.shards.len() as u32,
        shards_with_one_holder: (0..map.shards.len())
            .filter(is_single)
            .count()
            .max(mover.unconfirmed_shards()) as u32,
        shards_moving: mover.target().map_or(0, |it| placement::shards_to_copy(map, it) as u32),
        is_running,
        is_settled: is_running && mover.is_settled(members),
        trainers: members.trainers.len() as u32,
        has_fixed_trainers: job.calls.has_fixed_trainers(),
        table_bytes,
        room_bytes,
        refusal: mover.refusal.clone(),
    }
}

fn phase(stage: &Stage, job: &Context) -> Phase {
    match stage {
        Stage::Gathering => Phase::Starting,
        Stage::Opening { .. } | Stage::Loading { .. } => Phase::Loading,
        Stage::Finishing { .. } | Stage::Finished { .. } | Stage::Released => Phase::Finished,
        _ if !job.members.has_all_servers() => Phase::Starting,
        _ if job.saver.is_exporting() => Phase::Saving,
        Stage::Idle => Phase::Idle,
        Stage::Pass(pass) if !pass.tally.pass.trains => Phase::Scoring,
        Stage::Pass(pass) if pass.has_open_lanes() => Phase::Training,
        Stage::Pass(_) | Stage::SavingModel | Stage::Checkpointing => Phase::Saving,
    }
}

struct View<'a> {
    stage: &'a Stage,
    job: &'a Context,
    phase: Phase,
    account: &'a Account,
    now: Duration,
}

impl View<'_> {
    fn server(&self, index: usize) -> Process {
        let &Self { job, phase, account, now, .. } = self;
        let (vitals, heard_at) = job.watch.vitals.get(&index).copied().unzip();
        let is_here = job.members.is_here(index);
        let silent_seconds = silence(heard_at.filter(|_| is_here && phase == Phase::Training), now);
        Process {
            role: Role::Server,
            index: index as u32,
            state: state(is_here, silent_seconds, !matches!(phase, Phase::Starting | Phase::Idle)),
            silent_seconds,
            rows: vitals.map(|vitals| vitals.rows),
            table_bytes: vitals.map(|vitals| vitals.table_bytes),
            resident_bytes: vitals.map(|vitals| vitals.resident_bytes).filter(|&bytes| bytes > 0),
            busy: account.busy.get(&index).and_then(|&[busy, seconds]| share(busy, seconds)),
            ..Process::default()
        }
    }

    fn workers(&self) -> Vec<Process> {
        let &Self { stage, job: Context { config, members, watch, .. }, phase, account, now } =
            self;
        let (mut holders, mut behind) = (BTreeSet::new(), None);
        if let Stage::Pass(pass) = stage {
            let lane = watch.lane_behind(now.saturating_sub(SILENCE));
            behind = lane.and_then(|lane| pass.leases.holder(lane));
            let open = pass.tally.open_lanes().enumerate().filter(|&(_, is_open)| is_open);
            holders.extend(open.filter_map(|(lane, _)| pass.leases.holder(lane)));
        }
        let here = members.trainers.values().map(|trainer| (trainer.index, trainer.threads));
        let here = BTreeMap::from_iter(here);
        // While the job goes on without them, those that were meant to go are not missed.
        let goes_on = !here.is_empty() && !stage.is_ending();
        let is_listed = |index: &u32| !(goes_on && members.departed.contains(index));
        let trainers = members.known(Kind::Trainer).filter(is_listed).map(|index| {
            let (threads, spent) = (here.get(&index).copied(), account.trainers.get(&index));
            // A geo trainer is heard of only when it trades.
            let is_timed = threads.is_some() && phase == Phase::Training && !config.mode.is_geo();
            let is_timed = is_timed && behind.is_none_or(|trainer| trainer == index);
            let silent_seconds =
                silence(watch.awaited.get(&index).copied().filter(|_| is_timed), now);
            let time = |(spent, threads): (&Spent, u32)| {
                Shares::of(
                    spent.reading,
                    spent.computing,
                    spent.gpu,
                    account.seconds * f64::from(threads),
                )
            };
            Process {
                role: Role::Trainer,
                index,
                state: state(threads.is_some(), silent_seconds, holders.contains(&index)),
                silent_seconds,
                threads,
                examples_per_second: spent
                    .filter(|_| account.seconds > 0.0)
                    .map(|spent| spent.examples / account.seconds),
                time: spent.zip(threads).and_then(time),
                holding_up: spent
                    .filter(|_| config.mode == Mode::Sync && here.len() > 1 && threads.is_some())
                    .and_then(|spent| share(spent.holding_up, account.seconds)),
                ..Process::default()
            }
        });
        let heters = members.known(Kind::Heter).map(|index| {
            let is_here = members.heters.values().any(|&(other, _)| other == index);
            Process {
                role: Role::HeterWorker,
                index,
                state: state(is_here, None, phase == Phase::Training),
                ..Process::default()
            }
        });
        trainers.chain(heters).collect()
    }
}

fn share(part: f64, seconds: f64) -> Option<f64> {
    (seconds > 0.0).then(|| (part / seconds).min(1.0))
}

fn silence(heard_at: Option<Duration>, now: Duration) -> Option<f64> {
    Some(now - heard_at?).filter(|&time| time >= SILENCE).map(|time| time.as_secs_f64())
}

fn state(is_here: bool, silent_seconds: Option<f64>, has_work: bool) -> State {
    match (is_here, silent_seconds, has_work) {
        (false, ..) => State::Missing,
        (_, Some(_), _) => State::Silent,
        (.., true) => State::Working,
        _ => State::Idle,
    }
}
