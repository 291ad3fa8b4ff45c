//! `oarlock serve`: predictions over HTTP from a model that may be replaced at any moment.
//!
//! A request holds one [`Version`](follow::Version) from its first row to its last, and a version
//! never changes, so a swap is one pointer.

mod folder;
mod follow;
mod pace;
mod recommend;
mod reply;
mod routes;
mod shares;

use std::num::NonZero;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use oarlock_http::{Limits, Server};
use oarlock_storage::saved::Share;
use oarlock_wire::Failure;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;
use tokio::net::TcpListener;
use tokio::runtime::Builder;

use self::follow::Follower;
use self::routes::{Source, routes};
use self::shares::{Holder, Holders};

/// Longer than the minute after which load balancers commonly close their side.
const SILENCE: Duration = Duration::from_secs(75);
/// Open files that connections leave for loading the next version.
const SPARE_FILES: u64 = 128;
const LIMITS: Limits = Limits {
    connections: 4096,
    buffer_bytes: 128 << 10,
    header_deadline: SILENCE,
    request_deadline: SILENCE,
    keeps_alive: true,
};
const DRAIN_DEADLINE: Duration = Duration::from_secs(20);
const SIGNAL_POLL: Duration = Duration::from_millis(50);

/// Where a server's rows are.
pub enum Role {
    /// It holds them all.
    Whole,
    /// It holds these, for fronts.
    Holder(Share),
    /// It gathers them from the holders at these addresses.
    Front(Vec<String>),
}

/// Serves until SIGTERM or SIGINT, and then answers the requests that it has begun. Its threads end
/// only with the process.
pub fn serve(
    model: &Path,
    listen: &str,
    threads: Option<NonZero<u16>>,
    role: Role,
) -> Result<(), Failure> {
    let is_stopping = Arc::new(AtomicBool::new(false));
    flag::register_conditional_default(SIGINT, is_stopping.clone()).map_err(Failure::other)?;
    for signal in [SIGINT, SIGTERM] {
        flag::register(signal, is_stopping.clone()).map_err(Failure::other)?;
    }
    let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
    // A front's threads also wait for rows.
    let usual = if let Role::Front(_) = role { 4 * cores } else { cores };
    let threads = threads.map_or(usual, |threads| threads.get().into());
    let runtime =
        Builder::new_multi_thread().worker_threads(threads.min(cores)).enable_all().build();
    // Apart from the network's own, on which a front looks its holders' names up while requests wait.
    let pool = Builder::new_current_thread().max_blocking_threads(threads).build();
    let (runtime, pool) = (runtime.map_err(Failure::other)?, pool.map_err(Failure::other)?);
    let listener = runtime.block_on(TcpListener::bind(listen)).map_err(|error| {
        Failure::usage(format!(
            "cannot listen on {listen}: {error}; give --listen a free HOST:PORT of this machine"
        ))
    })?;
    let (address, token) =
        (listener.local_addr().map_err(Failure::other)?, oarlock_rolemaker::token());
    let source = match role {
        Role::Whole => Source::Model(Follower::start(model, None)?),
        Role::Holder(share) => Source::Share(Holder::start(model, share)?),
        Role::Front(addresses) => {
            let holders = Holders::new(&addresses, token.clone(), runtime.handle().clone())?;
            Source::Model(Follower::start(model, Some(holders.into()))?)
        }
    };
    if token.is_none() && !address.ip().is_loopback() {
        tracing::warn!("anyone who can reach {address} can query this model; set OARLOCK_TOKEN");
    }
    tracing::info!("listening on {address}");
    let routes = routes(source, token, pool.handle().clone(), threads);
    let server = Server::new(routes, LIMITS).within(files_for_connections());
    let stop = async {
        while !is_stopping.load(Ordering::Relaxed) {
            tokio::time::sleep(SIGNAL_POLL).await;
        }
    };
    let connections = runtime.block_on(server.serve(listener, stop));
    tracing::info!("stopping");
    if !runtime.block_on(connections.drain(DRAIN_DEADLINE)) {
        tracing::warn!("closed the connections that were still open after {DRAIN_DEADLINE:?}");
    }
    // A front's threads block on these until the process ends, and would panic if they were shut down.
    std::mem::forget([runtime, pool]);
    Ok(())
}

/// Also raises the limit of open files as far as is allowed, since the usual one is only 1,024.
fn files_for_connections() -> usize {
    let most = oarlock_table::raise_open_files_limit();
    (most - SPARE_FILES.min(most / 2)).try_into().unwrap_or(usize::MAX)
}
