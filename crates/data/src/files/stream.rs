//! Gets UTF-8 lines out of a file, whatever its first bytes say that it is.

use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::{MultiGzDecoder, ZlibDecoder};

use super::access::{Access, Reader};
use super::command::{CommandOutput, Given};
use super::spool::Spool;
use super::tfrecord::{Records, is_record};
use crate::DataError;
use crate::parquet::Table;
use crate::stored::Stored;

const UTF8_BOM: &[u8] = b"\xef\xbb\xbf";
const SNIFFED_BYTES: u64 = 1024;
/// A header may be long, so the look for a line's end goes further than the rest.
const SNIFFED_LINE_BYTES: u64 = 64 << 10;
/// What `zstd --long` uses.
const ZSTD_WINDOW_LOG_MAX: u32 = 30;

/// A file's text from its start. Errors of `reader` hold a [`DataError`].
pub(crate) struct TextStream {
    pub reader: Reader,
    /// Absent if the text can only be read in order.
    pub in_place: Option<InPlace>,
    /// Then the text is the csv that holds the same table.
    pub is_parquet: bool,
    /// Of the file as it is stored, if that shows.
    pub size: Option<u64>,
}

pub(crate) struct InPlace {
    pub stored: Stored,
    /// Where the text begins.
    pub base: u64,
    pub table: Option<Table>,
}

impl TextStream {
    pub fn open(path: &Path, access: &Access) -> Result<TextStream, DataError> {
        let (reader, stored) = access.read(path)?;
        let size = stored.as_ref().map(|stored| stored.len);
        let in_place = stored.map(|stored| InPlace { stored, base: 0, table: None });
        let mut stream = TextStream { in_place, ..TextStream::converted(reader) };
        stream.reader = explained(stream.reader, path, io_error);
        stream = stream.unpacked(path)?;
        if let Some(script) = &access.pipe_command {
            let output =
                CommandOutput::start("pipe_command", script, Given::Input(stream.reader), access);
            let output = explained(output.map_err(DataError::io(path))?, path, io_error);
            stream = TextStream::converted(output).unpacked(path)?;
        }
        Ok(TextStream { size, ..stream.decoded(path, access)? })
    }

    pub(super) fn converted(reader: Reader) -> TextStream {
        TextStream { reader, in_place: None, is_parquet: false, size: None }
    }

    pub(super) fn unpacked(mut self, path: &Path) -> Result<TextStream, DataError> {
        let start = self.peek(path, 12)?;
        Ok(match start[..] {
            _ if is_record(&start) => self,
            [0x1f, 0x8b, ..] => TextStream::converted(explained(
                MultiGzDecoder::new(self.reader),
                path,
                |path, cause| DataError::Archive { path, kind: "gzip", cause },
            )),
            // As TensorFlow writes it.
            [0x78, 0x9c | 0xda, ..] => TextStream::converted(explained(
                ZlibDecoder::new(self.reader),
                path,
                |path, cause| DataError::Archive { path, kind: "zlib", cause },
            )),
            // A frame, or a skippable one such as pzstd begins with.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                let mut decoder = zstd::Decoder::new(self.reader).map_err(DataError::io(path))?;
                decoder.window_log_max(ZSTD_WINDOW_LOG_MAX).map_err(DataError::io(path))?;
                TextStream::converted(explained(decoder, path, |path, cause| DataError::Archive {
                    path,
                    kind: "zstd",
                    cause,
                }))
            }
            _ => self,
        })
    }

    fn decoded(mut self, path: &Path, access: &Access) -> Result<TextStream, DataError> {
        let mut start = self.peek(path, SNIFFED_BYTES)?;
        if let [b'P', b'A', b'R', b'1', 0..0x20, ..] | b"PAR1" = &start[..] {
            let table = Table::open(match &self.in_place {
                Some(in_place) => in_place.stored.clone(),
                None => Spool::whole_file(path, self.reader, access)?,
            })?;
            let reader = Box::new(table.text()?);
            let in_place = self.in_place.map(|file| InPlace { table: Some(table), ..file });
            return Ok(TextStream { reader, in_place, is_parquet: true, size: None });
        }
        if is_record(&start) {
            return Ok(TextStream::converted(Box::new(Records::new(path.into(), self.reader))));
        }
        if let Some(problem) = why_not_text(&start) {
            return Err(DataError::unreadable(path, problem));
        }
        let given = access.encoding.map(|given| given.0).filter(|&given| given != UTF_8);
        if let Some(encoding) = given.or_else(|| utf16(&start)) {
            let mut decoder = DecodeReaderBytesBuilder::new();
            let decoder = decoder
                .encoding(Some(encoding))
                .bom_override(true)
                .strip_bom(true)
                .build(self.reader);
            self = TextStream::converted(Box::new(decoder));
            start = self.peek(path, SNIFFED_BYTES)?;
        } else if start.starts_with(UTF8_BOM) {
            self.reader.read_exact(&mut [0; UTF8_BOM.len()]).map_err(DataError::io(path))?;
            self.in_place =
                self.in_place.map(|file| InPlace { base: UTF8_BOM.len() as u64, ..file });
        }
        if !start.contains(&b'\n') {
            start = self.peek(path, SNIFFED_LINE_BYTES)?;
        }
        if !start.contains(&b'\n') && start.trim_ascii_end().contains(&b'\r') {
            self = TextStream::converted(Box::new(ReturnsAsNewlines(self.reader)));
        }
        Ok(self)
    }

    /// The next bytes, which stay in the stream.
    fn peek(&mut self, path: &Path, count: u64) -> Result<Vec<u8>, DataError> {
        let mut start = Vec::new();
        self.reader.by_ref().take(count).read_to_end(&mut start).map_err(DataError::io(path))?;
        let rest = std::mem::replace(&mut self.reader, Box::new(io::empty()));
        self.reader = Box::new(Cursor::new(start.clone()).chain(rest));
        Ok(start)
    }
}

