//! Finds the next pass among the days' folders.

use chrono::{NaiveDate, NaiveTime, TimeDelta};

use super::arrivals::Arrivals;
use super::note::{Action, Note, Pass};
use super::plan::Plan;
use crate::fleet::options::online::{folder_name, parse_day};
use crate::{Error, Result};

impl Plan {
    /// Goes on through the days and folders. False if it has to wait for one.
    pub fn find_folders(&mut self, arrivals: &mut Arrivals) -> Result<bool> {
        let options = arrivals.options;
        while !self.is_decided {
            let (Note { day, minute, .. }, date) = (&self.note, self.date()?);
            if options.end_day.as_ref().is_some_and(|end| day > end) {
                self.decide(Action::Save);
                break;
            }
            let minutes = options.folder_minutes().filter(|start| start >= minute);
            let minutes: Vec<u32> = minutes.take(options.split_per_pass as usize).collect();
            let (Some(&first), Some(last)) = (minutes.first(), minutes.last()) else {
                if let Some(pass) = self.postponed.take() {
                    self.decide(Action::Evaluate(pass));
                    break;
                }
                let off_grid = format!(
                    "it is not one of the folders {} minutes apart (online.split_interval)",
                    options.split_interval
                );
                arrivals.strays(day).iter().for_each(|folder| self.skip(folder, &off_grid));
                (self.note.day, self.note.minute) =
                    ((date + TimeDelta::days(1)).format("%Y%m%d").to_string(), 0);
                self.decide(Action::EndDay);
                break;
            };
            let (label, end) =
                (format!("{day}-{}", folder_name(first)), last + options.split_interval);
            let folders = minutes.iter().map(|&minute| format!("{day}/{}", folder_name(minute)));
            let (listed, mut folders): (Vec<_>, Vec<_>) =
                folders.partition(|folder| options.skips(folder));
            let end_time = date.and_time(NaiveTime::MIN) + TimeDelta::minutes(end.into());
            let Some(arrived) = arrivals.look(&folders, end_time)? else { return Ok(false) };
            folders.retain(|folder| !arrived.late.contains(folder));
            listed.iter().for_each(|folder| self.skip(folder, "it is in online.skip"));
            arrived.late.iter().for_each(|folder| self.skip(folder, "it is late"));
            self.note.minute = end;
            if arrived.files.is_empty() {
                folders.iter().for_each(|folder| self.skip(folder, "it holds no data"));
            } else {
                let mut pass = self.postponed.take().unwrap_or(Pass { label, ..Pass::default() });
                pass.folders.extend(folders);
                pass.files.extend(arrived.files);
                self.decide(Action::Evaluate(pass));
            }
        }
        Ok(true)
    }

    fn date(&self) -> Result<NaiveDate> {
        let day = &self.note.day;
        parse_day(day)
            .ok_or_else(|| Error::other(format!("the job has come to {day:.40?}, which is no day")))
    }
}
