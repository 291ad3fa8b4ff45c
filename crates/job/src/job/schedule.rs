//! An optimizer's `schedule`.

use oarlock_graph::Schedule;

use super::section::{Section, integer_of, list_of, number_of};
use crate::Result;

const MAX_STEPS: u64 = i64::MAX as u64;

type Read = fn(&mut Section) -> Result<Schedule>;

const KINDS: [(&str, Read); 8] = [
    ("constant", |_| Ok(Schedule::constant())),
    ("exponential", |section| decaying(section, Schedule::exponential)),
    ("natural_exp", |section| decaying(section, Schedule::natural_exp)),
    ("inverse_time", |section| decaying(section, Schedule::inverse_time)),
    ("polynomial", |section| {
        Ok(Schedule::polynomial(
            decay_steps(section)?,
            number(section, "end_factor", 0.0)?,
            number(section, "power", 1.0)?,
        ))
    }),
    ("cosine", |section| {
        Ok(Schedule::cosine(decay_steps(section)?, number(section, "end_factor", 0.0)?))
    }),
    ("noam", |section| Ok(Schedule::noam(decay_steps(section)?))),
    ("piecewise", piecewise),
];

pub(super) fn read(section: &mut Section) -> Result<Schedule> {
    let (kind, read) = section.choice_or_first("kind", &KINDS)?;
    let schedule =
        read(section)?.warmup(section.within("warmup_steps", 0..=MAX_STEPS)?.unwrap_or(0));
    section.refuse_rest(format_args!("a {kind} schedule")).map(|()| schedule)
}

fn decaying(section: &mut Section, make: fn(u64, f64) -> Schedule) -> Result<Schedule> {
    let rate = section.take("decay_rate", "a number", number_of)?;
    let schedule = make(decay_steps(section)?, section.required("decay_rate", rate)?);
    Ok(if section.flag("staircase")? == Some(true) { schedule.staircase() } else { schedule })
}

fn piecewise(section: &mut Section) -> Result<Schedule> {
    let steps = section.take("boundaries", "a list of steps", |value| {
        list_of(value, |step| integer_of(step, &(0..=MAX_STEPS)))
    })?;
    let factors =
        section.take("factors", "a list of numbers", |value| list_of(value, number_of))?;
    let (steps, factors) =
        (section.required("boundaries", steps)?, section.required("factors", factors)?);
    if steps.len() != factors.len() {
        return Err(section.error("factors", "must give one number for each of `boundaries`"));
    }
    Ok(Schedule::piecewise(steps.into_iter().zip(factors)))
}

fn decay_steps(section: &mut Section) -> Result<u64> {
    let steps = section.within("decay_steps", 1..=MAX_STEPS)?;
    section.required("decay_steps", steps)
}

fn number(section: &mut Section, key: &str, default: f64) -> Result<f64> {
    let given = section.take(key, "a number", number_of)?;
    Ok(section.default(key, given, default))
}
