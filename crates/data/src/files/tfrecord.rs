//! TFRecord files of `tf.Example`, as one JSON object for each record.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::PathBuf;

use prost::Message;
use serde::Serialize;

use super::access::Reader;
use crate::DataError;
use crate::text::MAX_LINE_BYTES;

const HEADER_BYTES: usize = 12;

/// Its errors hold a [`DataError`].
pub(super) struct Records {
    path: PathBuf,
    reader: BufReader<Reader>,
    count: u64,
    line: Cursor<Vec<u8>>,
}

#[derive(Message)]
struct Example {
    #[prost(message, optional, tag = 1)]
    features: Option<Features>,
    /// Only a `tf.SequenceExample` has these.
    #[prost(bytes, optional, tag = 2)]
    feature_lists: Option<Vec<u8>>,
}

#[derive(Message)]
struct Features {
    #[prost(btree_map = "string, message", tag = 1)]
    by_name: BTreeMap<String, Feature>,
}

#[derive(PartialEq, Message)]
struct Feature {
    #[prost(message, optional, tag = 1)]
    texts: Option<Texts>,
    #[prost(message, optional, tag = 2)]
    floats: Option<Floats>,
    #[prost(message, optional, tag = 3)]
    integers: Option<Integers>,
}

#[derive(PartialEq, Message)]
struct Texts {
    #[prost(bytes, repeated, tag = 1)]
    values: Vec<Vec<u8>>,
}

#[derive(PartialEq, Message)]
struct Floats {
    #[prost(float, repeated, tag = 1)]
    values: Vec<f32>,
}

#[derive(PartialEq, Message)]
struct Integers {
    #[prost(int64, repeated, tag = 1)]
    values: Vec<i64>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Item {
    Text(String),
    Float(f32),
    Integer(i64),
}

/// A record begins with its length and that length's checksum.
pub(super) fn is_record(start: &[u8]) -> bool {
    start.get(..HEADER_BYTES).is_some_and(is_intact)
}

/// Whether the last four bytes are the checksum of the others.
fn is_intact(bytes: &[u8]) -> bool {
    bytes.split_last_chunk().is_some_and(|(data, sum)| {
        crc32c::crc32c(data).rotate_right(15).wrapping_add(0xa282_ead8) == u32::from_le_bytes(*sum)
    })
}

impl Records {
    pub fn new(path: PathBuf, reader: Reader) -> Records {
        Records { path, reader: BufReader::new(reader), count: 0, line: Cursor::default() }
    }

    fn write_next(&mut self, line: &mut Vec<u8>) -> Result<(), DataError> {
        const DAMAGED: &str = "is truncated or damaged; copy the file again";
        self.count += 1;
        let Records { path, reader, count, .. } = self;
        let refuse = |problem: &str| {
            DataError::unreadable(
                path,
                format!("is a TFRecord file whose record {count} {problem}"),
            )
        };
        let mut read = |len: usize| {
            let mut bytes = Vec::with_capacity(len);
            reader
                .by_ref()
                .take(len as u64)
                .read_to_end(&mut bytes)
                .map_err(DataError::io(path))?;
            if bytes.len() == len && is_intact(&bytes) { Ok(bytes) } else { Err(refuse(DAMAGED)) }
        };
        let header = read(HEADER_BYTES)?;
        let len = header.first_chunk().map_or(0, |len| u64::from_le_bytes(*len));
        if len > MAX_LINE_BYTES as u64 {
            return Err(refuse(&format!("is over the limit of {} MiB", MAX_LINE_BYTES >> 20)));
        }
        let record = read(len as usize + 4)?;
        let json = as_json(&record[..len as usize]);
        line.extend(json.ok_or_else(|| refuse("is no `tf.Example`; save its rows as those"))?);
        line.push(b'\n');
        Ok(())
    }
}

/// `None` unless the bytes are a `tf.Example`.
pub(super) fn as_json(record: &[u8]) -> Option<Vec<u8>> {
    let example = Example::decode(record).ok().filter(|it| it.feature_lists.is_none())?;
    let features = example.features.unwrap_or_default().by_name.into_iter();
    let object = BTreeMap::from_iter(features.map(|(name, feature)| (name, feature.items())));
    serde_json::to_vec(&object).ok()
}

impl Feature {
    fn items(self) -> Vec<Item> {
        // As in Parquet, bytes that are not text are written in hex.
        let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        let text = |bytes| String::from_utf8(bytes).unwrap_or_else(|error| hex(error.as_bytes()));
        let texts = self.texts.into_iter().flat_map(|list| list.values).map(text).map(Item::Text);
        let floats = self.floats.into_iter().flat_map(|list| list.values).map(|value| {
            // JSON would make a null of it.
            if value.is_infinite() { Item::Text(value.to_string()) } else { Item::Float(value) }
        });
        let integers = self.integers.into_iter().flat_map(|list| list.values).map(Item::Integer);
        texts.chain(floats).chain(integers).collect()
    }
}

impl Read for Records {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.line.fill_buf()?.is_empty() && !self.reader.fill_buf()?.is_empty() {
            let mut line = std::mem::take(&mut self.line).into_inner();
            line.clear();
            self.write_next(&mut line).map_err(io::Error::other)?;
            self.line = Cursor::new(line);
        }
        self.line.read(buffer)
    }
}
