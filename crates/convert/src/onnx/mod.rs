//! Writes a model's dense network as ONNX, with its tables and a description beside it.

mod feeds;
mod graph;
mod ops;
mod proto;
mod tables;

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use oarlock_trainer::Predictor;
use oarlock_wire::Failure;
use prost::Message;
use serde_json::json;

use crate::draft::{Draft, cannot};

/// Protobuf's readers take no longer message.
const MAX_NETWORK_BYTES: usize = i32::MAX as usize;

/// Writes `file`, and the same name with `.safetensors` and `.json`. Returns the three.
pub fn export_onnx(model: &Path, file: &Path) -> Result<[PathBuf; 3], Failure> {
    let [tables_file, description_file] =
        ["safetensors", "json"].map(|extension| file.with_extension(extension));
    if file.file_name().is_some() && (file == tables_file || file == description_file) {
        return Err(Failure::usage(format!(
            "--onnx: {} is a name that a file beside the network takes; end it in .onnx",
            file.display()
        )));
    }
    let (saved, predictor) = Predictor::open(model)?;
    let draft = Draft::of(&[file, &tables_file, &description_file])?;
    let network = ops::translate(predictor.program(), predictor.weights().dense())?;
    if network.model.encoded_len() > MAX_NETWORK_BYTES {
        return Err(Failure::usage("the dense network is over the 2 GiB that an ONNX file holds"));
    }
    let tables = saved.manifest().tables.iter();
    let tables =
        tables.map(|info| (info.name.clone(), json!({ "dim": info.dim, "init": info.init })));
    let description = json!({
        "format_version": 1,
        "inputs": network.feeds,
        "outputs": network.outputs,
        "tables": serde_json::Map::from_iter(tables),
        "columns": predictor.features().inputs(),
        "features": predictor.features(),
    });
    write(&draft, &tables_file, |out| tables::write(&saved, predictor.weights(), out))?;
    write(&draft, &description_file, |out| writeln!(out, "{description:#}"))?;
    write(&draft, file, |out| out.write_all(&network.model.encode_to_vec()))?;
    [&tables_file, &description_file, file].into_iter().try_for_each(|file| draft.place(file))?;
    Ok([file.to_owned(), tables_file, description_file])
}

fn write(
    draft: &Draft,
    target: &Path,
    fill: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
) -> Result<(), Failure> {
    let write = || {
        let mut out = BufWriter::new(File::create(draft.path(target))?);
        fill(&mut out)?;
        out.into_inner()?.sync_all()
    };
    write().map_err(cannot("write", target))
}
