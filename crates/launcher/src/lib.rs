//! Starts and supervises an Oarlock cluster on one machine.
