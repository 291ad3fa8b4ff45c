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
            "report",
        ],
    ),
    ("data", DATA),
    ("model", MODEL),
    ("optimizer", &["dense", "sparse", "clip", "parameter_list", "no_grad_set"]),
    ("optimizer.clip", &["value", "norm", "global_norm"]),
    ("optimizer.dense.schedule", SCHEDULE),
    ("optimizer.sparse.schedule", SCHEDULE),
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
            "anneal",
            "adapt_rates",
            "calibrate",
            "refit",
            "init_from",
            "early_stopping",
            "early_stopping_metric",
        ],
    ),
    ("strategy", &["mode", "k_steps", "max_staleness", "half_precision", "launch_barrier"]),
    ("checkpoint", &["every_steps", "every_seconds", "keep"]),
    (
        "cluster",
        &[
            "replicas",
            "timeout_seconds",
            "recovery_timeout_seconds",
            "server_threads",
            "bind",
            "tls",
        ],
    ),
    ("cluster.tls", &["authority", "certificate", "key"]),
    ("table", TABLE),
    ("table", ONLINE_TABLE),
    ("table", SERVER_TABLE),
    ("online", ONLINE),
    ("report", &["by", "importance"]),
    ("data.validation", &["fraction", "time"]),
    ("data.hdfs", &["list", "cat"]),
    ("data.slots", SLOT),
    ("data.slots", EMBEDDING),
    ("data.sparse", &["name"]),
    ("data.sparse", EMBEDDING),
];

const DATA: &[&str] = &[
    "train",
    "test",
    "validation",
    "format",
    "task",
    "classes",
    "weight",
    "group",
    "crosses",
    "max_bad_rows",
    "cache_limit",
    "pipe_command",
    "hdfs",
    "timeout_seconds",
    "click",
    "reversed",
    "fields",
    "slots",
    "label",
    "positive",
    "columns",
    "dense",
    "sparse",
    "ignore",
    "delimiter",
    "separators",
    "shared_keys",
    "multiline",
    "quoting",
    "vectors",
    "namespaces",
    "encoding",
    "buckets",
    "times",
    "history",
    "item_columns",
    "repeats",
    "learn_history",
    "top",
];
const SLOT: &[&str] = &["name", "kind", "width", "count", "first"];
const EMBEDDING: &[&str] = &["table", "dim", "pooling", "padding_id", "max_len", "candidate"];
const MODEL: &[&str] = &[
    "kind",
    "embedding_dim",
    "hidden",
    "activation",
    "norm",
    "dropout",
    "data_norm",
    "loss_weights",
    "cross_layers",
    "cross_rank",
    "bottom_hidden",
    "attention_hidden",
    "experts",
    "tower_hidden",
    "temperature",
    "max_len",
    "attention_layers",
    "heads",
];
const SCHEDULE: &[&str] = &[
    "kind",
    "decay_steps",
    "decay_rate",
    "end_factor",
    "power",
    "boundaries",
    "factors",
    "staircase",
    "warmup_steps",
];
const TABLE: &[&str] = &[
    "accessor",
    "optimizer",
    "embed_optimizer",
    "admit_after",
    "admit_probability",
    "half_precision",
    "initial_range",
    "embedx_threshold",
    "nonclk_coeff",
    "click_coeff",
];
/// For the end of a day, and for publishing.
pub(super) const ONLINE_TABLE: &[&str] = &[
    "show_click_decay_rate",
    "delete_threshold",
    "delete_after_unseen_days",
    "base_threshold",
    "delta_threshold",
    "delta_keep_days",
];
/// For the whole server, and so only in `[table]`.
const SERVER_TABLE: &[&str] = &["memory_limit", "when_full", "disk"];
const ONLINE: &[&str] = &[
    "start_day",
    "end_day",
    "split_interval",
    "split_per_pass",
    "data_donefile",
    "data_sleep_second",
    "late_after_seconds",
    "late",
    "skip",
    "save_delta_frequency",
    "base_every_days",
    "keep_bases",
    "keep_days",
    "publish_to",
    "min_auc",
    "calibration_tolerance",
    "compact",
    "open_buckets",
    "pass_rows",
    "pass_seconds",
    "stop_at_end",
    "start",
    "skip_lost",
    "group",
    "kafka_config",
    "max_deltas",
    "replay",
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
            include_str!("../../../../docs/kafka.md"),
            include_str!("../../../../docs/models.md"),
            include_str!("../../../../docs/retrieval.md"),
            include_str!("../../../../docs/evaluation.md"),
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
