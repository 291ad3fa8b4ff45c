//! One server's side of a pass: it takes pushes, decides which make each update, and answers pulls.

mod answers;
mod lane;
mod merge;
mod push;
mod report;
mod running;
mod step;

pub(crate) use self::running::{Pass, Workplace};
