//! The time of one run.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::sides::Sides;
use super::workload::{MINILM, Sample, TOKENS, Workload};
use crate::table::Table;

/// The runs of one side in a row. The first of a turn meets cold caches, for every side alike.
const TURN: usize = 5;

/// A side's idle threads spin for a while, and must not take the next side's cores.
const REST: Duration = Duration::from_millis(60);

/// Lengths are drawn from 1 to this.
const MAX_TOKENS: usize = 256;

/// Among fewer, the 99th percentile would be the one run that something else disturbed.
const MIN_LENGTHS: usize = 300;

/// The seconds of every run, for each side.
type Times = Vec<Vec<f64>>;

fn table(first: &str) -> Table {
    Table::new(&[
        first,
        "cores",
        "Microtome, ms",
        "ORT, ms",
        "ratio",
        "OpenVINO, ms",
        "its ratio",
    ])
}

fn push(table: &mut Table, title: &str, sides: &Sides, seconds: &[f64]) {
    let milliseconds = |seconds: f64| format!("{:.1}", seconds * 1e3);
    let ratio = |own: f64| format!("{:.2}", own / seconds[1]);
    let openvino = seconds.get(2).copied();

    table.push([
        title.into(),
        sides.cores.len().to_string(),
        milliseconds(seconds[0]),
        milliseconds(seconds[1]),
        ratio(seconds[0]),
        openvino.map(milliseconds).unwrap_or_default(),
        openvino.map(ratio).unwrap_or_default(),
    ]);
}

fn quantile(times: &Times, percent: usize) -> Vec<f64> {
    let of_side = |seconds: &Vec<f64>| {
        let mut sorted = seconds.clone();
        sorted.sort_by(f64::total_cmp);
        sorted[(sorted.len() * percent).div_ceil(100) - 1]
    };
    times.iter().map(of_side).collect()
}

pub fn fixed_shapes(sides: &Sides, models: &[&Workload]) -> Result<Table> {
    let mut table = table("batch 1");
    for model in models {
        let mut random = fastrand::Rng::with_seed(1);
        let fixed = model.sample(&mut random, TOKENS)?;
        let next = || model.sample(&mut random, TOKENS);

        let times = race(sides, model, Some(&fixed), TURN, next).context(model.title)?;
        push(&mut table, model.title, sides, &quantile(&times, 50));
    }
    Ok(table)
}

/// Every run counts, so each side pays for the shapes that it has not seen before.
pub fn random_lengths(sides: &Sides) -> Result<Table> {
    let mut random = fastrand::Rng::with_seed(1);
    let next = || {
        let tokens = random.usize(1..=MAX_TOKENS);
        MINILM.sample(&mut random, tokens)
    };
    let min_runs = if sides.duration.is_zero() {
        TURN
    } else {
        MIN_LENGTHS
    };
    let times = race(sides, &MINILM, None, min_runs, next).context("random lengths")?;

    let mean = |seconds: &Vec<f64>| seconds.iter().sum::<f64>() / seconds.len() as f64;
    let means: Vec<f64> = times.iter().map(mean).collect();
    let mut table = table(&format!("MiniLM, {} random lengths", times[0].len()));
    push(&mut table, "mean", sides, &means);
    push(&mut table, "p99", sides, &quantile(&times, 99));
    Ok(table)
}

/// Lets the sides take turns on the same samples, and checks every answer against ONNX Runtime's.
fn race(
    sides: &Sides,
    model: &Workload,
    fixed: Option<&Sample>,
    min_runs: usize,
    mut next: impl FnMut() -> Result<Sample>,
) -> Result<Times> {
    let buffer = |sample: &Sample| vec![f32::NAN; sample.output_shape.iter().product()];
    let mut runtimes = sides.open(model, fixed)?;

    // The first run is a part of loading: it packs the weights.
    let first = next()?;
    for run in &mut runtimes {
        run(&first, &mut buffer(&first))?;
    }

    let mut times = vec![Vec::new(); runtimes.len()];
    let rest = REST * u32::from(sides.cores.len() > 1);
    let start = Instant::now();
    while times[0].len() < min_runs || start.elapsed() < sides.duration {
        let samples = (0..TURN).map(|_| next()).collect::<Result<Vec<_>>>()?;
        let buffers: Vec<_> = samples.iter().map(buffer).collect();
        let mut answers = vec![buffers; runtimes.len()];

        for ((run, times), answers) in runtimes.iter_mut().zip(&mut times).zip(&mut answers) {
            thread::sleep(rest);
            for (sample, answer) in samples.iter().zip(answers) {
                let began = Instant::now();
                run(sample, answer)?;
                times.push(began.elapsed().as_secs_f64());
            }
        }
        for (name, own) in ["Microtome", "ONNX Runtime", "OpenVINO"]
            .iter()
            .zip(&answers)
        {
            for (actual, expected) in own.iter().zip(&answers[1]) {
                let differs = || format!("{name}'s answer is not ONNX Runtime's");
                model.check(actual, expected).with_context(differs)?;
            }
        }
    }
    Ok(times)
}
