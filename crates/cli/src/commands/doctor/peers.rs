//! Microtome's drivers and its plugin, and the software that loads them or takes a VF.

use std::env;
use std::path::{Path, PathBuf};

use super::{Finding, tool};

/// How DPDK numbers the libraries of the releases that the driver accepts.
const DPDK_VERSIONS: &[&str] = &["25", "26.0", "26.1"];

pub fn examine() -> Vec<Finding> {
    vec![
        driver("DPDK driver", "libmicrotome_dpdk.so"),
        library(
            "DPDK",
            ("librte_mldev.so", DPDK_VERSIONS),
            "install DPDK, from 24.11 to 26.11, with its mldev library",
        ),
        driver("Level Zero driver", "libmicrotome_ze.so"),
        library(
            "Level Zero",
            ("libze_loader.so", &["1"]),
            "install its loader, which Debian calls libze1",
        ),
        driver("ORT plugin", "libmicrotome_ort.so"),
        qemu(),
    ]
}

/// A package puts a driver in `lib/microtome`, and a build leaves it beside the program.
fn driver(subject: &str, file: &str) -> Finding {
    let program = env::current_exe().unwrap_or_default();
    let beside = program.parent().unwrap_or(Path::new("/"));
    let packaged = beside.with_file_name("lib").join("microtome");

    match [packaged.join(file), beside.join(file)]
        .iter()
        .find(|path| path.is_file())
    {
        Some(path) => Finding::offered(subject, path.display()),
        None => Finding::absent(subject, format!("{file} did not come with this program"))
            .remedy("install the .deb or the tarball, or run `cargo build --release --workspace`"),
    }
}

fn library(subject: &str, (stem, versions): (&str, &[&str]), remedy: &str) -> Finding {
    let triple = format!("{}-linux-gnu", env::consts::ARCH);
    let system = ["/usr/local", "/usr"].into_iter().flat_map(|prefix| {
        let lib = Path::new(prefix).join("lib");
        [lib.join(&triple), lib.with_file_name("lib64"), lib]
    });
    let is_named = |path: &PathBuf, start: &str| {
        let name = path.file_name().unwrap_or_default();
        name.to_string_lossy().starts_with(start)
    };

    let folders = tool::folders("LD_LIBRARY_PATH").into_iter().chain(system);
    let entries = folders.flat_map(|folder| folder.read_dir().into_iter().flatten().flatten());
    let paths = entries.map(|entry| entry.path());
    let found: Vec<_> = paths.filter(|path| is_named(path, stem)).collect();

    let fits = |path: &&PathBuf| {
        let mut names = versions.iter().map(|version| format!("{stem}.{version}"));
        names.any(|name| is_named(path, &name))
    };
    let problem = match (found.iter().find(fits), found.iter().max()) {
        (Some(path), _) => return Finding::offered(subject, path.display()),
        (None, Some(path)) => format!("{} is of another release", path.display()),
        (None, None) => format!("no {stem} is installed"),
    };
    Finding::absent(subject, problem).remedy(remedy)
}

fn qemu() -> Finding {
    let name = format!("qemu-system-{}", env::consts::ARCH);
    let problem = match tool::ask(&name, &["-device", "help"]) {
        Some(Ok(devices)) if devices.contains("\"vfio-user-pci\"") => {
            return Finding::offered("QEMU", "can give a VF to a guest");
        }
        Some(Ok(_)) => format!("{name} has no vfio-user-pci device"),
        Some(Err(error)) => format!("{error:#}"),
        None => format!("{name} is not installed"),
    };
    Finding::absent("QEMU", problem).remedy("to give a VF to a guest, install QEMU 10.1 or later")
}
