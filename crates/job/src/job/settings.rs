//! The sections that map straight onto the `fleet` API's options.

use std::time::Duration;

use oarlock_fleet::EvalOptions;

use super::section::Section;
use crate::fleet::{DistributedStrategy, FleetOptions, Precision, TlsFiles, TrainOptions};
use crate::{Metric, Place, Result};

const DEFAULT_K_STEPS: u32 = 100;

pub(super) fn train(section: &mut Section, fleet: &mut FleetOptions) -> Result<TrainOptions> {
    let mut train = TrainOptions::default();
    let (epochs, shuffle) =
        (section.within("epochs", TrainOptions::EPOCHS)?, section.flag("shuffle")?);
    fleet.init_from = section.place("init_from")?;
    fleet.threads = section.within("threads", FleetOptions::THREADS)?;
    let device = section.take("device", Place::FORMS, |value| value.as_str()?.parse().ok())?;
    fleet.device = device.unwrap_or_default();
    section.record("device", fleet.device.to_string());
    let precisions = [("f32", Precision::F32), ("bf16", Precision::Bf16)];
    (_, fleet.precision) = section.choice_or_first("precision", &precisions)?;
    train.epochs = section.default("epochs", epochs, train.epochs);
    train.shuffle = section.default("shuffle", shuffle, train.shuffle);
    train.anneal = section.flag("anneal")?.unwrap_or(train.anneal);
    train.adapt_rates = section.flag("adapt_rates")?.unwrap_or(train.adapt_rates);
    train.batch_size = section.within("batch_size", TrainOptions::BATCH_SIZES)?;
    train.lanes = section.within("lanes", TrainOptions::LANES)?;
    Ok(train)
}

pub(super) fn calibrates(
    section: &mut Section,
    is_binary: bool,
    fleet: &FleetOptions,
) -> Result<bool> {
    let is_wanted = section.flag("calibrate")? == Some(true);
    let why = (!is_binary).then_some("a task that is not binary");
    let why = why.or(fleet.online.is_some().then_some("an online job"));
    why.iter().for_each(|why| section.is_moot("calibrate", why, is_wanted));
    Ok(is_wanted && why.is_none())
}

/// How validation chooses the weights that are saved.
#[derive(Clone, Copy)]
pub(super) struct Stopping {
    pub patience: Option<u32>,
    pub metric: Option<Metric>,
    pub refit: bool,
}

/// `holds_out` is whether the validation rows are some of `data.train`.
pub(super) fn stopping(
    section: &mut Section,
    validates: bool,
    holds_out: bool,
) -> Result<Stopping> {
    let patience = section
        .within("early_stopping", 0..=*TrainOptions::EPOCHS.end())?
        .filter(|&patience| patience > 0);
    let metric = section.choice("early_stopping_metric", Metric::ALL)?.map(|(_, metric)| metric);
    if patience.is_some() && !validates {
        return Err(section.error(
            "early_stopping",
            "needs `data.validation`; set that to files or a fraction, or this to 0",
        ));
    }
    if patience.is_none() {
        section.is_moot("early_stopping_metric", "no early stopping", metric.is_some());
    }
    let (wanted, why) = (
        section.flag("refit")?,
        match patience {
            None => Some("no early stopping"),
            Some(_) => (!holds_out).then_some("validation on other files"),
        },
    );
    why.iter().for_each(|why| section.is_moot("refit", why, wanted == Some(true)));
    Ok(Stopping { patience, metric, refit: wanted == Some(true) && why.is_none() })
}

pub(super) fn report(section: &mut Section) -> Result<EvalOptions> {
    let mut options = EvalOptions::default();
    options.by = section.text("by")?;
    options.importance = section.flag("importance")?.unwrap_or_default();
    Ok(options)
}

/// Also gives whether geo's `k_steps` is its default.
pub(super) fn strategy(
    section: &mut Section,
    fleet: &mut FleetOptions,
) -> Result<(DistributedStrategy, bool)> {
    type Make = fn() -> DistributedStrategy;
    let modes: [(&str, Make); 5] = [
        ("sync", DistributedStrategy::sync),
        ("async", DistributedStrategy::a_sync),
        ("geo", || DistributedStrategy::geo(DEFAULT_K_STEPS)),
        ("half_async", DistributedStrategy::half_async),
        ("auto", DistributedStrategy::auto),
    ];
    let (mode, make) = section.choice_or_first("mode", &modes)?;
    let k_steps = section.within("k_steps", 1..=u32::MAX)?;
    let max_staleness = section.within("max_staleness", 0..=oarlock_graph::MAX_STALENESS)?;
    let mut strategy = make();
    let is_k_steps_free = strategy.k_steps > 0 && k_steps.is_none();
    if strategy.k_steps > 0 {
        strategy.k_steps = section.default("k_steps", k_steps, DEFAULT_K_STEPS).into();
    } else {
        section.is_moot("k_steps", format_args!("mode {mode}"), k_steps.is_some());
    }
    if strategy.a_sync && !strategy.half_async {
        strategy.max_staleness =
            section.default("max_staleness", max_staleness, strategy.max_staleness);
    } else {
        section.is_moot("max_staleness", format_args!("mode {mode}"), max_staleness.is_some());
    }
    let launch_barrier = section.flag("launch_barrier")?;
    strategy.launch_barrier =
        section.default("launch_barrier", launch_barrier, strategy.launch_barrier);
    let half_precision = section.flag("half_precision")?;
    fleet.half_precision = section.default("half_precision", half_precision, fleet.half_precision);
    Ok((strategy, is_k_steps_free))
}

pub(super) fn checkpoint(section: &mut Section, fleet: &mut FleetOptions) -> Result<()> {
    fleet.checkpoint_every_steps = section.within("every_steps", 1..=i64::MAX as u64)?;
    seconds(section, "every_seconds", &mut fleet.checkpoint_every)?;
    let keep = section.within("keep", 1..=1_000_000)?;
    fleet.keep_checkpoints = section.default("keep", keep, fleet.keep_checkpoints);
    Ok(())
}

pub(super) fn cluster(section: &mut Section, fleet: &mut FleetOptions) -> Result<()> {
    fleet.replicas = section.within("replicas", FleetOptions::REPLICAS)?.unwrap_or(fleet.replicas);
    seconds(section, "timeout_seconds", &mut fleet.timeout)?;
    seconds(section, "recovery_timeout_seconds", &mut fleet.recovery_timeout)?;
    fleet.server_threads = section.within("server_threads", FleetOptions::THREADS)?;
    fleet.bind =
        section.take("bind", "an IP address without a port, such as \"0.0.0.0\"", |value| {
            value.as_str()?.parse().ok()
        })?;
    if section.peek("tls").is_some() {
        fleet.tls = Some(section.section("tls", |tls| {
            let mut file = |key| tls.path(key).and_then(|path| tls.required(key, path));
            Ok(TlsFiles::new(file("authority")?, file("certificate")?, file("key")?))
        })?);
    }
    Ok(())
}

pub(super) fn seconds(section: &mut Section, key: &str, time: &mut Duration) -> Result<()> {
    let given = section.number(key, FleetOptions::SECONDS)?;
    *time = Duration::from_secs_f64(section.default(key, given, time.as_secs_f64()));
    Ok(())
}
