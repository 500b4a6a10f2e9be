//! What the operator asks for, in a TOML file or by flags.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};

use microtome_abi::QueueId;
use microtome_abi::registers::{BAR_BYTES, MSIX_PENDING, MSIX_TABLE};
use microtome_os::{Hardware, paths};
use microtome_pci::{Description, Geometry, Identity};
use nix::unistd::{Group, User};
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::partition::{Layout, VfId};
use crate::units::NumberOrText;
use crate::{CoreList, Error, Precision, Size};

/// The most VFs that a physical function can have, with ARI.
const MAX_VFS: u8 = 255;

/// The flags of `microtome serve`. They override the file, at the start and at each reload.
#[derive(Clone, Debug, Default)]
pub struct Flags {
    /// The TOML file.
    pub config: Option<PathBuf>,
    /// The device of every VF whose table names none.
    pub device: Option<Hardware>,
    /// The precision of every VF whose table gives none.
    pub precision: Option<Precision>,
    /// The processors to cut up.
    pub cores: Option<CoreList>,
    /// How many VFs to enable.
    pub vfs: Option<usize>,
    /// The quota of every VF whose table gives none.
    pub vf_memory: Option<Size>,
    /// Lets VFs share processors.
    pub share_cores: bool,
    /// Makes every VF elastic whose table does not say otherwise.
    pub elastic: bool,
    /// The `HOST:PORT` at which to serve metrics.
    pub metrics: Option<String>,
}

impl Flags {
    /// Reads the file as it is now, and applies the flags to it.
    pub(crate) fn read(&self) -> Result<Config, Error> {
        let file = self.config.as_deref().map(Config::read).transpose()?;
        let (file, flags) = (file.unwrap_or_default(), self.clone());
        let overrides = VfConfig {
            device: flags.device,
            precision: flags.precision,
            memory: flags.vf_memory,
            elastic: flags.elastic.then_some(true),
            ..VfConfig::default()
        };
        Ok(Config {
            cores: flags.cores.or(file.cores),
            share_cores: flags.share_cores || file.share_cores,
            vfs: flags.vfs.or(file.vfs),
            metrics: flags.metrics.or(file.metrics),
            default: overrides.or(file.default),
            ..file
        })
    }
}

/// The settings of `microtome serve`. `docs/virtual-functions.md` describes the file.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Config {
    #[serde(deserialize_with = "hardware")]
    device: Option<Hardware>,
    /// The processors to cut up. By default, those of this process.
    pub cores: Option<CoreList>,
    /// Lets VFs share processors, and hyperthreads of one core.
    pub share_cores: bool,
    /// How many VFs to enable at the start. By default one for each table, or else one.
    pub vfs: Option<usize>,
    /// The `HOST:PORT` at which to serve Prometheus metrics and a health route. By default, none.
    pub metrics: Option<String>,
    /// For whatever a VF's own table leaves out.
    default: VfConfig,
    #[serde(rename = "vf", deserialize_with = "tables")]
    tables: Vec<VfConfig>,
    pci: PciConfig,
}

/// One `[[vf]]` table, or the `[default]` one.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct VfConfig {
    #[serde(deserialize_with = "name")]
    pub name: Option<String>,
    #[serde(deserialize_with = "hardware")]
    pub device: Option<Hardware>,
    pub cores: Option<CoreList>,
    pub core_count: Option<usize>,
    pub sms: Option<usize>,
    #[serde(deserialize_with = "precision")]
    pub precision: Option<Precision>,
    pub memory: Option<Size>,
    pub dma_memory: Option<Size>,
    pub max_clients: Option<usize>,
    pub never_sleep: Option<bool>,
    pub elastic: Option<bool>,
    pub priority: Option<i32>,
    #[serde(deserialize_with = "users")]
    pub users: Option<Vec<u32>>,
    #[serde(deserialize_with = "groups")]
    pub groups: Option<Vec<u32>>,
}

