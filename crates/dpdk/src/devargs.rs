//! The settings that follow `--vdev ml_microtome,`.

use std::collections::BTreeSet;
use std::num::NonZero;
use std::str::FromStr;

use microtome::{ErrorKind, Model, OpenAxis, Plan, Precision, Shapes};
use microtome_os::Hardware;

use crate::failure::{Failure, Result};
use crate::sys::Layout;

const KEYS: &str = "vf, device, inline, cores, never_sleep, memory_mb, precision, layout, \
                    max_batches, quantized_io, zero_copy, dim.NAME, shape.INPUT and \
                    capacity.OUTPUT";

/// The keys that ask for the embedded device.
const EMBEDDED_KEYS: [&str; 6] = [
    "device",
    "inline",
    "cores",
    "never_sleep",
    "memory_mb",
    "precision",
];

#[derive(Debug, PartialEq)]
pub struct Devargs {
    pub target: Target,
    pub zero_copy: bool,
    pub models: ModelSettings,
}

#[derive(Debug, PartialEq)]
pub enum Target {
    /// The VF that `MICROTOME_VF` names, or else the embedded device.
    Default,
    Vf(String),
    Embedded(Embedded),
}

#[derive(Debug, Default, PartialEq)]
pub struct Embedded {
    pub hardware: Hardware,
    pub inline: Option<bool>,
    pub cores: Option<Vec<usize>>,
    pub never_sleep: bool,
    pub memory_bytes: Option<u64>,
    pub precision: Precision,
}

/// What every model of the device is loaded with, since `rte_ml_model_load` takes only bytes.
#[derive(Debug, Default, PartialEq)]
pub struct ModelSettings {
    pub layout: Layout,
    pub max_batches: Option<u16>,
    /// Keeps a quantized model's floating-point inputs and outputs.
    pub float_io: bool,
    shapes: Shapes,
}

impl Devargs {
    pub fn parse(text: &str) -> Result<Self> {
        let (mut vf, mut zero_copy) = (None, false);
        let (mut embedded, mut models) = (Embedded::default(), ModelSettings::default());
        let mut keys = BTreeSet::new();

        for item in items(text) {
            // A key alone switches something on.
            let (key, value) = match item.split_once('=') {
                Some((key, value)) => (key.trim(), Value(item, Some(value.trim()))),
                None => (item, Value(item, None)),
            };
            if !keys.insert(key) {
                return Err(Failure::invalid(format!("devarg {key:?} is given twice")));
            }

            match key {
                "vf" => vf = Some(value.read("a VF's number, name, socket or PCI address", name)?),
                "device" => embedded.hardware = value.read("cpu or cuda:N", parsed)?,
                "inline" => embedded.inline = Some(value.switch()?),
                "cores" => {
                    embedded.cores = Some(value.read("a list such as 3, 2-5 or [2,6-7]", cores)?)
                }
                "never_sleep" => embedded.never_sleep = value.switch()?,
                "memory_mb" => {
                    embedded.memory_bytes =
                        Some(value.read("a number of MiB above zero", mebibytes)?)
                }
                "precision" => embedded.precision = value.read("f32, tf32, f16 or bf16", parsed)?,
                "zero_copy" => zero_copy = value.switch()?,
                _ if keys.contains("cores") && cores(item).is_some() => {
                    return Err(Failure::invalid(format!(
                        "there is no devarg {key:?}: a list with commas needs brackets, \
                         as in cores=[2,6-7]"
                    )));
                }
                _ => models.set(key, value)?,
            }
        }

        let target = match (vf, EMBEDDED_KEYS.iter().find(|key| keys.contains(*key))) {
            (None, None) => Target::Default,
            (None, Some(_)) => Target::Embedded(embedded),
            (Some(vf), None) => Target::Vf(vf),
            (Some(_), Some(key)) => {
                return Err(Failure::invalid(format!(
                    "devarg {key:?} is for the embedded device, and \"vf\" asks for a VF"
                )));
            }
        };
        Ok(Self {
            target,
            zero_copy,
            models,
        })
    }
}

impl ModelSettings {
    fn set(&mut self, key: &str, value: Value<'_>) -> Result<()> {
        match (key, key.split_once('.')) {
            ("layout", _) => self.layout = value.read("packed or split", layout)?,
            ("quantized_io", _) => self.float_io = !value.switch()?,
            ("max_batches", _) => {
                let batches = |text: &str| text.parse().ok().map(NonZero::get);
                self.max_batches = Some(value.read("a number from 1 to 65535", batches)?);
            }
            (_, Some(("dim", axis))) if !axis.is_empty() => {
                let length = value.read("a length above zero", length)?;
                self.shapes.set_length(axis, length);
            }
            (_, Some(("shape", input))) if !input.is_empty() => {
                let shape = |text: &str| text.split(['x', 'X']).map(length).collect();
                let shape = value.read("lengths above zero, as in 1x128", shape)?;
                self.shapes.set_shape(input, shape);
            }
            (_, Some(("capacity", output))) if !output.is_empty() => {
                let elements = value.read("a number of elements above zero", length)?;
                self.shapes.set_capacity(output, elements);
            }
            _ => {
                return Err(Failure::invalid(format!(
                    "there is no devarg {key:?}; there are {KEYS}"
                )));
            }
        }
        Ok(())
    }

