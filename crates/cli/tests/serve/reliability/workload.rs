//! A well-behaved tenant, which checks every answer and accounts for every op.
//!
//! A wrong answer, a lost op or one that comes twice is a panic. The device's errors are returned.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fastrand::Rng;
use microtome::{
    Command, CommandList, Config, Device, DeviceOptions, ErrorKind, Executable, Memory, Model,
    ModelSource, OpError, OpPool, Plan, QueuePair, Result, Session, Tensor,
};
use microtome_conformance::models::{affine, affine_input, affine_output, slow};
use microtome_conformance::rig::{check_affine, fill_affine};
use serde::{Deserialize, Serialize};

use crate::support::WATCHDOG;

const DEPTH: usize = 32;
const ROWS: usize = 8;

/// What a tenant does in each round.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Habit {
    /// A burst of ops on a queue pair.
    Bursts,
    /// Replays of a graph with a copy, a launch and a host call.
    Graphs,
    /// It loads a model, runs a burst of it, and unloads it.
    Loads,
    /// Any of the above.
    Mixed,
    /// It attaches, loads a model, does any of the above, and detaches.
    Visits,
    /// It runs a model that can use more than its VF's share.
    Borrows,
}

/// Ops and replays that the device accepted.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct Tally {
    pub answered: u64,
    /// Those that ended with the loss of the device instead.
    pub lost: u64,
}

pub struct Workload {
    pub tally: Tally,
    options: DeviceOptions,
    habit: Habit,
    random: Rng,
    attached: Option<Attached>,
    session: Option<Session>,
}

struct Attached {
    device: Device,
    queue: QueuePair<usize>,
    served: Served,
    pipeline: Pipeline,
}

struct Served {
    _model: Model,
    plan: Plan,
    pool: OpPool<usize>,
    gain: f32,
}

struct Pipeline {
    list: CommandList,
    graph: Executable,
    input: Memory,
    output: Memory,
    calls: Arc<AtomicU64>,
}

impl Workload {
    pub fn new(options: DeviceOptions, habit: Habit, seed: u64) -> Self {
        Self {
            tally: Tally::default(),
            options,
            habit,
            random: Rng::with_seed(seed),
            attached: None,
            session: None,
        }
    }

    fn run_large_model(&mut self) -> Result<()> {
        let source = || ModelSource::from_bytes(slow());
        let session = match &mut self.session {
            Some(session) => session,
            absent => absent.insert(Session::new(Device::open(&self.options)?, &source())?),
        };
        let rows = [(); 3].map(|()| f32::from(self.random.u8(..)));
        let outputs = session.run(&[Tensor::new(&[3, 1, 1], &rows)?]);
        let outputs = outputs.inspect_err(|_| self.tally.lost += 1)?;
        assert_eq!(outputs[0].as_slice::<f32>()?, rows.map(|x| x + 1.0));
        self.tally.answered += 1;
        Ok(())
    }

    pub fn round(&mut self) -> Result<()> {
        if self.habit == Habit::Borrows {
            return self.run_large_model();
        }
        let (random, tally) = (&mut self.random, &mut self.tally);
        let Attached {
            device,
            queue,
            served,
            pipeline,
        } = match &mut self.attached {
            Some(attached) => attached,
            absent => absent.insert(Attached::open(&self.options)?),
        };

        let habit = match self.habit {
            Habit::Mixed | Habit::Visits => {
                [Habit::Bursts, Habit::Graphs, Habit::Loads][random.usize(..3)]
            }
            habit => habit,
        };
        match habit {
            Habit::Graphs => pipeline.replay(random, tally)?,
            Habit::Loads => {
                Served::load(device, random.u8(2..9).into())?.burst(queue, random, tally)?
            }
            _ => served.burst(queue, random, tally)?,
        }

        if self.habit == Habit::Visits {
            self.attached = None;
        }
        Ok(())
    }
}