/// The `[pci]` table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct PciConfig {
    vendor: Option<u16>,
    device: Option<u16>,
    vf_device: Option<u16>,
}

impl Config {
    fn read(path: &Path) -> Result<Self, Error> {
        let text = std::fs::read_to_string(path)
            .map_err(Error::cannot(format!("read {}", path.display())))?;
        Self::parse(&text).map_err(|error| Error(format!("{}: {error}", path.display())))
    }

    /// A mistake is described in one line, which quotes the file's.
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        const MAX_QUOTED: usize = 60;

        let text = text.trim_start_matches('\u{feff}');
        toml::from_str(text).map_err(|error| {
            let place = error.span().and_then(|span| {
                let index = text.get(..span.start)?.matches('\n').count();
                let line = text.lines().nth(index)?.trim();
                Some(format!("line {}, `{line:.MAX_QUOTED$}`: ", index + 1))
            });
            place.unwrap_or_default() + error.message()
        })
    }

    /// The device of every VF whose table names none.
    pub(crate) fn device(&self) -> Hardware {
        self.default.device.or(self.device).unwrap_or_default()
    }

    /// The GPUs that some VF is on, or would be on if it were enabled.
    pub(crate) fn cards(&self) -> BTreeSet<u32> {
        let of_tables = self
            .tables
            .iter()
            .map(|table| table.device.unwrap_or(self.device()));
        let devices = of_tables.chain([self.device()]);
        devices.filter_map(Hardware::gpu).collect()
    }

    pub(crate) fn pci(&self) -> PciConfig {
        self.pci
    }

    /// The physical function's TotalVFs.
    pub(crate) fn total_vfs(&self) -> Result<u8, Error> {
        match self.tables.len() {
            0 => Ok(MAX_VFS),
            count => u8::try_from(count).map_err(|_| {
                Error(format!(
                    "there are {count} [[vf]] tables, and the most is {MAX_VFS}"
                ))
            }),
        }
    }

    pub(crate) fn initial_vfs(&self) -> usize {
        self.vfs.unwrap_or(self.tables.len().max(1))
    }

    /// What is asked for each of the first `count` VFs, by number. A VF that is `present` under its
    /// name keeps its number. Any other has its table's position, or else the lowest free number.
    pub(crate) fn requests(&self, count: u8, present: &Layout) -> BTreeMap<VfId, VfConfig> {
        let has_cards = !self.cards().is_empty();
        let complete = |number: u8| {
            let table = self
                .tables
                .get(usize::from(number) - 1)
                .cloned()
                .unwrap_or_default();
            let device = table.device.unwrap_or(self.device());
            let mut default = VfConfig {
                device: Some(device),
                ..self.default.clone()
            };
            // Beside a GPU's VFs, these defaults are meant for the devices that have them.
            if has_cards {
                default.sms = default.sms.filter(|_| device != Hardware::Cpu);
                default.precision = default.precision.filter(|it| it.exists_on(device));
            }
            table.or(default)
        };

        let mut unnumbered = Vec::from_iter((1..=count).map(|number| (number, complete(number))));
        let mut requests = BTreeMap::new();
        // Gives each VF the number that it wishes for, if that is free.
        let mut grant = |wish: &dyn Fn(u8, &VfConfig) -> Option<VfId>| {
            unnumbered.retain(|(position, vf)| {
                let id = wish(*position, vf).filter(|id| !requests.contains_key(id));
                id.map(|id| requests.insert(id, vf.clone())).is_none()
            });
        };
        grant(&|_, vf| {
            let mut present = present.iter();
            Some(
                *present
                    .find(|(_, it)| vf.name.is_some() && it.name == vf.name)?
                    .0,
            )
        });
        grant(&|position, _| Some(VfId(position)));

        let free = Vec::from_iter(
            (1..=MAX_VFS)
                .map(VfId)
                .filter(|id| !requests.contains_key(id)),
        );
        requests.extend(
            free.into_iter()
                .zip(unnumbered.into_iter().map(|(_, vf)| vf)),
        );
        requests
    }
}

