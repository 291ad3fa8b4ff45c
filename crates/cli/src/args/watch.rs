//! The flags that say where a job can be watched.

use clap::Args;

#[derive(Args)]
pub struct WatchArgs {
    /// Where the coordinator serves the status page; port 0 takes a free one [variable: OARLOCK_STATUS]
    #[arg(long, value_name = "HOST:PORT", value_parser = address)]
    pub status: Option<String>,
    /// Where each process offers /metrics and /healthz; a launcher's count up from this port
    /// [variable: OARLOCK_METRICS]
    #[arg(long, value_name = "HOST:PORT", value_parser = address)]
    pub metrics: Option<String>,
}

pub fn address(text: &str) -> Result<String, &'static str> {
    let parts = text
        .rsplit_once(':')
        .filter(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok());
    parts.map(|_| text.into()).ok_or("write it as HOST:PORT, such as 127.0.0.1:8000")
}
