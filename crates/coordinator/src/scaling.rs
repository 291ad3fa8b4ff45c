//! The defaults that follow the number of lanes and the data's size.

/// The trainers' default batch size suits so many lanes.
const USUAL_LANES: u64 = 4;
/// An epoch with so many steps loses nothing to its larger global batch.
const ENOUGH_STEPS: u64 = 800;
const FEWEST_ROWS: u32 = 4;
/// The mean of more geo trainers' movements falls behind, unless they trade this often in an epoch.
const USUAL_GEO_LANES: u32 = 2;
const ENOUGH_TRADES: u64 = 200;

/// Halves `usual` until a step takes the rows of two usual batches, or an epoch of so many `rows`
/// has steps enough.
pub(crate) fn batch_size_for(lanes: u32, usual: u32, rows: u64) -> u32 {
    let (lanes, most) = (u64::from(lanes), (2 * u64::from(usual)).max(rows / ENOUGH_STEPS));
    let mut size = usual;
    while lanes > USUAL_LANES && size > FEWEST_ROWS && u64::from(size) * lanes > most {
        size /= 2;
    }
    size
}

/// The batch size, and how many batches all geo trainers together may compute between their trades.
/// `None` leaves both as they are.
pub(crate) fn geo_for(lanes: u32, usual: u32, rows: u64) -> Option<(u32, u32)> {
    (lanes > USUAL_GEO_LANES).then(|| {
        let size = batch_size_for(lanes.saturating_mul(2), usual, rows);
        (size, (rows / u64::from(size.max(1)) / ENOUGH_TRADES).try_into().unwrap_or(u32::MAX))
    })
}

#[test]
fn only_many_lanes_on_few_rows_get_smaller_batches() {
    let sizes = [1, 4, 8, 64].map(|lanes| batch_size_for(lanes, 512, 1_000_000));
    assert_eq!(sizes, [512, 512, 128, 16]);
    assert_eq!(batch_size_for(64, 512, 1_000_000_000), 512);
    assert_eq!(batch_size_for(4096, 16, 100), FEWEST_ROWS);
}

#[test]
fn only_many_geo_trainers_on_few_rows_trade_more_often() {
    assert_eq!(geo_for(2, 512, 1_000_000), None);
    assert_eq!(geo_for(8, 512, 1_000_000), Some((64, 78)));
    assert_eq!(geo_for(8, 512, 1_000_000_000), Some((512, 9765)));
}
