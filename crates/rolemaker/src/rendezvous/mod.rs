//! Barrier, all-gather and all-reduce among a job's processes.

mod cancel;
mod error;
mod medium;
mod round;
mod waiver;

use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;
use tokio::runtime::Handle;

use crate::kv::{Connector, Route, escape};
use crate::role::{Group, Member};
use crate::{Role, RoleError, RoleKind};
pub use cancel::Canceller;
pub use error::RendezvousError;
use medium::Medium;
use round::Round;

/// How long one request may take: the job's timeout, kept within these bounds.
const REQUEST_DEADLINE: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(10));
const BARRIER: &str = "barrier";

/// One process's end of the job's collectives, which run over its store.
///
/// All members of a group must make the same calls on it in the same order. Calls block, so they
/// must not be made from async code. An HTTP store's host is the last to leave a
/// collective that it is in, and so may exit straight after one.
pub struct Rendezvous {
    role: Role,
    runtime: Handle,
    timeout: Duration,
    /// `None` when stand-alone.
    store: Option<Medium>,
    rounds_done: HashMap<Group, u64>,
    /// See [`announce_calls`](Self::announce_calls).
    calls: u64,
    canceller: Canceller,
    is_interrupted: fn() -> bool,
}

/// How an all-reduce combines the members' values. A NaN survives each of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReduceOp {
    /// Their sum.
    Sum,
    /// The largest.
    Max,
    /// The smallest.
    Min,
}

impl Rendezvous {
    /// Contacts nobody yet. `runtime` must be multi-threaded; `timeout` limits each collective.
    pub fn new(role: &Role, runtime: Handle, timeout: Duration) -> Result<Rendezvous, RoleError> {
        let request_deadline = timeout.clamp(REQUEST_DEADLINE.0, REQUEST_DEADLINE.1);
        let store = role.is_distributed().then(|| role.store()).transpose()?;
        let store = store.map(|store| Medium::new(store, request_deadline));
        Ok(Rendezvous {
            role: role.clone(),
            runtime,
            timeout,
            store,
            rounds_done: HashMap::new(),
            calls: 0,
            canceller: Canceller::new(),
            is_interrupted: || false,
        })
    }

    /// Sends `token` with every request to the store. An empty token counts as none.
    pub fn with_token(mut self, token: Option<&str>) -> Self {
        if let Some(Medium::Http { client, .. }) = &mut self.store {
            client.token = token.filter(|token| !token.is_empty()).map(str::to_owned);
        }
        self
    }

    /// Reaches the store through `connector` instead of plain TCP. Its errors are retried.
    pub fn with_connector(mut self, connector: Connector) -> Self {
        if let Some(Medium::Http { client, .. }) = &mut self.store {
            client.connector = connector;
        }
        self
    }

    /// Asks `route` before each request where a store that began on server 0 now is.
    pub fn with_route(mut self, route: Route) -> Self {
        if let Some(Medium::Http { client, host }) = &mut self.store
            && *host == Member::first(RoleKind::Server)
        {
            client.route = route;
        }
        self
    }

    /// Cancels a collective once `is_interrupted`, which is asked on the calling thread, says so.
    pub fn with_interruption(self, is_interrupted: fn() -> bool) -> Self {
        Self { is_interrupted, ..self }
    }

    /// Gives a way for another thread to abandon this process's collectives.
    pub fn canceller(&self) -> Canceller {
        self.canceller.clone()
    }

    /// The barrier of all servers and trainers with which a job starts. It is apart from the groups'
    /// own calls, and may be made again after an error.
    ///
    /// If server 0 or any trainer `waives` it, server 0 passes a few seconds after the first trainer
    /// has come. The others then wait on until they are cancelled.
    pub fn start_up(&mut self, waives: bool) -> Result<(), RendezvousError> {
        let Some(store) = &mut self.store else { return Ok(()) };
        let scope = store.scope(Group::All, &format!("{}_start", escape(self.role.job_id())));
        let waives = waives || self.role.has_mock_barrier();
        let waiver = waiver::granted(store.clone(), &scope, Member::of(&self.role), waives);
        let round = Round {
            store,
            scope: scope.clone(),
            title: "the start-up barrier".into(),
            number: 1,
            calls: 0,
            needs_values: false,
            own: Member::of(&self.role),
            members: Group::All.members(&self.role),
            timeout: self.timeout,
        };
        self.runtime.block_on(self.canceller.unless_cancelled(async {
            tokio::select! {
                passed = round.run(&[]) => passed.map(drop),
                () = waiver => Ok(()),
            }
        }))
    }

