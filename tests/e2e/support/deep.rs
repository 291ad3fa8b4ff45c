//! A job that every built-in model can train on, with dropout and norms on.

use super::Sandbox;

pub const JOB: &str = r#"output = "out"

[data]
train = ["part-*"]
test = ["test"]
format = "multislot"
slots = [
  { name = "click", kind = "label" },
  { name = "price", kind = "dense", width = 2 },
  { name = "C", kind = "sparse", count = 2 },
  { name = "history", kind = "sparse", pooling = "none", max_len = 2, candidate = "C2" },
  { name = "buy", kind = "label" },
]

[model]
embedding_dim = 4
hidden = [12, 8]
dropout = 0.1
norm = "batch"
data_norm = true

[optimizer]
dense = { learning_rate = 0.01 }

[train]
batch_size = 32
lanes = 4
threads = 1
epochs = 2

[strategy]
k_steps = 10
"#;

/// The usual data, in which clicks on odd items also buy.
pub fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new(&[2500, 700]);
    sandbox.write("job.toml", JOB);
    for file in ["part-0", "part-1", "test"] {
        let with_buy = |line: &str| {
            let words = Vec::from_iter(line.split(' '));
            format!(
                "{line} 1 {}\n",
                words[1] == "1" && words[8].ends_with(['1', '3', '5', '7', '9'])
            )
        };
        sandbox.write(file, sandbox.read(file).lines().map(with_buy).collect::<String>());
    }
    sandbox
}