impl VfConfig {
    /// This, with `other` for whatever it leaves out.
    pub(crate) fn or(self, other: Self) -> Self {
        let says_cores = self.cores.is_some() || self.core_count.is_some();
        // A VF that lists some users must not also admit the groups that the others do.
        let says_who = self.users.is_some() || self.groups.is_some();
        Self {
            name: self.name.or(other.name),
            device: self.device.or(other.device),
            cores: if says_cores { self.cores } else { other.cores },
            core_count: if says_cores {
                self.core_count
            } else {
                other.core_count
            },
            sms: self.sms.or(other.sms),
            precision: self.precision.or(other.precision),
            memory: self.memory.or(other.memory),
            dma_memory: self.dma_memory.or(other.dma_memory),
            max_clients: self.max_clients.or(other.max_clients),
            never_sleep: self.never_sleep.or(other.never_sleep),
            elastic: self.elastic.or(other.elastic),
            priority: self.priority.or(other.priority),
            users: if says_who { self.users } else { other.users },
            groups: if says_who { self.groups } else { other.groups },
        }
    }
}

impl PciConfig {
    pub(crate) fn description(self) -> Result<Description, Error> {
        let usual = Identity::default();
        let identity = Identity {
            vendor: self.vendor.unwrap_or(usual.vendor),
            device: self.device.unwrap_or(usual.device),
            vf_device: self.vf_device.unwrap_or(usual.vf_device),
        };
        let geometry = Geometry {
            bar_bytes: BAR_BYTES,
            vectors: QueueId::COUNT.try_into().expect("there are few queues"),
            table_offset: MSIX_TABLE,
            pending_offset: MSIX_PENDING,
        };
        Description::new(identity, geometry).map_err(|error| Error(format!("[pci]: {error}")))
    }
}

fn hardware<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Hardware>, D::Error> {
    let text = String::deserialize(deserializer)?;
    text.parse().map(Some).map_err(de::Error::custom)
}

fn name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    let text = String::deserialize(deserializer)?;
    if !paths::is_vf_name(&text) {
        return Err(de::Error::custom(format!(
            "a VF's name is a letter followed by letters, digits, `-`, `_` and `.`, up to {} in all",
            paths::MAX_NAME_BYTES
        )));
    }
    Ok(Some(text))
}

fn tables<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<VfConfig>, D::Error> {
    deserializer.deserialize_seq(List::of("a [[vf]] table for each VF, in double brackets"))
}

/// Reads a list, and says how to write one to someone who wrote something else.
struct List<T>(&'static str, PhantomData<T>);

impl<T> List<T> {
    fn of(expected: &'static str) -> Self {
        Self(expected, PhantomData)
    }
}

impl<'de, T: Deserialize<'de>> de::Visitor<'de> for List<T> {
    type Value = Vec<T>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.0)
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, items: A) -> Result<Vec<T>, A::Error> {
        Vec::deserialize(de::value::SeqAccessDeserializer::new(items))
    }
}

fn precision<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Precision>, D::Error> {
    let text = String::deserialize(deserializer)?;
    text.parse().map(Some).map_err(de::Error::custom)
}

fn users<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<u32>>, D::Error> {
    ids(deserializer, "user", |name| {
        Some(User::from_name(name).ok()??.uid.as_raw())
    })
}

fn groups<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<u32>>, D::Error> {
    ids(deserializer, "group", |name| {
        Some(Group::from_name(name).ok()??.gid.as_raw())
    })
}

