//! Oarlock's training loop and communicators.
