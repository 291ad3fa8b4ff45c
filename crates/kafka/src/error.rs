/// Its words name the topic.
#[derive(Debug, thiserror::Error)]
pub enum TopicError {
    /// A mistake in the job's settings, or in what the brokers allow it.
    #[error("{0}")]
    Setting(String),
    /// Some of the offsets that were asked for are no longer there.
    #[error("{0} no longer has all of the pass's messages")]
    Lost(String),
    #[error("{0}")]
    Failed(String),
    #[error("stopped while waiting for the brokers; run the job again to go on")]
    Interrupted,
}
