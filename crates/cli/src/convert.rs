//! `export` and `import-paddle`.

use std::fs::File;
use std::io::BufWriter;
use std::path::{Path, PathBuf};

use clap::builder::RangedU64ValueParser;
use clap::{ArgGroup, Args};
use oarlock_convert::Draft;
use oarlock_convert::paddle::{
    self, ExportOptions, ImportOptions, Imported, Layout, Rule, TableChoice,
};
use oarlock_graph::MAX_TABLE_DIM;
use serde_json::{Value, json};

use super::compact::CompactArgs;
use super::scoring::write_named;
use super::{inspect, stdout};
use crate::{Error, Model, Result};

const NOT_PADDLE: [&str; 3] = ["onnx", "vectors", "compact"];

#[derive(Args)]
#[command(group(ArgGroup::new("format").required(true)))]
pub struct ExportArgs {
    /// An <output>/model folder, a published version or <output>/published; for --paddle, also a checkpoint
    model: PathBuf,
    /// Write a smaller model to this new folder, for predict, eval and serve
    #[arg(long, value_name = "DIR", group = "format")]
    compact: Option<PathBuf>,
    #[command(flatten)]
    compacting: CompactArgs,
    /// Write the dense network here, with the tables (.safetensors) and a description (.json) beside it
    #[arg(long, value_name = "FILE", group = "format")]
    onnx: Option<PathBuf>,
    /// Write the tables to this new folder, as Paddle's servers save them
    #[arg(long, value_name = "DIR", group = "format")]
    paddle: Option<PathBuf>,
    /// Write a retrieval model's items to this file, each on a line with its vector, parted by tabs
    #[arg(long, value_name = "FILE", group = "format")]
    vectors: Option<PathBuf>,
    /// How many of Paddle's servers to name the files for
    #[arg(long, value_name = "S", default_value_t = 1, value_parser = up_to(1000), conflicts_with_all = NOT_PADDLE)]
    server_num: usize,
    /// The shard_num of the job that will load them
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = up_to(100_000), conflicts_with_all = NOT_PADDLE)]
    shard_num: usize,
    /// Whose optimizer state lines hold; by default a table's own pslib rule, or else adagrad
    #[arg(long, conflicts_with_all = NOT_PADDLE)]
    rule: Option<Rule>,
    /// Pack the files, as Paddle does for checkpoints
    #[arg(long, conflicts_with_all = NOT_PADDLE)]
    gzip: bool,
}

#[derive(Args)]
pub struct ImportArgs {
    /// The folder that Fleet saved to, one table's folder in it, or the .pdparams file of static.save
    dir: PathBuf,
    /// A new folder, for train.init_from
    #[arg(long, value_name = "FOLDER")]
    out: PathBuf,
    /// Weights in a sparse table's row: embedx_dim + 1
    #[arg(long, value_name = "D", value_parser = up_to(MAX_TABLE_DIM), requires = "rule")]
    dim: Option<usize>,
    /// naive, adagrad, std_adagrad, adagrad_v2, adam or shared_adam
    #[arg(long, requires = "dim")]
    rule: Option<Rule>,
    /// The first weight's rule, if it is another
    #[arg(long, value_name = "RULE", requires = "dim")]
    embed_rule: Option<Rule>,
    /// Import Paddle's table ID under this name; add ,dim=D ,rule=RULE or ,embed_rule=RULE where it differs
    #[arg(long, value_name = "[ID=]NAME", default_value = "embedding", requires = "dim")]
    table: Vec<String>,
    /// Take the files as they are, though some shards are missing
    #[arg(long)]
    partial: bool,
}

fn up_to(most: usize) -> RangedU64ValueParser<usize> {
    (1..=most as u64).into()
}

