//! Judges an online job's proposals, and decides what each publication builds on.

use std::time::Duration;

use oarlock_storage::published::Draft;
use oarlock_wire::proto::{Call, Done, Publish};
use oarlock_wire::{Failure, Message};

use crate::calls::Calls;
use crate::effects::{Effects, Job};
use crate::history::History;
use crate::saver::Saver;
use crate::settings::difference;

/// `summary` is given once the job has finished, and is then every proposal's answer.
pub(crate) fn take_proposals(
    calls: &mut Calls,
    History { journal, unapplied, .. }: &mut History,
    lag: &mut Option<u64>,
    summary: Option<&str>,
    now: Duration,
    out: &mut Effects,
) {
    let Some(journal) = journal else { return };
    for (peer, Call { index, request, proposal }) in calls.proposals(summary.is_some()) {
        let (proposal, mut done) =
            (proposal.unwrap_or_default(), Done { index, ..Done::default() });
        *lag = proposal.lag.or(*lag);
        if let Some(summary) = summary {
            done.result = summary.into();
        } else if let Some(change) =
            journal.change(&proposal.fixed).filter(|_| !journal.fixed.is_empty())
        {
            let why = format!(
                "this trainer's settings differ from the job's ({change}); give every process the same job file and flags"
            );
            out.close(peer, Some(Failure::usage(why)));
            calls.drop_proposal(peer);
            continue;
        } else if request.is_some() && journal.admits(&proposal) {
            if journal.call > 0 && unapplied.is_none() {
                *unapplied = difference(&journal.adjustable, &proposal.adjustable);
            }
            if journal.take(&proposal) {
                let events =
                    proposal.events.iter().filter_map(|event| serde_json::from_str(event).ok());
                events.for_each(|line| out.disk(Job::RecordMetrics(line)));
            }
            calls.take(peer, Call { index: 0, request, proposal: None }, now, out);
            continue;
        } else {
            done.standing = Some(journal.standing());
        }
        calls.drop_proposal(peer);
        out.send(peer, Message::Done(done));
    }
}

/// Gives the order to the servers. A delta is possible only on top of the newest version, and only
/// if the rows' marks refer to it.
pub(crate) fn publish(
    request: &Publish,
    history: &History,
    saver: &mut Saver,
) -> Result<Message, Failure> {
    let (Some(journal), Some(checkpoint)) = (&history.journal, saver.newest_checkpoint()) else {
        return Err(Failure::other(
            "a model can be published only from an online job's checkpoint",
        ));
    };
    let draft =
        Draft { label: request.label.clone(), checkpoint: checkpoint.into(), call: journal.call };
    let parent = history.newest_version.as_ref().and_then(|newest| {
        if draft.repeats(newest) {
            return newest.parent.clone();
        }
        let is_marked = |name: &String| *name == newest.name && saver.takes_increments();
        journal.published.clone().filter(|name| is_marked(name) && !request.is_base)
    });
    let attachment = serde_json::from_str(&request.attachment).map_err(Failure::other)?;
    Ok(saver.begin_version(draft, (parent, request.compact()), attachment))
}
