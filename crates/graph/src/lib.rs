//! The program IR: a builder writes a model, `minimize` adds its backward and update ops, and
//! named passes rewrite the result into one trainer program and one program per server.
//!
//! This crate does no I/O and no arithmetic on tensors.

mod autodiff;
mod builder;
mod clip;
mod device;
mod dim;
mod error;
mod field;
mod function;
mod infer;
mod initializer;
mod minimize;
mod op;
mod optimizer;
mod passes;
mod placement;
mod program;
mod pslib;
mod rule;
mod schedule;
mod shape;
mod sizing;
mod step;
mod strategy;
mod table_options;
mod text;
mod training_only;
mod verify;

pub use builder::{Builder, Lookup, MAX_TABLE_DIM, Table, Var, Window};
pub use clip::GradientClip;
pub use device::{Device, Place};
pub use dim::Dim;
pub use error::GraphError;
pub use function::{Activation, Binary, Loss, Places, Pooling, Slot, Unary};
pub use initializer::{Distribution, Initializer};
pub use minimize::Training;
pub use op::{Op, OpKind, Slice};
pub use optimizer::Optimizer;
pub use passes::{
    Layout, PassChange, PassDriver, Rewritten, heter_programs, inference_program, server_programs,
    split_trainer_programs, trainer_programs,
};
pub use placement::{geo_memory_estimate, place_dense, slice_len};
pub use program::{Block, NamedLoss, Output, OutputKind, Program, Programs, VarDef, VarKind};
pub use pslib::{Pslib, PslibKind};
pub use rule::{Formula, Rule};
pub use schedule::Schedule;
pub use shape::{DType, Shape};
pub use strategy::{AUTO_K_STEPS, DistributedStrategy, MAX_STALENESS, Mode};
pub use table_options::TableOptions;

/// The table whose rows make the vectors of a retrieval model's items.
pub const ITEM_TABLE: &str = "items";
