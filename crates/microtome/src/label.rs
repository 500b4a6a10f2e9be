//! The name under which a VF's operator sees a model that was read from a file.

use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};

/// Folders that say how a model is stored, not which one it is.
const GENERIC_FOLDERS: [&str; 4] = ["model", "models", "onnx", "snapshots"];

/// The stem of the file. Exporters call every file `model.onnx`, `decoder_model_fp16.onnx` or the
/// like, so such a stem comes after the folder that names the model, and any version below that.
pub(crate) fn of_file(path: &Path) -> String {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let mut words = stem.split(['_', '-', '.']);
    if !words.any(|word| word.eq_ignore_ascii_case("model")) {
        return stem.into_owned();
    }

    let path = absolute(path);
    let folders = path.parent().into_iter().flat_map(|it| it.iter().skip(1));
    let folders = Vec::from_iter(folders.map(OsStr::to_string_lossy));

    let mut label = stem.into_owned();
    for folder in folders.iter().rev().filter(|folder| !is_generic(folder)) {
        // Hugging Face's cache has `models--OWNER--NAME`.
        let name = match folder.strip_prefix("models--") {
            Some(repository) => repository.rsplit("--").next().unwrap_or(repository),
            None => folder,
        };
        label = format!("{name}/{label}");
        if !is_version(name) {
            break;
        }
    }
    label
}

/// The path from the root, without `..`. Links are not followed: in Hugging Face's cache they lead to
/// files that are named by a hash.
pub(crate) fn absolute(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let mut plain = PathBuf::from("/");
    for component in path.components() {
        match component {
            Component::ParentDir => _ = plain.pop(),
            _ => plain.push(component),
        }
    }
    plain
}

fn is_generic(folder: &str) -> bool {
    let is_commit = folder.len() == 40 && folder.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_commit || (GENERIC_FOLDERS.iter()).any(|name| folder.eq_ignore_ascii_case(name))
}

/// Such as Triton's `2`, or `v1.3`.
fn is_version(folder: &str) -> bool {
    let number = folder.strip_prefix('v').unwrap_or(folder);
    (number.bytes()).all(|byte| byte.is_ascii_digit() || byte == b'.')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_is_only_called_model_is_known_by_its_folder() {
        let cached = "/hub/models--Xenova--all-MiniLM-L6-v2/snapshots/\
                      751bff37182d3f1213fa05d7196b954e230abad9/onnx/model_int8.onnx";
        let cases = [
            ("/srv/shop/ranker.onnx", "ranker"),
            ("/srv/shop/remodel.onnx", "remodel"),
            ("/srv/ranker/model.onnx", "ranker/model"),
            ("/srv/ranker/2/model.onnx", "ranker/2/model"),
            ("/srv/t5/onnx/encoder_model.onnx", "t5/encoder_model"),
            ("/srv/ranker/scripts/../model.onnx", "ranker/model"),
            ("/models/model.onnx", "model"),
            (cached, "all-MiniLM-L6-v2/model_int8"),
        ];
        for (path, expected) in cases {
            assert_eq!(of_file(Path::new(path)), expected);
        }
    }
}
