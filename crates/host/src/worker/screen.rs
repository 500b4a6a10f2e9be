//! Tries each model in a capped process of its own before a GPU's worker compiles it.
//!
//! The compiler is deterministic, so a model that would crash the worker, exhaust its memory or
//! keep it busy for ever does that to the trial first, and costs nobody else anything. The worker
//! may start no program, so a *launcher*, which it started before it was confined, does.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex};

use microtome_abi::to_usize;
use microtome_compiler::{Binding, Budget, Charge, ImportOptions, Model};
use microtome_engine::screen::{Screen, Screened};
use microtome_os::SharedMemory;
use microtome_os::thread::lock;
use microtome_os::topology;
use nix::sys::signal::{SigHandler, Signal, signal};
use rustix::fs::MemfdFlags;

use super::{command, next_order, sandbox};
use crate::Error;
use crate::control::{Channel, Order, Report, Trial};
use crate::partition::Partition;

type Verdict<T = ()> = Result<T, microtome_compiler::Error>;

/// The worker repeats the step, and both must end within the time that a reset may take.
const CPU_SECONDS: u64 = 10;

/// The worker's handle on the launcher, which exits when the last clone is dropped.
#[derive(Clone)]
pub(super) struct Launcher(Arc<Channel>);

impl Launcher {
    pub(super) fn start() -> io::Result<Self> {
        let (channel, theirs) = Channel::pair()?;
        channel.set_blocking(true)?;
        start_worker(theirs)?;
        Ok(Self(Arc::new(channel)))
    }

    /// A trial has the quota and the SMs that `partition` holds at that moment.
    pub(super) fn screen(&self, partition: Arc<Mutex<Partition>>) -> Box<dyn Screen> {
        Box::new(VfScreen {
            launcher: self.clone(),
            partition,
        })
    }

    /// Whether the trial's process lived to report.
    fn run(&self, trial: Trial, bytes: &File) -> io::Result<bool> {
        let (channel, theirs) = Channel::pair()?;
        channel.set_blocking(true)?;
        self.0.send(&Order::Launch, Some(theirs.as_fd()))?;
        drop(theirs);

        channel.send(&Order::Try(trial.into()), Some(bytes.as_fd()))?;
        match next_order(&channel).map_err(io::Error::other)? {
            Some((Report::Failed(reason), _)) => Err(io::Error::other(reason)),
            report => Ok(matches!(report, Some((Report::Survived, _)))),
        }
    }
}

fn start_worker(channel: OwnedFd) -> io::Result<()> {
    let libraries = std::env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path));
    command(channel)
        .env_clear()
        .envs(libraries)
        .spawn()
        .map(drop)
}

/// The launcher's whole life, from its first order on.
pub(super) fn launch(orders: &Channel, first: OwnedFd) -> Result<(), Error> {
    // SAFETY: no handler is installed. Children that have ended now need no waiting for.
    unsafe { signal(Signal::SIGCHLD, SigHandler::SigIgn) }
        .map_err(Error::cannot("ignore children"))?;

    let mut next = Some(first);
    while let Some(channel) = next {
        if let Err(error) = start_worker(channel) {
            eprintln!("cannot start a process to try a model: {error}");
        }
        next = next_order::<Order>(orders)?.and_then(|(_, channel)| channel);
    }
    Ok(())
}

/// A trial's whole life.
pub(super) fn take(channel: &Channel, trial: Trial, bytes: OwnedFd) -> Result<(), Error> {
    topology::move_to(&trial.partition.cores);
    sandbox::limit_time(CPU_SECONDS)?;
    sandbox::confine_files(&trial.partition)?;
    sandbox::confine_calls(&[])?;
    answer(channel, trial, &bytes)
}

fn answer(channel: &Channel, trial: Trial, bytes: &OwnedFd) -> Result<(), Error> {
    let mut copy = vec![0; trial.file_bytes + trial.parameter_bytes.unwrap_or(0)];
    if !copy.is_empty() {
        let memory = SharedMemory::map(bytes, 0, copy.len());
        memory
            .map_err(Error::cannot("read the model"))?
            .window()
            .read(&mut copy);
    }

    // On a stack of the size that the worker's threads have.
    let steps = microtome_os::thread::spawn("microtome-trial", move || compile(&trial, copy));
    if steps
        .map_err(Error::cannot("start a thread"))?
        .join()
        .is_ok()
    {
        channel
            .send(&Report::Survived, None)
            .map_err(Error::cannot("report"))?;
    }
    Ok(())
}

/// With the whole quota, so that it gets at least as far as the worker will.
fn compile(trial: &Trial, bytes: Vec<u8>) -> Verdict {
    let budget = Budget::new(to_usize(trial.partition.memory_bytes));
    let charge = budget.charge(bytes.len(), "the model's file")?;
    let (file, parameters) = bytes.split_at(trial.file_bytes);
    let options = ImportOptions {
        quantized_io: trial.quantized_io,
    };

    let mut model = Model::import(file, options, &budget)?;
    if trial.parameter_bytes.is_some() {
        model = model.with_parameters(parameters)?;
    }
    drop((bytes, charge));

    if let (Some(shapes), Some(share)) = (&trial.shapes, &trial.partition.card)
        && let Binding::Graph { instance, .. } = model.binding(shapes)?
    {
        let graph = instance.graph()?;
        microtome_cuda::rehearse(&graph, share.precision(), share.sms, &budget)?;
    }
    Ok(())
}

