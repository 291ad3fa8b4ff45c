//! Oarlock's sparse and dense tables, update rules and model files.
