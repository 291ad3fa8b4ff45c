//! librdkafka's mock cluster, which speaks Kafka's protocol on loopback.

use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

pub const TOPIC: &str = "clicks";
pub const WAIT: Duration = Duration::from_secs(60);
/// Noon of 2026-03-01, in milliseconds. No time zone's midnight falls within a test.
const FIRST_DAY: i64 = 1_772_366_400_000;

pub struct Broker {
    pub cluster: MockCluster<'static, DefaultProducerContext>,
    partitions: i32,
}

impl Broker {
    pub fn new(partitions: i32) -> Self {
        let cluster = MockCluster::new(2).unwrap();
        cluster.create_topic(TOPIC, partitions, 1).unwrap();
        Self { cluster, partitions }
    }

    /// The setting that has a job read the topic.
    pub fn setting(&self) -> String {
        format!("data.train=kafka://{}/{TOPIC}", self.cluster.bootstrap_servers())
    }

    pub fn producer(&self, settings: &[(&str, &str)]) -> BaseProducer {
        let mut config = self.config();
        settings.iter().for_each(|(key, value)| _ = config.set(*key, *value));
        config.set("enable.idempotence", "true").create().unwrap()
    }

    /// To the partitions in turn, but for the last of several, which stays idle.
    pub fn send<'a>(&self, day: i64, messages: impl IntoIterator<Item = &'a str>) {
        let partitions = (0..(self.partitions - 1).max(1)).cycle();
        send(
            &self.producer(&[]),
            day,
            partitions.zip(messages.into_iter().map(|it| Some(it.as_bytes()))),
        );
    }

    /// The next few requests for offsets or messages each end their connection. A broker is not
    /// taken down, since the mock aborts if its port has been taken when it comes back.
    pub fn break_connections(&self) {
        for request in [RDKafkaApiKey::ListOffsets, RDKafkaApiKey::Fetch] {
            self.cluster
                .request_errors(request, &[RDKafkaRespErr::RD_KAFKA_RESP_ERR__TRANSPORT; 3]);
        }
    }

    /// Over all partitions.
    pub fn committed(&self, group: &str) -> i64 {
        let consumer: BaseConsumer = self.config().set("group.id", group).create().unwrap();
        let mut list = TopicPartitionList::new();
        list.add_partition_range(TOPIC, 0, self.partitions - 1);
        let offsets = consumer.committed_offsets(list, WAIT).unwrap().to_topic_map().into_values();
        offsets.map(|offset| if let Offset::Offset(offset) = offset { offset } else { 0 }).sum()
    }

    fn config(&self) -> ClientConfig {
        ClientConfig::new().set("bootstrap.servers", self.cluster.bootstrap_servers()).clone()
    }
}

/// Each with its partition, and with no value if it is a tombstone.
pub fn send<'a>(
    producer: &BaseProducer,
    day: i64,
    messages: impl IntoIterator<Item = (i32, Option<&'a [u8]>)>,
) {
    for (partition, payload) in messages {
        let record = BaseRecord::to(TOPIC).key("key").partition(partition);
        let record = BaseRecord { payload, ..record.timestamp(FIRST_DAY + day * 86_400_000) };
        producer.send(record).map_err(|(error, _)| error).unwrap();
    }
    producer.flush(WAIT).unwrap();
}
