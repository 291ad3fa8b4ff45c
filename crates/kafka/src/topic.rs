//! A topic's offsets, and its messages between them. Brokers that are away are waited for.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{Message as _, Offset, TopicPartitionList};

use crate::TopicError;
use crate::client::{Options, Reports, consumer};
use crate::commits::Commits;

/// For one answer. Between two tries, the process can be stopped.
const TRY: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(100);
/// Brokers that have never answered are more likely misspelled than away.
const FIRST_CONTACT: Duration = Duration::from_secs(30);
/// How soon a partition that has been added is found.
const PARTITIONS_AGE: Duration = Duration::from_secs(5);

/// By partition.
pub type Offsets = BTreeMap<i32, i64>;
pub type Ranges = BTreeMap<i32, Range<i64>>;

/// In every partition.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Place {
    Earliest,
    /// Past the last message that no open transaction comes before.
    Latest,
    /// The first message at or after these milliseconds of Unix time.
    Time(i64),
}

pub struct Message<'a> {
    pub partition: i32,
    pub offset: i64,
    /// In milliseconds of Unix time.
    pub time: Option<i64>,
    /// Empty in a tombstone.
    pub value: &'a [u8],
}

pub struct Topic {
    consumer: BaseConsumer<Reports>,
    config: rdkafka::ClientConfig,
    commits: Option<Commits>,
    url: String,
    name: String,
    timeout: Duration,
    is_interrupted: fn() -> bool,
    /// With the time at which they were listed.
    partitions: Option<(Vec<i32>, Instant)>,
    has_answered: bool,
}

/// The time since the brokers last did as they were asked.
struct Outage {
    since: Instant,
    is_logged: bool,
}

impl Outage {
    fn none() -> Self {
        Self { since: Instant::now(), is_logged: false }
    }
}

