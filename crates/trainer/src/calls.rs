//! The calls that a trainer's program has made, kept so that a new session can make them again.

use std::sync::Arc;

use oarlock_wire::Message;
use oarlock_wire::proto::call::Request;
use oarlock_wire::proto::{Call, Done, Export, Exported, Pass, Proposal};

use crate::links::Links;
use crate::work::Work;

#[derive(Default)]
pub(crate) struct Calls {
    /// Earlier passes are kept because a rollback can return to one.
    made: Vec<(Option<Request>, Option<Arc<Work>>)>,
    /// In an online job only the newest call is kept, and this many came before it.
    proposal: Option<(Proposal, u32)>,
    sent: usize,
    /// The result of the newest.
    pub result: Option<Done>,
    /// The newest export, with whether it has been sent, and its answer.
    export: Option<(Export, bool)>,
    pub exported: Option<Exported>,
}

impl Calls {
    /// Gives its number.
    pub fn add(&mut self, request: Request, work: Option<Arc<Work>>) -> usize {
        self.made.push((Some(request), work));
        self.result = None;
        self.made.len() - 1
    }

    pub fn propose(
        &mut self,
        proposal: Proposal,
        request: Option<Request>,
        work: Option<Arc<Work>>,
    ) {
        self.proposal =
            Some((proposal, self.proposal.as_ref().map_or(0, |(_, before)| before + 1)));
        (self.made, self.sent, self.result) = (vec![(request, work)], 0, None);
    }

    pub fn export(&mut self, export: Export) {
        let number = self.export.as_ref().map_or(1, |(last, _)| last.number + 1);
        (self.export, self.exported) = (Some((Export { number, ..export }, false)), None);
    }

    pub fn on_exported(&mut self, exported: Exported) {
        if self.export.as_ref().is_some_and(|(export, _)| export.number == exported.number) {
            self.exported = Some(exported);
        }
    }

    /// Gives whether it is the result of the newest call.
    pub fn on_done(&mut self, done: Done) -> bool {
        let is_newest = done.index as usize + 1 == self.first_index() as usize + self.made.len();
        if is_newest {
            self.result = Some(done);
        }
        is_newest
    }

    pub fn pass(&self, call: u32) -> Option<(&Pass, &Arc<Work>)> {
        match self.made.get(call as usize)? {
            (Some(Request::Pass(pass)), Some(work)) => Some((pass, work)),
            _ => None,
        }
    }

    pub fn is_between_calls(&self) -> bool {
        self.made.is_empty() || self.result.is_some()
    }

    /// Whether the job's summary has come.
    pub fn is_over(&self) -> bool {
        let is_last = self.proposal.is_some()
            || matches!(self.made.last(), Some((Some(Request::Stop(_)), _)));
        is_last && self.result.as_ref().is_some_and(|done| done.standing.is_none())
    }

    /// Those that this session has not sent yet.
    pub fn send(&mut self, links: &mut Links) {
        let proposal = self.proposal.as_ref().map(|(proposal, _)| proposal);
        let all = (self.first_index()..).zip(&self.made);
        for (index, (request, _)) in all.skip(std::mem::replace(&mut self.sent, self.made.len())) {
            let call = Call { index, request: request.clone(), proposal: proposal.cloned() };
            links.send_to_coordinator(Message::Call(call.into()));
        }
        if let (Some((export, is_sent @ false)), None) = (&mut self.export, self.exported) {
            *is_sent = true;
            links.send_to_coordinator(Message::Export(export.clone()));
        }
    }

    pub fn begin_session(&mut self) {
        self.sent = 0;
        self.export.iter_mut().for_each(|(_, is_sent)| *is_sent = false);
    }

    fn first_index(&self) -> u32 {
        self.proposal.as_ref().map_or(0, |(_, before)| *before)
    }
}
