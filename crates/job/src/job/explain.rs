//! What a job would run on a cluster, as text.

use bytesize::ByteSize;
use oarlock_graph::{
    Layout, Mode, PassDriver, Rewritten, VarKind, heter_programs, place_dense, server_programs,
    split_trainer_programs,
};
use similar::{ChangeTag, TextDiff};

use super::Job;
use crate::fleet::Distributed;
use crate::{Error, Result};

const MAX_PER_ROLE: usize = 10_000;

/// The cluster that [`Job::explain`] plans for, and how much it shows.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ExplainOptions {
    /// Default 1.
    pub servers: usize,
    /// Default 1.
    pub trainers: usize,
    /// Stages of heter workers. Default 0.
    pub heter_stages: usize,
    /// Also shows what each pass changed.
    pub passes: bool,
}

impl Default for ExplainOptions {
    fn default() -> Self {
        Self { servers: 1, trainers: 1, heter_stages: 0, passes: false }
    }
}

impl Job {
    /// The mode, the rewritten programs, the placement of the weights and their memory, for people
    /// to read. Starts nothing.
    pub fn explain(&self, options: &ExplainOptions) -> Result<String> {
        let &ExplainOptions { servers, trainers, heter_stages, passes } = options;
        for (flag, count) in [("--server-num", servers), ("--trainer-num", trainers)] {
            if !(1..=MAX_PER_ROLE).contains(&count) {
                return Err(Error::usage(format!(
                    "{flag} is {count}; it must be from 1 to {MAX_PER_ROLE}"
                )));
            }
        }
        if heter_stages > MAX_PER_ROLE {
            return Err(Error::usage(format!(
                "--heter-stages is {heter_stages}; the most is {MAX_PER_ROLE}"
            )));
        }
        let (net, loss) = self.model.build(&self.data)?;
        let server_threads = self.fleet.server_threads.unwrap_or(0);
        let layout = Layout { mode: Mode::of(&self.strategy)?, servers, trainers, server_threads };
        let forward = PassDriver::default().model(&net, loss)?;
        let (training, strategy) = (self.training.clone(), self.strategy.clone());
        let mut program = Distributed::new(net, loss, training, strategy, layout, &self.fleet)?;
        let mut chosen = String::new();
        if self.strategy.k_steps < 0 {
            let (is_geo, why) = program.suits_geo();
            program.settle(is_geo);
            chosen = format!("auto would choose this here, as {why}\n");
        }
        let (origin, layout) = (&program.origin, program.layout);
        let mut parts =
            vec![format!("{}; servers {servers}, trainers {trainers}\n{chosen}", layout.mode)];
        parts.extend(passes.then(|| role("model", &forward, passes)));
        parts.push(role("trainer", &split_trainer_programs(origin, layout, heter_stages)?, passes));
        for stage in 1..=heter_stages {
            parts.push(role(
                &format!("heter stage {stage}"),
                &heter_programs(origin, layout, heter_stages, stage)?,
                passes,
            ));
        }
        for server in 0..servers {
            parts.push(role(
                &format!("server {server}"),
                &server_programs(&program.origin, layout, server)?,
                passes,
            ));
        }
        parts.extend([placement(&program), memory(&program)]);
        Ok(parts.join("\n"))
    }
}

fn role(name: &str, rewritten: &Rewritten, shows_passes: bool) -> String {
    let mut text = String::new();
    for pass in rewritten.passes.iter().filter(|_| shows_passes) {
        let (before, after) = (pass.before.to_string(), pass.after.to_string());
        text += &format!(
            "== {name}: {}{} ==\n",
            pass.name,
            if before == after { " (no change)" } else { "" }
        );
        for change in TextDiff::from_lines(&before, &after).iter_all_changes() {
            if change.tag() != ChangeTag::Equal {
                text += &format!("{} {change}", change.tag());
            }
        }
    }
    format!("{text}== {name} program ==\n{}", rewritten.programs)
}

fn placement(Distributed { origin, layout, .. }: &Distributed) -> String {
    let slices = place_dense(&origin.main, layout.servers).into_iter().map(|slice| {
        format!(
            "  {}[{}..{}] on server {}\n",
            slice.parameter,
            slice.offset,
            slice.offset + slice.len,
            slice.server
        )
    });
    let tables = origin.main.tables().into_iter().map(|(name, _)| {
        format!("  table {name}: rows spread over all servers by a hash of the key\n")
    });
    ["== placement ==\n".to_owned()].into_iter().chain(slices).chain(tables).collect()
}

fn memory(program: &Distributed) -> String {
    let (main, layout) = (&program.origin.main, program.layout);
    let size = |bytes: usize| ByteSize(bytes as u64);
    let weights = program.dense_weights();
    // Dense rules keep their state for each weight, and in geo it stays on the trainers.
    let with_state = |weights: usize| {
        weights
            + if layout.mode.is_geo() { 0 } else { program.training.rules().0.state_len(weights) }
    };
    let mut text = String::from("== memory estimate ==\n");
    for (server, &weights) in weights.iter().enumerate() {
        text += &format!(
            "  server {server}: {} of dense weights and optimizer state\n",
            size(4 * with_state(weights))
        );
    }
    for (name, spec) in program.table_specs() {
        let row = spec.bytes_per_row();
        let each = size(row * 100_000_000 / layout.servers);
        text += &format!(
            "  table {name}: about {row} bytes a row, so 100 million keys take {each} on each server\n"
        );
    }
    let per_row: usize = main
        .vars_of(VarKind::Tensor)
        .filter(|(_, def)| def.shape.is_batched())
        .map(|(_, def)| def.shape.width())
        .sum();
    let (copies, activations) = (size(8 * weights.iter().sum::<usize>()), size(4 * per_row));
    text + &format!(
        "  trainer thread: {copies} of dense weights and gradients, and {activations} for each row of a batch\n"
    )
}
