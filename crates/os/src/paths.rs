//! Where a daemon keeps its sockets, and where its clients look for them.

use std::env;
use std::path::{Path, PathBuf};

/// The name of the socket in a VF's folder.
pub const VF_SOCKET: &str = "vf.sock";

/// The longest name of a VF.
pub const MAX_NAME_BYTES: usize = 63;

/// `MICROTOME_RUN_DIR`, or else `microtome` under the user's runtime directory.
pub fn run_directory() -> PathBuf {
    let variable = |name| {
        env::var_os(name)
            .filter(|value| !value.is_empty())
            .map(PathBuf::from)
    };
    variable("MICROTOME_RUN_DIR")
        .or_else(|| Some(variable("XDG_RUNTIME_DIR")?.join("microtome")))
        .unwrap_or_else(shared_fallback)
}

/// The run directory of a user who has no runtime directory. Anyone could have made it first, so
/// check its owner before you trust it.
pub fn shared_fallback() -> PathBuf {
    format!("/tmp/microtome-{}", rustix::process::geteuid().as_raw()).into()
}

/// The operator's socket.
pub fn admin_socket(run_directory: &Path) -> PathBuf {
    run_directory.join("admin.sock")
}

/// The folder that holds one VF's socket and nothing else, so that a container can mount it.
pub fn vf_folder(run_directory: &Path, id: u32) -> PathBuf {
    run_directory.join(format!("vf{id}"))
}

/// The folder that holds a link to the folder of each VF that has a name.
pub fn names_folder(run_directory: &Path) -> PathBuf {
    run_directory.join("names")
}

/// Whether a VF may be called `text`. No such name reads as a number or a PCI address, or has a slash.
pub fn is_vf_name(text: &str) -> bool {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-_.".contains(letter);
    text.len() <= MAX_NAME_BYTES
        && text.starts_with(|first: char| first.is_ascii_alphabetic())
        && text.chars().all(is_plain)
}

/// The VF that `MICROTOME_VF` names, unless that is unset or empty.
pub fn default_vf() -> Option<String> {
    let name = env::var_os("MICROTOME_VF").filter(|name| !name.is_empty())?;
    Some(name.to_string_lossy().into_owned())
}

/// The socket of the VF that a tenant gives by its number, its name, its folder or its socket.
///
/// A name in use wins over a file of that name in the working folder, which `./NAME` still reaches.
pub fn vf_socket(vf: &str) -> PathBuf {
    let (named, path) = (names_folder(&run_directory()).join(vf), Path::new(vf));
    match vf.parse() {
        Ok(id) => vf_folder(&run_directory(), id).join(VF_SOCKET),
        Err(_) if is_vf_name(vf) && (named.exists() || !path.exists()) => named.join(VF_SOCKET),
        Err(_) if path.is_dir() => path.join(VF_SOCKET),
        Err(_) => path.into(),
    }
}
