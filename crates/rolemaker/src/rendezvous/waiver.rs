//! Lets a job start without all its trainers, if server 0 or any trainer waives the barrier.

use std::future::pending;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::sleep;

use super::medium::Medium;
use crate::RoleKind;
use crate::role::Member;

/// Trainers started together still take part, in a job so short that it would be over first.
const STRAGGLERS_GRACE: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(250);

/// Ends only on server 0, once the barrier need not be waited out. The barrier runs beside this
/// and reports whatever is wrong with the store.
pub(super) async fn granted(mut store: Medium, scope: &str, own: Member, waives: bool) {
    let (present, waived) = (format!("{scope}/any-trainer"), format!("{scope}/waived"));
    if own == Member::first(RoleKind::Server) {
        let awaited = if waives { present } else { waived };
        store.distrust(&awaited).ok();
        loop {
            sleep(PAUSE).await;
            if let Ok(Some(_)) = store.get(&awaited).await {
                return sleep(STRAGGLERS_GRACE).await;
            }
        }
    }
    if own.is_trainer() {
        // Again and again, as server 0 may start later, or twice.
        loop {
            sleep(PAUSE).await;
            for key in [Some(&present), waives.then_some(&waived)].into_iter().flatten() {
                store.put(key, Bytes::new()).await.ok();
            }
        }
    }
    pending().await
}
