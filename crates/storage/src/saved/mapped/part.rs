//! Brings a part file's records into the address space: where they lie, or as a copy.

use std::fs::File;
use std::io::{self, BufWriter, Cursor, Write};
use std::ops::ControlFlow::Continue;
use std::path::Path;

use bytes::Bytes;
use memmap2::{Mmap, MmapMut};
use oarlock_table::sort_key;

use super::Share;
use super::block::{MappedBlock, Part, Place};
use crate::saved::block::bad_block;
use crate::saved::{Saved, SavedError, part_path};
use crate::store::{self, Reader};

/// Folders up to these sizes are copied to memory, which makes them immune to being overwritten.
/// Deltas come in hundreds.
const COPIED_BASE_BYTES: u64 = 64 << 20;
const COPIED_DELTA_BYTES: u64 = 1 << 20;
/// As `statfs` names ext2 to ext4, XFS, Btrfs, ZFS, F2FS, tmpfs and overlayfs.
const LOCAL_FILE_SYSTEMS: [u32; 7] =
    [0xef53, 0x5846_5342, 0x9123_683e, 0x2fc1_2fc1, 0xf2f5_2010, 0x0102_1994, 0x794c_7630];

/// The blocks of records in one part: at least those that have any of the share's.
pub(super) fn map_blocks(
    saved: &Saved,
    (age, server): (usize, usize),
    share: Share,
) -> Result<Vec<MappedBlock>, SavedError> {
    let (folder, manifest) = saved.link(age);
    let (path, len) = (part_path(folder, server), manifest.parts[server].bytes as usize);
    let (failed, store) = (SavedError::reading(&path), store::of(&path));
    let walk = |file: &mut dyn Reader, copy: Option<&mut dyn Write>| {
        find_blocks(saved, (age, server), file, copy.map(|copy| (copy, share)))
    };
    let copied = if manifest.parent.is_some() { COPIED_DELTA_BYTES } else { COPIED_BASE_BYTES };
    let (places, bytes) = if manifest.bytes() <= copied {
        let mut memory = MmapMut::map_anon(len).map_err(&failed)?;
        #[cfg(target_os = "linux")]
        memory.advise(memmap2::Advice::HugePage).ok();
        let mut file = store.open(&path).map_err(&failed)?;
        (walk(&mut *file, Some(&mut Cursor::new(&mut memory[..])))?, memory.make_read_only())
    } else if let Some(mut file) = on_own_disk(&path, share).map_err(&failed)? {
        let is_whole = |mapped: Mmap| (mapped.len() == len).then_some(mapped);
        let mapped =
            map(&file).and_then(|it| Ok(is_whole(it).ok_or(io::ErrorKind::UnexpectedEof)?));
        (walk(&mut file, None)?, mapped)
    } else {
        let copy = tempfile::tempfile().map_err(cannot_copy(&path))?;
        let (mut file, mut out) = (store.open(&path).map_err(&failed)?, BufWriter::new(&copy));
        let places = walk(&mut *file, Some(&mut out))?;
        out.flush().map_err(cannot_copy(&path))?;
        (places, map(&copy))
    };
    let part =
        Part { bytes: Bytes::from_owner(bytes.map_err(&failed)?), path: path.as_path().into() };
    Ok(places.into_iter().map(|place| MappedBlock::new(&part, manifest, place)).collect())
}

/// `None` if it must be copied there. Over a network, a file that another machine removes is gone
/// though it is mapped, and the next fault in it would kill the process.
fn on_own_disk(path: &Path, share: Share) -> io::Result<Option<File>> {
    let fetch = || store::of(path).fetch(path);
    if store::is_s3(path) {
        return (share == Share::WHOLE).then(fetch).transpose();
    }
    let file = fetch()?;
    let is_local = LOCAL_FILE_SYSTEMS.contains(&(rustix::fs::fstatfs(&file)?.f_type as u32));
    Ok(is_local.then_some(file))
}

/// Reads only their headers and first keys, unless it is to `copy` those of a share.
fn find_blocks(
    saved: &Saved,
    (age, server): (usize, usize),
    file: &mut dyn Reader,
    mut copy: Option<(&mut dyn Write, Share)>,
) -> Result<Vec<Place>, SavedError> {
    let (folder, manifest) = saved.link(age);
    let path = &part_path(folder, server);
    let (mut places, mut bytes, mut copied) = (Vec::new(), Vec::new(), 0);
    saved.walk_part(age, server, file, |&header, position, file| {
        let Some(stage) = header.stage().filter(|_| header.len > 0) else {
            return Ok(Continue(()));
        };
        // From the file, because a fault in the mapping would read far ahead.
        bytes.resize(if copy.is_some() { header.len as usize } else { 8 }, 0);
        file.read_exact(&mut bytes).map_err(SavedError::reading(path))?;
        let key_at = |at: usize| sort_key(bytemuck::pod_read_unaligned(&bytes[at..][..8]));
        let (first, mut start) = (key_at(0), position as usize + size_of_val(&header));
        if let Some((copy, share)) = &mut copy {
            let record = manifest.record_bytes(&manifest.tables[header.index as usize], stage);
            if manifest.is_sorted
                && !share.overlaps(first, key_at((bytes.len() / record - 1) * record))
            {
                // Only the keys of a whole block say that it is not needed.
                let is_whole = header.checksum_of(&bytes) == header.checksum;
                return if is_whole { Ok(Continue(())) } else { Err(bad_block(path, position)) };
            }
            copy.write_all(&bytes).map_err(cannot_copy(path))?;
            (start, copied) = (copied, copied + bytes.len());
        }
        places.push(Place { header, stage, position, start, first });
        Ok(Continue(()))
    })?;
    Ok(places)
}

fn cannot_copy(path: &Path) -> impl Fn(io::Error) -> SavedError {
    move |error| {
        let advice = format!("{error}; set TMPDIR to a folder with room for the model");
        SavedError::io("make a local copy of", path)(io::Error::other(advice))
    }
}

#[allow(unsafe_code)]
fn map(file: &File) -> io::Result<Mmap> {
    // SAFETY: the file must not change while it is mapped. A saved folder is written once and then
    // only renamed or unlinked, and neither touches a mapping. docs/serving.md asks the same of users.
    unsafe { Mmap::map(file) }
}
