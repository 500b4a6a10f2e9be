//! The statistics in Prometheus's text format.

use std::fmt::{self, Display, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::repository::{DeviceStatus, Repository, Version};
use crate::statistics::{BUCKETS, Histogram, Outcome, Statistics};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

pub async fn render(repository: &Repository) -> String {
    repository.count_batches().await;
    let versions = repository.models().into_values().flat_map(|it| it.versions);
    let label = |version: Arc<Version>| {
        let (name, number) = (escape(&version.name), version.files.version);
        (format!(r#"model="{name}",version="{number}""#), version)
    };

    let (mut page, devices) = (Page::default(), repository.devices());
    let written = page.models(&Vec::from_iter(versions.map(label)), &devices);
    written
        .and_then(|()| page.devices(&devices))
        .expect("a string takes any text");
    page.text
}

fn escape(label: &str) -> String {
    (label.replace('\\', r"\\").replace('"', r#"\""#)).replace('\n', r"\n")
}

#[derive(Default)]
struct Page {
    text: String,
    /// The name of the family that is being written.
    family: String,
}

impl Page {
    fn models(
        &mut self,
        versions: &[(String, Arc<Version>)],
        devices: &[DeviceStatus],
    ) -> fmt::Result {
        self.family("requests_total", "counter", "Requests, by how they ended.")?;
        for (labels, version) in versions {
            for (outcome, name) in Outcome::ALL {
                let count = version.statistics.requests[outcome as usize].get();
                self.sample("", format_args!(r#"{labels},outcome="{name}""#), count)?;
            }
        }

        self.family(
            "requests_in_progress",
            "gauge",
            "Requests that wait or run.",
        )?;
        for (labels, version) in versions {
            self.sample("", labels, version.in_progress.load(Relaxed))?;
        }

        self.family(
            "model_loaded",
            "gauge",
            "1 for each model that is on a device.",
        )?;
        for (labels, version) in versions {
            if let Some(model) = version.loaded() {
                let device = escape(&devices[model.device].name);
                self.sample("", format_args!(r#"{labels},device="{device}""#), 1)?;
            }
        }

        type Part<T> = (&'static str, &'static str, fn(&Statistics) -> &T);
        let counters: [Part<_>; 4] = [
            ("inferences_total", "Samples and texts answered.", |it| {
                &it.inferences
            }),
            ("batches_total", "Batches that the device ran.", |it| {
                &it.batches
            }),
            ("loads_total", "Loads of the model.", |it| &it.loads),
            (
                "evictions_total",
                "Unloads that made room for another model.",
                |it| &it.evictions,
            ),
        ];
        for (name, help, counter) in counters {
            self.family(name, "counter", help)?;
            for (labels, version) in versions {
                self.sample("", labels, counter(&version.statistics).get())?;
            }
        }

        let histograms: [Part<_>; 3] = [
            (
                "request_seconds",
                "Time of a request that succeeded.",
                |it| &it.succeeded,
            ),
            (
                "wait_seconds",
                "Time that a call waited for the device.",
                |it| &it.waited,
            ),
            (
                "device_seconds",
                "Time that a call was on the device.",
                |it| &it.ran,
            ),
        ];
        for (name, help, histogram) in histograms {
            self.family(name, "histogram", help)?;
            for (labels, version) in versions {
                self.histogram(labels, histogram(&version.statistics))?;
            }
        }
        Ok(())
    }

    fn devices(&mut self, devices: &[DeviceStatus]) -> fmt::Result {
        type Gauge = (&'static str, &'static str, fn((u64, u64)) -> u64);
        let gauges: [Gauge; 3] = [
            ("device_up", "1 while the device answers.", |_| 1),
            (
                "device_memory_bytes",
                "The device's quota.",
                |(quota, _)| quota,
            ),
            (
                "device_memory_used_bytes",
                "The part of the quota in use.",
                |(_, used)| used,
            ),
        ];
        for (name, help, value) in gauges {
            self.family(name, "gauge", help)?;
            for device in devices {
                let labels = format!(r#"device="{}""#, escape(&device.name));
                self.sample("", labels, device.memory_bytes.map_or(0, value))?;
            }
        }
        Ok(())
    }

    fn histogram(&mut self, labels: &str, histogram: &Histogram) -> fmt::Result {
        let bounds = BUCKETS
            .iter()
            .map(f64::to_string)
            .chain(["+Inf".to_owned()]);
        let mut total = 0;
        for (bound, count) in bounds.zip(&histogram.counts) {
            total += count.get();
            self.sample("_bucket", format_args!(r#"{labels},le="{bound}""#), total)?;
        }
        self.sample("_sum", labels, histogram.nanoseconds.get() as f64 / 1e9)?;
        self.sample("_count", labels, total)
    }

    fn family(&mut self, name: &str, kind: &str, help: &str) -> fmt::Result {
        self.family = format!("microtome_gateway_{name}");
        let Self { text, family } = self;
        writeln!(text, "# HELP {family} {help}\n# TYPE {family} {kind}")
    }

    fn sample(&mut self, suffix: &str, labels: impl Display, value: impl Display) -> fmt::Result {
        writeln!(self.text, "{}{suffix}{{{labels}}} {value}", self.family)
    }
}
