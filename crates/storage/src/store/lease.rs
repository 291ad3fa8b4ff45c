//! A lock in S3: an object that its holder keeps rewriting, and empties when it is done.
//!
//! Whoever wants it watches whether it still changes, so no two clocks are compared.

use std::io;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use oarlock_s3::S3;

use super::Lock;

const RENEW_EVERY: Duration = Duration::from_secs(3);
const LAPSE: Duration = Duration::from_secs(12);
const LOOK_EVERY: Duration = Duration::from_millis(500);
/// Taking it by force can lose to a renewal, of which there is one in some seconds.
const TRIES: usize = 5;

pub(super) struct Lease {
    url: String,
    holder: String,
    /// The thread ends once the sender is dropped.
    renewer: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Lease {
    pub fn take(url: &str, holder: String, by_force: bool) -> io::Result<Option<Self>> {
        for _ in 0..TRIES {
            let seen = read(S3::PATIENT, url)?;
            if !by_force && !is_free(url, seen.as_deref())? {
                break;
            }
            if S3::PATIENT.swap(url, seen.as_deref(), format!("{holder} 0").as_bytes())? {
                return Self::keep(url.into(), holder).map(Some);
            }
        }
        Ok(None)
    }

    fn keep(url: String, holder: String) -> io::Result<Self> {
        let (stop, stopped) = mpsc::channel();
        let mut lease = Self { url: url.clone(), holder: holder.clone(), renewer: None };
        let renew = move || {
            for count in 1_u64.. {
                // A renewal that fails is made up for by the next.
                if stopped.recv_timeout(RENEW_EVERY) != Err(RecvTimeoutError::Timeout)
                    || matches!(rewrite(&url, &holder, &format!("{holder} {count}")), Ok(false))
                {
                    return;
                }
            }
        };
        lease.renewer = Some((stop, thread::Builder::new().name("lease".into()).spawn(renew)?));
        Ok(lease)
    }
}

impl Lock for Lease {
    fn is_held(&self) -> io::Result<bool> {
        let seen = read(S3::PATIENT, &self.url)?;
        Ok(seen.is_some_and(|seen| seen.starts_with(self.holder.as_bytes())))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.renewer.take() {
            drop(stop);
            thread.join().ok();
        }
        // If this fails, it lapses.
        rewrite(&self.url, &self.holder, "").ok();
    }
}

/// Whether it has been given up, or stays as it was `seen` for too long.
fn is_free(url: &str, seen: Option<&[u8]>) -> io::Result<bool> {
    if seen.is_none_or(<[u8]>::is_empty) {
        return Ok(true);
    }
    tracing::info!("waiting up to {LAPSE:?} to see whether the job that holds {url} is alive");
    let mut watched = Duration::ZERO;
    while watched < LAPSE {
        let began = Instant::now();
        thread::sleep(LOOK_EVERY);
        let now = read(S3::PATIENT, url)?;
        if now.as_deref() != seen {
            return Ok(now.is_none_or(|now| now.is_empty()));
        }
        // An outage does not count, as the holder could not renew during it.
        watched += began.elapsed().min(2 * LOOK_EVERY);
    }
    Ok(true)
}

/// False if it is another's.
fn rewrite(url: &str, holder: &str, text: &str) -> io::Result<bool> {
    match read(S3::HASTY, url)? {
        // A swap can lose to this holder's own earlier one, which timed out. The next read tells.
        Some(seen) if seen.starts_with(holder.as_bytes()) => {
            S3::HASTY.swap(url, Some(&seen), text.as_bytes()).map(|_| true)
        }
        _ => Ok(false),
    }
}

fn read(s3: S3, url: &str) -> io::Result<Option<Vec<u8>>> {
    Ok(s3.get(url)?.map(|(bytes, _)| bytes))
}
