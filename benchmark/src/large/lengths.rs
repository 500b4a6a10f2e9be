//! What varying lengths cost Microtome, each against the same work without them.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use microtome::{Config, Device, DeviceOptions, Model, ModelSource, Op, OpPool, QueuePair};

use super::sides::{self, Sides};
use super::workload::MINILM;
use crate::table::Table;
use crate::timing::median;

/// More lengths than a session keeps, so that each is new again in the next round.
const SHORT_LENGTHS: Range<usize> = 4..44;

/// The tokens of the op that a short one has to pass.
const LONG_TOKENS: usize = 512;

pub fn costs(sides: &Sides) -> Result<Table> {
    let mut table = Table::new(&["MiniLM, 4 to 43 tokens", "ms", "against", "ms", "ratio"]);
    for (case, other, [own, others]) in [
        ("a new length", "one that was met", new_length(sides)?),
        ("40 waiting texts", "one after another", together(sides)?),
        ("beside 512 tokens", "alone", beside_a_long_op(sides)?),
    ] {
        table.push([
            case.into(),
            format!("{:.2}", own * 1e3),
            other.into(),
            format!("{:.2}", others * 1e3),
            format!("{:.2}", own / others),
        ]);
    }
    Ok(table)
}

/// The mean seconds of both sides of a round, in the median round.
fn rounds(sides: &Sides, mut round: impl FnMut() -> Result<[f64; 2]>) -> Result<[f64; 2]> {
    let (mut all, start) = (vec![round()?], Instant::now());
    while start.elapsed() < sides.duration {
        all.push(round()?);
    }
    Ok([0, 1].map(|side| median(all.iter().map(|round| round[side]).collect())))
}

fn seconds(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    work().map(|()| start.elapsed().as_secs_f64())
}

fn new_length(sides: &Sides) -> Result<[f64; 2]> {
    let options = DeviceOptions::embedded().cores(sides.cores.to_vec());
    let mut run = sides::microtome(&MINILM.path(sides.models), &options.for_sessions())?;
    let mut random = fastrand::Rng::with_seed(1);
    let samples = SHORT_LENGTHS.map(|tokens| MINILM.sample(&mut random, tokens));
    let mut samples = samples.collect::<Result<Vec<_>>>()?;
    random.shuffle(&mut samples);

    rounds(sides, || {
        let mut means = [0.0; 2];
        for sample in &samples {
            let mut answer = vec![0.0; sample.output_shape.iter().product()];
            for mean in &mut means {
                *mean += seconds(|| run(sample, &mut answer))? / samples.len() as f64;
            }
        }
        Ok(means)
    })
}

/// A device whose `N` queue pairs are served by `threads`, and MiniLM on it.
fn serve<const N: usize>(sides: &Sides, threads: usize) -> Result<(Model, [QueuePair; N])> {
    let options = DeviceOptions::embedded().cores(sides.cores.to_vec());
    let device = Device::open(&options.threads(threads))?;
    device.configure(Config::default().queue_pairs(N))?;
    let queues = (0..N).map(|id| device.setup_queue_pair(id, 64));
    let queues = queues.collect::<Result<Vec<_>, _>>()?;
    device.start()?;
    let model = device.load(&ModelSource::from_file(MINILM.path(sides.models))?)?;
    model.start()?;
    Ok((model, queues.try_into().ok().context("too few queues")?))
}

fn op(model: &Model, tokens: usize) -> Result<Op> {
    let sample = MINILM.sample(&mut fastrand::Rng::with_seed(1), tokens)?;
    let pool = OpPool::new(&model.prepare(&[[1, tokens]; 3])?, 1, 1, || ())?;
    let mut op = pool.take().context("the pool is empty")?;
    for (index, input) in sample.inputs.iter().enumerate() {
        op.input_bytes_mut(index)?.copy_from_slice(input.as_bytes());
    }
    Ok(op)
}

fn receive(queue: &mut QueuePair, ops: &mut Vec<Op>, count: usize) -> Result<()> {
    while ops.len() < count {
        queue.wait(None)?;
        queue.dequeue_burst(ops, count)?;
    }
    Ok(ops.iter().try_for_each(Op::result)?)
}

fn exchange(queue: &mut QueuePair, ops: &mut Vec<Op>) -> Result<()> {
    let count = queue.enqueue_burst(ops)?;
    receive(queue, ops, count)
}

fn together(sides: &Sides) -> Result<[f64; 2]> {
    let (model, [mut queue]) = serve(sides, sides.cores.len())?;
    let ops = || SHORT_LENGTHS.map(|tokens| op(&model, tokens));
    let mut burst = ops().collect::<Result<Vec<_>>>()?;
    let mut singles = (ops().map(|op| Ok(vec![op?]))).collect::<Result<Vec<_>>>()?;

    let times = rounds(sides, || {
        let all = seconds(|| exchange(&mut queue, &mut burst))?;
        let each = seconds(|| (singles.iter_mut()).try_for_each(|it| exchange(&mut queue, it)))?;
        Ok([all, each])
    })?;
    for (joined, alone) in burst.iter().zip(singles.iter().flatten()) {
        let is_same = joined.output_bytes(0)? == alone.output_bytes(0)?;
        ensure!(is_same, "a text's answer depends on its neighbours");
    }
    Ok(times)
}

fn beside_a_long_op(sides: &Sides) -> Result<[f64; 2]> {
    let (model, [mut busy, mut other]) = serve(sides, 1)?;
    let (mut long, mut short) = (vec![op(&model, LONG_TOKENS)?], vec![op(&model, 16)?]);
    rounds(sides, || {
        let alone = seconds(|| exchange(&mut other, &mut short))?;
        busy.enqueue_burst(&mut long)?;
        // The long op has begun by then.
        busy.wait(Some(Duration::from_millis(10)))?;
        let beside = seconds(|| exchange(&mut other, &mut short))?;
        receive(&mut busy, &mut long, 1)?;
        Ok([beside, alone])
    })
}
