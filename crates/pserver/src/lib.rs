//! Oarlock's parameter server and coordinator.
