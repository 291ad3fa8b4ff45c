//! The flags of `oarlock launch`, which are those of Paddle's two launchers in either spelling.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Arg, Args};
use oarlock_rolemaker::{PeerExchange, endpoint};

use super::watch::WatchArgs;

const MACHINES: &str = "Several machines";

#[derive(Args)]
#[command(args = OTHER_FLAGS.iter().map(OtherFlag::to_arg), mut_args = without_empty_variable)]
pub struct LaunchArgs {
    /// How many servers to start here [variable: PADDLE_SERVER_NUM]
    #[arg(long, alias = "server_num", value_name = "S")]
    pub server_num: Option<usize>,
    /// How many trainers to start here [variable: PADDLE_TRAINER_NUM]
    #[arg(long, visible_alias = "worker-num", aliases = ["trainer_num", "worker_num"], value_name = "T")]
    pub trainer_num: Option<usize>,
    /// How many heter workers to start in each stage, such as "2;1"
    #[arg(long, alias = "heter_worker_num", value_name = "H[;H]", value_delimiter = ';')]
    pub heter_worker_num: Vec<usize>,
    /// Each heter stage's device: cpu, or gpu, which is the default with --gpus
    #[arg(long = "heter-devices", alias = "heter_devices", value_name = "D[;D]", value_delimiter = ';', value_parser = is_gpu)]
    pub is_gpu_stage: Vec<bool>,
    /// The GPUs to hand out, one to each heter worker of a gpu stage and then to each trainer
    #[arg(long, aliases = ["devices", "selected_gpus"], value_name = "N[,N]", value_delimiter = ',', value_parser = gpu)]
    pub gpus: Vec<String>,
    /// Receives serverlog.i, workerlog.i, heterlog.i and pids.json
    #[arg(
        long,
        alias = "log_dir",
        env = "PADDLE_LOG_DIR",
        value_name = "D",
        default_value = "log"
    )]
    pub log_dir: PathBuf,
    /// How often to restart each killed or frozen process while the job makes no progress
    #[arg(
        long,
        alias = "max_restart",
        env = "PADDLE_MAX_RESTART",
        value_name = "N",
        default_value_t = 3
    )]
    pub max_restart: usize,
    #[command(flatten)]
    pub watch: WatchArgs,
    /// A .toml job (the arguments go to `train`), a .py script or any executable, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    pub command: Vec<OsString>,

    /// Every server's host:port, separated by commas; this machine's are started
    #[arg(long, env = "PADDLE_SERVERS_ENDPOINTS", value_name = "LIST", help_heading = MACHINES)]
    pub servers: Option<String>,
    /// Every trainer's host:port, likewise
    #[arg(long, visible_alias = "workers", env = "PADDLE_TRAINERS_ENDPOINTS", value_name = "LIST", help_heading = MACHINES)]
    pub trainers: Option<String>,
    /// Every heter worker's host:port, with semicolons between the stages
    #[arg(long, alias = "heter_workers", value_name = "LIST[;LIST]", value_delimiter = ';', help_heading = MACHINES)]
    pub heter_workers: Vec<String>,
    /// The name or address by which the other machines know this one
    #[arg(long, env = "POD_IP", value_parser = host, help_heading = MACHINES)]
    pub host: Option<String>,
    /// Where the launchers meet to exchange their lists, when they are given counts
    #[arg(long, env = "PADDLE_MASTER", value_name = "HOST:PORT", value_parser = endpoint::parse, help_heading = MACHINES)]
    pub master: Option<String>,
    /// How many launchers meet there
    #[arg(long, env = "PADDLE_NNODES", value_name = "N", default_value = "1", value_parser = nodes, help_heading = MACHINES)]
    pub nnodes: usize,
    /// This launcher's position among them, or -1 for any
    #[arg(long, env = "PADDLE_RANK", default_value_t = -1, allow_negative_numbers = true, help_heading = MACHINES)]
    pub rank: i64,
    /// Keeps apart the jobs that share a master
    #[arg(long, alias = "job_id", env = "PADDLE_JOB_ID", value_name = "NAME", default_value = PeerExchange::DEFAULT_JOB_ID, help_heading = MACHINES)]
    pub job_id: String,
    /// The port at which server 0 hosts the job's KV store
    #[arg(long, aliases = ["gloo_port", "http_port", "http-port"], env = "PADDLE_GLOO_PORT", value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..), help_heading = MACHINES)]
    pub gloo_port: Option<u16>,
}

impl LaunchArgs {
    pub fn stages(&self) -> usize {
        self.heter_worker_num.len().max(self.heter_workers.len())
    }

    /// Counted from 1.
    pub fn gpu_stages(&self) -> Vec<usize> {
        let is_gpu =
            |stage: &usize| *self.is_gpu_stage.get(stage - 1).unwrap_or(&!self.gpus.is_empty());
        (1..=self.stages()).filter(is_gpu).collect()
    }
}

