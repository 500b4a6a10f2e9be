//! The host's half of the resident kernel. See `resident.cu`.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use zerocopy::IntoBytes;

use super::batch_memory::{BatchMemory, TAGGED_WORDS};
use crate::Slice;
use crate::error::Result;
use crate::kernels::Kernel;
use crate::nvidia::stream::Stream;
use crate::schedule::{Place, Resident, narrow};
use crate::variants::Grid;

/// The fields of the kernel's parameter that describe the network, from `parameter_packs` on.
type Layers = [u32; Resident::LAYER_WORDS];

/// `Resident` in `resident.cu`.
#[derive(IntoBytes, zerocopy::Immutable)]
#[repr(C)]
struct Parameter {
    /// Of the request, the two answers, the input, the output, their tagged words, and the network's
    /// parameters.
    addresses: [usize; 8],
    launch_id: u32,
    last_served: u32,
    layers: Layers,
}

/// A plan's small dense network.
#[derive(Clone)]
pub(super) struct Network {
    /// Never reused, as an address might be.
    id: u64,
    parameters: usize,
    layers: Layers,
    shared_bytes: u32,
}

impl Network {
    pub(super) fn new(resident: &Resident, weights: &[usize]) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let Place::Weight(parameters) = resident.parameters else {
            unreachable!("parameters are weights");
        };

        let mut layers = [0; Resident::LAYER_WORDS];
        layers
            .as_mut_bytes()
            .copy_from_slice(&resident.layers.resolve(|_| 0));
        Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            parameters: weights[parameters],
            layers,
            shared_bytes: resident.shared_bytes,
        }
    }

    pub(super) fn describe(&self) -> String {
        format!(
            "the whole model, for up to {} rows (resident); for more:",
            Resident::MAX_ROWS
        )
    }
}

/// The state of one lane's resident kernel, which exits when idle and is launched again on demand.
#[derive(Default)]
pub(super) struct ResidentKernel {
    /// The network that has been launched and not stopped.
    network: Option<Network>,
    /// The last batch's input and output, in the staging memory.
    ports: [Range<usize>; 2],
    /// Counts launches. A kernel exits when it reads a request with another id than its own.
    launch_id: u16,
    sequence: u32,
    rows: u16,
}

/// What a launch needs of a lane.
#[derive(Clone, Copy)]
pub(super) struct LaneRefs<'a> {
    pub slice: &'a Slice,
    pub memory: &'a BatchMemory,
    pub stream: &'a Stream,
}

/// Whether these bytes fit in tagged words.
fn is_few(port: &Range<usize>) -> bool {
    port.len() <= TAGGED_WORDS * size_of::<f32>()
}

impl ResidentKernel {
    /// Asks for `rows` rows, whose input and output are these `ports` of the staging memory.
    ///
    /// # Safety
    /// The network's plan outlives the batch, and the batch memory outlives the stream.
    pub(super) unsafe fn submit(
        &mut self,
        lane: LaneRefs,
        network: &Network,
        ports: [Range<usize>; 2],
        rows: u16,
    ) -> Result<()> {
        (self.rows, self.ports) = (rows, ports);
        self.advance(lane.memory);
        if rows == 1 && is_few(&self.ports[0]) {
            // SAFETY: the engine has written it, and no kernel writes there.
            let (numbers, _) = unsafe { &*lane.memory.host(self.ports[0].clone()) }.as_chunks();
            for (word, &number) in lane.memory.mailbox().tagged_input.0.iter().zip(numbers) {
                let tagged = u64::from(self.sequence) << 32 | u64::from(u32::from_ne_bytes(number));
                word.store(tagged, Ordering::Relaxed);
            }
        }

        let is_loaded = self.network.as_ref().is_some_and(|it| it.id == network.id);
        if is_loaded && !self.has_exited(lane.memory) {
            self.post(lane.memory);
            return Ok(());
        }

        self.network = Some(network.clone());
        // SAFETY: the caller's promise.
        unsafe { self.launch(lane) }
    }

