//! The running processes: starts them, feeds the supervisor and carries out its orders.

mod resizing;

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::Write;
use std::process::Stdio;
use std::time::Instant;

use rustix::process::Signal;

use self::resizing::Resizing;
use crate::clock::WakingClock;
use crate::console::{Console, own_line};
use crate::error::Cause;
use crate::exit::Exit;
use crate::heartbeat::Listener;
use crate::identity::Identity;
use crate::layout::Layout;
use crate::logs::LogDir;
use crate::member::Member;
use crate::process::{Process, State};
use crate::requests::Requests;
use crate::signals::Signals;
use crate::supervisor::{Order, Supervisor, Verdict};
use crate::watching::Watching;
use crate::{Launch, gpus};

/// Dropping it kills every process.
pub(crate) struct Cluster<'a> {
    /// Each member's latest process, servers first. One that has ended for good stays, because
    /// dropping it waits for its descendants to vanish.
    processes: BTreeMap<Member, Process>,
    members_by_key: HashMap<u64, Member>,
    /// Whose output the launcher shows as its own.
    relayed: Option<Member>,
    listener: Listener,
    identity: Identity,
    watching: Watching,
    launch: &'a Launch,
    /// Keeps the ports reserved, even while a process is down.
    layout: &'a mut Layout,
    logs: &'a mut LogDir,
    console: &'a mut Console,
    requests: Option<Requests>,
    resizing: Option<Resizing>,
}

impl<'a> Cluster<'a> {
    pub fn start(
        launch: &'a Launch,
        layout: &'a mut Layout,
        logs: &'a mut LogDir,
        console: &'a mut Console,
    ) -> Result<Cluster<'a>, Cause> {
        let mut cluster = Cluster {
            processes: BTreeMap::new(),
            members_by_key: HashMap::new(),
            relayed: layout.members().min_by_key(|member| !member.is_trainer()),
            listener: Listener::open().map_err(Cause::system("listen for heartbeats"))?,
            identity: Identity::draw(layout.is_whole_job())
                .map_err(Cause::system("draw random numbers"))?,
            watching: Watching::new(launch, layout.members().collect())?,
            requests: Requests::open(logs.path()),
            resizing: None,
            launch,
            layout,
            logs,
            console,
        };
        cluster.logs.write_targets(&cluster.watching.metrics)?;
        if let Some(address) = &cluster.watching.status {
            cluster.console.say(&format!("status at http://{address}/"));
        }
        for member in Vec::from_iter(cluster.layout.members()) {
            cluster.start_member(member, cluster.logs.create_log(member)?)?;
        }
        cluster.logs.write_pids(&cluster.processes)?;
        Ok(cluster)
    }

    /// Returns once every process has ended.
    pub fn supervise(mut self, signals: &Signals) -> Result<Verdict, Cause> {
        let mut supervisor = Supervisor::new(self.layout.members(), self.launch.max_restart);
        let mut clock = WakingClock::start();
        loop {
            let signal = signals.wait();
            let now = clock.read();
            if let Some(signal) = signal {
                supervisor.interrupted(signal, now);
            }
            self.observe(&mut supervisor, now)?;
            self.resize(&mut supervisor, now);
            while let Some(order) = supervisor.next_order(now) {
                match order {
                    Order::Terminate { awaits_checkpoint } => self.terminate(awaits_checkpoint),
                    Order::Kill(member) => self.kill(member),
                    Order::KillFrozen(member, timeout) => {
                        self.console.say(&format!(
                            "{member} is frozen: no heartbeat for {timeout:?}; killing it"
                        ));
                        self.kill(member);
                    }
                    Order::Finish => return Ok(supervisor.verdict()),
                }
            }
        }
    }

    fn observe(&mut self, supervisor: &mut Supervisor, now: Instant) -> Result<(), Cause> {
        let mut exits = Vec::new();
        for (&member, process) in &mut self.processes {
            if !supervisor.awaits(member) {
                continue;
            }
            match process.state().map_err(Cause::system("watch a process"))? {
                State::Ended(exit) => {
                    process.kill();
                    exits.push((member, exit));
                }
                state => supervisor.seen(member, state == State::Stopped, now),
            }
        }
        // Read after seeing the exits and before judging them, so that last words count.
        for (key, report) in self.listener.reports() {
            if let Some(&member) = self.members_by_key.get(&key) {
                supervisor.reported(member, report, now);
            }
        }
        for (member, exit) in exits {
            let was_needed = supervisor.is_under_way() && !supervisor.is_dismissed(member);
            if let Some(restart) = supervisor.exited(member, exit, now) {
                self.restart(member, exit, restart)?;
            } else if was_needed
                && member.is_server()
                && exit.is_worth_retrying()
                && supervisor.is_under_way()
            {
                self.console
                    .say(&format!("{member} {exit}; the job goes on if every shard has a holder"));
            }
        }
        Ok(())
    }

    fn restart(&mut self, member: Member, exit: Exit, restart: usize) -> Result<(), Cause> {
        self.forget(member);
        if Some(member) == self.relayed {
            self.console.await_end_of_relay();
        }
        let limit = self.launch.max_restart;
        let news = format!("{member} {exit}; starting it again (restart {restart} of {limit})");
        self.console.say(&news);
        let mut log = self.logs.reopen(member)?;
        // A full disk is no reason to end the job.
        log.write_all(own_line(&news).as_bytes()).ok();
        self.start_member(member, log)?;
        if let Err(error) = self.logs.write_pids(&self.processes) {
            self.console.say(&error.to_string());
        }
        Ok(())
    }

    /// Waits for the old process's descendants, which may hold its port.
    fn forget(&mut self, member: Member) {
        self.processes.remove(&member);
        self.members_by_key.retain(|_, other| *other != member);
    }

    fn start_member(&mut self, member: Member, log: File) -> Result<(), Cause> {
        let mut command = self.launch.program.command();
        self.layout.set_variables(&mut command, member, self.logs.path());
        gpus::set_variables(self.launch, self.layout, &mut command, member);
        self.identity.set_variables(&mut command);
        self.watching.set_variables(&mut command, member);
        let key = self.listener.invite(&mut command).map_err(Cause::system("set up heartbeats"))?;
        // Others write straight to their logs, where nothing that the launcher does can block them.
        let streams = if Some(member) == self.relayed {
            self.console.relay(log)
        } else {
            log.try_clone().map(|copy| (Stdio::from(copy), Stdio::from(log)))
        };
        let (stdout, stderr) = streams.map_err(Cause::system("connect a log"))?;
        command.stdin(Stdio::null()).stdout(stdout).stderr(stderr);
        self.processes.insert(member, Process::start(command)?);
        self.members_by_key.insert(key, member);
        Ok(())
    }

    fn terminate(&self, awaits_checkpoint: bool) {
        self.processes.values().for_each(|process| process.signal(Signal::TERM));
        if awaits_checkpoint {
            self.console.say("stopping: waiting for the checkpoint; a second Ctrl-C ends it now");
        }
    }

    fn kill(&mut self, member: Member) {
        if let Some(process) = self.processes.get_mut(&member) {
            process.kill();
        }
    }
}