/// Flags of Paddle's that are refused, unless their value asks for what happens anyway.
struct OtherFlag {
    names: &'static [&'static str],
    harmless: &'static [&'static str],
    refusal: &'static str,
}

const OTHER_FLAGS: [OtherFlag; 12] = [
    OtherFlag {
        names: &["run-mode", "run_mode"],
        harmless: &["ps", "ps-heter"],
        refusal: "only parameter-server jobs run; use ps or ps-heter",
    },
    OtherFlag {
        names: &["legacy"],
        harmless: &["0", "1", "false", "true"],
        refusal: "use 0 or 1; one launcher serves for both of Paddle's",
    },
    OtherFlag {
        names: &["with-gloo", "with_gloo"],
        harmless: &["0", "1", "2"],
        refusal: "use 0, 1 or 2; collectives work with each",
    },
    OtherFlag {
        names: &["log-level", "log_level"],
        harmless: &["info"],
        refusal: "the launcher has one level, INFO; leave the flag out",
    },
    OtherFlag {
        names: &["log-overwrite", "log_overwrite"],
        harmless: &["1", "true"],
        refusal: "each launch overwrites its logs; to keep earlier ones, choose another --log-dir",
    },
    OtherFlag {
        names: &["sort-ip", "sort_ip"],
        harmless: &["0", "false"],
        refusal: "nodes are not sorted by address; order them with --rank",
    },
    OtherFlag {
        names: &["elastic-level", "elastic_level"],
        harmless: &["-1", "1"],
        refusal: "failed processes are restarted and the number of nodes is fixed; see --max-restart",
    },
    OtherFlag {
        names: &["elastic_timeout", "elastic_server", "elastic_pre_hook", "np", "scale", "force"],
        harmless: &[],
        refusal: "there is no elastic scheduler, and killed processes restart; leave the flag out",
    },
    OtherFlag {
        names: &["coordinators", "coordinator_num"],
        harmless: &[],
        refusal: "federated learning is not supported",
    },
    OtherFlag {
        names: &["xpus", "selected_xpus"],
        harmless: &[],
        refusal: "Oarlock computes on CPUs and GPUs only; leave the flag out, or use --gpus",
    },
    OtherFlag {
        names: &["enable_gpu_log"],
        harmless: &["0", "false"],
        refusal: "the launcher keeps no log of the GPUs; --status shows their share of the time",
    },
    OtherFlag {
        names: &[
            "nproc_per_node",
            "ips",
            "start_port",
            "backend",
            "auto_parallel_config",
            "auto_tuner_json",
            "cluster_topo_path",
            "rank_mapping_path",
            "enable_auto_mapping",
        ],
        harmless: &[],
        refusal: "that is for collective training; give counts or lists of servers and trainers",
    },
];

impl OtherFlag {
    fn to_arg(&self) -> Arg {
        let &OtherFlag { names, harmless, refusal } = self;
        let check = move |value: &str| {
            harmless
                .iter()
                .any(|each| each.eq_ignore_ascii_case(value))
                .then_some(())
                .ok_or(refusal)
        };
        let arg = Arg::new(names[0]).long(names[0]).aliases(&names[1..]).hide(true);
        arg.value_name("VALUE").allow_negative_numbers(true).value_parser(check)
    }
}

/// Schedulers set the variables that do not apply to the empty string.
fn without_empty_variable(arg: Arg) -> Arg {
    let is_empty = arg.get_env().and_then(std::env::var_os).is_some_and(|value| value.is_empty());
    if is_empty { arg.env(None) } else { arg }
}

fn is_gpu(device: &str) -> Result<bool, &'static str> {
    matches!(device, "cpu" | "gpu").then_some(device == "gpu").ok_or("use cpu or gpu")
}

/// As in Paddle, these are the machine's own numbers. Those that a scheduler has hidden stay hidden.
fn gpu(name: &str) -> Result<String, String> {
    let name = name.trim();
    match std::env::var("CUDA_VISIBLE_DEVICES") {
        Ok(visible) if name.is_empty() || !visible.split(',').any(|each| each.trim() == name) => {
            Err(format!("CUDA_VISIBLE_DEVICES is {visible:?}; choose among those"))
        }
        Err(_) if name.parse::<u16>().is_err() => Err("give the GPUs' numbers, such as 0,1".into()),
        _ => Ok(name.into()),
    }
}

fn host(text: &str) -> Result<String, &'static str> {
    endpoint::parse_host(text).ok_or("--host or POD_IP must be an IP address or a host name")
}

fn nodes(text: &str) -> Result<usize, &'static str> {
    let nodes = text.parse().ok().filter(|&nodes| nodes > 0);
    nodes.ok_or("--nnodes or PADDLE_NNODES must be one number above 0, not an elastic range")
}
