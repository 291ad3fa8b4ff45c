//! Asks the servers for a batch's weights, and takes their answers.

use oarlock_wire::Failure;
use oarlock_wire::proto::pull::Dense;
use oarlock_wire::proto::{Pull, Reply, Rows, Tensor};

use super::{Schedule, misfit};
use crate::lanes::{Action, Answer, Lane, Queued};
use crate::links::Links;
use crate::local_steps::LocalSteps;
use crate::work::DenseMessage;

impl Schedule {
    /// Of a group that the map has. `number` is higher than that of any earlier message.
    pub fn on_reply(
        &mut self,
        number: u64,
        reply: Reply,
        links: &mut Links,
    ) -> Result<(), Failure> {
        let group = reply.group as usize;
        if let Some(bytes) = reply.dense {
            let shares = self.shards.shares(group).clone();
            if bytes.len() != 4 * self.work.dense_len(&shares) {
                return Err(misfit());
            }
            self.dense[group] = DenseMessage { number, shares, bytes };
        }
        if let (Some(steps), Ok(factors)) = (&self.local_steps, reply.rate_factors[..].try_into()) {
            steps.set_rate_factors(factors);
        }
        reply.rows.into_iter().try_for_each(|rows| self.on_rows(group, number, rows))?;
        if self
            .local_steps
            .as_mut()
            .zip(reply.applied)
            .is_some_and(|(steps, push)| steps.on_applied(group, push))
        {
            self.on_lanes_changed(links);
        }
        Ok(())
    }

    fn on_rows(
        &mut self,
        group: usize,
        message: u64,
        Rows { number, lane, tables }: Rows,
    ) -> Result<(), Failure> {
        let Self { lanes, dense, local_steps, answered, work, .. } = self;
        let take = |lane: &mut Lane| {
            // Otherwise the lane has been revoked since.
            let Some(queued) = lane
                .queue
                .iter_mut()
                .find(|queued| queued.pull == number && !queued.answers.is_empty())
            else {
                return Ok(());
            };
            let fits = |floats: &[usize]| {
                floats.iter().map(|&floats| Some(floats)).eq(tables.iter().map(Tensor::floats))
            };
            // Geo's cache relies on rows coming in the order in which they were asked for.
            let is_in_turn = local_steps.is_none() || number == answered[group];
            if !is_in_turn
                || dense[group].number == 0
                || !matches!(&queued.answers[group], Answer::Awaited(floats) if fits(floats))
            {
                return Err(misfit());
            }
            if let Some(LocalSteps { copy, .. }) = local_steps {
                if dense[group].number == message {
                    copy.receive_dense(work, &dense[group]);
                }
                copy.receive_rows(group, &tables);
            }
            answered[group] += 1;
            (queued.answers[group], queued.awaited) =
                (Answer::Received(tables, dense[group].clone()), queued.awaited - 1);
            Ok(())
        };
        lanes.change(lane, take).unwrap_or(Ok(()))
    }

    pub(super) fn lane_to_pull(&self) -> Option<(u32, bool)> {
        self.lanes
            .first(Action::Pull)
            .filter(|&(_, is_replay)| is_replay || self.lanes.totals.in_flight < self.window())
    }

    /// Adds the next pull to each group's. Gives the most bytes of keys that it has for one.
    pub(super) fn pull_next(&mut self, pulls: &mut [Vec<Pull>]) -> Option<usize> {
        let (number, is_replay) = self.lane_to_pull()?;
        let Self { lanes, local_steps, batch_bytes, pulls: count, shards, .. } = self;
        lanes.change(number, |lane| {
            let mut pull = Pull {
                number: *count,
                lane: number,
                lease: lane.lease,
                batch: lane.pulled,
                ..Pull::default()
            };
            let Some(queued) = lane.queue.back_mut() else { return 0 };
            let Queued { work, prepared, places, .. } = queued;
            pull.is_empty = prepared.batch.rows == 0;
            match local_steps {
                Some(steps) => {
                    // A replayed batch is traded alone.
                    if is_replay && !steps.is_fresh() {
                        steps.close();
                    }
                    lane.is_held_back = !steps.admits(number);
                    if lane.is_held_back {
                        return 0;
                    }
                    pull.set_dense(if steps.is_fresh() { Dense::Always } else { Dense::Never });
                    places.resize(work.plan.tables.len(), Vec::new());
                }
                None => pull.after = (lane.pulled + 1).saturating_sub(work.exchange.depth().into()),
            }
            let mut most_keys = 0;
            for (group, pulls) in pulls.iter_mut().enumerate() {
                let tables = work.plan.tables.iter().enumerate().map(|(table, plan)| {
                    let (keys, width) = match local_steps {
                        Some(LocalSteps { copy, .. }) => (
                            copy.admit(work, prepared, table, group, &mut places[table]),
                            copy.shared_width(table),
                        ),
                        None => (prepared.keys(work, table).keys(group), plan.dim),
                    };
                    (keys.len() / 8 * width, keys)
                });
                let (floats, keys): (Vec<usize>, Vec<_>) = tables.unzip();
                let key_bytes = keys.iter().map(|keys| keys.len()).sum();
                let bytes = 2 * key_bytes
                    + 8 * floats.iter().sum::<usize>()
                    + 4 * work.dense_len(shards.shares(group));
                (most_keys, *batch_bytes) =
                    (most_keys.max(key_bytes), (*batch_bytes).max(bytes as u64));
                queued.answers.push(Answer::Awaited(floats));
                pulls.push(Pull { keys, ..pull.clone() });
            }
            if let Some(steps) = local_steps {
                steps.begin_batch(number, prepared.batch.rows > 0);
                if is_replay {
                    steps.close();
                }
            }
            (queued.pull, queued.awaited) = (*count, pulls.len());
            (*count, lane.pulled) = (*count + 1, lane.pulled + 1);
            most_keys
        })
    }
}
