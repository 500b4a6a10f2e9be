//! Container Device Interface (CDI) specifications, which tell the runtime what a container gets.
//!
//! Each prepared claim has one file, which is also the driver's only record of it. So the two
//! cannot disagree after a crash, and a reboot clears both along with the containers.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tracing::warn;

use crate::claims::Holder;
use crate::{DRIVER, device};

/// The first with `additionalGids`.
const VERSION: &str = "0.7.0";

/// Where a container finds the folders of its VFs.
const CONTAINER_RUN_DIRECTORY: &str = "/run/microtome";

pub struct Folder {
    path: PathBuf,
    run_directory: PathBuf,
    tenant_group: Option<u32>,
}

/// The name by which the kubelet asks the runtime for a claim's VF.
pub fn qualified_name(uid: &str, vf: u32) -> String {
    format!("{}={}", kind(), device_name(uid, vf))
}

fn kind() -> String {
    format!("{DRIVER}/claim")
}

fn device_name(uid: &str, vf: u32) -> String {
    format!("{uid}-{}", device::name(vf))
}

fn holder_annotation() -> String {
    format!("{DRIVER}/holder")
}

impl Folder {
    pub fn open(path: PathBuf, run_directory: PathBuf, tenant_group: Option<u32>) -> Result<Self> {
        fs::create_dir_all(&path).with_context(|| format!("cannot make {}", path.display()))?;
        Ok(Self {
            path,
            run_directory,
            tenant_group,
        })
    }

    /// The claims that an earlier run has prepared.
    pub fn holders(&self) -> Result<Vec<Holder>> {
        let cannot = || format!("cannot read {}", self.path.display());
        let mut holders = Vec::new();

        for entry in fs::read_dir(&self.path).with_context(cannot)? {
            let entry = entry.with_context(cannot)?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if name.starts_with(&format!("{DRIVER}-")) && name.ends_with(".json") {
                match read_holder(&entry.path()) {
                    Ok(holder) => holders.push(holder),
                    Err(error) => warn!("ignoring {}: {error:#}", entry.path().display()),
                }
            }
        }
        Ok(holders)
    }

    /// The runtime watches the folder, so the file appears whole or not at all.
    pub fn write(&self, holder: &Holder) -> Result<()> {
        let devices = holder.vfs.iter().map(|&vf| self.device(&holder.uid, vf));
        let specification = json!({
            "cdiVersion": VERSION,
            "kind": kind(),
            "annotations": { holder_annotation(): serde_json::to_string(holder)? },
            "devices": Value::from_iter(devices),
        });

        let path = self.file(&holder.uid)?;
        let draft = self.path.join(format!("{DRIVER}.draft"));
        let write = || {
            let mut file = File::create(&draft)?;
            file.write_all(format!("{specification:#}\n").as_bytes())?;
            file.sync_all()?;
            fs::rename(&draft, &path)
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }

    /// Succeeds if there is no such file.
    pub fn remove(&self, uid: &str) -> Result<()> {
        let path = self.file(uid)?;
        match fs::remove_file(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            result => result.with_context(|| format!("cannot remove {}", path.display())),
        }
    }

    fn file(&self, uid: &str) -> Result<PathBuf> {
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || letter == '-';
        ensure!(
            !uid.is_empty() && uid.chars().all(is_plain),
            "{uid:?} is not a claim's UID"
        );
        Ok(self.path.join(format!("{DRIVER}-{uid}.json")))
    }

    fn device(&self, uid: &str, vf: u32) -> Value {
        let name = device::name(vf);
        let inside = format!("{CONTAINER_RUN_DIRECTORY}/{name}");

        // The folder and not the socket, which a restart of the daemon replaces. Read-only, or a
        // container's root could leave a socket of its own there for the next pod.
        let mount = json!({
            "hostPath": self.run_directory.join(&name).to_string_lossy(),
            "containerPath": inside,
            "options": ["bind", "ro", "nosuid", "nodev", "noexec"],
        });
        json!({
            "name": device_name(uid, vf),
            "containerEdits": {
                "env": [format!("MICROTOME_VF={inside}")],
                "mounts": [mount],
                "additionalGids": self.tenant_group.as_slice(),
            },
        })
    }
}

fn read_holder(path: &Path) -> Result<Holder> {
    let specification: Value = serde_json::from_slice(&fs::read(path)?)?;
    let record = specification["annotations"][holder_annotation()].as_str();
    Ok(serde_json::from_str(record.context("it names no claim")?)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holder(uid: &str) -> Holder {
        Holder {
            uid: uid.to_owned(),
            namespace: "shop".to_owned(),
            claim: "ranking".to_owned(),
            pod: Some("ranker-0".to_owned()),
            vfs: vec![2, 5],
            cuts: Vec::new(),
        }
    }

    fn open(path: &Path) -> Folder {
        Folder::open(path.to_owned(), "/run/microtome".into(), None).unwrap()
    }

    #[test]
    fn a_later_run_finds_the_claims_among_foreign_and_damaged_files() {
        let temporary = tempfile::tempdir().unwrap();
        let folder = open(temporary.path());
        folder.write(&holder("kept")).unwrap();
        folder.write(&holder("released")).unwrap();
        folder.remove("released").unwrap();
        folder.remove("released").unwrap();

        fs::write(temporary.path().join("nvidia.json"), "{}").unwrap();
        fs::write(folder.file("damaged").unwrap(), "{\"cdiVer").unwrap();

        assert_eq!(open(temporary.path()).holders().unwrap(), [holder("kept")]);
    }

    #[test]
    fn a_uid_cannot_name_a_path() {
        let temporary = tempfile::tempdir().unwrap();
        let folder = open(temporary.path());

        for error in [folder.write(&holder("a/b")), folder.remove("a/b")] {
            assert_eq!(
                error.unwrap_err().to_string(),
                "\"a/b\" is not a claim's UID"
            );
        }
    }
}