    /// Whether the batch is done. It launches the kernel again if it exited without seeing the batch.
    ///
    /// # Safety
    /// A batch has been submitted, under promises that still hold.
    pub(super) unsafe fn poll(&mut self, lane: LaneRefs) -> Result<bool> {
        // In this order, a kernel that serves and then exits is seen to have served.
        let has_exited = self.has_exited(lane.memory);
        let is_done = self.collect(lane.memory);
        if has_exited && !is_done {
            // SAFETY: the caller's promise.
            unsafe { self.launch(lane) }?;
        }
        Ok(is_done)
    }

    /// Takes the next sequence number. When they start again, no old word may pass for a new one.
    fn advance(&mut self, memory: &BatchMemory) {
        self.sequence = self.sequence.checked_add(1).unwrap_or_else(|| {
            let mailbox = memory.mailbox();
            let words = mailbox
                .tagged_input
                .0
                .iter()
                .chain(&mailbox.tagged_output.0);
            words.for_each(|word| word.store(0, Ordering::Relaxed));
            mailbox.served.0.store(0, Ordering::Relaxed);
            1
        });
    }

    /// Whether the batch's output is in the staging memory now.
    fn collect(&self, memory: &BatchMemory) -> bool {
        if !is_few(&self.ports[1]) {
            return memory.mailbox().served.0.load(Ordering::Acquire) == self.sequence;
        }

        // SAFETY: no kernel writes an output this short there, and the engine waits for it.
        let (numbers, _) = unsafe { &mut *memory.host(self.ports[1].clone()) }.as_chunks_mut::<4>();
        let mut words = memory.mailbox().tagged_output.0.iter().zip(numbers);
        words.all(|(word, number)| {
            let word = word.load(Ordering::Acquire);
            number.copy_from_slice(&word.to_le_bytes()[..4]);
            word >> 32 == self.sequence.into()
        })
    }

    /// Asks the kernel to exit, so that what follows it in the stream can start.
    pub(super) fn stop(&mut self, memory: &BatchMemory) {
        if self.network.take().is_some() {
            self.launch_id = self.launch_id.wrapping_add(1);
            self.post(memory);
        }
    }

    fn has_exited(&self, memory: &BatchMemory) -> bool {
        memory.mailbox().exited.0.load(Ordering::Acquire) == u32::from(self.launch_id)
    }

    fn post(&self, memory: &BatchMemory) {
        let request =
            u64::from(self.rows) << 48 | u64::from(self.launch_id) << 32 | u64::from(self.sequence);
        memory.mailbox().request.0.store(request, Ordering::Release);
    }

    /// Launches the kernel under a new id, which makes any earlier launch exit.
    unsafe fn launch(&mut self, lane: LaneRefs) -> Result<()> {
        self.launch_id = self.launch_id.wrapping_add(1);
        self.post(lane.memory);

        let network = self.network.as_ref().expect("a batch has been submitted");
        let (mailbox, staging) = (lane.memory.mailbox(), lane.memory.staging.range.start);
        let parameter = Parameter {
            addresses: [
                mailbox.request.0.as_ptr() as usize,
                mailbox.served.0.as_ptr() as usize,
                mailbox.exited.0.as_ptr() as usize,
                staging + self.ports[0].start,
                staging + self.ports[1].start,
                mailbox.tagged_input.0.as_ptr() as usize,
                mailbox.tagged_output.0.as_ptr() as usize,
                network.parameters,
            ],
            launch_id: self.launch_id.into(),
            last_served: self.sequence.wrapping_sub(1),
            layers: network.layers,
        };
        let grid = Grid {
            blocks: [1, 1],
            threads: narrow(Resident::THREADS),
            shared_bytes: network.shared_bytes,
            cluster: 1,
        };
        // SAFETY: the kernel reads the parameters before it serves this batch, and never after.
        unsafe {
            lane.stream.launch(
                lane.slice.function(Kernel::Resident),
                grid,
                false,
                parameter.as_bytes(),
            )
        }
    }
}
