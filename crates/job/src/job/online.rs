//! The `[online]` section.

use super::section::{Section, list_of, text_of};
use super::settings::seconds;
use crate::Result;
use crate::fleet::{Compact, Late, OnlineOptions, Settings, TopicOptions};

pub(super) fn read(section: &mut Section, is_topic: bool) -> Result<OnlineOptions> {
    let mut online =
        if is_topic { OnlineOptions::for_topic(topic(section)?) } else { folders(section)? };
    for (key, range, setting) in [
        ("save_delta_frequency", 0..=u32::MAX, &mut online.save_delta_frequency),
        ("base_every_days", 1..=u32::MAX, &mut online.base_every_days),
    ] {
        let given = section.within(key, range)?;
        *setting = section.default(key, given, *setting);
    }
    for (key, least, setting) in
        [("keep_bases", 1, &mut online.keep_bases), ("keep_days", 0, &mut online.keep_days)]
    {
        let given = section.within(key, least..=1_000_000)?;
        *setting = section.default(key, given, *setting);
    }
    online.publish_to = section.text("publish_to")?;
    online.min_auc = section.number("min_auc", 0.0..=1.0)?;
    online.calibration_tolerance = section.number("calibration_tolerance", 0.0..=1e6)?;
    let types = [("int8", Compact::Int8), ("f16", Compact::F16)];
    online.compact = section.choice("compact", &types)?.map(|(_, compact)| compact);
    online.open_buckets = section.flag("open_buckets")?.unwrap_or(online.open_buckets);
    section.refuse_rest(if is_topic { "a topic" } else { "folders" })?;
    online.mistake().map_or(Ok(online), |(key, problem)| Err(section.error(key, problem)))
}

fn folders(section: &mut Section) -> Result<OnlineOptions> {
    // TOML's own dates are as good as YYYYMMDD.
    let day = |value: &toml::Value| Some(text_of(value)?.replace('-', ""));
    let start_day = section.take("start_day", "a day, as YYYYMMDD", day)?;
    let mut online = OnlineOptions::new(&section.required("start_day", start_day)?);
    online.end_day = section.take("end_day", "a day, as YYYYMMDD", day)?;
    online.skip = section
        .take("skip", "a list of days and folders", |value| list_of(value, day))?
        .unwrap_or_default();
    for (key, setting) in [
        ("split_interval", &mut online.split_interval),
        ("split_per_pass", &mut online.split_per_pass),
    ] {
        let given = section.within(key, 1..=1440)?;
        *setting = section.default(key, given, *setting);
    }
    let marker = section.text("data_donefile")?;
    let marker = section.default("data_donefile", marker, online.data_donefile.unwrap_or_default());
    online.data_donefile = Some(marker).filter(|name| !name.is_empty());
    seconds(section, "data_sleep_second", &mut online.data_sleep)?;
    seconds(section, "late_after_seconds", &mut online.late_after)?;
    let policies = [("wait", Late::Wait), ("skip", Late::Skip), ("fail", Late::Fail)];
    online.late = section.choice_or_first("late", &policies)?.1;
    Ok(online)
}

fn topic(section: &mut Section) -> Result<TopicOptions> {
    let mut topic = TopicOptions::default();
    let rows = section.within("pass_rows", TopicOptions::PASS_ROWS)?;
    topic.pass_rows = section.default("pass_rows", rows, topic.pass_rows);
    seconds(section, "pass_seconds", &mut topic.pass_time)?;
    let start = section.take("start", "\"earliest\", \"latest\" or a time", text_of)?;
    topic.start = section.default("start", start, topic.start);
    for (key, setting) in
        [("stop_at_end", &mut topic.stop_at_end), ("skip_lost", &mut topic.skip_lost)]
    {
        let given = section.flag(key)?;
        *setting = section.default(key, given, *setting);
    }
    let deltas = section.within("max_deltas", 0..=10_000)?;
    topic.max_deltas = section.default("max_deltas", deltas, topic.max_deltas);
    topic.group = section.text("group")?;
    topic.kafka_config = section.path("kafka_config")?;
    topic.replay = section.place("replay")?;
    Ok(topic)
}

/// The keys of `[data]` that say what a row means. An online job keeps its first pass's features,
/// so it could not honour a change to them. They are compared with those in saved
/// checkpoints, so a new key must stay out of the resolved job while it has its default.
pub(super) fn data_settings(job: &toml::Table) -> Settings {
    const FREE: [&str; 7] =
        ["train", "test", "max_bad_rows", "cache_limit", "pipe_command", "hdfs", "timeout_seconds"];
    let (mut settings, given) =
        (Settings::default(), job.get("data").and_then(toml::Value::as_table));
    for (key, value) in given.into_iter().flatten().filter(|(key, _)| !FREE.contains(&key.as_str()))
    {
        settings.fix(format!("data.{key}"), serde_json::to_string(value).unwrap_or_default());
    }
    settings
}
