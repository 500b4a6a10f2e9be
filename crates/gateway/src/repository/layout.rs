//! Finds the versions of a model in its folder, as Triton or Hugging Face lays them out.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;

use crate::failure::{Result, fail};
use crate::folder::Folder;
use crate::text::{self, Task};
use crate::triton::Config;

/// One version's files. Two are equal unless a file has changed.
#[derive(Clone, PartialEq)]
pub struct Files {
    pub version: u64,
    /// The model's folder, which holds its `config.pbtxt`.
    pub folder: Folder,
    /// The ONNX file, within that folder.
    pub onnx: String,
    pub config: Config,
    /// The folder that holds its tokenizer, if it has one, and what that says that it is for.
    pub text: Option<(Folder, Task)>,
    /// A digest of the files' names, sizes and times.
    stamp: u64,
}

/// The versions to serve, in rising order. There are none if the folder is no model's.
pub fn find(root: &Folder, name: &str) -> Result<Vec<Files>> {
    if !root.has_folder(name) {
        return Ok(Vec::new());
    }
    let folder = root.child(name);
    let (entries, config) = (folder.list()?, Config::read(&folder, name)?);
    let filename = config.filename.as_deref().unwrap_or("model.onnx");
    let files = |version, place: &str, onnx| {
        let places = [folder.child(place), folder.clone()];
        Files {
            version,
            folder: folder.clone(),
            onnx,
            config: config.clone(),
            stamp: stamp(&places),
            text: (places.into_iter()).find_map(|it| text::task(&it).map(|task| (it, task))),
        }
    };

    let mut numbered = Vec::from_iter(entries.iter().filter_map(|entry| {
        let version = as_version(entry)?;
        let onnx = find_onnx(&folder.child(entry), filename)?;
        Some((version, entry, format!("{entry}/{onnx}")))
    }));
    if numbered.is_empty() {
        return match find_onnx(&folder, filename) {
            Some(onnx) => Ok(vec![files(1, "", onnx)]),
            None if folder.has_file("config.pbtxt") || text::task(&folder).is_some() => {
                fail!(
                    Unloadable,
                    "{name} has no 1/{filename}, onnx/{filename} or {filename}"
                )
            }
            None => Ok(Vec::new()),
        };
    }

    numbered.sort();
    let chosen = config.choose(numbered.iter().map(|(version, ..)| *version).collect());
    if chosen.is_empty() {
        fail!(
            Unloadable,
            "{name} has none of the versions that its version_policy names"
        );
    }
    numbered.retain(|(version, ..)| chosen.contains(version));
    let versions = numbered.into_iter();
    Ok(versions
        .map(|(version, entry, onnx)| files(version, entry, onnx))
        .collect())
}

/// As in Triton, a number with a leading zero is no version.
fn as_version(name: &str) -> Option<u64> {
    (name.parse().ok()).filter(|version: &u64| version.to_string() == name)
}

/// The file of that name in one of its usual places, or else the folder's only ONNX file.
fn find_onnx(folder: &Folder, filename: &str) -> Option<String> {
    let usual = [
        filename.to_owned(),
        format!("onnx/{filename}"),
        // Triton's way to keep external weights beside it.
        format!("{filename}/model.onnx"),
    ];
    let only_file = |place: &str| {
        let mut names = folder.child(place).list().ok()?;
        names.retain(|name| name.ends_with(".onnx"));
        let [name] = names.try_into().ok()?;
        Some(format!("{place}{name}")).filter(|_| filename == "model.onnx")
    };
    let found = usual.into_iter().find(|path| folder.has_file(path));
    found.or_else(|| ["", "onnx/"].into_iter().find_map(only_file))
}

/// Covers the files in these folders and one level below, other than in the folders of versions.
fn stamp(folders: &[Folder]) -> u64 {
    fn add(folder: &Folder, depth: usize, hasher: &mut DefaultHasher) {
        for name in folder.list().unwrap_or_default() {
            match folder.metadata(&name) {
                Some(it) if it.is_file() => {
                    (name, it.ino(), it.len(), it.ctime(), it.ctime_nsec()).hash(hasher);
                }
                Some(_) if depth > 0 && as_version(&name).is_none() => {
                    add(&folder.child(&name), depth - 1, hasher);
                }
                _ => {}
            }
        }
    }

    let mut hasher = DefaultHasher::new();
    folders.iter().for_each(|it| add(it, 1, &mut hasher));
    hasher.finish()
}