#[derive(Clone)]
struct VfScreen {
    launcher: Launcher,
    partition: Arc<Mutex<Partition>>,
}

impl Screen for VfScreen {
    fn import(
        &self,
        file: &[u8],
        options: ImportOptions,
        budget: &Budget,
    ) -> Verdict<Box<dyn Screened>> {
        let trial = Trial {
            partition: lock(&self.partition).clone(),
            quantized_io: options.quantized_io,
            file_bytes: file.len(),
            parameter_bytes: None,
            shapes: None,
        };
        Kept::admit(self, trial, budget, |bytes| bytes.write_all(file))
    }
}

/// A model's bytes, which each later trial starts from.
struct Kept {
    screen: VfScreen,
    trial: Trial,
    bytes: File,
    budget: Budget,
    _charge: Charge,
}

fn untried(error: io::Error) -> microtome_compiler::Error {
    microtome_compiler::Error::unsupported(format!("the model could not be tried: {error}"))
}

impl Kept {
    fn admit(
        screen: &VfScreen,
        trial: Trial,
        budget: &Budget,
        fill: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> Verdict<Box<dyn Screened>> {
        // An update must leave the quota's use as it was, so up to half of these bytes go uncharged.
        let length = trial.file_bytes.max(trial.parameter_bytes.unwrap_or(0));
        let charge = budget.charge(length, "keeping the model's file")?;
        let file = rustix::fs::memfd_create("microtome-model", MemfdFlags::CLOEXEC);
        let mut bytes = File::from(file.map_err(|errno| untried(errno.into()))?);
        fill(&mut bytes).map_err(untried)?;

        let kept = Self {
            screen: screen.clone(),
            trial,
            bytes,
            budget: budget.clone(),
            _charge: charge,
        };
        kept.try_with(None)?;
        Ok(Box::new(kept))
    }

    fn try_with(&self, shapes: Option<Vec<Vec<usize>>>) -> Verdict {
        let trial = Trial {
            shapes,
            partition: lock(&self.screen.partition).clone(),
            ..self.trial.clone()
        };
        if self
            .screen
            .launcher
            .run(trial, &self.bytes)
            .map_err(untried)?
        {
            return Ok(());
        }
        Err(microtome_compiler::Error::unsupported(format!(
            "compiling the model crashed, outgrew the VF's memory or took more than {CPU_SECONDS} s, \
             so the worker that this GPU's tenants share will not take it"
        )))
    }
}

impl Screened for Kept {
    fn bind(&self, shapes: &[Vec<usize>]) -> Verdict {
        self.try_with(Some(shapes.to_vec()))
    }

    fn with_parameters(&self, parameters: &[u8]) -> Verdict<Box<dyn Screened>> {
        let trial = Trial {
            parameter_bytes: Some(parameters.len()),
            ..self.trial.clone()
        };
        Self::admit(&self.screen, trial, &self.budget, |bytes| {
            let mut old = &self.bytes;
            old.rewind()?;
            io::copy(&mut old.take(self.trial.file_bytes as u64), bytes)?;
            bytes.write_all(parameters)
        })
    }
}

#[cfg(test)]
mod tests {
    use microtome_compiler::builder::ModelBuilder;
    use microtome_convert::ElementType::F32;

    use super::*;
    use crate::partition::CardShare;

    /// Threads stand in for processes. One that `dies` ends without a word, as a crash does.
    fn screen(dies: fn(&Trial) -> bool) -> Box<dyn Screen> {
        let (ours, theirs) = Channel::pair().unwrap();
        std::thread::spawn(move || {
            let orders = Channel(theirs);
            while let Some((Order::Launch, Some(channel))) = next_order(&orders).unwrap() {
                let channel = Channel(channel);
                match next_order(&channel).unwrap() {
                    Some((Order::Try(trial), Some(bytes))) if !dies(&trial) => {
                        answer(&channel, *trial, &bytes).unwrap();
                    }
                    _ => {}
                }
            }
        });

        Launcher(Arc::new(ours)).screen(Arc::new(Mutex::new(Partition {
            cores: vec![0],
            card: Some(CardShare {
                sms: 8,
                ..CardShare::default()
            }),
            memory_bytes: 1 << 24,
            dma_bytes: 1 << 24,
            max_clients: 1,
            ..Partition::default()
        })))
    }

    #[test]
    fn only_a_step_that_ends_its_trial_is_refused() {
        let screen = screen(|trial| trial.shapes == Some(vec![vec![13]]));
        let file = (ModelBuilder::new(17).input("x", F32, &[-1]))
            .node("Relu", &["x"], &["y"], &[])
            .output("y", F32)
            .build();
        let (options, budget) = (ImportOptions::default(), Budget::new(1 << 20));

        let model = screen.import(&file, options, &budget).unwrap();
        let error = model.bind(&[vec![13]]).unwrap_err();
        assert!(error.to_string().contains("crashed"), "{error}");
        model.bind(&[vec![12]]).unwrap();
        model
            .with_parameters(&[])
            .unwrap()
            .bind(&[vec![12]])
            .unwrap();
        assert_eq!(budget.used(), file.len());

        // The engine has better words for what is merely invalid.
        for invalid in [&b"no model"[..], &[]] {
            assert!(screen.import(invalid, options, &budget).is_ok());
        }
    }
}
