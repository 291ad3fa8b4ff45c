//! Makes a consumer from a topic's URL and the user's settings.

use std::path::Path;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, ConsumerContext};
use rdkafka::error::KafkaError;
use rdkafka::{ClientConfig, ClientContext};

use crate::TopicError;

const MOST_FILE_BYTES: u64 = 1 << 20;
/// What reading each message once depends on.
const FIXED: [(&str, &str); 6] = [
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("enable.partition.eof", "true"),
    ("auto.offset.reset", "error"),
    ("isolation.level", "read_committed"),
    ("allow.auto.create.topics", "false"),
];
const DEFAULTS: [(&str, &str); 6] = [
    ("client.id", "oarlock"),
    // Only what is there already is read, and a fetch that waits holds up the next pass's.
    ("fetch.wait.max.ms", "10"),
    ("fetch.queue.backoff.ms", "10"),
    ("reconnect.backoff.max.ms", "2000"),
    ("socket.keepalive.enable", "true"),
    // How long a commit waits for the group's broker. No group is joined.
    ("session.timeout.ms", "6000"),
];

pub struct Options<'a> {
    /// The consumer group that offsets are committed to.
    pub group: &'a str,
    /// A file of librdkafka's settings, with a `KEY=VALUE` on each line.
    pub settings: Option<&'a Path>,
    /// How long the brokers may be out of reach.
    pub timeout: Duration,
    pub is_interrupted: fn() -> bool,
}

/// What the library says on the side.
#[derive(Default)]
pub(crate) struct Reports {
    /// The latest, with the library's reason.
    pub error: Mutex<Option<String>>,
}

impl ClientContext for Reports {
    fn log(&self, _: RDKafkaLogLevel, _: &str, _: &str) {}

    fn error(&self, error: KafkaError, reason: &str) {
        // These two follow from another, which says more.
        use rdkafka::error::RDKafkaErrorCode::{AllBrokersDown, PartitionEOF};
        if !matches!(error.rdkafka_error_code(), Some(AllBrokersDown | PartitionEOF)) {
            *self.error.lock() = Some(reason.into());
        }
    }
}

impl ConsumerContext for Reports {}

/// Also gives its settings, and the topic's name. Waits for no broker.
pub(crate) fn consumer(
    url: &str,
    options: &Options,
) -> Result<(BaseConsumer<Reports>, ClientConfig, String), TopicError> {
    let is_name = |name: &str| {
        (1..250).contains(&name.len())
            && name.bytes().all(|it| it.is_ascii_alphanumeric() || b"._-".contains(&it))
    };
    let parts = url.strip_prefix("kafka://").and_then(|rest| rest.split_once('/'));
    let parts = parts.map(|(brokers, name)| (brokers, name.trim_end_matches('/')));
    let Some((brokers, name)) =
        parts.filter(|(it, name)| !it.is_empty() && !it.contains('@') && is_name(name))
    else {
        // It is not repeated, as it may hold a password.
        return Err(TopicError::Setting(
            "write the topic in `data.train` as kafka://HOST:PORT/TOPIC, with commas between several brokers; credentials go in `online.kafka_config`".into(),
        ));
    };
    // Left to start itself, OpenSSL frees its state at exit, under threads that may still use it.
    openssl_sys::init();
    let mut config = ClientConfig::new();
    for (key, value) in DEFAULTS.into_iter().chain(FIXED) {
        config.set(key, value);
    }
    config.set("bootstrap.servers", brokers).set("group.id", options.group);
    options.settings.into_iter().try_for_each(|file| read_settings(file, &mut config))?;
    let place = options.settings.map_or(url.into(), |file| file.display().to_string());
    let consumer = config.create_with_context(Reports::default()).map_err(|error| match error {
        KafkaError::ClientConfig(_, why, key, _) => format!("{place}: `{key}`: {why}"),
        other => format!("{place}: {other}"),
    });
    Ok((consumer.map_err(TopicError::Setting)?, config, name.into()))
}

fn read_settings(file: &Path, config: &mut ClientConfig) -> Result<(), TopicError> {
    let (place, open) = (file.display(), std::fs::File::open(file));
    let text =
        open.and_then(|file| std::io::read_to_string(std::io::Read::take(file, MOST_FILE_BYTES)));
    let text = text.map_err(|error| {
        TopicError::Setting(format!("cannot read {place} (`online.kafka_config`): {error}"))
    })?;
    let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim));
    for (number, line) in
        lines.filter(|(_, line)| !line.is_empty() && !line.starts_with(['#', '!']))
    {
        let problem = match line.split_once('=').map(|(key, value)| (key.trim(), value.trim())) {
            None => "expected KEY=VALUE".into(),
            Some(("group.id", _)) => "name the group in `online.group`, and remove this".into(),
            Some((key, value)) if config.get(key) == Some(value) => continue,
            Some(("bootstrap.servers" | "metadata.broker.list", _)) => {
                "the brokers are those in `data.train`; remove this".into()
            }
            Some((key, _)) if is_fixed(key) => {
                format!(
                    "`{key}` must stay as Oarlock sets it, for each message to count once; remove it"
                )
            }
            Some((key, value)) => {
                config.set(key, value);
                continue;
            }
        };
        return Err(TopicError::Setting(format!("{place}:{number}: {problem}")));
    }
    Ok(())
}

/// The library also takes a topic's settings with a prefix, and this one under an older name.
fn is_fixed(key: &str) -> bool {
    let key = key.strip_prefix("topic.").unwrap_or(key);
    key == "auto.commit.enable" || FIXED.iter().any(|(fixed, _)| *fixed == key)
}
