//! A worker's process, from its start to its end.

use std::cell::RefCell;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Child;
use std::rc::Rc;
use std::time::{Duration, Instant};

use microtome_os::Hardware;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, PidfdFlags, WaitId, WaitIdOptions};

use crate::control::Channel;

/// All of the daemon's environment that a CPU worker sees.
const INHERITED: [&str; 4] = [
    "LD_LIBRARY_PATH",
    "MICROTOME_CPU_KERNELS",
    "MICROTOME_CPU_WINOGRAD",
    "RUST_BACKTRACE",
];

/// How long the daemon waits for a CPU worker that it has killed. By then that runs no more, but it
/// may take seconds to free the memory that a dead tenant had mapped, or be held by a debugger.
const PATIENCE: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 100_000_000,
};

/// The same when the daemon itself ends, and has nobody else to serve.
const LAST_PATIENCE: Duration = Duration::from_secs(5);

/// Dropping it ends the process. If the daemon dies first, the kernel does.
pub(super) struct Process {
    pub pid: u32,
    /// Each worker that has a tenant holds a clone.
    pub tenancies: Rc<()>,
    hardware: Hardware,
    /// Absent once it has been left to a thread.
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
        // A card may write to a tenant's memory until the process is quite gone.
        let may_be_left = self.hardware == Hardware::Cpu;
        if let Some(mut slow) = child.take_if(|child| may_be_left && !ends_soon(child)) {
            let _ = microtome_os::thread::spawn("microtome-reap", move || slow.wait());
        }
        match child.as_mut().map(Child::wait) {
            Some(Ok(status)) => status.to_string(),
            Some(Err(error)) => error.to_string(),
            None => "the kernel has yet to say how".to_owned(),
        }
    }

    pub(super) fn is_running(&self) -> bool {
        self.child.borrow_mut().as_mut().is_some_and(is_there)
    }
}

/// Waits some seconds for the workers that have been killed, and left to threads.
pub(super) fn wait_for_the_slow() {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    let deadline = Instant::now() + LAST_PATIENCE;
    // It fails once there is no child.
    while rustix::process::waitid(WaitId::All, options).is_ok() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(5));
    }
}

fn is_there(child: &mut Child) -> bool {
    matches!(child.try_wait(), Ok(None))
}

fn ends_soon(child: &mut Child) -> bool {
    if is_there(child)
        && let Ok(process) =
            rustix::process::pidfd_open(Pid::from_child(child), PidfdFlags::empty())
    {
        let _ = rustix::event::poll(&mut [PollFd::new(&process, PollFlags::IN)], Some(&PATIENCE));
    }
    !is_there(child)
}

impl Drop for Process {
    fn drop(&mut self) {
        self.end();
    }
}
