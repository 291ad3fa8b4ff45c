//! The `[table]` and `[tables.NAME]` sections.

use oarlock_graph::{TableOptions, Training};

use super::keys;
use super::optimizer;
use super::section::Section;
use crate::Result;
use crate::fleet::{FleetOptions, WhenFull};

pub(super) fn is_pslib(table: Option<&toml::Value>) -> bool {
    table.and_then(|table| table.get("accessor")?.as_str()) == Some("pslib")
}

pub(super) fn read(
    root: &mut Section,
    training: &mut Training,
    fleet: &mut FleetOptions,
) -> Result<()> {
    let context =
        Context { is_online: fleet.online.is_some(), all_are_pslib: is_pslib(root.peek("table")) };
    if root.peek("table").is_some() {
        training.table = root.section("table", |section| {
            memory(section, fleet)?;
            options(section, TableOptions::default(), context)
        })?;
    }
    if root.peek("tables").is_none() {
        return Ok(());
    }
    root.section("tables", |tables| {
        for name in tables.unread_keys() {
            let own = tables.section(&name, |section| {
                let own = options(section, training.table.clone(), context)?;
                section.refuse_rest("one table, but to all of a server's in [table]").map(|()| own)
            })?;
            training.tables.insert(name, own);
        }
        Ok(())
    })
}

#[derive(Clone, Copy, Default)]
pub(super) struct Context {
    is_online: bool,
    /// `optimizer.sparse` then has pslib's default.
    all_are_pslib: bool,
}

pub(super) fn memory(section: &mut Section, fleet: &mut FleetOptions) -> Result<()> {
    let choices = [("disk", WhenFull::Disk), ("evict", WhenFull::Evict), ("stop", WhenFull::Stop)];
    fleet.memory_limit = section.size("memory_limit")?;
    if fleet.memory_limit.is_none() {
        let given = ["when_full", "disk"].into_iter().find(|key| section.peek(key).is_some());
        return given.map_or(Ok(()), |key| Err(section.error(key, "needs `table.memory_limit`")));
    }
    let (choice, when_full) = section.choice_or_first("when_full", &choices)?;
    (fleet.when_full, fleet.disk) = (when_full, section.path("disk")?);
    if when_full != WhenFull::Disk {
        section.is_moot("disk", format_args!("when_full {choice}"), fleet.disk.take().is_some());
    }
    Ok(())
}

pub(super) fn options(
    section: &mut Section,
    mut options: TableOptions,
    context: Context,
) -> Result<TableOptions> {
    let given: Vec<&str> =
        keys::ONLINE_TABLE.iter().copied().filter(|key| section.peek(key).is_some()).collect();
    let accessor = section.choice("accessor", &[("plain", false), ("pslib", true)])?;
    let is_pslib = accessor.map_or(context.all_are_pslib, |(_, is_pslib)| is_pslib);
    if accessor.is_some() {
        let defaults = if is_pslib { TableOptions::pslib() } else { TableOptions::default() };
        options.optimizer = defaults.optimizer.filter(|_| !context.all_are_pslib);
        options.embed_optimizer = defaults.embed_optimizer;
        options.initial_range = defaults.initial_range;
        options.embedx_threshold = defaults.embedx_threshold;
        options.show_click_decay_rate = defaults.show_click_decay_rate;
        options.delete_threshold = defaults.delete_threshold;
    }
    for (key, setting) in
        [("optimizer", &mut options.optimizer), ("embed_optimizer", &mut options.embed_optimizer)]
    {
        if section.peek(key).is_some() {
            *setting = Some(section.section(key, |section| optimizer::sparse(section, is_pslib))?);
        }
    }
    options.admit_after =
        section.within("admit_after", 1..=u32::MAX)?.unwrap_or(options.admit_after);
    options.half_precision = section.flag("half_precision")?.unwrap_or(options.half_precision);
    let mut days = |key| section.within(key, 0..=u16::MAX);
    options.delete_after_unseen_days =
        days("delete_after_unseen_days")?.unwrap_or(options.delete_after_unseen_days);
    options.delta_keep_days = days("delta_keep_days")?.or(options.delta_keep_days);

    let mut number =
        |key| section.number(key, 0.0..=1e30).map(|given| given.map(|given| given as f32));
    for (key, setting) in [
        ("admit_probability", &mut options.admit_probability),
        ("nonclk_coeff", &mut options.nonclk_coeff),
        ("click_coeff", &mut options.click_coeff),
        ("show_click_decay_rate", &mut options.show_click_decay_rate),
        ("delete_threshold", &mut options.delete_threshold),
    ] {
        *setting = number(key)?.unwrap_or(*setting);
    }
    for (key, setting) in [
        ("initial_range", &mut options.initial_range),
        ("embedx_threshold", &mut options.embedx_threshold),
        ("base_threshold", &mut options.base_threshold),
        ("delta_threshold", &mut options.delta_threshold),
    ] {
        *setting = number(key)?.or(*setting);
    }
    for key in given.into_iter().filter(|_| !context.is_online) {
        // It still makes the table a managed one, which a run of the resolved job must match.
        section.note_moot(key, "no [online] section");
    }
    options.check().map_err(|error| section.blame(error))?;
    Ok(options)
}
