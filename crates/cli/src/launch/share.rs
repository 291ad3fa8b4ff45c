//! Works out the cluster from counts, lists or a peer exchange, and this machine's share of it.

use std::collections::HashSet;
use std::ops::Range;
use std::time::Duration;

use oarlock_launcher::{MAX_PER_ROLE, Places, StorePort};
use oarlock_rolemaker::{PeerExchange, Roster, endpoint, token};

use crate::args::LaunchArgs;
use crate::{Error, Result};

/// As long as a job waits for its processes by default.
const EXCHANGE_DEADLINE: Duration = Duration::from_secs(1800);
/// Paddle numbers the items of its lists from here, for those that have no port.
const FIRST_DEFAULT_PORT: usize = 6170;

pub struct Share {
    pub servers: Places,
    pub trainers: Places,
    pub heter_stages: Vec<Places>,
    pub store: StorePort,
    /// Must live as long as the job.
    pub roster: Option<Roster>,
}

/// One role or stage as the flags give it.
struct Wanted<'a> {
    flag: &'static str,
    count: Option<usize>,
    list: Option<&'a str>,
}

impl Share {
    /// `None` if no cluster is asked for and this process already has a role.
    pub fn of(args: &LaunchArgs) -> Result<Option<Share>> {
        let stages = args.stages();
        let per_stage =
            [args.heter_worker_num.len(), args.heter_workers.len(), args.is_gpu_stage.len()];
        if per_stage.iter().any(|&given| given != 0 && given != stages) {
            return Err(Error::usage(
                "--heter-worker-num, --heter-workers and --heter-devices must have one item for each stage, with semicolons between",
            ));
        }
        let servers = count(args.server_num, "PADDLE_SERVER_NUM")?;
        let trainers = count(args.trainer_num, "PADDLE_TRAINER_NUM")?;
        let mut wanted = vec![
            Wanted { flag: "--servers", count: servers, list: args.servers.as_deref() },
            Wanted { flag: "--trainers", count: trainers, list: args.trainers.as_deref() },
        ];
        wanted.extend((0..stages).map(|stage| Wanted {
            flag: "--heter-workers",
            count: args.heter_worker_num.get(stage).copied(),
            list: args.heter_workers.get(stage).map(String::as_str),
        }));
        if wanted.iter().all(|role| role.count.is_none() && role.list.is_none()) {
            let advice = "give --server-num and --trainer-num, or --servers and --trainers";
            return std::env::var_os("TRAINING_ROLE")
                .map(|_| None)
                .ok_or_else(|| Error::usage(advice));
        }
        if args.nnodes == 1 || wanted.iter().any(|role| role.list.is_some()) {
            return Share::from_flags(args, &wanted).map(Some);
        }
        if stages > 0 {
            return Err(Error::usage(
                "across machines, heter workers need lists; give --heter-workers",
            ));
        }
        // Kubeflow sets one of the two variables, and means none of the other role.
        let default = usize::from(args.server_num.or(args.trainer_num).is_some());
        Share::from_peers(args, servers.unwrap_or(default), trainers.unwrap_or(default)).map(Some)
    }

    fn from_flags(args: &LaunchArgs, wanted: &[Wanted]) -> Result<Share> {
        let (mut roles, mut listed) = (Vec::new(), Vec::new());
        for role in wanted {
            let earlier = roles.iter().map(Places::count).fold(0, usize::saturating_add);
            roles.push(match role.endpoints(FIRST_DEFAULT_PORT.saturating_add(earlier))? {
                None => Places::Free(role.count.unwrap_or(1)),
                Some(endpoints) => {
                    listed.extend(endpoints.clone());
                    Places::Listed { endpoints, own: Vec::new() }
                }
            });
        }
        let own = own_among(&listed, args.host.as_deref())?;
        for role in &mut roles {
            match role {
                Places::Listed { endpoints, own: positions } => positions
                    .extend((0..endpoints.len()).filter(|&at| own.contains(&endpoints[at]))),
                Places::Free(_) if own.len() == listed.len() => {}
                Places::Free(_) => {
                    return Err(Error::usage(
                        "the lists name other machines, so every role needs one; give --servers, --trainers and any --heter-workers",
                    ));
                }
            }
        }
        let (servers, trainers) = (roles.remove(0), roles.remove(0));
        let store = args.gloo_port.map_or(StorePort::Any, StorePort::Given);
        Ok(Share { servers, trainers, heter_stages: roles, store, roster: None })
    }

