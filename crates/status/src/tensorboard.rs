//! Writes the lines of `metrics.jsonl` as scalars in TensorBoard's event files.

use std::time::UNIX_EPOCH;

use oarlock_metrics::Metric;
use prost::Message;
use serde_json::Value;

const SESSION_START: i32 = 1;
const CHECKSUM_MASK: u32 = 0xa282_ead8;

/// One for each generation of a job.
pub struct EventFile {
    pub name: String,
    /// What is yet to be added to the file.
    pub unwritten: Vec<u8>,
}

// The fields of TensorFlow's event.proto and summary.proto that scalars need.
#[derive(Message)]
struct Event {
    #[prost(double, tag = 1)]
    wall_time: f64,
    #[prost(int64, tag = 2)]
    step: i64,
    #[prost(string, optional, tag = 3)]
    file_version: Option<String>,
    #[prost(message, optional, tag = 5)]
    summary: Option<Summary>,
    #[prost(message, optional, tag = 7)]
    session_log: Option<SessionLog>,
}

#[derive(Message)]
struct Summary {
    #[prost(message, repeated, tag = 1)]
    value: Vec<Scalar>,
}

#[derive(Message)]
struct Scalar {
    #[prost(string, tag = 1)]
    tag: String,
    #[prost(float, optional, tag = 2)]
    simple_value: Option<f32>,
}

#[derive(Message)]
struct SessionLog {
    #[prost(int32, tag = 1)]
    status: i32,
}

impl EventFile {
    /// Readers then drop what earlier files hold beyond `steps`, as a rollback gave that up.
    pub fn new(generation: u64, steps: u64) -> Self {
        let name = format!("events.out.tfevents.{}.oarlock.{generation:06}", now() as u64);
        let mut file = Self { name, unwritten: Vec::new() };
        file.write(Event { file_version: Some("brain.Event:2".into()), ..Event::default() }, 0);
        file.write(
            Event { session_log: Some(SessionLog { status: SESSION_START }), ..Event::default() },
            steps.saturating_add(1),
        );
        file
    }

    /// Lines that have no step and figures are passed over.
    pub fn add(&mut self, line: &Value) {
        let mut figures = Vec::from_iter(
            ["loss", "auc", "examples_per_second"]
                .map(|name| (format!("train/{name}"), &line[name])),
        );
        for data in ["validation", "test"] {
            let tasks = line[data]["tasks"].as_object().into_iter().flatten();
            let several = tasks.clone().count() > 1;
            for (task, score) in tasks {
                let group = if several { format!("{data}/{task}") } else { data.into() };
                figures.extend(
                    Metric::ALL.iter().map(|(name, _)| (format!("{group}/{name}"), &score[name])),
                );
            }
        }
        let scalar = |(tag, value): (String, &Value)| {
            Some(Scalar { tag, simple_value: Some(value.as_f64()? as f32) })
        };
        let value = Vec::from_iter(figures.into_iter().filter_map(scalar));
        if let Some(steps) = line["steps"].as_u64().filter(|_| !value.is_empty()) {
            self.write(Event { summary: Some(Summary { value }), ..Event::default() }, steps);
        }
    }

    /// As a TFRecord: the length and the data, each with its checksum.
    fn write(&mut self, event: Event, steps: u64) {
        let data = Event { wall_time: now(), step: steps.try_into().unwrap_or(i64::MAX), ..event }
            .encode_to_vec();
        let checksum = |bytes: &[u8]| {
            crc32c::crc32c(bytes).rotate_right(15).wrapping_add(CHECKSUM_MASK).to_le_bytes()
        };
        let length = (data.len() as u64).to_le_bytes();
        self.unwritten.extend([&length[..], &checksum(&length), &data, &checksum(&data)].concat());
    }
}

fn now() -> f64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}