pub fn export(args: ExportArgs) -> Result<()> {
    let ExportArgs {
        model,
        compact,
        compacting,
        onnx,
        paddle,
        vectors,
        server_num: servers,
        shard_num: shards,
        rule,
        gzip,
    } = args;
    if let Some(folder) = compact {
        return super::compact::run(&model, &folder, compacting);
    }
    if let Some(file) = vectors {
        return export_vectors(&Model::open(model)?, &file);
    }
    if let Some(file) = onnx {
        let files = oarlock_convert::export_onnx(&model, &file)?;
        let [network, tables, description] = files.map(|file| file.display().to_string());
        return stdout::json(
            &json!({ "network": network, "tables": tables, "description": description }),
        );
    }
    let (saved, options) = (inspect::open(&model)?, ExportOptions { servers, shards, rule, gzip });
    let written = paddle::export(&saved, &paddle.unwrap_or_default(), &options)?;
    let tables = saved.manifest().tables.iter().zip(written).enumerate().map(
        |(id, (info, (layout, rows)))| {
            let mut table = describe(&info.name, layout, rows);
            table["id"] = id.into();
            table
        },
    );
    stdout::json(&json!({ "tables": Vec::from_iter(tables) }))
}

fn export_vectors(model: &Model, path: &Path) -> Result<()> {
    let failed = |error| Error::other(format!("cannot write {}: {error}", path.display()));
    let draft = Draft::of(&[path])?;
    let (mut out, mut items) = (BufWriter::new(File::create(draft.path(path)).map_err(failed)?), 0);
    model.item_vectors(|item, vector| {
        items += 1;
        write_named(&mut out, item, vector).map_err(failed)
    })?;
    let file = out.into_inner().map_err(|error| failed(error.into_error()))?;
    file.sync_all().map_err(failed)?;
    draft.place(path)?;
    stdout::json(
        &json!({ "vectors": path.display().to_string(), "items": items, "dim": model.width() }),
    )
}

pub fn import(args: ImportArgs) -> Result<()> {
    let choose = |text: &String| {
        let (dim, rule) = args.dim.zip(args.rule)?;
        let choice = args.choice(text, dim, rule);
        Some(choice.map_err(|problem| Error::usage(format!("--table {text}: {problem}"))))
    };
    let tables = args.table.iter().filter_map(choose).collect::<Result<_>>()?;
    let options = ImportOptions { tables, is_partial: args.partial };
    let Imported { rows, parameters } = paddle::import(&args.dir, &args.out, &options)?;
    let tables = options
        .tables
        .iter()
        .zip(rows)
        .map(|(table, rows)| describe(&table.name, table.layout, rows));
    let mut imported = json!({ "tables": Vec::from_iter(tables) });
    if !parameters.is_empty() {
        imported["parameters"] = json!(parameters);
    }
    stdout::json(&imported)
}

fn describe(name: &str, Layout { dim, embed_rule, embedx_rule }: Layout, rows: u64) -> Value {
    let (rule, embed_rule) = (embedx_rule.to_string(), embed_rule.to_string());
    json!({ "name": name, "rows": rows, "dim": dim, "rule": rule, "embed_rule": embed_rule })
}

impl ImportArgs {
    /// Reads `[ID=]NAME[,KEY=VALUE]...`.
    fn choice(&self, text: &str, mut dim: usize, mut rule: Rule) -> Result<TableChoice, String> {
        let mut parts = text.split(',');
        let first = parts.next().unwrap_or_default();
        let (id, name) = first.split_once('=').map_or((None, first), |(id, name)| (Some(id), name));
        let id = id.map(str::parse).transpose().ok().filter(|_| !name.is_empty());
        let id = id.ok_or("expected NAME or ID=NAME, such as 0=embedding")?;
        let mut embed_rule = self.embed_rule;
        for setting in parts {
            match setting.split_once('=') {
                Some(("dim", value)) => {
                    let value = value.parse().ok().filter(|dim| (1..=MAX_TABLE_DIM).contains(dim));
                    dim = value.ok_or(format!("dim must be from 1 to {MAX_TABLE_DIM}"))?;
                }
                Some(("rule", value)) => rule = value.parse()?,
                Some(("embed_rule", value)) => embed_rule = Some(value.parse()?),
                _ => {
                    return Err(format!(
                        "expected dim=D, rule=RULE or embed_rule=RULE, found `{setting}`"
                    ));
                }
            }
        }
        let layout = Layout { dim, embed_rule: embed_rule.unwrap_or(rule), embedx_rule: rule };
        Ok(TableChoice { id, name: name.into(), layout })
    }
}
