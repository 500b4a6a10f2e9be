//! The folder of models. Every file is read through here, so that none lies outside it.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Context;
use serde::de::DeserializeOwned;

use crate::failure::{Failure, Kind, Result, fail};
use crate::limits::MAX_SIDE_FILE_BYTES;

/// The folder that the user named, or one within it.
#[derive(Clone, PartialEq)]
pub struct Folder {
    root: PathBuf,
    /// From the root, which is all that a message shows to a client.
    relative: PathBuf,
}

impl Folder {
    pub fn new(root: &Path) -> anyhow::Result<Self> {
        fs::read_dir(root).with_context(|| format!("cannot read the folder {}", root.display()))?;
        Ok(Self {
            root: root.to_owned(),
            relative: PathBuf::new(),
        })
    }

    pub fn child(&self, name: &str) -> Self {
        Self {
            root: self.root.clone(),
            relative: self.relative.join(name),
        }
    }

    pub fn metadata(&self, name: &str) -> Option<fs::Metadata> {
        self.unchecked(name).metadata().ok()
    }

    pub fn has_file(&self, name: &str) -> bool {
        self.metadata(name).is_some_and(|it| it.is_file())
    }

    pub fn has_folder(&self, name: &str) -> bool {
        self.metadata(name).is_some_and(|it| it.is_dir())
    }

    /// The names in it that are not hidden, in order.
    pub fn list(&self) -> Result<Vec<String>> {
        let entries = fs::read_dir(self.checked("")?).map_err(|error| self.failure("", error))?;
        let names = (entries.flatten()).filter_map(|entry| entry.file_name().into_string().ok());
        let mut names = Vec::from_iter(names.filter(|name| !name.starts_with('.')));
        names.sort();
        Ok(names)
    }

    /// The path of a plain file. Neither it nor the folder that holds it is outside the root.
    pub fn file(&self, name: &str) -> Result<PathBuf> {
        self.checked(name.rsplit_once('/').map_or("", |(parent, _)| parent))?;
        match self.checked(name)? {
            path if path.is_file() => Ok(path),
            _ => Err(self.failure(name, "it is not a plain file")),
        }
    }

    pub fn read(&self, name: &str) -> Result<Vec<u8>> {
        let failed = |error| self.failure(name, error);
        let file = File::open(self.file(name)?).map_err(failed)?;
        if file.metadata().map_err(failed)?.len() > MAX_SIDE_FILE_BYTES {
            let limit = MAX_SIDE_FILE_BYTES >> 20;
            return Err(self.failure(name, format!("it is larger than the limit of {limit} MiB")));
        }
        let mut bytes = Vec::new();
        (file.take(MAX_SIDE_FILE_BYTES).read_to_end(&mut bytes)).map_err(failed)?;
        Ok(bytes)
    }

    /// Without any byte order mark.
    pub fn read_text(&self, name: &str) -> Result<String> {
        let bytes = self.read(name)?;
        let text = String::from_utf8_lossy(&bytes);
        Ok(text.trim_start_matches('\u{feff}').to_owned())
    }

    /// `None` if there is no such file.
    pub fn read_json<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        if self.unchecked(name).symlink_metadata().is_err() {
            return Ok(None);
        }
        let parsed = serde_json::from_str(&self.read_text(name)?);
        parsed.map(Some).map_err(|error| self.failure(name, error))
    }

    pub fn failure(&self, name: &str, cause: impl std::fmt::Display) -> Failure {
        let path = self.relative.join(name);
        Kind::Unloadable.because(format_args!("{}: {cause}", path.display()))
    }

    fn unchecked(&self, name: &str) -> PathBuf {
        self.root.join(&self.relative).join(name)
    }

    fn checked(&self, name: &str) -> Result<PathBuf> {
        // The root may be a link that is pointed at each new release.
        let real = |path: &Path| (path.canonicalize()).map_err(|error| self.failure(name, error));
        let path = self.unchecked(name);
        if !real(&path)?.starts_with(real(&self.root)?) {
            let shown = self.relative.join(name);
            let shown = shown.display();
            fail!(
                Unloadable,
                "{shown} leads outside the folder of models: copy it in, as `cp -rL` does"
            );
        }
        Ok(path)
    }
}
