//! A tenant that `interop/gpu/check.py` drives, a line at a time. It answers each in JSON.
//!
//! Unlike `microtome bench` it keeps its models between measurements, and fills an op only once, so
//! that it starts and ends in pinned memory as its PyTorch peer does.
//!
//! usage: tenant CASES VF|whole-card[:PRECISION:GIBIBYTES]

#[path = "../../tests/card/case.rs"]
mod case;
mod chain;
mod load;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use microtome::{Device, DeviceOptions, Model, ModelSource, Plan, Precision, QueuePair};
use microtome_conformance::rig;
use microtome_cuda::Card;

use case::Case;
use load::Load;

struct Tenant {
    cases: PathBuf,
    device: Device,
    queue: QueuePair<usize>,
    models: HashMap<String, (Case, Model, Plan)>,
    lines: Receiver<String>,
    /// For work that goes round the VF.
    card: Option<Arc<Card>>,
}

impl Tenant {
    fn prepare(&self, case: &Case) -> (Model, Plan) {
        let model = self
            .device
            .load(&ModelSource::from_bytes(&case.file[..]))
            .unwrap();
        model.start().unwrap();
        let plan = model.prepare(&case.shapes).unwrap();
        (model, plan)
    }

    fn answer(&mut self, line: &str) -> String {
        let start = Instant::now();
        let is_stopped =
            |lines: &Receiver<String>| lines.try_recv() != Err(mpsc::TryRecvError::Empty);

        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["load", name] => {
                let case = Case::read(&self.cases.join(name));
                let (model, plan) = self.prepare(&case);
                self.models.insert(name.to_owned(), (case, model, plan));
                format!(r#"{{"seconds": {}}}"#, start.elapsed().as_secs_f64())
            }
            // Until the next line.
            ["churn", name] => {
                let (case, mut loads) = (Case::read(&self.cases.join(name)), 0);
                while !is_stopped(&self.lines) {
                    let (mut model, plan) = self.prepare(&case);
                    rig::run(&mut self.queue, rig::ops(&plan, 1, 1));
                    model.stop().unwrap();
                    model.unload().unwrap();
                    loads += 1;
                }
                format!(r#"{{"loads": {loads}}}"#)
            }
            // With no time, until the next line. With no pause, as fast as it can.
            ["run", name, rows, in_flight, seconds, interval] => {
                let [time, interval] =
                    [seconds, interval].map(|it| Duration::from_secs_f64(it.parse().unwrap()));
                let (case, _, plan) = &self.models[name];
                let load = Load {
                    rows: rows.parse().unwrap(),
                    in_flight: in_flight.parse().unwrap(),
                    interval,
                };
                load.run(&mut self.queue, case, plan, |elapsed| {
                    match time.is_zero() {
                        true => is_stopped(&self.lines),
                        false => elapsed >= time,
                    }
                })
            }
            ["chain", name, length] => {
                let ((case, _, plan), length) = (&self.models[name], length.parse().unwrap());
                let card = self.card.get_or_insert_with(|| Card::open(0).unwrap());
                chain::race([
                    chain::replayed(&self.device, case, plan, length),
                    chain::launched(card, case, length),
                ])
            }
            _ => panic!("cannot make sense of {line:?}"),
        }
    }
}

fn whole_card(precision: &str, gibibytes: &str) -> DeviceOptions {
    let precision = match precision {
        "f32" => Precision::F32,
        "tf32" => Precision::Tf32,
        _ => Precision::F16,
    };
    let bytes = gibibytes.parse::<u64>().unwrap() << 30;
    DeviceOptions::cuda(0).precision(precision).memory(bytes)
}

fn main() {
    let arguments: Vec<_> = std::env::args().collect();
    let [_, cases, place] = &arguments[..] else {
        return eprintln!("this is a part of tools/gpu-check");
    };
    let options = match place.split(':').collect::<Vec<_>>()[..] {
        ["whole-card"] => whole_card("f16", "2"),
        ["whole-card", precision, gibibytes] => whole_card(precision, gibibytes),
        _ => DeviceOptions::vf(place),
    };

    let (sender, lines) = mpsc::channel();
    std::thread::spawn(move || {
        std::io::stdin()
            .lines()
            .try_for_each(|line| sender.send(line.ok()?).ok())
    });
    let (device, [queue]) = rig::start(&options, 64);
    let mut tenant = Tenant {
        cases: cases.into(),
        device,
        queue,
        models: HashMap::new(),
        lines,
        card: None,
    };
    while let Ok(line) = tenant.lines.recv() {
        println!("{}", tenant.answer(&line));
    }
}
