//! The examples that end each command's help.

use clap::{Command, CommandFactory};

use super::args::Cli;

const FIRST_STEPS: [&str; 4] =
    ["demo", "init clicks.csv --label clicked", "train job.toml", "predict runs/job/model new.csv"];

/// Each is listed under the command that it begins with.
const EXAMPLES: &[&str] = &[
    "init clicks.csv --label clicked",
    "init logs/ --label bought --time date --out orders.toml",
    "init orders.csv --label item --task retrieval",
    "tune job.toml --time 300",
    "train job.toml",
    "train job.toml --set strategy.mode=async --set output=runs/async",
    "train job.toml --fresh --status 127.0.0.1:8000",
    "launch --server-num 2 --trainer-num 2 job.toml",
    "launch --servers a:7000,b:7000 --trainers a:7001,b:7001 job.toml",
    "launch --server-num 1 --trainer-num 4 train.py",
    "launch --server-num 4 --trainer-num 2 --gpus 0,1 job.toml",
    "resize --server-num 4",
    "resize --log-dir runs/log --server-num 3 --trainer-num 8",
    "status 127.0.0.1:8000",
    "status 127.0.0.1:8000 --json",
    "compare runs/job runs/async",
    "go-back runs/clicks 20250106",
    "demo",
    "explain job.toml --server-num 4 --trainer-num 8",
    "explain job.toml --set strategy.mode=geo --passes",
    "role",
    "role --maker general",
    "kv-server --listen 127.0.0.1:6767",
    "table-server --listen 127.0.0.1:7000 --memory-limit 8GiB",
    "predict runs/job/model new.csv > scores.txt",
    "predict runs/job/model new.csv --id order",
    "recommend runs/job/model users.csv --top 10 --exclude history",
    "eval runs/job/model held-out.csv",
    "eval runs/job/model held-out.csv --by country --importance",
    "eval runs/job/model held-out.csv --device gpu",
    "serve runs/job/model",
    "serve runs/clicks/published --listen 127.0.0.1:9000 --threads 4",
    "export runs/job/model --onnx out/clicks.onnx",
    "export runs/job/model --paddle out/tables --server-num 4",
    "export runs/job/model --vectors out/items.tsv",
    "import-paddle saves/20250105 --out imported --dim 9 --rule adagrad",
    "inspect runs/job/model",
    "inspect runs/job/model --rows embedding",
    "completions bash > ~/.local/share/bash-completion/completions/oarlock",
    "completions fish > ~/.config/fish/completions/oarlock.fish",
];

/// The command line, with examples in its help.
pub fn command() -> Command {
    let with_examples = |command: Command| {
        let own = EXAMPLES.iter().filter(|line| line.split(' ').next() == Some(command.get_name()));
        let text = listed(own);
        command.after_help(text)
    };
    Cli::command().after_help(listed(FIRST_STEPS.iter())).mut_subcommands(with_examples)
}

fn listed<'a>(examples: impl Iterator<Item = &'a &'a str>) -> String {
    examples.fold("Examples:".into(), |text, example| format!("{text}\n  oarlock {example}"))
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[test]
    fn every_help_ends_with_examples_that_parse() {
        let whole = command();
        for command in whole.get_subcommands().chain([&whole]) {
            let help = command.clone().render_long_help().to_string();
            let examples: Vec<_> = help.split_once("Examples:\n").unwrap().1.lines().collect();
            assert!(!examples.is_empty(), "{} has no example", command.get_name());
            for example in examples {
                let words = example.split_whitespace().take_while(|&word| word != ">");
                if let Err(error) = Cli::try_parse_from(words) {
                    panic!("{example}: {error}");
                }
            }
        }
    }
}