/// A list of numbers, and of names that `look_up` knows.
fn ids<'de, D: Deserializer<'de>>(
    deserializer: D,
    kind: &str,
    look_up: fn(&str) -> Option<u32>,
) -> Result<Option<Vec<u32>>, D::Error> {
    let resolve = |entry| match entry {
        NumberOrText::Number(id) => {
            u32::try_from(id).map_err(|_| format!("{id} is not a {kind} id"))
        }
        NumberOrText::Text(name) => look_up(&name)
            .or_else(|| name.parse().ok())
            .ok_or_else(|| format!("there is no {kind} {name:?}")),
    };
    let ids: Result<_, _> = deserializer
        .deserialize_seq(List::of("a list such as [\"name\", 1000]"))?
        .into_iter()
        .map(resolve)
        .collect();
    ids.map(Some).map_err(de::Error::custom)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_takes_what_it_leaves_out_from_the_default() {
        let text = "\u{feff}[default]\r\nmemory = \"1G\"\r\ncore_count = 2\r\nusers = [\"root\", 7]\r\n\
                    [[vf]]\r\ncores = \"4-5\"\r\n[[vf]]\r\nmemory = 4096\r\n";
        let config = Config::parse(text).unwrap();
        let requests = config.requests(2, &Layout::new());
        let (first, second) = (&requests[&VfId(1)], &requests[&VfId(2)]);

        assert_eq!(
            (first.cores.clone(), first.core_count),
            (Some(CoreList(vec![4, 5])), None)
        );
        assert_eq!(
            (first.memory, first.users.clone()),
            (Some(Size(1 << 30)), Some(vec![0, 7]))
        );
        assert_eq!(
            (second.memory, second.core_count),
            (Some(Size(4096)), Some(2))
        );
    }

    #[test]
    fn a_vf_that_lists_its_users_does_not_admit_the_default_groups() {
        let config = Config::parse("[default]\ngroups = [5]\n[[vf]]\nusers = [7]").unwrap();
        let vf = &config.requests(1, &Layout::new())[&VfId(1)];
        assert_eq!((&vf.users, &vf.groups), (&Some(vec![7]), &None));
    }

    #[test]
    fn a_named_vf_keeps_its_number_when_the_tables_move() {
        let named = |name: &str| crate::partition::Partition {
            name: Some(name.to_owned()),
            ..Default::default()
        };
        let present = Layout::from_iter((1..).map(VfId).zip(["a", "b", "c"].map(named)));
        let numbers = |names: &[&str]| {
            let tables = names
                .iter()
                .map(|name| format!("[[vf]]\nname = {name:?}\n"));
            let config = Config::parse(&tables.collect::<String>()).unwrap();
            let requests = config.requests(names.len().try_into().unwrap(), &present);
            let shown = requests
                .into_iter()
                .map(|(id, vf)| format!("{}{}", vf.name.unwrap(), id.0));
            shown.collect::<Vec<_>>().join(" ")
        };

        assert_eq!(numbers(&["a", "c"]), "a1 c3");
        assert_eq!(numbers(&["new", "a", "b", "c"]), "a1 b2 c3 new4");
        assert_eq!(numbers(&["c", "a", "new"]), "a1 new2 c3");
    }

    #[test]
    fn a_mistake_is_reported_with_its_line() {
        let cases = [
            ("memroy = 1", "unknown field `memroy`"),
            ("memory = \"lots\"", "\"lots\" is not a size"),
            ("users = \"root\"", "expected a list such as"),
            ("memory = 1G", "`memory = 1G`"),
            ("cores = 2", "`core_count`"),
            ("name = \"2\"", "a VF's name is a letter followed by"),
            ("name = \"a/../b\"", "a VF's name is a letter followed by"),
            (
                "users = [\"no-such-user\"]",
                "there is no user \"no-such-user\"",
            ),
        ];
        for (line, expected) in cases {
            let message = Config::parse(&format!("[[vf]]\n{line}\n")).unwrap_err();
            assert!(
                message.contains(expected) && message.contains("line 2"),
                "{message}"
            );
        }
        assert_eq!(
            Config::parse("[vf]").unwrap_err(),
            "line 1, `[vf]`: invalid type: map, expected a [[vf]] table for each VF, in double brackets"
        );
    }
}
