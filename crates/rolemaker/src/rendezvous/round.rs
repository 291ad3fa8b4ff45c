//! One collective: every member stores a value and reads everyone else's.
//!
//! A member owns three keys in its group's scope, however long the job runs:
//!
//! - Its *mark*, a number that only rises: `2n` once its value for round `n` is stored, `2n + 1`
//!   once it has read the others'. Polling marks costs the same for values of any size. A worker
//!   that has gone on to wait for the others elsewhere adds how often it has done so.
//! - Two *values*, used in turn. Two are enough: nobody starts round `n + 2` until all have
//!   arrived at `n + 1`, and so have finished reading round `n`.

use std::time::{Duration, Instant};

use bytes::Bytes;
use hyper::StatusCode;
use tokio::time::{sleep, timeout};

use super::RendezvousError;
use super::medium::Medium;
use crate::kv::{KvError, MAX_VALUE_BYTES};
use crate::role::Member;

const MAX_HEADER_BYTES: usize = 256;
const POLL_PAUSE: (Duration, Duration) = (Duration::from_millis(1), Duration::from_millis(25));
const REPORT_EVERY: Duration = Duration::from_secs(10);
/// How long a store that has answered before may be silent.
const STORE_LOST_AFTER: Duration = Duration::from_secs(3);
const ANNOUNCING: Duration = Duration::from_secs(1);
/// How long the store's host stays for members that have yet to read the round's values.
const HOST_LINGER: Duration = Duration::from_secs(10);

pub(super) struct Round<'a> {
    pub store: &'a mut Medium,
    pub scope: String,
    /// Describes the call, in the same words on every member.
    pub title: String,
    pub number: u64,
    /// How often this member has waited for the others elsewhere.
    pub calls: u64,
    /// Whether the members' values matter, or only that they have arrived.
    pub needs_values: bool,
    pub own: Member,
    pub members: Vec<Member>,
    pub timeout: Duration,
}

/// What a round has achieved so far.
struct Progress {
    is_published: bool,
    /// The values read, by rank.
    values: Vec<Option<Bytes>>,
    /// A member whose value for this round has made way for a later one.
    overtaken_by: Option<Member>,
    /// One that has left this round out, and waits elsewhere.
    skipped_by: Option<Member>,
}

