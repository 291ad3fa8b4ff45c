//! Warns of columns that may give the label away.

use super::column::Column;

/// No honest column predicts this well by itself.
const CERTAIN_AUC: f64 = 0.98;
/// On clicks and conversions, a leak may predict only this well, but it then stands far above all
/// others. Where honest columns are strong, several are about equally so.
const SUSPICIOUS_AUC: f64 = 0.8;
const MARGIN: f64 = 0.04;

/// Quantities and classes often follow one column closely, so only a binary label has the lower bar.
pub(super) fn warn(columns: &mut [Column], is_binary: bool) {
    let mut aucs = Vec::from_iter(columns.iter().map(|column| column.auc));
    aucs.retain(|&auc| auc < CERTAIN_AUC);
    aucs.sort_by(|a, b| b.total_cmp(a));
    let above_the_rest = SUSPICIOUS_AUC.max(aucs.get(1).map_or(0.0, |second| second + MARGIN));
    let bar = if is_binary { CERTAIN_AUC.min(above_the_rest) } else { CERTAIN_AUC };
    for Column { warning, auc, .. } in columns.iter_mut().filter(|column| column.auc >= bar) {
        let leak = format!(
            "predicts the label suspiciously well by itself (AUC {auc:.2}). If it is known only after the outcome, take it out"
        );
        *warning =
            Some(warning.take().map_or(leak.clone(), |first| format!("{first}. It also {leak}")));
    }
}

#[test]
fn a_leak_stands_out_or_is_nearly_perfect() {
    let warned = |aucs: &[f64]| {
        let column = |&auc: &f64| Column { auc, ..Column::left_out("") };
        let mut columns = Vec::from_iter(aucs.iter().map(column));
        warn(&mut columns, true);
        Vec::from_iter(columns.iter().filter(|it| it.warning.is_some()).map(|it| it.auc))
    };
    assert_eq!(warned(&[0.6, 0.82, 0.75]), [0.82]);
    assert_eq!(warned(&[0.88, 0.87, 0.84, 0.83]), [0.0; 0]);
    assert_eq!(warned(&[0.99, 1.0, 0.7, 0.69]), [0.99, 1.0]);
    assert_eq!(warned(&[0.78, 0.5]), [0.0; 0]);
}
