//! NumPy's `.npz` format: a zip archive of `.npy` files.

use std::io::{Cursor, Read, Seek, Write};

use anyhow::{Context, Result, bail, ensure};
use zip::read::ZipFile;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::{check_size, foreign, npy};
use crate::array::Array;

pub fn read(bytes: &[u8]) -> Result<Vec<(String, Result<Array>)>> {
    let mut archive = ZipArchive::new(Cursor::new(bytes))
        .context("the archive is cut short or damaged; copy it again")?;
    let mut unpacked = 0_u64;
    for index in 0..archive.len() {
        unpacked = unpacked.saturating_add(archive.by_index_raw(index)?.size());
    }
    check_size("unpacked, the archive has", unpacked)?;

    let mut arrays = Vec::new();
    for index in 0..archive.len() {
        let name = archive.by_index_raw(index)?.name()?.into_owned();

        if let Some(key) = name.strip_suffix(".npy") {
            let member = archive.by_index(index).map_err(Into::into);
            arrays.push((key.to_owned(), member.and_then(read_member)));
        } else if name.ends_with("data.pkl") {
            bail!("this is {}", foreign::PYTORCH);
        } else if name == "[Content_Types].xml" || name == "content.xml" {
            bail!("this is {}", foreign::WORKBOOK);
        }
    }

    ensure!(
        !arrays.is_empty(),
        "the archive holds no .npy arrays; unpack it, or write it with numpy.savez"
    );
    Ok(arrays)
}

/// Reads no more of a member than the size that the archive declares for it.
fn read_member(mut member: ZipFile<impl Read>) -> Result<Array> {
    let declared = member.size();
    let array = npy::read(member.by_ref().take(declared))?;

    // Only a read at the end makes the archive verify its checksum.
    ensure!(
        member.read(&mut [0])? == 0,
        "the archive is damaged: the array unpacks to more than its {declared} bytes"
    );
    Ok(array)
}

pub fn write(
    arrays: &[(String, Array)],
    writer: impl Write + Seek,
    note: fn(String),
) -> Result<()> {
    let mut archive = ZipWriter::new(writer);

    for (index, (name, array)) in arrays.iter().enumerate() {
        // A graph may list one tensor as an output twice.
        if arrays[..index].iter().any(|(earlier, _)| earlier == name) {
            continue;
        }

        let key = key_for(name);
        if key != *name {
            note(format!("output {name:?} is saved as {key:?}"));
        }

        let options = SimpleFileOptions::default()
            .compression_method(CompressionMethod::Stored)
            .large_file(array.bytes.len() >= 1 << 30 || array.texts.is_some());

        archive.start_file(format!("{key}.npy"), options)?;
        npy::write(array, &mut archive)?;
    }

    archive.finish()?;
    Ok(())
}

/// The name itself, unless it would lead out of the folder in which the archive is unpacked, or
/// holds a NUL, at which Python cuts it.
fn key_for(name: &str) -> String {
    name.replace("../", "%2E%2E/")
        .replace("..\\", "%2E%2E\\")
        .replace('\0', "%00")
}
