//! Finds a library: where the system's loader looks, in a toolkit, or in NVIDIA's Python wheels.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use libloading::Library;

use super::driver;
use crate::error::{Error, Result};

/// The major versions of CUDA that serve, the preferred one first.
const CUDA_VERSIONS: [i32; 2] = [13, 12];
/// Where NVIDIA's wheels for those put their libraries.
const WHEEL_FOLDERS: [&str; 5] = ["cu13", "cudnn", "cuda_nvrtc", "cublas", "cuda_cupti"];

/// In its names, `{cuda}` stands for CUDA's major version.
pub(super) struct Wanted {
    pub name: &'static str,
    pub file: &'static str,
    /// How the name starts of a file beside it that it needs and cannot find by itself.
    pub companion: Option<&'static str>,
    pub remedy: &'static str,
}

impl Wanted {
    pub(super) fn open(&self) -> Result<Library> {
        // A library of a later CUDA than the driver's would load, and then fail in every call.
        let driver = self
            .file
            .contains("{cuda}")
            .then(driver::version)
            .and_then(Result::ok);
        let newest = driver.map_or(CUDA_VERSIONS[0], |version| version / 1000);
        self.open_up_to(newest, &folders(|name| env::var_os(name)))
    }

    /// If no version can be loaded, the error is that of the preferred one.
    fn open_up_to(&self, newest: i32, folders: &[PathBuf]) -> Result<Library> {
        let [preferred, older] = CUDA_VERSIONS;
        if newest < preferred {
            return self.open_version(older, folders);
        }
        (self.open_version(preferred, folders))
            .or_else(|error| self.open_version(older, folders).or(Err(error)))
    }

    fn open_version(&self, version: i32, folders: &[PathBuf]) -> Result<Library> {
        let named = |pattern: &str| pattern.replace("{cuda}", &version.to_string());
        let file = named(self.file);
        let from_system = match load(Path::new(&file)) {
            Ok(library) => return Ok(library),
            Err(error) => error,
        };
        let Some(folder) = folders.iter().find(|folder| folder.join(&file).is_file()) else {
            return Err(self.failure(&from_system));
        };

        for companion in self
            .companion
            .iter()
            .flat_map(|name| entries(folder, &named(name)))
        {
            // Once loaded, it is found by its name alone.
            std::mem::forget(load(&companion).map_err(|error| self.failure(&error))?);
        }
        load(&folder.join(file)).map_err(|error| self.failure(&error))
    }

    /// # Safety
    /// `F` is the type of the function, and is not called after `library` is dropped.
    pub(super) unsafe fn function<F: Copy>(&self, library: &Library, name: &str) -> Result<F> {
        // SAFETY: the caller's promise.
        let symbol = unsafe { library.get::<F>(name) };
        symbol
            .map(|symbol| *symbol)
            .map_err(|error| self.failure(&error))
    }

    fn failure(&self, error: &dyn std::error::Error) -> Error {
        Error::Library {
            name: self.name,
            cause: error.source().unwrap_or(error).to_string(),
            remedy: self.remedy,
        }
    }
}

fn load(path: &Path) -> Result<Library, libloading::Error> {
    // SAFETY: NVIDIA's libraries are made to be loaded at any time, from any thread.
    unsafe { Library::new(path) }
}

/// What is in `folder` under a name that starts with `start`, in order.
fn entries(folder: &Path, start: &str) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let named = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(start));
    let mut paths: Vec<_> = named.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// Where to look after the system's loader has. The working folder is never among them.
fn folders(variable: impl Fn(&str) -> Option<OsString>) -> Vec<PathBuf> {
    let paths = |name: &str| -> Vec<PathBuf> {
        let list = variable(name).unwrap_or_default();
        env::split_paths(&list)
            .filter(|path| path.is_absolute())
            .collect()
    };

    let programs = paths("PATH").into_iter();
    let pythons = programs.filter(|folder| folder.join("python3").exists());
    let prefixes = (paths("VIRTUAL_ENV").into_iter())
        .chain(paths("CONDA_PREFIX"))
        .chain(pythons.filter_map(|folder| Some(folder.parent()?.to_owned())))
        .chain(paths("HOME").into_iter().map(|home| home.join(".local")));
    let versions = prefixes.flat_map(|prefix| entries(&prefix.join("lib"), "python3"));
    let sites =
        versions.flat_map(|it| ["site-packages", "dist-packages"].map(|name| it.join(name)));
    let wheels = (paths("PYTHONPATH").into_iter().chain(sites))
        .flat_map(|site| WHEEL_FOLDERS.map(|part| site.join("nvidia").join(part).join("lib")));

    let toolkits = paths("CUDA_HOME")
        .into_iter()
        .chain(["/usr/local/cuda".into()]);
    wheels
        .chain(toolkits.flat_map(|it| ["lib64", "extras/CUPTI/lib64"].map(|part| it.join(part))))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const ABSENT: Wanted = Wanted {
        name: "the test library",
        file: "libmicrotome-absent.so.1",
        companion: None,
        remedy: "install it",
    };

    #[test]
    fn an_absent_library_is_named_with_its_remedy() {
        let message = ABSENT.open().unwrap_err().to_string();

        assert!(message.starts_with("cannot load the test library (libmicrotome-absent.so.1: "));
        assert!(message.ends_with("): install it"));
    }

    #[test]
    fn a_broken_library_is_named_by_its_path() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(ABSENT.file);
        std::fs::write(&path, "not a library").unwrap();

        let error = ABSENT.open_up_to(13, &[folder.path().into()]).unwrap_err();
        assert!(
            error.to_string().contains(path.to_str().unwrap()),
            "{error}"
        );
    }

    #[test]
    fn the_newest_version_that_the_driver_runs_is_loaded() {
        const VERSIONED: Wanted = Wanted {
            file: "libmicrotome-versioned.so.{cuda}",
            ..ABSENT
        };
        let folder = tempfile::tempdir().unwrap();
        let install = |version: i32, bytes: &[u8]| {
            let name = VERSIONED.file.replace("{cuda}", &version.to_string());
            std::fs::write(folder.path().join(name), bytes).unwrap();
        };
        let open = |driver| VERSIONED.open_up_to(driver, &[folder.path().into()]);

        install(13, b"broken");
        assert!(open(14).unwrap_err().to_string().contains(".so.13: "));
        assert!(open(12).unwrap_err().to_string().contains(".so.12: "));

        // Any small library will do.
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        let library = maps.split_whitespace().find(|it| it.contains("libgcc_s"));
        install(12, &std::fs::read(library.unwrap()).unwrap());
        assert!(open(12).is_ok() && open(13).is_ok());
    }

    #[test]
    fn wheels_are_found_beside_the_python_on_the_path() {
        let prefix = tempfile::tempdir().unwrap();
        let wheel = prefix
            .path()
            .join("lib/python3.12/site-packages/nvidia/cudnn/lib");
        let programs = prefix.path().join("bin");
        std::fs::create_dir_all(&wheel).unwrap();
        std::fs::create_dir(&programs).unwrap();
        std::fs::write(programs.join("python3"), "").unwrap();

        let found = folders(|name| (name == "PATH").then(|| programs.clone().into()));
        assert!(found.contains(&wheel));
    }

    #[test]
    fn no_relative_folder_is_searched() {
        assert!(
            folders(|_| Some(".::lib".into()))
                .iter()
                .all(|it| it.is_absolute())
        );
    }
}