impl Topic {
    pub fn open(url: &str, options: &Options) -> Result<Self, TopicError> {
        let ((consumer, config, name), &Options { timeout, is_interrupted, .. }) =
            (consumer(url, options)?, options);
        Ok(Self {
            consumer,
            config,
            commits: None,
            url: url.into(),
            name,
            timeout,
            is_interrupted,
            partitions: None,
            has_answered: false,
        })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Has the next call list the partitions again.
    pub fn forget_partitions(&mut self) {
        self.partitions = None;
    }

    pub fn offsets(&mut self, place: Place) -> Result<Offsets, TopicError> {
        let mut outage = Outage::none();
        loop {
            let found = self.try_offsets(place);
            let side = self.serve_events(if found.is_ok() { Duration::ZERO } else { PAUSE });
            match found {
                Ok(offsets) => {
                    self.has_answered = true;
                    self.end(&mut outage);
                    return Ok(offsets);
                }
                Err(error) => {
                    self.forget_partitions();
                    side.iter()
                        .chain([&error])
                        .try_for_each(|error| self.refuse_if_lasting(error))?;
                    self.wait(&mut outage, &error)?;
                }
            }
        }
    }

    /// Visits each message of the ranges once, and those of a partition in order.
    pub fn read<E: From<TopicError>>(
        &mut self,
        ranges: &Ranges,
        visit: impl FnMut(Message) -> Result<(), E>,
    ) -> Result<(), E> {
        if !self.has_answered {
            self.offsets(Place::Latest)?;
        }
        let mut left = ranges.clone();
        left.retain(|_, range| !range.is_empty());
        let starts =
            left.iter().map(|(&partition, range)| (partition, Offset::Offset(range.start)));
        let assigned = self.list(starts).and_then(|list| self.consumer.incremental_assign(&list));
        assigned.map_err(|error| self.failed(&error))?;
        let outcome = self.read_assigned(&mut left, visit);
        left.into_keys().for_each(|partition| self.unassign(partition));
        // Where a partition seemed to end early, it may have been cut back since.
        let (ends, is_short) =
            (outcome?, |ends: &Offsets, it| ends.get(it) < Some(&ranges[it].end));
        if !ends.is_empty() {
            let now = self.offsets(Place::Latest)?;
            if ends.iter().any(|partition| is_short(&now, partition)) {
                return Err(TopicError::Lost(self.url.clone()).into());
            }
        }
        Ok(())
    }

    /// Does not wait. A failure is only warned of.
    pub fn commit(&mut self, offsets: &Offsets) -> std::io::Result<()> {
        let list =
            self.list(offsets.iter().map(|(&partition, &at)| (partition, Offset::Offset(at))));
        let commits =
            self.commits.take().map_or_else(|| Commits::start(self.config.clone()), Ok)?;
        self.commits.insert(commits).add(list.map_err(std::io::Error::other)?);
        Ok(())
    }

    /// Gives the partitions that ended before the last offset of their range.
    fn read_assigned<E: From<TopicError>>(
        &self,
        left: &mut Ranges,
        mut visit: impl FnMut(Message) -> Result<(), E>,
    ) -> Result<Vec<i32>, E> {
        let (mut outage, mut ended, mut has_moved) = (Outage::none(), Vec::new(), false);
        while !left.is_empty() {
            let done = match self.consumer.poll(PAUSE) {
                Some(Ok(message)) => {
                    let (partition, offset) = (message.partition(), message.offset());
                    let Some(range) = left.get_mut(&partition).filter(|it| offset >= it.start)
                    else {
                        continue;
                    };
                    if offset < range.end {
                        let (time, value) = (
                            message.timestamp().to_millis(),
                            message.payload().unwrap_or_default(),
                        );
                        visit(Message { partition, offset, time, value })?;
                    }
                    (range.start, has_moved) = (offset + 1, true);
                    range.is_empty().then_some(partition)
                }
                Some(Err(KafkaError::PartitionEOF(partition))) => {
                    ended.extend(left.contains_key(&partition).then_some(partition));
                    Some(partition)
                }
                other => {
                    let error =
                        other.and_then(Result::err).unwrap_or(KafkaError::NoMessageReceived);
                    self.refuse_if_lasting(&error)?;
                    if std::mem::take(&mut has_moved) {
                        self.end(&mut outage);
                    }
                    self.wait(&mut outage, &error)?;
                    None
                }
            };
            done.filter(|it| left.remove(it).is_some())
                .into_iter()
                .for_each(|it| self.unassign(it));
        }
        self.end(&mut outage);
        Ok(ended)
    }

    fn try_offsets(&mut self, place: Place) -> KafkaResult<Offsets> {
        let offset = match place {
            Place::Earliest => Offset::Beginning,
            Place::Latest => Offset::End,
            Place::Time(time) => Offset::Offset(time),
        };
        // Those of a partition that has nothing so late. Asked first, lest a message slip between.
        let ends =
            matches!(place, Place::Time(_)).then(|| self.try_offsets(Place::Latest)).transpose()?;
        let partitions = self.partitions()?;
        let list = self.list(partitions.into_iter().map(|partition| (partition, offset)))?;
        let found = self.consumer.offsets_for_times(list, TRY)?;
        let of = |it: &rdkafka::topic_partition_list::TopicPartitionListElem| {
            it.error()?;
            let end = ends.as_ref().and_then(|ends| ends.get(&it.partition()).copied());
            let offset = it.offset().to_raw().filter(|&offset| offset >= 0).or(end);
            Ok((it.partition(), offset.ok_or(KafkaError::OffsetFetch(Code::OffsetNotAvailable))?))
        };
        found.elements().iter().map(of).collect()
    }

    fn partitions(&mut self) -> KafkaResult<Vec<i32>> {
        if let Some((partitions, _)) =
            self.partitions.as_ref().filter(|it| it.1.elapsed() < PARTITIONS_AGE)
        {
            return Ok(partitions.clone());
        }
        let metadata = self.consumer.fetch_metadata(Some(&self.name), TRY)?;
        let topic =
            metadata.topics().first().ok_or(KafkaError::MetadataFetch(Code::UnknownTopic))?;
        topic.error().map_or(Ok(()), |error| Err(KafkaError::MetadataFetch(error.into())))?;
        let partitions = topic.partitions().iter().map(|partition| partition.id()).collect();
        Ok(self.partitions.insert((partitions, Instant::now())).0.clone())
    }

    fn list(
        &self,
        offsets: impl IntoIterator<Item = (i32, Offset)>,
    ) -> KafkaResult<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        for (partition, offset) in offsets {
            list.add_partition_offset(&self.name, partition, offset)?;
        }
        Ok(list)
    }

