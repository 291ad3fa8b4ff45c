//! The command line.

mod launch;
mod watch;

use std::num::NonZero;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};

pub use self::launch::LaunchArgs;
pub use self::watch::{WatchArgs, address};

/// Parameter-server training for click-through and recommendation models.
///
/// Try `oarlock demo`. Results go to standard output, and progress to standard error. The exit code
/// is 2 for a mistake in flags, job file or environment, and 1 for any other failure.
#[derive(Parser)]
#[command(name = "oarlock", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// How to write the log on standard error [variable: OARLOCK_LOG_FORMAT]
    #[arg(long, global = true, value_enum, value_name = "FORMAT", display_order = 100)]
    pub log_format: Option<LogFormat>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Write a job file for your data
    Init(super::init::InitArgs),
    /// Train a job, in the role that the PADDLE_* variables give; with none, all in this process
    Train {
        #[command(flatten)]
        job: JobArgs,
        /// Set an earlier run in `output` aside instead of resuming it
        #[arg(long)]
        fresh: bool,
        /// Whose role variables to read; by default, whichever they fit
        #[arg(long, value_enum)]
        maker: Option<Maker>,
        #[command(flatten)]
        watch: WatchArgs,
    },
    /// Search for better settings for a while, and write the best job file
    Tune {
        #[command(flatten)]
        job: JobArgs,
        #[command(flatten)]
        search: super::tune::TuneArgs,
    },
    /// Start a cluster, or this machine's share of one; Paddle's spellings of the flags work too
    Launch(Box<LaunchArgs>),
    /// Add or remove servers and trainers of a job that `oarlock launch` is running
    Resize {
        /// What the launcher was given as --log-dir
        #[arg(long, alias = "log_dir", value_name = "DIR", default_value = "log")]
        log_dir: PathBuf,
        /// How many servers the job is to have
        #[arg(long, alias = "server_num", value_name = "S")]
        server_num: Option<usize>,
        /// How many trainers it is to have
        #[arg(long, aliases = ["trainer_num", "worker-num", "worker_num"], value_name = "T")]
        trainer_num: Option<usize>,
    },
    /// Print what a running job is doing
    Status {
        /// What the job was given as --status
        #[arg(value_name = "HOST:PORT")]
        address: String,
        /// Print all of it as JSON
        #[arg(long)]
        json: bool,
    },
    /// Print the settings that differ between runs, beside their metrics
    Compare {
        /// Each run's `output` folder
        #[arg(required = true, value_name = "OUTPUT")]
        outputs: Vec<PathBuf>,
        /// Print them as JSON, at full length
        #[arg(long)]
        json: bool,
    },
    /// Take a stopped online job back to the start of a day; what came later is set aside
    GoBack {
        /// The job's `output`: a folder, or s3://BUCKET/FOLDER
        output: PathBuf,
        /// The first day to train again, as YYYYMMDD
        day: String,
    },
    /// Make a small click log, train on it and print the test AUC
    Demo,
    /// Print the programs that a cluster would run, with placement and memory
    Explain {
        #[command(flatten)]
        job: JobArgs,
        /// How many servers to plan for
        #[arg(long, value_name = "S", default_value_t = 1)]
        server_num: usize,
        /// How many trainers to plan for
        #[arg(long, value_name = "T", default_value_t = 1)]
        trainer_num: usize,
        /// How many stages of heter workers to plan for
        #[arg(long, value_name = "N", default_value_t = 0)]
        heter_stages: usize,
        /// Also show what each pass changes
        #[arg(long)]
        passes: bool,
    },
    /// Print the role that the environment gives, as JSON, without contacting anyone
    Role {
        /// Whose variables to read; by default, whichever they fit
        #[arg(long, value_enum)]
        maker: Option<Maker>,
    },
    /// Run the HTTP KV store alone
    KvServer {
        /// Where to listen; port 0 takes a free one
        #[arg(long, value_name = "HOST:PORT")]
        listen: String,
        /// Which of Paddle's protocols to speak
        #[arg(long, value_enum, default_value = "scoped")]
        dialect: Dialect,
    },
    /// Hold tables for PyTorch modules and other direct clients
    TableServer(super::table_server::TableServerArgs),
    /// Print one line of outputs for each row of the files
    Predict(super::scoring::PredictArgs),
    /// Print a retrieval model's best items for each row of the files, parted by tabs
    Recommend(super::scoring::RecommendArgs),
    /// Print a model's scores on the files, as JSON
    Eval(super::scoring::EvalArgs),
    /// Answer POST /predict and /recommend over HTTP, and pick up new versions of the model
    Serve {
        /// An <output>/model folder; <output>/published, to follow it; or one version in there
        model: PathBuf,
        /// Where to listen; port 0 takes a free one
        #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:8080")]
        listen: String,
        /// How many requests to compute at once; by default, one for each core, or on a front four
        #[arg(long, value_name = "N")]
        threads: Option<NonZero<u16>>,
        /// Only hold this share of the rows, such as 0/3, for a front
        #[arg(long, value_name = "INDEX/COUNT")]
        share: Option<oarlock_storage::saved::Share>,
        /// Be a front: gather the rows from these servers, which each have a --share
        #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',', value_parser = address, conflicts_with = "share")]
        holders: Vec<String>,
    },
    /// Write a model compact or as ONNX, its tables as Paddle's text, or its items' vectors
    Export(super::convert::ExportArgs),
    /// Read the tables and weights that Paddle saved into a folder for train.init_from
    ImportPaddle(super::convert::ImportArgs),
    /// Verify a model or checkpoint, and print its digest and tables as JSON
    Inspect {
        /// An <output>/model folder, a checkpoint, a published version, or <output>/published
        path: PathBuf,
        /// Print this table's rows instead, as JSON lines
        #[arg(long, value_name = "TABLE")]
        rows: Option<String>,
    },
    /// Print a script that completes these commands and flags in a shell
    Completions {
        /// The shell that will read it
        shell: clap_complete::Shell,
    },
}

#[derive(Args)]
pub struct JobArgs {
    /// The job file (TOML)
    pub job: PathBuf,
    /// Override a key, such as train.epochs=3; VALUE is TOML, or else a bare string
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
}

#[derive(Clone, PartialEq, ValueEnum)]
pub enum LogFormat {
    /// Plain lines
    Text,
    /// One object a line
    Json,
}

#[derive(Clone, ValueEnum)]
pub enum Maker {
    /// Fleet's PaddleCloudRoleMaker
    Cloud,
    /// pslib's GeneralRoleMaker
    General,
}

#[derive(Clone, ValueEnum)]
pub enum Dialect {
    /// Fleet's /scope/key
    Scoped,
    /// The launcher's, where GET lists every key under a path
    Prefix,
}

/// Prints help or a mistake in the flags, and gives the exit code.
pub fn show(error: &clap::Error) -> u8 {
    let _ = error.print();
    error.exit_code() as u8
}
