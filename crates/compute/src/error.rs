use oarlock_graph::GraphError;

#[derive(Debug, thiserror::Error)]
pub enum ComputeError {
    #[error("a value that is not finite came from `{op}`; {advice}")]
    NotFinite { op: String, advice: String },
    #[error("`{op}` was given the class {class}, but classes are whole numbers from 0 to {}", classes - 1)]
    BadClass { op: String, class: f32, classes: usize },
    #[error("`{op}` was given the index {index}, but its axis has the places 0 to {}", len - 1)]
    BadIndex { op: String, index: f32, len: usize },
    #[error("the mask of `{op}` selects {found} values where the model needs {wanted}")]
    BadCount { op: String, found: usize, wanted: usize },
    #[error("no memory for the {floats} floats of `{op}`; use a smaller batch_size or model")]
    OutOfMemory { op: String, floats: usize },
    #[error("`{op}` cannot run here; the program is damaged, or was not rewritten for a trainer")]
    Unsupported { op: String },
    #[error("`{op}` cannot start a trainer, whose weights come from the servers")]
    NotForTrainer { op: String },
    #[error("the start-up program does not make `{name}` as the main program has it")]
    NotStarted { name: String },
    #[error("the tensors that came for `{op}` are not of its sizes")]
    Misfit { op: String },
    #[error("{0}")]
    Gpu(String),
    #[error("{0}")]
    Processor(String),
    #[error(transparent)]
    Graph(#[from] GraphError),
}