    /// Returns once every member of `group` has called it.
    pub fn barrier(&mut self, group: Group) -> Result<(), RendezvousError> {
        self.exchange(group, BARRIER, &[]).map(drop)
    }

    /// Tells the other workers that this one begins its call number `calls` of those that wait for
    /// them elsewhere. One that is in a collective before that call then fails, where it would hang.
    pub fn announce_calls(&mut self, calls: u64) {
        let runtime = self.runtime.clone();
        self.calls = calls;
        if let Ok(Some(round)) = self.next_round(Group::Worker, BARRIER) {
            runtime.block_on(round.announce());
        }
    }

    /// Gives every member's value, by rank.
    pub fn all_gather(
        &mut self,
        group: Group,
        value: &[u8],
    ) -> Result<Vec<Vec<u8>>, RendezvousError> {
        Ok(self.exchange(group, "all_gather", value)?.into_iter().map(Vec::from).collect())
    }

    /// Combines the members' values element by element, in rank order, so all get the same bits.
    pub fn all_reduce(
        &mut self,
        group: Group,
        values: &[f64],
        op: ReduceOp,
    ) -> Result<Vec<f64>, RendezvousError> {
        let call = format!("all_reduce({op:?}, {} values)", values.len());
        let encoded: Vec<u8> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
        let gathered = self.exchange(group, &call, &encoded)?;
        let decoded = gathered.iter().map(|bytes| {
            bytes.as_chunks().0.iter().map(|&value| f64::from_le_bytes(value)).collect::<Vec<_>>()
        });
        let reduced = decoded.reduce(|so_far, next| {
            so_far.into_iter().zip(next).map(|(so_far, next)| op.apply(so_far, next)).collect()
        });
        Ok(reduced.unwrap_or_default())
    }

    fn exchange(
        &mut self,
        group: Group,
        call: &str,
        value: &[u8],
    ) -> Result<Vec<Bytes>, RendezvousError> {
        if self.canceller.is_cancelled() {
            return Err(RendezvousError::Cancelled);
        }
        let (runtime, canceller) = (self.runtime.clone(), self.canceller.clone());
        let is_interrupted = self.is_interrupted;
        let Some(round) = self.next_round(group, call)? else {
            return Ok(vec![Bytes::copy_from_slice(value)]);
        };
        let collective = cancel::unless_interrupted(is_interrupted, round.run(value));
        let values = runtime.block_on(canceller.unless_cancelled(collective))?;
        *self.rounds_done.entry(group).or_default() += 1;
        Ok(values)
    }

    /// `None` if nobody is waited for.
    fn next_round(
        &mut self,
        group: Group,
        call: &str,
    ) -> Result<Option<Round<'_>>, RendezvousError> {
        let Some(store) = self.store.as_mut().filter(|_| !self.role.has_mock_barrier()) else {
            return Ok(None);
        };
        let own = Member::of(&self.role);
        let members = group.members(&self.role);
        if !members.contains(&own) {
            return Err(RendezvousError::NotAMember { member: own.to_string(), group });
        }
        let job = escape(self.role.job_id());
        let number = self.rounds_done.get(&group).unwrap_or(&0) + 1;
        Ok(Some(Round {
            scope: store.scope(group, &format!("{job}_{group}")),
            store,
            title: format!("{call}, call {number} of group `{group}`"),
            number,
            calls: if group == Group::Worker { self.calls } else { 0 },
            needs_values: call != BARRIER,
            own,
            members,
            timeout: self.timeout,
        }))
    }
}

impl ReduceOp {
    fn apply(self, so_far: f64, next: f64) -> f64 {
        match self {
            ReduceOp::Sum => so_far + next,
            ReduceOp::Max if next > so_far || next.is_nan() => next,
            ReduceOp::Min if next < so_far || next.is_nan() => next,
            ReduceOp::Max | ReduceOp::Min => so_far,
        }
    }
}
