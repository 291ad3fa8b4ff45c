//! AUC and log loss for Oarlock, in bounded memory.
