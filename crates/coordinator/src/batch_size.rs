//! The default batch size on many lanes.

/// The trainers' default suits so many lanes.
const USUAL_LANES: u64 = 4;
/// An epoch with so many steps loses nothing to its larger global batch.
const ENOUGH_STEPS: u64 = 400;
const FEWEST_ROWS: u32 = 4;

/// Halves `usual` until the lanes together take no more rows at a step than the usual number of
/// them would, or an epoch of so many `rows` has steps enough.
pub(crate) fn batch_size_for(lanes: u32, usual: u32, rows: u64) -> u32 {
    let most = (USUAL_LANES * u64::from(usual)).max(rows / ENOUGH_STEPS);
    let mut size = usual;
    while size > FEWEST_ROWS && u64::from(size) * u64::from(lanes) > most {
        size /= 2;
    }
    size
}

#[test]
fn only_many_lanes_on_few_rows_get_smaller_batches() {
    assert_eq!(
        [1, 4, 8, 64].map(|lanes| batch_size_for(lanes, 512, 1_000_000)),
        [512, 512, 256, 32]
    );
    assert_eq!(batch_size_for(64, 512, 1_000_000_000), 512);
    assert_eq!(batch_size_for(4096, 16, 100), FEWEST_ROWS);
}
