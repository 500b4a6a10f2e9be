//! Sizes and lists of processors, as operators write them.

use std::fmt;
use std::str::FromStr;

use bytesize::ByteSize;
use serde::{Deserialize, Deserializer, de};

/// A number of bytes, written as `512MiB`, `1.5G` or `1000000`.
///
/// `K`, `M`, `G` and `T` are powers of 1024, alone or before `i` or `iB`, and of 1000 before `B`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // `bytesize` takes a bare `G` for 10^9, where Linux, Docker and systemd mean 2^30.
        let mut spelling = text.trim().to_ascii_uppercase();
        if spelling.ends_with(['K', 'M', 'G', 'T', 'P', 'E']) {
            spelling.push_str("iB");
        }

        match spelling.parse() {
            // A size that overflows is parsed as the greatest one.
            Ok(ByteSize(bytes)) if bytes < u64::MAX => Ok(Self(bytes)),
            _ => Err(format!("{text:?} is not a size such as 512MiB or 2G")),
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = ByteSize(self.0).display().iec().to_string();
        formatter.pad(&text.replace(".0 ", " "))
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match NumberOrText::deserialize(deserializer)? {
            NumberOrText::Number(bytes) => Ok(Self(bytes)),
            NumberOrText::Text(text) => text.parse().map_err(de::Error::custom),
        }
    }
}

/// A value in a file that may be written either way.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a whole number or a string")]
pub(crate) enum NumberOrText {
    Number(u64),
    Text(String),
}

/// Processors in rising order, written as Linux does: `0-3,8`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CoreList(pub Vec<usize>);

impl FromIterator<usize> for CoreList {
    fn from_iter<I: IntoIterator<Item = usize>>(cores: I) -> Self {
        let mut cores = Vec::from_iter(cores);
        cores.sort_unstable();
        cores.dedup();
        Self(cores)
    }
}

impl FromStr for CoreList {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let (first, last): (u16, u16) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
            (first <= last).then_some(first..=last)
        };
        let ranges: Option<Vec<_>> = text.split(',').map(range).collect();
        let ranges =
            ranges.ok_or_else(|| format!("{text:?} is not a list of cores such as 0-3,8"))?;
        Ok(ranges.into_iter().flatten().map(usize::from).collect())
    }
}

impl fmt::Display for CoreList {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let runs = self
            .0
            .chunk_by(|&core, &next| core + 1 == next)
            .map(|run| match run {
                [first, .., last] => format!("{first}-{last}"),
                _ => run[0].to_string(),
            });
        formatter.pad(&runs.collect::<Vec<_>>().join(","))
    }
}

impl<'de> Deserialize<'de> for CoreList {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(
            untagged,
            expecting = "expected a list such as \"2-3\" or [2, 3]; a VF's number of cores is its `core_count`"
        )]
        enum Written {
            Text(String),
            Numbers(Vec<usize>),
        }

        match Written::deserialize(deserializer)? {
            Written::Text(text) => text.parse().map_err(de::Error::custom),
            Written::Numbers(cores) => Ok(cores.into_iter().collect()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_in_the_usual_spellings() {
        let cases = [
            ("4096", 4096),
            ("512MiB", 536_870_912),
            ("512 m", 536_870_912),
            ("512Mi", 536_870_912),
            ("1.5G", 1_610_612_736),
            ("2GB", 2_000_000_000),
        ];
        for (text, bytes) in cases {
            assert_eq!(text.parse(), Ok(Size(bytes)), "{text}");
        }
        for text in ["", "G", "-1G", "1,5G", "1X", "99999999T", "1.2.3M"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_are_shown_in_the_largest_unit() {
        let shown = [1023, 1 << 20, 3 << 29].map(|bytes| Size(bytes).to_string());
        assert_eq!(shown, ["1023 B", "1 MiB", "1.5 GiB"]);
    }

    #[test]
    fn core_lists_are_read_and_shown_as_linux_does() {
        let list: CoreList = "8, 0-3,2".parse().unwrap();
        assert_eq!(list.0, [0, 1, 2, 3, 8]);
        assert_eq!(list.to_string(), "0-3,8");
        for text in ["", "3-1", "1,", "a", "0-4000000000"] {
            assert!(text.parse::<CoreList>().is_err(), "{text}");
        }
    }
}
