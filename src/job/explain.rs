//! What a job would run on a cluster, as text.

use bytesize::ByteSize;
use oarlock_graph::{
    Layout, Mode, Rewritten, VarKind, place_dense, server_programs, trainer_programs,
};
use oarlock_table::SparseTable;
use similar::{ChangeTag, TextDiff};

use super::Job;
use crate::fleet::Distributed;
use crate::{Error, Result};

const MAX_PER_ROLE: usize = 10_000;

impl Job {
    /// The mode, the rewritten programs, the placement of the weights and their memory, for people
    /// to read. With `passes`, also what each pass changed. Starts nothing.
    pub fn explain(&self, servers: usize, trainers: usize, passes: bool) -> Result<String> {
        for (flag, count) in [("--server-num", servers), ("--trainer-num", trainers)] {
            if !(1..=MAX_PER_ROLE).contains(&count) {
                return Err(Error::usage(format!(
                    "{flag} is {count}; it must be from 1 to {MAX_PER_ROLE}"
                )));
            }
        }
        let (net, loss) = self.model.build(&self.data)?;
        let server_threads = self.fleet.server_threads.unwrap_or(0);
        let layout = Layout { mode: Mode::of(&self.strategy)?, servers, trainers, server_threads };
        let program =
            Distributed::new(net, loss, self.optimizers, layout, self.fleet.half_precision)?;
        let mut parts = vec![format!("{}; servers {servers}, trainers {trainers}\n", layout.mode)];
        parts.push(role("trainer", &trainer_programs(&program.origin, layout)?, passes));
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
            + if layout.mode.is_geo() { 0 } else { program.dense.per_weight().state_len(weights) }
    };
    let mut text = String::from("== memory estimate ==\n");
    for (server, &weights) in weights.iter().enumerate() {
        text += &format!(
            "  server {server}: {} of dense weights and optimizer state\n",
            size(4 * with_state(weights))
        );
    }
    for (name, dim) in main.tables() {
        let row = SparseTable::bytes_per_row(dim, program.sparse);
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