impl Round<'_> {
    /// Gives every member's value, by rank.
    pub async fn run(mut self, value: &[u8]) -> Result<Vec<Bytes>, RendezvousError> {
        let limit = MAX_VALUE_BYTES - MAX_HEADER_BYTES;
        if value.len() > limit {
            return Err(RendezvousError::ValueTooLarge { bytes: value.len(), limit });
        }
        // Each value starts with a line that lets readers check that they are in the same call.
        let header = format!("{}, with {} members\n", self.title, self.members.len());
        if self.number == 1 {
            let mut marks = self.members.iter().map(|&member| self.mark_path(member));
            marks.try_for_each(|mark| self.store.distrust(&mark)).map_err(|e| self.refusal(e))?;
        }
        let values = self.gather([header.as_bytes(), value].concat().into()).await?;
        self.leave().await;
        let by_member = self.members.iter().zip(values);
        by_member.map(|(&member, value)| without_header(member, value, &header)).collect()
    }

    /// Says, in place of joining, that this member waits elsewhere. It only spares the others a wait,
    /// so a store that is away is not waited for.
    pub async fn announce(self) {
        let mark = format!("{} {}", 2 * self.number - 1, self.calls);
        timeout(ANNOUNCING, self.store.keep(&self.mark_path(self.own), mark.into())).await.ok();
    }

    async fn gather(&mut self, value: Bytes) -> Result<Vec<Bytes>, RendezvousError> {
        let own_value = |&member| (member == self.own).then(|| value.clone());
        let values = self.members.iter().map(own_value).collect();
        let mut progress =
            Progress { is_published: false, values, overtaken_by: None, skipped_by: None };
        let started = Instant::now();
        let mut last_answer = started;
        let mut last_report = started;
        loop {
            let is_late = started.elapsed() >= self.timeout;
            let is_report_due = last_report.elapsed() >= REPORT_EVERY;
            let silence = match self.poll(&value, &mut progress, is_late || is_report_due).await {
                Ok(()) if progress.overtaken_by.is_some() => {
                    let member = progress.overtaken_by.unwrap_or(self.own).to_string();
                    return Err(RendezvousError::Overtaken { member, call: self.title.clone() });
                }
                Ok(()) if let Some(member) = progress.skipped_by => {
                    let (member, call) = (member.to_string(), self.title.clone());
                    return Err(RendezvousError::Skipped { member, call });
                }
                Ok(()) if progress.values.iter().all(Option::is_some) => {
                    return Ok(progress.values.into_iter().flatten().collect());
                }
                Ok(()) => {
                    last_answer = Instant::now();
                    None
                }
                Err(KvError::NoReply(reason)) => {
                    // The store may come back empty.
                    progress.is_published = false;
                    Some(reason)
                }
                Err(refusal) => return Err(self.refusal(refusal)),
            };
            let is_lost = silence.is_some()
                && self.store.has_answered()
                && last_answer.elapsed() >= STORE_LOST_AFTER;
            if is_late || is_lost {
                return Err(self.give_up(&progress, silence));
            }
            if is_report_due {
                self.report(&progress, silence, started.elapsed());
                last_report = Instant::now();
            }
            if !self.store.has_answered() {
                last_answer = Instant::now();
            }
            sleep(pause_after(started.elapsed())).await;
        }
    }

    /// Stores our value if need be, and reads those that have arrived. Stops at the first absent
    /// member, to spare the store, unless `ask_everyone` is set.
    async fn poll(
        &mut self,
        value: &Bytes,
        progress: &mut Progress,
        ask_everyone: bool,
    ) -> Result<(), KvError> {
        let arrived = 2 * self.number;
        if !progress.is_published {
            self.store.put(&self.value_path(self.own), value.clone()).await?;
            self.set_mark(arrived).await?;
            progress.is_published = true;
        }
        for (rank, slot) in progress.values.iter_mut().enumerate().filter(|(_, v)| v.is_none()) {
            let member = self.members[rank];
            let [mark, calls] = self.mark_of(member).await?;
            let rounds_ahead = (mark / 2).checked_sub(self.number);
            if rounds_ahead > Some(0) && !self.needs_values {
                *slot = Some(value.clone());
            } else if rounds_ahead > Some(1) {
                progress.overtaken_by = Some(member);
            } else if rounds_ahead.is_some() {
                *slot = self.store.get(&self.value_path(member)).await?;
            } else if calls > self.calls {
                progress.skipped_by = Some(member);
            } else if !ask_everyone {
                break;
            }
        }
        Ok(())
    }

    /// Keeps the store's host until the others have read. Our own result is complete by now, so a
    /// failure here is not ours to report.
    async fn leave(&mut self) {
        let has_read = 2 * self.number + 1;
        self.store.settle();
        let Some(host) = self.store.host() else { return };
        if self.own == host {
            timeout(HOST_LINGER.min(self.timeout), self.await_others(has_read)).await.ok();
        } else if self.members.contains(&host) {
            self.set_mark(has_read).await.ok();
        }
    }

    async fn await_others(&mut self, mark: u64) -> Result<(), KvError> {
        let started = Instant::now();
        for member in self.members.clone() {
            while member != self.own && self.mark_of(member).await?[0] < mark {
                sleep(pause_after(started.elapsed())).await;
            }
        }
        Ok(())
    }

    fn refusal(&self, refusal: KvError) -> RendezvousError {
        let endpoint = self.store.address();
        match refusal {
            KvError::Refused(StatusCode::UNAUTHORIZED) => {
                RendezvousError::Unauthorized { endpoint }
            }
            KvError::Refused(status) => {
                RendezvousError::Refused { endpoint, status: status.to_string() }
            }
            KvError::Unusable(reason) | KvError::NoReply(reason) => RendezvousError::Folder(reason),
        }
    }

    fn host_name(&self) -> String {
        self.store.host().map(|host| host.to_string()).unwrap_or_default()
    }

    fn give_up(&self, progress: &Progress, silence: Option<String>) -> RendezvousError {
        let (host, endpoint, waited) = (self.host_name(), self.store.address(), self.timeout);
        match silence {
            Some(reason) if self.store.has_answered() => {
                RendezvousError::StoreLost { host, endpoint, reason }
            }
            Some(reason) => RendezvousError::StoreUnreachable { host, endpoint, reason, waited },
            None => {
                let (missing, call) = (self.missing(progress), self.title.clone());
                RendezvousError::TimedOut { missing, call, waited }
            }
        }
    }

    fn report(&self, progress: &Progress, silence: Option<String>, waited: Duration) {
        let awaited = match silence {
            Some(reason) => {
                format!("{}'s KV store at {} ({reason})", self.host_name(), self.store.address())
            }
            None => self.missing(progress),
        };
        tracing::info!("waiting for {awaited}: {waited:.0?} of at most {:.0?}", self.timeout);
    }

    fn missing(&self, progress: &Progress) -> String {
        let absent = self.members.iter().zip(&progress.values).filter(|(_, value)| value.is_none());
        absent.map(|(member, _)| member.to_string()).collect::<Vec<_>>().join(", ")
    }

    async fn set_mark(&mut self, mark: u64) -> Result<(), KvError> {
        self.store.keep(&self.mark_path(self.own), mark.to_string().into()).await
    }

    /// With its calls elsewhere. Zero for a member that has not been heard from.
    async fn mark_of(&mut self, member: Member) -> Result<[u64; 2], KvError> {
        let text = self.store.get(&self.mark_path(member)).await?.unwrap_or_default();
        let text = String::from_utf8_lossy(&text);
        let (mark, calls) = text.split_once(' ').unwrap_or((&text, ""));
        Ok([mark, calls].map(|number| number.parse().unwrap_or(0)))
    }

    fn mark_path(&self, member: Member) -> String {
        format!("{}/{}", self.scope, member.key())
    }

    fn value_path(&self, member: Member) -> String {
        format!("{}.{}", self.mark_path(member), self.number % 2)
    }
}

/// Polling adds about a sixteenth to a short wait, and costs little in a long one.
fn pause_after(waited: Duration) -> Duration {
    (waited / 16).clamp(POLL_PAUSE.0, POLL_PAUSE.1)
}

fn without_header(member: Member, value: Bytes, header: &str) -> Result<Bytes, RendezvousError> {
    if value.starts_with(header.as_bytes()) {
        return Ok(value.slice(header.len()..));
    }
    let start = String::from_utf8_lossy(&value[..value.len().min(MAX_HEADER_BYTES)]);
    Err(RendezvousError::OutOfStep {
        member: member.to_string(),
        theirs: start.lines().next().unwrap_or_default().to_owned(),
        ours: header.trim_end().to_owned(),
    })
}
