pub mod deep;
mod process;
pub mod proxy;

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicU16, Ordering};

pub use process::{Done, Running, await_that, is_alive, signal};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use serde_json::Value;
use tempfile::TempDir;

/// `scripts/gpu-check` builds tests for another machine, which finds the program by its name.
pub const OARLOCK: &str = match option_env!("OARLOCK_TEST_PROGRAM") {
    Some(name) => name,
    None => env!("CARGO_BIN_EXE_oarlock"),
};
/// How programs, and a GPU's driver, are found.
const INHERITED: [&str; 7] = [
    "PATH",
    "LD_LIBRARY_PATH",
    "OARLOCK_GPU",
    "CUDA_VISIBLE_DEVICES",
    "VK_DRIVER_FILES",
    "VK_ICD_FILENAMES",
    "MESA_SHADER_CACHE_DIR",
];
pub const MODES: [&str; 3] = ["sync", "async", "geo"];

const JOB: &str = r#"output = "out"

[data]
train = ["part-*"]
test = ["test"]
format = "multislot"
slots = [
  { name = "click", kind = "label" },
  { name = "price", kind = "dense", width = 2 },
  { name = "C", kind = "sparse", count = 3 },
]

[model]
embedding_dim = 4
hidden = [8]

[train]
batch_size = 16
lanes = 4
threads = 1
"#;

/// A folder that commands run in, by default with `job.toml` and its data.
pub struct Sandbox {
    folder: TempDir,
    /// Each key's shows and clicks in one epoch.
    pub counts: BTreeMap<u64, (u64, u64)>,
}

