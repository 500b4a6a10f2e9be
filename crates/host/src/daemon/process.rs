//! A worker's process, from its start to its end.

use std::cell::RefCell;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Child;
use std::rc::Rc;
use std::time::{Duration, Instant};

use microtome_engine::lending;
use microtome_os::{Hardware, topology};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, PidfdFlags, Resource, WaitId, WaitIdOptions};

use crate::control::Channel;
use crate::worker::soft_limit;

/// All of the daemon's environment that a CPU worker sees.
const INHERITED: [&str; 4] = [
    "LD_LIBRARY_PATH",
    "MICROTOME_CPU_KERNELS",
    "MICROTOME_CPU_WINOGRAD",
    "RUST_BACKTRACE",
];

/// How long the daemon waits for a killed CPU worker to exit, before a thread takes over the wait.
/// The worker has stopped running by then, but unmapping a dead tenant's memory can take seconds,
/// and a debugger can delay the exit for ever.
const EXIT_TIMEOUT: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 100_000_000,
};

/// How long the daemon waits for killed workers when it shuts down.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

/// Dropping it ends the process. If the daemon dies first, the kernel does.
pub(super) struct Process {
    pub pid: u32,
    /// Each worker that has a tenant holds a clone.
    pub tenancies: Rc<()>,
    hardware: Hardware,
    /// Absent once a thread has taken over the wait for its exit.
    child: RefCell<Option<Child>>,
}

impl Process {
    /// The process, and the channel on its standard input.
    pub(super) fn spawn(hardware: Hardware) -> io::Result<(Rc<Self>, Channel)> {
        let (channel, theirs) = Channel::pair()?;
        let mut command = crate::worker::command(theirs);
        // Ctrl-C is for the daemon, which ends its workers in order.
        command.process_group(0);
        match hardware {
            Hardware::Cpu => {
                let inherited = INHERITED
                    .iter()
                    .filter_map(|name| Some((name, std::env::var_os(name)?)));
                command.env_clear().envs(inherited)
            }
            // With fewer hardware queues, the streams of two slices could wait for each other.
            Hardware::Cuda(_) => command.env("CUDA_DEVICE_MAX_CONNECTIONS", "32"),
        };
        Ok((Self::of(command.spawn()?, hardware), channel))
    }

    pub(super) fn of(child: Child, hardware: Hardware) -> Rc<Self> {
        Rc::new(Self {
            pid: child.id(),
            tenancies: Rc::default(),
            hardware,
            child: Some(child).into(),
        })
    }

    pub(super) fn kill(&self) {
        if let Some(child) = &mut *self.child.borrow_mut() {
            let _ = child.kill();
        }
    }

    /// Kills it, and says how it ended. It touches no tenant's memory after this.
    pub(super) fn end(&self) -> String {
        self.kill();
        let mut child = self.child.borrow_mut();
        // A card may write to a tenant's memory until the process has fully exited.
        let may_detach = self.hardware == Hardware::Cpu;
        if let Some(mut slow) = child.take_if(|child| may_detach && !exits_in_time(child)) {
            let _ = microtome_os::thread::spawn("microtome-reap", move || slow.wait());
        }
        match child.as_mut().map(Child::wait) {
            Some(Ok(status)) => status.to_string(),
            Some(Err(error)) => error.to_string(),
            None => "the kernel has yet to say how".to_owned(),
        }
    }

    /// Sets the limits that a CPU worker set for itself at its start, and may no longer touch.
    pub(super) fn set_limits(
        &self,
        limits: impl IntoIterator<Item = (Resource, u64)>,
    ) -> io::Result<()> {
        let pid = Pid::from_raw(self.pid.cast_signed());
        for (resource, limit) in limits {
            rustix::process::prlimit(pid, resource, soft_limit(resource, limit))?;
        }
        Ok(())
    }

    /// Confines its threads to `cores` at once, even those that are in a long batch or stopped.
    /// Threads that borrow the cores of other VFs stay there.
    pub(super) fn move_to(&self, cores: &[usize]) -> io::Result<()> {
        for thread in std::fs::read_dir(format!("/proc/{}/task", self.pid))?.flatten() {
            let name = std::fs::read(thread.path().join("comm")).unwrap_or_default();
            let id = thread
                .file_name()
                .to_str()
                .and_then(|id| Pid::from_raw(id.parse().ok()?));
            if id.is_some() && name.trim_ascii_end() != lending::THREAD_NAME.as_bytes() {
                topology::move_thread(id, cores);
            }
        }
        Ok(())
    }

    pub(super) fn is_running(&self) -> bool {
        self.child.borrow_mut().as_mut().is_some_and(is_alive)
    }
}

/// Waits some seconds for the killed workers that have yet to exit.
pub(super) fn wait_for_killed_workers() {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    let deadline = Instant::now() + SHUTDOWN_TIMEOUT;
    // `waitid` fails once there is no child.
    while rustix::process::waitid(WaitId::All, options).is_ok() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(5));
    }
}

fn is_alive(child: &mut Child) -> bool {
    matches!(child.try_wait(), Ok(None))
}

fn exits_in_time(child: &mut Child) -> bool {
    if is_alive(child)
        && let Ok(process) =
            rustix::process::pidfd_open(Pid::from_child(child), PidfdFlags::empty())
    {
        let _ = rustix::event::poll(
            &mut [PollFd::new(&process, PollFlags::IN)],
            Some(&EXIT_TIMEOUT),
        );
    }
    !is_alive(child)
}

impl Drop for Process {
    fn drop(&mut self) {
        self.end();
    }
}
