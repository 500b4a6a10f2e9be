//! A real daemon on a thread of this process, in a scratch folder. Its workers are this program.

use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::{Once, OnceLock};
use std::time::{Duration, Instant};
use std::{env, fs, process, thread};

use microtome_host::{Flags, WORKER_COMMAND};
use microtome_os::paths;
use tempfile::TempDir;

use crate::tenant::PATIENCE;

/// With two tables, no command can start more than two workers.
const CONFIG: &str = "share_cores = true\nvfs = 1\n[default]\nmemory = \"64MiB\"\n[[vf]]\n[[vf]]";

static FOLDER: OnceLock<PathBuf> = OnceLock::new();

/// Becomes a worker, if the daemon started this process. Call it before there is a second thread.
pub fn prepare() -> TempDir {
    if env::args().nth(1).as_deref() == Some(WORKER_COMMAND) {
        process::exit(microtome_host::work().is_err().into());
    }

    let folder = TempDir::new().unwrap();
    let path = FOLDER.get_or_init(|| folder.path().to_owned());
    // SAFETY: no other thread can be reading the environment.
    unsafe { env::set_var("MICROTOME_RUN_DIR", path) };
    folder
}

/// A connection to the admin socket. The first starts the daemon.
pub fn connect() -> UnixStream {
    static STARTED: Once = Once::new();

    let folder = FOLDER.get().expect("`prepare` comes first");
    STARTED.call_once(|| {
        let file = folder.join("config.toml");
        fs::write(&file, CONFIG).unwrap();
        let flags = Flags {
            config: Some(file),
            ..Flags::default()
        };
        thread::spawn(|| microtome_host::serve(flags).unwrap());

        let start = Instant::now();
        while UnixStream::connect(paths::admin_socket(folder)).is_err() {
            assert!(start.elapsed() < PATIENCE, "the daemon does not start");
            thread::sleep(Duration::from_millis(1));
        }
    });

    let socket = UnixStream::connect(paths::admin_socket(folder)).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}