fn utf16(start: &[u8]) -> Option<&'static Encoding> {
    match start {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, _, 0, ..] => Some(UTF_16LE),
        [0xfe, 0xff, ..] | [0, 1..=0x7f, 0, ..] => Some(UTF_16BE),
        _ => None,
    }
}

fn why_not_text(start: &[u8]) -> Option<&'static str> {
    Some(match start {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => "is UTF-32 text; save it as UTF-8",
        [0xfd, b'7', b'z', b'X', b'Z', ..] => {
            "is compressed with xz; unpack it, or set `data.pipe_command = \"xz -dc\"`"
        }
        [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => {
            "is compressed with bzip2; unpack it, or set `data.pipe_command = \"bzip2 -dc\"`"
        }
        [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] => {
            "is a zip archive or a spreadsheet; unpack it, or save it as csv"
        }
        [b'O', b'R', b'C', 0..0x20, ..]
        | [b'O', b'b', b'j', 1, ..]
        | [b'A', b'R', b'R', b'O', b'W', b'1', 0, ..] => {
            "is an ORC, Avro or Arrow file; save it as Parquet"
        }
        [b'P', b'A', b'R', b'E', 0..0x20, ..] => "is an encrypted Parquet file; decrypt it",
        [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] => "is compressed twice; unpack it once",
        _ if start.get(257..262) == Some(b"ustar") && start.contains(&0) => {
            "is a tar archive; unpack it"
        }
        _ => return None,
    })
}

/// For files whose lines end in a bare carriage return.
struct ReturnsAsNewlines(Reader);

impl Read for ReturnsAsNewlines {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        buffer[..count].iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
        Ok(count)
    }
}

type Explain = fn(PathBuf, io::Error) -> DataError;

/// Explains the errors that begin in one layer of a stream, and passes on those from below it.
struct Explained<R> {
    reader: R,
    path: PathBuf,
    explain: Explain,
}

fn explained(reader: impl Read + Send + 'static, path: &Path, explain: Explain) -> Reader {
    Box::new(Explained { reader, path: path.to_owned(), explain })
}

fn io_error(path: PathBuf, cause: io::Error) -> DataError {
    DataError::Io { path, cause }
}

impl<R: Read> Read for Explained<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.reader.read(buffer).map_err(|cause| match cause.downcast::<DataError>() {
            Ok(explained) => io::Error::other(explained),
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => cause,
            Err(cause) => io::Error::other((self.explain)(self.path.clone(), cause)),
        })
    }
}
