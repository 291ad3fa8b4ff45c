//! Trains on a made-up click log in a temporary folder.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::stdout;
use crate::fleet::RoleMaker;
use crate::{Error, Job, Result};

const JOB: &str = r#"output = "run"

[data]
train = ["train.csv"]
test = ["test.csv"]
format = "csv"
label = "clicked"
dense = ["price"]
"#;

/// What decides a click: each user and each ad has a bias, and a taste that the two may share.
struct World {
    random: SmallRng,
    users: Vec<[f64; 2]>,
    ads: Vec<[f64; 2]>,
}

pub fn run() -> Result<()> {
    let unusable = |error| {
        Error::other(format!(
            "cannot write the demo's files: {error}; set TMPDIR to a folder with room"
        ))
    };
    let folder = tempfile::tempdir().map_err(unusable)?;
    let (mut world, job) = (World::new(), folder.path().join("job.toml"));
    world.write(&folder.path().join("train.csv"), 200_000).map_err(unusable)?;
    world.write(&folder.path().join("test.csv"), 20_000).map_err(unusable)?;
    fs::write(&job, JOB).map_err(unusable)?;
    tracing::info!(
        "made a click log with the columns user, ad, hour, price and clicked, and this job for it:\n\n{JOB}"
    );

    let summary = Job::load(job, &[])?.train(RoleMaker::stand_alone())?.unwrap_or_default();
    let (train, test) = (summary.train, summary.test.unwrap_or_default().score);
    tracing::info!(
        "trained on {} examples in {:.1} s; next, try `oarlock train` with a job of your own",
        train.examples,
        train.train_seconds
    );
    stdout::text(&format!("test AUC {:.4}\n", test.auc.unwrap_or(f64::NAN)))
}

impl World {
    fn new() -> Self {
        let mut random = SmallRng::seed_from_u64(1);
        let mut draw =
            |count| (0..count).map(|_| [0; 2].map(|_| random.random_range(-1.5..1.5))).collect();
        Self { users: draw(2000), ads: draw(300), random }
    }

    fn write(&mut self, path: &Path, rows: usize) -> std::io::Result<()> {
        let mut file = BufWriter::new(File::create(path)?);
        writeln!(file, "user,ad,hour,price,clicked")?;
        for _ in 0..rows {
            // Squaring makes a few users and ads far more common than the rest.
            let mut pick =
                |count: usize| (self.random.random::<f64>().powi(2) * count as f64) as usize;
            let (user, ad) = (pick(self.users.len()), pick(self.ads.len()));
            let (hour, price) =
                (self.random.random_range(0..24), self.random.random_range(1.0..100.0_f64));
            let ([user_bias, taste], [ad_bias, style]) = (self.users[user], self.ads[ad]);
            let logit =
                user_bias + ad_bias + taste * style - 0.4 * price.ln() + f64::from(hour >= 18);
            let clicked = self.random.random_bool(1.0 / (1.0 + (-logit).exp()));
            writeln!(file, "u{user},a{ad},{hour},{price:.2},{}", u8::from(clicked))?;
        }
        file.flush()
    }
}
