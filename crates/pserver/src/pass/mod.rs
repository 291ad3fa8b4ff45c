//! One server's side of a pass: it takes pushes, decides which make each update, and answers pulls.

mod answers;
mod groups;
mod lane;
mod merge;
mod push;
mod rates;
mod report;
mod running;
mod standby;
mod step;
mod workplace;

pub(crate) use self::groups::Groups;
pub(crate) use self::workplace::{Pauses, Workplace};
