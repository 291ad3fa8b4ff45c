/// A mistake in a model, an optimizer or a strategy.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum GraphError {
    /// An op was given inputs that it cannot take.
    #[error("op `{op}` cannot take {inputs}: {reason}")]
    #[non_exhaustive]
    Operands { op: String, inputs: String, reason: String },
    /// A variable is misnamed, too large or misused.
    #[error("variable `{name}` {problem}")]
    #[non_exhaustive]
    Variable { name: String, problem: String },
    /// An optimizer or strategy setting is out of range or unknown.
    #[error("`{name}` {problem}")]
    #[non_exhaustive]
    Setting { name: String, problem: String },
    /// A pass left an inconsistent program, which is a bug in Oarlock.
    #[error("internal error: `{pass}` broke the program: {cause}")]
    #[non_exhaustive]
    Pass { pass: &'static str, cause: Box<GraphError> },
}

impl GraphError {
    pub(crate) fn variable(name: &str, problem: impl Into<String>) -> Self {
        Self::Variable { name: name.to_owned(), problem: problem.into() }
    }

    pub(crate) fn setting(name: &str, problem: impl Into<String>) -> Self {
        Self::Setting { name: name.to_owned(), problem: problem.into() }
    }
}
