//! Carries out the daemon's recuts. The slow parts have a thread, so that clients can still attach.

use std::io;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use microtome_abi::to_usize;
use microtome_cuda::Slice;
use microtome_engine::Engine;
use microtome_os::thread::lock;
use microtome_os::topology;

use super::lending::lend_as;
use super::served::settings;
use super::slices::Slices;
use crate::control::{Channel, Report};
use crate::partition::Partition;

type Job = Box<dyn FnOnce() + Send>;

/// What a recut changes.
#[derive(Clone)]
pub(super) struct Resources {
    pub engine: Arc<Engine>,
    pub partition: Arc<Mutex<Partition>>,
    pub card: Option<(Arc<Slices>, Arc<Slice>)>,
}

#[derive(Default)]
pub(super) struct Recuts {
    /// It starts with the first recut.
    thread: Option<(Sender<Job>, JoinHandle<()>)>,
}

impl Recuts {
    pub(super) fn start(
        &mut self,
        resources: &Resources,
        (number, new): (u64, Partition),
        channel: &Channel,
    ) -> io::Result<()> {
        let (resources, channel) = (resources.clone(), Channel(channel.0.try_clone()?));
        let answer = move |result: Result<(), String>| {
            let refusal = result.err();
            // If this fails, the daemon has gone.
            let _ = channel.send(&Report::Recut { number, refusal }, None);
        };

        if let Some(card) = resources.card.clone() {
            // The daemon may give the SMs to a neighbour once it has the answer, so that comes last.
            return self.run(move || answer(resources.recut_on_card(&card, &new)));
        }

        // The daemon has moved every thread already, so a batch of minutes need not delay the answer.
        let old = lock(&resources.partition).clone();
        let result = resources.set(&new);
        if result.is_ok() {
            self.run(move || resources.follow_on_cpu(&old, &new))?;
        }
        answer(result);
        Ok(())
    }

    fn run(&mut self, job: impl FnOnce() + Send + 'static) -> io::Result<()> {
        let (jobs, _) = match &mut self.thread {
            Some(running) => running,
            none => {
                let (jobs, inbox) = mpsc::channel::<Job>();
                let serve = move || inbox.into_iter().for_each(|job| job());
                none.insert((jobs, microtome_os::thread::spawn("microtome-recut", serve)?))
            }
        };
        jobs.send(Box::new(job))
            .map_err(|_| io::Error::other("an earlier recut has crashed"))
    }

    /// Waits for the recuts that are under way.
    pub(super) fn finish(self) {
        if let Some((jobs, thread)) = self.thread {
            drop(jobs);
            let _ = thread.join();
        }
    }
}

impl Resources {
    fn set(&self, partition: &Partition) -> Result<(), String> {
        self.engine.recut(settings(partition))?;
        *lock(&self.partition) = partition.clone();
        Ok(())
    }

    fn follow_on_cpu(&self, old: &Partition, new: &Partition) {
        self.engine.move_threads();
        // A plan has scratch for so many threads, and a small quota allows few.
        let threads = new.threads();
        if (threads > old.threads() || (threads > 1 && new.memory_bytes > old.memory_bytes))
            && let Err(reason) = self.engine.prepare_again()
        {
            eprintln!(
                "after a recut, a model goes on with fewer threads than its VF has: {reason}"
            );
        }
    }

    fn recut_on_card(
        &self,
        card: &(Arc<Slices>, Arc<Slice>),
        new: &Partition,
    ) -> Result<(), String> {
        let old = lock(&self.partition).clone();
        self.set_on_card(card, new).inspect_err(|_| {
            if let Err(reason) = self.set_on_card(card, &old) {
                eprintln!("a recut that failed could not be undone: {reason}");
            }
        })
    }

    fn set_on_card(
        &self,
        (slices, slice): &(Arc<Slices>, Arc<Slice>),
        new: &Partition,
    ) -> Result<(), String> {
        let old = lock(&self.partition).clone();
        topology::move_to(&new.cores);
        self.set(new)?;
        lend_as(slice, new, &self.engine);
        if new.memory_bytes != old.memory_bytes {
            let bytes = to_usize(new.memory_bytes);
            slices
                .with_room(|| slice.set_quota(bytes))
                .map_err(|error| error.to_string())?;
        }
        if (&new.cores, new.never_sleep) != (&old.cores, old.never_sleep) {
            self.engine.move_threads();
        }

        let sms = new
            .card
            .as_ref()
            .map_or(slice.sm_count(), |share| share.sms);
        if sms != slice.sm_count() {
            slices
                .with_room(|| slice.set_sms(sms))
                .map_err(|error| error.to_string())?;
            self.engine.prepare_again()?;
        }
        Ok(())
    }
}
