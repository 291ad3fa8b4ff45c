//! Every key of a job file, and the nearest one to a misspelling.

/// By section, which may have several lists. An optimizer's settings depend on its kind, which checks them.
const SECTIONS: &[(&str, &[&str])] = &[
    (
        "",
        &[
            "output",
            "seed",
            "data",
            "model",
            "optimizer",
            "train",
            "strategy",
            "checkpoint",
            "cluster",
            "table",
            "tables",
            "online",
        ],
    ),
    ("data", super::data::KEYS),
    ("model", super::model::KEYS),
    ("optimizer", &["dense", "sparse", "clip", "parameter_list", "no_grad_set"]),
    ("optimizer.clip", &["value", "norm", "global_norm"]),
    ("optimizer.dense.schedule", super::schedule::KEYS),
    ("optimizer.sparse.schedule", super::schedule::KEYS),
    (
        "train",
        &[
            "epochs",
            "batch_size",
            "lanes",
            "threads",
            "device",
            "precision",
            "shuffle",
            "init_from",
            "early_stopping",
            "early_stopping_metric",
        ],
    ),
    ("strategy", &["mode", "k_steps", "max_staleness", "half_precision", "launch_barrier"]),
    ("checkpoint", &["every_steps", "every_seconds", "keep"]),
    ("cluster", &["timeout_seconds", "recovery_timeout_seconds", "server_threads", "bind", "tls"]),
    ("cluster.tls", &["authority", "certificate", "key"]),
    ("table", super::tables::KEYS),
    ("table", super::tables::ONLINE_KEYS),
    ("table", super::tables::SERVER_KEYS),
    ("online", super::online::KEYS),
    ("data.validation", &["fraction", "time"]),
    ("data.hdfs", &["list", "cat"]),
    ("data.slots", super::columns::SLOT_KEYS),
    ("data.slots", super::columns::EMBEDDING_KEYS),
    ("data.sparse", &["name"]),
    ("data.sparse", super::columns::EMBEDDING_KEYS),
];

/// `None` for a section that checks its own keys.
pub(super) fn of(section: &str) -> Option<Vec<&'static str>> {
    let is_in_optimizer =
        |name: &str| name.split('.').skip(1).any(|key| key.ends_with("optimizer"));
    let is_one_table = section.strip_prefix("tables.").is_some_and(|name| !is_in_optimizer(name));
    let section = if is_one_table { "table" } else { section };
    let lists = SECTIONS.iter().filter(|(name, _)| *name == section);
    Some(Vec::from_iter(lists.flat_map(|(_, keys)| *keys).copied())).filter(|keys| !keys.is_empty())
}

/// What to say of a key that `section` does not have.
pub(super) fn advice(section: &str, key: &str) -> String {
    let own = of(section).unwrap_or_default();
    let elsewhere =
        || SECTIONS.iter().find(|(_, keys)| keys.contains(&key)).map(|(other, _)| join(other, key));
    match nearest(key, own.iter().copied()).map(|near| join(section, near)).or_else(elsewhere) {
        Some(near) => format!("did you mean `{near}`?"),
        None => format!("the keys here are {}", own.join(", ")),
    }
}

pub(super) fn nearest<'a>(word: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let distances = known.map(|known| (strsim::damerau_levenshtein(&word, known), known));
    let is_near = |&(distance, known): &(usize, &str)| {
        3 * distance <= known.len().max(3)
            || (word.len() >= 3 && (known.contains(&word) || word.contains(known)))
    };
    distances.filter(is_near).min().map(|(_, known)| known)
}

pub(super) fn join(section: &str, key: &str) -> String {
    if section.is_empty() { key.to_owned() } else { format!("{section}.{key}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn advice_names_the_nearest_key_here_or_the_same_one_elsewhere() {
        assert_eq!(advice("train", "epoch"), "did you mean `train.epochs`?");
        assert_eq!(advice("train", "batch"), "did you mean `train.batch_size`?");
        assert_eq!(advice("", "epochs"), "did you mean `train.epochs`?");
        assert_eq!(advice("data.hdfs", "zzz"), "the keys here are list, cat");
    }

    #[test]
    fn the_manual_names_every_key() {
        let manual = [
            include_str!("../../../../docs/job.md"),
            include_str!("../../../../docs/data.md"),
            include_str!("../../../../docs/training.md"),
            include_str!("../../../../docs/tables.md"),
            include_str!("../../../../docs/online.md"),
            include_str!("../../../../docs/models.md"),
        ]
        .concat();
        for key in SECTIONS.iter().flat_map(|(_, keys)| *keys) {
            assert!(
                manual.contains(&format!("`{key}`")) || manual.contains(&format!("[{key}]")),
                "{key}"
            );
        }
    }
}
