//! The UUIDs of devices, which are the same in every process that reaches them by the same folder.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use microtome_os::paths;
use microtome_pci::PciAddress;

pub type Uuid = [u8; 16];

const NAMESPACE: uuid::Uuid = uuid::uuid!("6f0c1d52-8b47-4e0a-9a3d-5c2e7b91f4a8");

pub fn named(name: &str) -> Uuid {
    uuid::Uuid::new_v5(&NAMESPACE, name.as_bytes()).into_bytes()
}

fn of_folder(folder: &Path) -> Uuid {
    let folder = folder.canonicalize().unwrap_or_else(|_| folder.to_owned());
    uuid::Uuid::new_v5(&NAMESPACE, folder.as_os_str().as_bytes()).into_bytes()
}

pub fn of_physical_function() -> Uuid {
    of_folder(&paths::run_directory())
}

pub fn of_numbered_vf(id: u32) -> Uuid {
    of_folder(&paths::vf_folder(&paths::run_directory(), id))
}

/// Of the VF that a tenant names by its number, its PCI address, its folder or its socket.
pub fn of_vf(name: &str) -> Uuid {
    if let Ok(address) = name.parse::<PciAddress>() {
        return named(&address.to_string());
    }

    let mut folder = paths::vf_socket(name);
    if folder.ends_with(paths::VF_SOCKET) {
        folder.pop();
    }
    of_folder(&folder)
}