impl Attached {
    fn open(options: &DeviceOptions) -> Result<Self> {
        let device = Device::open(options)?;
        device.configure(Config::default())?;
        let queue = device.setup_queue_pair(0, DEPTH)?;
        device.start()?;
        let served = Served::load(&device, 1.0)?;
        Ok(Self {
            pipeline: Pipeline::capture(&device, &served.plan)?,
            device,
            queue,
            served,
        })
    }
}

impl Served {
    fn load(device: &Device, gain: f32) -> Result<Self> {
        let model = device.load(&ModelSource::from_bytes(affine(gain)))?;
        model.start()?;
        let plan = model.prepare_one_row()?;
        Ok(Self {
            pool: OpPool::new(&plan, DEPTH, ROWS, || 0)?,
            _model: model,
            plan,
            gain,
        })
    }

    fn burst(
        &self,
        queue: &mut QueuePair<usize>,
        random: &mut Rng,
        tally: &mut Tally,
    ) -> Result<()> {
        let (first, count) = (random.usize(..60_000), random.usize(1..=DEPTH));
        let numbered = |number| {
            let mut op = self.pool.take().expect("an op never came back");
            fill_affine(&mut op, number);
            op
        };
        let mut ops = (first..first + count).map(numbered).collect();
        assert_eq!(queue.enqueue_burst(&mut ops)?, count);

        // A tenant that only polls must hear of a loss too.
        let sleeps = random.bool();
        while ops.len() < count {
            match sleeps {
                true => assert!(queue.wait(Some(WATCHDOG)).unwrap(), "an op never came back"),
                false => std::thread::yield_now(),
            }
            queue.dequeue_burst(&mut ops, usize::MAX).unwrap();
        }
        queue.dequeue_burst(&mut ops, usize::MAX).unwrap();
        assert!(
            ops.iter()
                .map(|op| *op.user_data())
                .eq(first..first + count)
        );

        let mut result = Ok(());
        for op in ops {
            if op.result() == Err(OpError::DeviceLost) {
                tally.lost += 1;
                result = Err(OpError::DeviceLost.into());
            } else {
                check_affine(&op, self.gain);
                tally.answered += 1;
            }
        }
        result
    }
}

impl Pipeline {
    fn capture(device: &Device, plan: &Plan) -> Result<Self> {
        let input = device.allocate_host(ROWS * 4 * size_of::<f32>())?;
        let staged = device.allocate_device(input.len())?;
        let output = device.allocate_host(ROWS * 3 * size_of::<f32>())?;
        let calls = Arc::new(AtomicU64::new(0));
        let counted = calls.clone();
        let commands = [
            Command::copy(&input, &staged)?,
            Command::launch(plan, ROWS, &[staged], std::slice::from_ref(&output))?,
            Command::call(move || _ = counted.fetch_add(1, Relaxed)),
        ];

        let list = device.create_list()?;
        list.begin_capture(&device.create_graph()?)?;
        list.append_all(&commands, &[], None)?;
        Ok(Self {
            graph: list.end_capture()?.instantiate()?,
            list,
            input,
            output,
            calls,
        })
    }

    fn replay(&self, random: &mut Rng, tally: &mut Tally) -> Result<()> {
        let (first, count) = (random.usize(..60_000), random.u64(1..=4));
        self.input.write(&affine_input(first, ROWS))?;
        for _ in 0..count {
            self.list.append(&Command::replay(&self.graph), &[], None)?;
        }

        let ended = self.list.synchronize(Some(WATCHDOG));
        let calls = self.calls.swap(0, Relaxed);
        if let Err(error) = ended {
            assert!(
                error.kind() == ErrorKind::DeviceLost && calls <= count,
                "{error}"
            );
            tally.lost += count;
            return Err(error);
        }
        assert!(ended?, "a replay never ended");
        assert_eq!(calls, count);
        assert_eq!(self.output.read::<f32>()?, affine_output(1.0, first, ROWS));
        tally.answered += count;
        Ok(())
    }
}