    /// The plan of one batch. A refusal names the devarg that is missing.
    pub fn prepare(&self, model: &Model) -> Result<Plan> {
        let shapes = self.shapes.of_inputs(model.info()).map_err(still_open)?;
        let plan = model.prepare_with_capacities(&shapes, &self.shapes.capacities(model.info()));
        plan.map_err(|error| match error.kind() {
            ErrorKind::NoCapacity => {
                Failure::invalid(format!("{error}, with the devarg capacity.OUTPUT=ELEMENTS"))
            }
            _ => error.into(),
        })
    }
}

fn still_open(open: OpenAxis) -> Failure {
    let devarg = match &open.name[..] {
        "" => format!("shape.{}=AxB...", open.input),
        name => format!("dim.{name}=N"),
    };
    Failure::invalid(format!(
        "{open}: fix it with `microtome pack --shape`, or with the devarg {devarg}"
    ))
}

/// Splits at commas, except those within brackets, as DPDK's own drivers do.
fn items(text: &str) -> impl Iterator<Item = &str> {
    let mut is_bracketed = false;
    let ends_item = move |character| {
        is_bracketed = character == '[' || (is_bracketed && character != ']');
        character == ',' && !is_bracketed
    };
    text.split(ends_item)
        .map(str::trim)
        .filter(|item| !item.is_empty())
}

/// A whole devarg, and what follows its `=`.
struct Value<'a>(&'a str, Option<&'a str>);

impl Value<'_> {
    fn read<T>(self, expected: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<T> {
        let Self(item, value) = self;
        value
            .and_then(parse)
            .ok_or_else(|| Failure::invalid(format!("devarg {item:?} takes {expected}")))
    }

    fn switch(self) -> Result<bool> {
        Self(self.0, self.1.or(Some("1"))).read("0 or 1", |text| match text {
            "0" | "false" | "off" => Some(false),
            "1" | "true" | "on" => Some(true),
            _ => None,
        })
    }
}

fn name(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.to_owned())
}

fn length(text: &str) -> Option<usize> {
    text.parse().ok().map(NonZero::get)
}

fn mebibytes(text: &str) -> Option<u64> {
    (length(text)? as u64).checked_mul(1 << 20)
}

fn parsed<T: FromStr>(text: &str) -> Option<T> {
    text.parse().ok()
}

fn layout(text: &str) -> Option<Layout> {
    match text {
        "packed" => Some(Layout::Packed),
        "split" => Some(Layout::Split),
        _ => None,
    }
}

fn cores(text: &str) -> Option<Vec<usize>> {
    let list = match text.strip_prefix('[') {
        Some(rest) => rest.strip_suffix(']')?,
        None => text,
    };

    let mut cores = Vec::new();
    for range in list.split(',') {
        let ends = range.split_once('-').unwrap_or((range, range));
        let [first, last] = [ends.0, ends.1].map(|end| end.trim().parse::<u16>().ok());
        if first? > last? {
            return None;
        }
        cores.extend((first?..=last?).map(usize::from));
    }
    Some(cores)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_setting_of_the_embedded_device_is_read() {
        let text = "device=cuda:1, cores=[2,6-7],inline=0,never_sleep,memory_mb=3,precision=f16,";
        let expected = Embedded {
            hardware: Hardware::Cuda(1),
            inline: Some(false),
            cores: Some(vec![2, 6, 7]),
            never_sleep: true,
            memory_bytes: Some(3 << 20),
            precision: Precision::F16,
        };
        assert_eq!(
            Devargs::parse(text).unwrap().target,
            Target::Embedded(expected)
        );
    }

    #[test]
    fn settings_of_models_leave_the_choice_of_device_open() {
        let text = "layout=split,max_batches=7,dim.seq=9,shape.a.b=1x2,capacity.y.0=5";
        let devargs = Devargs::parse(text).unwrap();
        let mut shapes = Shapes::default();
        shapes.set_length("seq", 9);
        shapes.set_shape("a.b", vec![1, 2]);
        shapes.set_capacity("y.0", 5);
        let models = ModelSettings {
            layout: Layout::Split,
            max_batches: Some(7),
            float_io: false,
            shapes,
        };
        assert_eq!((devargs.target, devargs.models), (Target::Default, models));
    }

    #[test]
    fn a_bad_devarg_is_named() {
        let cases = [
            ("colour=red", r#"there is no devarg "colour""#),
            ("vf", r#"devarg "vf" takes a VF's number"#),
            ("vf=", r#"devarg "vf=" takes"#),
            (
                "vf=1,inline",
                r#"devarg "inline" is for the embedded device"#,
            ),
            ("inline=1,inline=0", r#"devarg "inline" is given twice"#),
            ("inline=2", "takes 0 or 1"),
            ("cores=3-2", "takes a list"),
            ("cores=[2,3", "takes a list"),
            (
                "cores=2,3",
                r#"no devarg "3": a list with commas needs brackets"#,
            ),
            ("vf=2,3", r#"no devarg "3"; there are vf,"#),
            ("memory_mb=0", "MiB above zero"),
            ("max_batches=0", "from 1 to 65535"),
            ("max_batches=65536", "from 1 to 65535"),
            ("shape.x=1x0", "lengths above zero"),
            ("capacity.y=0", "elements above zero"),
            ("dim.=3", "there is no devarg"),
            ("device=gpu", "takes cpu or cuda:N"),
        ];
        for (text, expected) in cases {
            let cause = Devargs::parse(text).unwrap_err().cause;
            assert!(cause.contains(expected), "{text}: {cause}");
        }
    }
}