    fn unassign(&self, partition: i32) {
        let list = self.list([(partition, Offset::Invalid)]);
        list.and_then(|list| self.consumer.incremental_unassign(&list)).ok();
    }

    /// Between reads, only the library's own events come. Gives the errors among them.
    fn serve_events(&self, pause: Duration) -> Vec<KafkaError> {
        let (start, mut errors) = (Instant::now(), Vec::new());
        loop {
            match self.consumer.poll(pause.saturating_sub(start.elapsed())) {
                None if start.elapsed() >= pause => return errors,
                event => errors.extend(event.and_then(Result::err)),
            }
        }
    }

    /// Fails for what no wait would mend.
    fn refuse_if_lasting(&self, error: &KafkaError) -> Result<(), TopicError> {
        let setting =
            |advice: &str| Err(TopicError::Setting(format!("{}; {advice}", self.failed(error))));
        match error.rdkafka_error_code() {
            Some(Code::AutoOffsetReset | Code::OffsetOutOfRange | Code::LogTruncation) => {
                Err(TopicError::Lost(self.url.clone()))
            }
            Some(Code::UnknownTopicOrPartition | Code::UnknownTopic) if !self.has_answered => {
                Err(TopicError::Setting(format!(
                    "{} does not exist; check its name, or create it",
                    self.url
                )))
            }
            Some(Code::Authentication | Code::SaslAuthenticationFailed | Code::SSL)
                if !self.has_answered =>
            {
                setting("check the settings in `online.kafka_config`")
            }
            Some(Code::TopicAuthorizationFailed) => setting("let this user read the topic"),
            // The library would go on after the batch, and its messages would be lost in silence.
            Some(
                Code::BadMessage
                | Code::BadCompression
                | Code::InvalidMessage
                | Code::NotImplemented
                | Code::Fatal,
            ) => Err(self.failed(error)),
            _ => Ok(()),
        }
    }

    /// Fails once the outage has lasted too long.
    fn wait(&self, outage: &mut Outage, error: &KafkaError) -> Result<(), TopicError> {
        let limit = if self.has_answered { self.timeout } else { self.timeout.min(FIRST_CONTACT) };
        let waited = outage.since.elapsed();
        if (self.is_interrupted)() {
            return Err(TopicError::Interrupted);
        }
        if waited >= limit {
            let (why, seconds) = (self.failed(error), limit.as_secs_f64());
            return Err(TopicError::Failed(format!(
                "{why}; gave up after {seconds} s (data.timeout_seconds)"
            )));
        }
        if waited >= TRY && !std::mem::replace(&mut outage.is_logged, true) {
            tracing::warn!("{}; trying again", self.failed(error));
        }
        Ok(())
    }

    fn end(&self, outage: &mut Outage) {
        if std::mem::replace(outage, Outage::none()).is_logged {
            tracing::info!("{} answers again", self.url);
        }
        *self.consumer.context().error.lock() = None;
    }

    fn failed(&self, error: &KafkaError) -> TopicError {
        let reason = self.consumer.context().error.lock().clone();
        TopicError::Failed(format!(
            "cannot read {}: {}",
            self.url,
            reason.unwrap_or(error.to_string())
        ))
    }
}