impl Sandbox {
    pub fn empty() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), counts: BTreeMap::new() }
    }

    /// With one training file for each of `rows`.
    pub fn new(rows: &[usize]) -> Self {
        let (mut sandbox, mut random) = (Self::empty(), SmallRng::seed_from_u64(1));
        sandbox.write("job.toml", JOB);
        sandbox.write("test", clicks(1000, &mut random, &mut BTreeMap::new()));
        for (part, &rows) in rows.iter().enumerate() {
            let text = clicks(rows, &mut random, &mut sandbox.counts);
            sandbox.write(&format!("part-{part}"), text);
        }
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    /// `line` is split at spaces.
    pub fn command(&self, program: &str, line: &str) -> Command {
        let mut command = Command::new(program);
        command.args(line.split_whitespace()).current_dir(self.folder.path());
        command.env_clear();
        command
            .envs(INHERITED.into_iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        command
    }

    pub fn start(&self, line: &str) -> Running {
        Running::start(&mut self.command(OARLOCK, line))
    }

    pub fn run(&self, line: &str) -> Done {
        self.start(line).wait()
    }

    /// Starts `job.toml` with these `KEY=VALUE` settings; stand-alone if there are no servers.
    pub fn start_job(&self, (servers, trainers): (usize, usize), settings: &str) -> Running {
        match servers {
            0 => self.start(&format!("train job.toml {}", set(settings))),
            _ => self.start(&format!(
                "launch --server-num {servers} --trainer-num {trainers} job.toml {}",
                set(settings)
            )),
        }
    }

    pub fn train(&self, shape: (usize, usize), settings: &str) -> Done {
        self.start_job(shape, settings).wait()
    }

    /// Starts one process of a cluster, as a scheduler would.
    pub fn start_member(&self, vars: &Vars, settings: &str) -> Running {
        Running::start(
            self.command(OARLOCK, &format!("train job.toml {}", set(settings))).envs(vars),
        )
    }

    pub fn inspect(&self, folder: &str) -> Value {
        self.run(&format!("inspect {folder}")).json()
    }

    pub fn digest(&self, output: &str) -> Value {
        self.inspect(&format!("{output}/model"))["digest"].clone()
    }

    /// Of a stand-alone run in another folder.
    pub fn undisturbed_digest(&self, settings: &str) -> Value {
        self.train((0, 0), &format!("{settings} output=undisturbed")).succeeds();
        self.digest("undisturbed")
    }

    /// Oldest first.
    pub fn checkpoints(&self) -> Vec<String> {
        let entries = fs::read_dir(self.path("out/checkpoints")).into_iter().flatten();
        let mut names: Vec<_> = entries
            .map(|entry| format!("out/checkpoints/{}", entry.unwrap().file_name().display()))
            .collect();
        names.sort();
        names
    }

    pub fn await_new_checkpoint(&self) {
        let newest = self.checkpoints().pop();
        await_that("a checkpoint", || self.checkpoints().pop() > newest);
    }

    /// Servers first.
    pub fn pids(&self) -> Vec<u32> {
        let pids = self.json("log/pids.json");
        ["servers", "trainers"]
            .iter()
            .flat_map(|role| pids[role].as_array().unwrap())
            .map(|pid| pid.as_u64().unwrap() as u32)
            .collect()
    }

    /// Every key of both tables has exactly the counts of the data.
    #[track_caller]
    pub fn assert_counts(&self, output: &str, epochs: u64) {
        let expected: BTreeMap<_, _> = self
            .counts
            .iter()
            .map(|(&key, (show, click))| (key, (show * epochs, click * epochs)))
            .collect();
        for table in ["embedding", "wide"] {
            let rows =
                self.run(&format!("inspect {output}/model --rows {table}")).succeeds().stdout;
            let rows = rows.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
            let counts = |row: Value| {
                (
                    row["key"].as_str().unwrap().parse().unwrap(),
                    (row["show"].as_u64().unwrap(), row["click"].as_u64().unwrap()),
                )
            };
            assert!(
                rows.map(counts).collect::<BTreeMap<u64, _>>() == expected,
                "the counts of `{table}` differ"
            );
        }
    }
}

fn set(settings: &str) -> String {
    settings.split_whitespace().map(|setting| format!("--set {setting} ")).collect()
}

/// The first two slots decide the click. The third holds up to three ids from the top of the range.
fn clicks(rows: usize, random: &mut SmallRng, counts: &mut BTreeMap<u64, (u64, u64)>) -> String {
    let mut text = String::new();
    for _ in 0..rows {
        let (user, item, price) =
            (random.random_range(0..20), random.random_range(100..130), random.random::<f32>());
        let click = u64::from(
            random.random_bool(0.05 + 0.6 * (user % 2) as f64 + 0.15 * (item % 3) as f64),
        );
        let extra: Vec<u64> =
            (0..random.random_range(0..4)).map(|_| u64::MAX - random.random_range(0..40)).collect();
        let listed: String = extra.iter().map(|id| format!(" {id}")).collect();
        writeln!(text, "1 {click} 2 {price:.3} 1 1 {user} 1 {item} {}{listed}", extra.len())
            .unwrap();
        for key in [user, item].into_iter().chain(extra) {
            let (shows, clicks) = counts.entry(key).or_default();
            (*shows, *clicks) = (*shows + 1, *clicks + click);
        }
    }
    text
}

pub type Vars = BTreeMap<String, String>;

/// The variables of each server and then each trainer, on free ports.
pub fn cluster(servers: usize, trainers: usize) -> Vec<Vars> {
    let ports: Vec<u16> = (0..servers).map(|_| free_port()).collect();
    let list = ports.iter().map(|port| format!("127.0.0.1:{port}")).collect::<Vec<_>>().join(",");
    let member = |role: &str, port: u16, index: usize| {
        let vars = [
            ("TRAINING_ROLE", role.into()),
            ("PADDLE_PSERVERS_IP_PORT_LIST", list.clone()),
            ("PADDLE_TRAINERS_NUM", trainers.to_string()),
            ("PADDLE_TRAINER_ID", index.to_string()),
            ("POD_IP", "127.0.0.1".into()),
            ("PADDLE_PORT", port.to_string()),
        ];
        vars.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
    };
    ports
        .iter()
        .map(|&port| member("PSERVER", port, 0))
        .chain((0..trainers).map(|index| member("TRAINER", 1, index)))
        .collect()
}

pub fn with(vars: &Vars, name: &str, value: &str) -> Vars {
    vars.clone().into_iter().chain([(name.to_owned(), value.to_owned())]).collect()
}

/// From below the launcher's range and the system's, so that nothing takes it while it is unused.
pub fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let next = || {
        10_000
            + ((std::process::id() * 100 + u32::from(NEXT.fetch_add(1, Ordering::Relaxed)))
                % 10_000) as u16
    };
    std::iter::repeat_with(next)
        .find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok())
        .unwrap()
}
