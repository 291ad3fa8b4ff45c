//! `oarlock table-server`

use std::num::NonZero;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use serde_json::{Map, Value, json};

use crate::Result;
use crate::direct::Server;
use crate::signals;

#[derive(Args)]
pub struct TableServerArgs {
    /// Where to listen; port 0 takes a free one
    #[arg(long, value_name = "HOST:PORT")]
    listen: String,
    /// The most memory to use, such as 8GiB; colder rows go to disk
    #[arg(long, value_name = "SIZE")]
    memory_limit: Option<String>,
    /// A folder for those rows; by default, the temporary one
    #[arg(long, value_name = "FOLDER", requires = "memory_limit")]
    disk: Option<PathBuf>,
    /// How many threads apply updates; by default, one for each core
    #[arg(long, value_name = "N")]
    threads: Option<NonZero<u16>>,
    /// Where to offer /metrics and /healthz
    #[arg(long, value_name = "HOST:PORT", env = oarlock_launcher::METRICS_VARIABLE)]
    metrics: Option<String>,
    /// Turn on mutual TLS, with these PEM files
    #[arg(long, num_args = 3, value_names = ["AUTHORITY", "CERTIFICATE", "KEY"])]
    tls: Option<Vec<String>>,
}

/// Serves until SIGINT or SIGTERM.
pub fn run(args: TableServerArgs) -> Result<()> {
    let tls = args
        .tls
        .map(|files| Value::from_iter(["authority", "certificate", "key"].into_iter().zip(files)));
    let disk = args.disk.as_deref().map(crate::fleet::text_of).transpose()?;
    let settings = json!({
        "table": given([("memory_limit", json!(args.memory_limit)), ("disk", json!(disk))]),
        "cluster": given([("server_threads", json!(args.threads)), ("tls", json!(tls))]),
    });
    let _watch = signals::Watch::begin()?;
    let server = Server::start(&args.listen, &settings.to_string())?;
    let _metrics = args.metrics.map(|address| server.offer_metrics(&address)).transpose()?;
    server.address().iter().for_each(|address| tracing::info!("listening on {address}"));
    while signals::received().is_none() {
        std::thread::sleep(Duration::from_millis(100));
    }
    Ok(())
}

fn given(settings: [(&str, Value); 2]) -> Map<String, Value> {
    settings
        .into_iter()
        .filter(|(_, value)| !value.is_null())
        .map(|(key, value)| (key.into(), value))
        .collect()
}
