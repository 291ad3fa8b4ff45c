//! Carries a resize out. The launcher only starts processes and sends SIGTERM; the job moves its
//! shards and lanes by itself.

use std::time::{Duration, Instant};

use bytesize::ByteSize;
use rustix::process::Signal;

use super::Cluster;
use crate::Places;
use crate::error::Cause;
use crate::heartbeat::Standing;
use crate::member::Member;
use crate::requests::{Answer, Resize, ResizeError};
use crate::supervisor::{STANDING_AGE, Supervisor};

/// Enough to copy the tables of the largest server several times.
const DEADLINE: Duration = Duration::from_secs(3600);
/// How long a table's size may take from its server, through the coordinator, to here. A shrink is
/// judged by figures that are newer than the request, as tables may be growing fast.
const SIZE_DELAY: Duration = Duration::from_millis(1500);

pub(super) struct Resizing {
    ticket: u64,
    wanted: Resize,
    asked_at: Instant,
    /// Once the processes have been started, and those that are to go have been told.
    begun: Option<(Instant, Vec<Member>)>,
}

impl Cluster<'_> {
    /// Takes a request, or goes on with the last.
    pub(super) fn resize(&mut self, supervisor: &mut Supervisor, now: Instant) {
        let next = || self.requests.as_ref()?.next();
        let next = || {
            next().map(|(ticket, wanted)| Resizing { ticket, wanted, asked_at: now, begun: None })
        };
        let Some(mut resizing) = self.resizing.take().or_else(next) else { return };
        let answer = match self.advance(&mut resizing, supervisor, now) {
            Ok(false) => return self.resizing = Some(resizing),
            outcome => outcome.map(drop),
        };
        if resizing.begun.is_some() {
            self.forget_the_gone(supervisor);
        }
        let [servers, trainers] = counts(supervisor);
        self.console.say(&match &answer {
            Ok(()) => format!("resized to {servers} servers and {trainers} trainers"),
            Err(error) => format!("not resized: {error}"),
        });
        let answered = self.requests.iter().try_for_each(|it| it.answer(resizing.ticket, &answer));
        answered.unwrap_or_else(|error| {
            self.console.say(&format!("cannot answer the resize: {error}"))
        });
    }

    /// Gives whether it is done.
    fn advance(
        &mut self,
        resizing: &mut Resizing,
        supervisor: &mut Supervisor,
        now: Instant,
    ) -> Result<bool, ResizeError> {
        let failed = |why: &str| Err(ResizeError::Failed(why.into()));
        if !supervisor.is_under_way() {
            return failed("the job ended before it was resized");
        }
        if now - resizing.asked_at > DEADLINE {
            return failed("the job has not taken its new size in an hour; see the servers' logs");
        }
        let Some((begun_at, going)) = &resizing.begun else {
            self.check_places(resizing.wanted)?;
            let shrinks = resizing.wanted.servers.is_some_and(|it| it < counts(supervisor)[0]);
            let is_recent = |at: Instant| {
                now - at < STANDING_AGE && (!shrinks || at >= resizing.asked_at + SIZE_DELAY)
            };
            let standing = supervisor.standing.filter(|&(at, _)| is_recent(at));
            if let Some((_, job)) = standing.filter(|(_, job)| job.is_settled) {
                check(resizing.wanted, job, counts(supervisor))?;
                let going = self.begin(resizing.wanted, supervisor);
                resizing.begun =
                    Some((now, going.map_err(|cause| ResizeError::Failed(cause.to_string()))?));
            }
            return Ok(false);
        };
        if let Some(stayed) =
            going.iter().find(|&&it| supervisor.awaits(it) && !supervisor.is_dismissed(it))
        {
            return failed(&format!(
                "{stayed} ended before its shards had moved, and was started again"
            ));
        }
        let has_size = |job: Standing| {
            job.is_settled
                && [job.servers, job.trainers] == counts(supervisor).map(|count| count as u64)
        };
        Ok(!going.iter().any(|&member| supervisor.awaits(member))
            && supervisor.standing.is_some_and(|(at, job)| at > *begun_at && has_size(job)))
    }

    fn check_places(&self, wanted: Resize) -> Answer {
        wanted.check()?;
        match (&self.launch.servers, &self.launch.trainers) {
            (Places::Free(_), Places::Free(_)) => Ok(()),
            _ => Err(ResizeError::Refused(
                "this launcher was given lists of endpoints; start a further process yourself, or send one SIGTERM".into(),
            )),
        }
    }

    /// Starts the lowest indices that are free, and dismisses the highest, which it gives.
    fn begin(&mut self, wanted: Resize, supervisor: &mut Supervisor) -> Result<Vec<Member>, Cause> {
        let (mut coming, mut going) = (Vec::new(), Vec::new());
        let roles: [fn(usize) -> Member; 2] = [Member::Server, Member::Trainer];
        for ((role, wanted), count) in
            roles.into_iter().zip([wanted.servers, wanted.trainers]).zip(counts(supervisor))
        {
            let (wanted, all) = (wanted.unwrap_or(count), || (0..).map(role));
            coming.extend(
                all().filter(|&it| !supervisor.awaits(it)).take(wanted.saturating_sub(count)),
            );
            going.extend(all().filter(|&it| supervisor.awaits(it)).take(count).skip(wanted));
        }
        let members = Vec::from_iter(supervisor.members().chain(coming.iter().copied()));
        self.watching.resize(&members)?;
        self.layout.resize(members)?;
        for member in coming {
            self.logs.add(member);
            self.forget(member);
            self.start_member(member, self.logs.reopen(member)?)?;
            supervisor.add(member);
        }
        for &member in &going {
            supervisor.dismiss(member);
            self.processes.get(&member).into_iter().for_each(|it| it.signal(Signal::TERM));
        }
        self.logs.write_pids(&self.processes)?;
        Ok(going)
    }

    fn forget_the_gone(&mut self, supervisor: &Supervisor) {
        let gone =
            Vec::from_iter(self.processes.keys().copied().filter(|&it| !supervisor.awaits(it)));
        gone.into_iter().for_each(|member| self.forget(member));
        let members = Vec::from_iter(supervisor.members());
        let recorded = (self.watching.resize(&members).and_then(|()| self.layout.resize(members)))
            .and_then(|()| self.logs.write_targets(&self.watching.metrics))
            .and_then(|()| self.logs.write_pids(&self.processes));
        recorded.unwrap_or_else(|error| self.console.say(&error.to_string()));
    }
}

/// Of servers, and of trainers.
fn counts(supervisor: &Supervisor) -> [usize; 2] {
    [Member::is_server, Member::is_trainer]
        .map(|is_it| supervisor.members().filter(|&it| is_it(it)).count())
}

fn check(wanted: Resize, job: Standing, [servers, trainers]: [usize; 2]) -> Answer {
    if job.has_fixed_trainers && wanted.trainers.is_some_and(|wanted| wanted != trainers) {
        return Err(ResizeError::Refused(format!(
            "this program's {trainers} trainers wait for each other, or feed their own batches, so their number cannot change; its servers' can"
        )));
    }
    let Some(fewer) = wanted.servers.filter(|&wanted| wanted < servers).map(|it| it as u64) else {
        return Ok(());
    };
    let needed = job.table_bytes.saturating_mul(job.replicas.min(fewer)) / fewer;
    if needed <= job.room_bytes {
        return Ok(());
    }
    Err(ResizeError::Refused(format!(
        "with --server-num {fewer} a server would hold about {} of rows, and `memory_limit` or the machine leaves it room for {}; keep more servers",
        ByteSize(needed),
        ByteSize(job.room_bytes)
    )))
}
