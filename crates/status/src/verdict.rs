//! The one sentence that says what holds a job back.

use crate::{Phase, Process, Role, State, Status};

/// A trainer holds up the step if all wait for it this much of the time, and twice as much as for any other.
const HOLDING_UP: f64 = 0.25;
const BUSY: f64 = 0.7;

impl Status {
    /// Fills in the verdict from the other fields.
    pub fn judged(mut self) -> Self {
        self.verdict = self.waiting_for().unwrap_or_else(|| self.bottleneck());
        self
    }

    fn waiting_for(&self) -> Option<String> {
        let missing = self.of_role(Role::Server).filter(|server| server.state == State::Missing);
        let missing = Vec::from_iter(missing.map(Process::to_string)).join(", ");
        let silent =
            self.processes.iter().filter_map(|process| Some((process, process.silent_seconds?)));
        // A silent server silences its trainers, and the others wait for a trainer that holds them up.
        let holding = |process: &Process| {
            process.holding_up.unwrap_or(f64::from(process.role == Role::Server) * 2.0)
        };
        let silent = silent.max_by(|a, b| holding(a.0).total_cmp(&holding(b.0)));
        Some(match (self.phase, silent) {
            (Phase::Finished, _) => return None,
            _ if !missing.is_empty() => {
                format!("the job is waiting for {missing} to start or come back")
            }
            _ if self.of_role(Role::Trainer).all(|trainer| trainer.state == State::Missing) => {
                "the job is waiting for a trainer to start or come back".into()
            }
            (Phase::Training, Some((process, seconds))) if self.summary.mode == "sync" => {
                format!("{process} is holding up the step, and has sent nothing for {seconds:.0} s")
            }
            (Phase::Training, Some((process, seconds))) => {
                format!("{process} has sent nothing for {seconds:.0} s")
            }
            (Phase::Training, None) => return None,
            (Phase::Starting, _) => "the trainers are starting, and opening their data".into(),
            (Phase::Loading, _) => "the servers are loading their weights".into(),
            (Phase::Scoring, _) => "the trainers are scoring the model".into(),
            (Phase::Saving, _) => "the servers are writing their weights".into(),
            (Phase::Idle, _) => {
                "the trainers are waiting for data, or running their own code".into()
            }
        })
    }

    fn bottleneck(&self) -> String {
        let is_over = self.phase == Phase::Finished;
        let tense = |now, then| if is_over { then } else { now };
        let Some(time) = self.time else {
            return tense("training is just beginning", "this run had nothing left to train")
                .into();
        };
        let ranked = |share: fn(&Process) -> Option<f64>| {
            let mut ranked = Vec::from_iter(
                self.processes.iter().filter_map(|process| Some((process, share(process)?))),
            );
            ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
            ranked
        };
        let (is, goes) = (tense("is", "was"), tense("goes", "went"));
        if let [(trainer, share), (_, next), ..] = ranked(|trainer| trainer.holding_up)[..]
            && share >= HOLDING_UP.max(2.0 * next)
        {
            return format!("{trainer} {is} holding up the step");
        }
        let threads: u32 = self.processes.iter().filter_map(|trainer| trainer.threads).sum();
        match ranked(|server| server.busy).first() {
            _ if time.gpu >= (time.computing - time.gpu).max(time.reading).max(time.waiting) => {
                format!(
                    "most of the time {goes} to the GPU, so more GPUs or bf16 would speed the job up"
                )
            }
            _ if time.computing >= time.reading.max(time.waiting) => {
                format!(
                    "most of the time {goes} to computing, so more cores would speed the job up"
                )
            }
            _ if time.reading >= time.waiting => {
                format!("most of the time {goes} to reading the data")
            }
            Some((server, busy)) if *busy >= BUSY => format!(
                "{server} {is} what the trainers wait for, so give it more cores or add servers"
            ),
            _ if threads as usize > self.lanes.len() => {
                format!(
                    "most of the time {goes} to waiting, with {threads} trainer threads for {} lanes",
                    self.lanes.len()
                )
            }
            _ => format!(
                "most of the time {goes} to waiting for the servers' answers, though no server {is} busy"
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Lane, Shares};

    #[test]
    fn it_names_the_first_cause() {
        let process =
            |role, index| Process { role, index, state: State::Working, ..Process::default() };
        let trainer = |index| Process {
            threads: Some(1),
            holding_up: Some(0.2),
            ..process(Role::Trainer, index)
        };
        let mut status = Status {
            phase: Phase::Training,
            processes: vec![process(Role::Server, 0), trainer(2), trainer(3)],
            lanes: vec![Lane::default(); 2],
            time: Shares::of(1.0, 7.0, 0.0, 10.0),
            ..Status::default()
        };
        type Change = fn(&mut Status);
        let changes: [(Change, &str); 10] = [
            (|_| {}, "goes to computing"),
            (|status| status.time = Shares::of(1.0, 7.0, 5.0, 10.0), "goes to the GPU"),
            (|status| status.time = Shares::of(6.0, 3.0, 0.0, 10.0), "reading the data"),
            (|status| status.time = Shares::of(1.0, 1.0, 0.0, 10.0), "no server is busy"),
            (|status| status.lanes.truncate(1), "2 trainer threads for 1 lanes"),
            (|status| status.processes[0].busy = Some(0.9), "server 0 is what"),
            (
                |status| status.processes[2].holding_up = Some(0.6),
                "trainer 3 is holding up the step",
            ),
            (
                |status| {
                    status
                        .processes
                        .iter_mut()
                        .for_each(|process| process.silent_seconds = Some(7.0))
                },
                "server 0 has sent nothing for 7 s",
            ),
            (|status| status.processes[0].state = State::Missing, "waiting for server 0"),
            (|status| status.phase = Phase::Finished, "trainer 3 was holding up"),
        ];
        for (change, words) in changes {
            change(&mut status);
            status = status.judged();
            assert!(status.verdict.contains(words), "{}", status.verdict);
        }
    }
}