    fn from_peers(args: &LaunchArgs, servers: usize, trainers: usize) -> Result<Share> {
        let nodes = args.nnodes;
        let master = args.master.clone().ok_or_else(|| {
            Error::usage(format!(
                "--nnodes is {nodes}; give --master HOST:PORT, where the nodes meet"
            ))
        })?;
        if servers.max(trainers) > MAX_PER_ROLE || servers + trainers == 0 {
            return Err(Error::usage(format!(
                "--server-num is {servers} and --trainer-num {trainers}; a node runs at least one process, and at most {MAX_PER_ROLE} of each role"
            )));
        }
        let rank = usize::try_from(args.rank).ok();
        if rank.is_some_and(|rank| rank >= nodes) {
            return Err(Error::usage(format!(
                "--rank is {}; it must be below --nnodes",
                args.rank
            )));
        }
        let (job_id, host) = (args.job_id.clone(), args.host.clone());
        let exchange = PeerExchange { master, job_id, nodes, rank, host, servers, trainers };
        let roster = exchange.join(token().as_deref(), EXCHANGE_DEADLINE)?;
        let listed = |all: &[String], own: &Range<usize>| Places::Listed {
            endpoints: all.to_vec(),
            own: own.clone().collect(),
        };
        Ok(Share {
            servers: listed(&roster.servers, &roster.own_servers),
            trainers: listed(&roster.trainers, &roster.own_trainers),
            heter_stages: Vec::new(),
            store: args.gloo_port.or(roster.store_port).map_or(StorePort::Any, StorePort::Given),
            roster: Some(roster),
        })
    }
}

impl Wanted<'_> {
    fn endpoints(&self, first_port: usize) -> Result<Option<Vec<String>>> {
        let Some(list) = self.list else { return Ok(None) };
        let wrong = |problem| Error::usage(format!("{} is {list:?}, but {problem}", self.flag));
        let items = list.split(',').map(str::trim).filter(|item| !item.is_empty());
        let endpoints = items.enumerate().map(|(at, item)| match endpoint::parse_host(item) {
            Some(host) => endpoint::parse(&format!("{host}:{}", first_port.saturating_add(at))),
            None => endpoint::parse(item),
        });
        let endpoints: Vec<_> = endpoints.collect::<Result<_, _>>().map_err(wrong)?;
        match self.count {
            _ if endpoints.is_empty() => Err(wrong("that lists nobody".into())),
            Some(count) if count != endpoints.len() => {
                Err(wrong(format!("that role's count is {count}; give one or the other")))
            }
            _ => Ok(Some(endpoints)),
        }
    }
}

fn count(flag: Option<usize>, variable: &str) -> Result<Option<usize>> {
    let text = std::env::var(variable).ok().filter(|text| flag.is_none() && !text.is_empty());
    let Some(text) = text else { return Ok(flag) };
    let wrong = |_| Error::usage(format!("{variable} is {text:?}; set it to a whole number"));
    text.parse().map(Some).map_err(wrong)
}

/// Those of `listed` that are this machine's to start.
fn own_among(listed: &[String], host: Option<&str>) -> Result<HashSet<String>> {
    let mut seen = HashSet::new();
    if let Some(twice) = listed.iter().find(|at| !seen.insert(at.to_ascii_lowercase())) {
        return Err(Error::usage(format!(
            "{twice} is listed twice; give each process a port of its own"
        )));
    }
    let on = |host| -> HashSet<String> {
        listed.iter().filter(|at| endpoint::is_on(at, host)).cloned().collect()
    };
    let mut own = on(host);
    // A pod has POD_IP even if its job is all on loopback.
    if own.is_empty() && listed.iter().all(|at| endpoint::is_loopback(at)) {
        own = on(None);
    }
    if own.is_empty() && !listed.is_empty() {
        let here = host.unwrap_or("this machine");
        return Err(Error::usage(format!(
            "no item of the lists is on {here}; set --host (or POD_IP) to this machine's name in them"
        )));
    }
    Ok(own)
}
