//! How a process ended, and what that says about restarting it.

use std::fmt;

use crate::signals::signal_name;

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Exit {
    Code(i32),
    Signal(i32),
}

impl Exit {
    /// Other statuses are the program's own verdict, which would only repeat.
    pub fn is_worth_retrying(self) -> bool {
        matches!(self, Exit::Signal(_) | Exit::Code(130 | 137 | 143))
    }

    /// A shell wrapper reports its command's death by signal `n` as status `128 + n`.
    pub fn is_by_signal(self) -> bool {
        matches!(self, Exit::Signal(_) | Exit::Code(129..=159))
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Exit::Code(code) => write!(f, "exited with status {code}"),
            Exit::Signal(signal) => write!(f, "was killed by {}", signal_name(signal)),
        }
    }
}
