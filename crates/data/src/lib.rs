//! Oarlock's readers, lanes and batches.
