//! Labels that an operator gives to VFs, to say in the metrics whose they are.

use std::collections::BTreeMap;

use microtome_abi::admin::{Failure, FailureKind};
use microtome_abi::operator::{SetLabels, VfInfo};

use super::Daemon;
use crate::partition::VfId;

/// Each label is repeated in every series of its VF.
const MAX_LABELS: usize = 16;
const MAX_BYTES: usize = 256;

/// The labels that the exporter sets, and those that Prometheus gives a meaning.
const RESERVED: [&str; 10] = [
    "instance", "job", "le", "model", "phase", "quantile", "state", "user", "vf", "vf_name",
];

/// Each VF's labels, by its id.
#[derive(Default)]
pub(super) struct Labels(BTreeMap<u32, BTreeMap<String, String>>);

impl Labels {
    pub(super) fn forget(&mut self, id: VfId) {
        self.0.remove(&id.0.into());
    }

    pub(super) fn add_to(&self, vf: VfInfo) -> VfInfo {
        let labels = self.0.get(&vf.id).cloned().unwrap_or_default();
        VfInfo { labels, ..vf }
    }
}

impl Daemon {
    pub(super) fn set_labels(
        &mut self,
        SetLabels { id, labels }: SetLabels,
    ) -> Result<(), Failure> {
        self.find(id)?;
        check(&labels).map_err(|reason| Failure::new(FailureKind::InvalidArgument, reason))?;
        self.labels.0.insert(id, labels);
        Ok(())
    }
}

fn check(labels: &BTreeMap<String, String>) -> Result<(), String> {
    if labels.len() > MAX_LABELS {
        return Err(format!(
            "there are {} labels, and the most is {MAX_LABELS}",
            labels.len()
        ));
    }

    for (name, value) in labels {
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
        let problem = if name.len().max(value.len()) > MAX_BYTES {
            format!("or its value is longer than {MAX_BYTES} bytes")
        } else if !name.starts_with(|first: char| first.is_ascii_alphabetic())
            || !name.chars().all(is_plain)
        {
            "must be a letter followed by letters, digits and underscores".to_owned()
        } else if RESERVED.contains(&name.as_str()) {
            "is one that the metrics already have".to_owned()
        } else {
            continue;
        };
        return Err(format!("the label {name:?} {problem}"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_that_would_spoil_a_scrape_is_refused() {
        let one = |name: &str, value: &str| check(&[(name.to_owned(), value.to_owned())].into());
        assert_eq!(one("cost_centre2", "any \"text\"\n"), Ok(()));

        for (result, expected) in [
            (one("", ""), "must be a letter"),
            (one("__name__", ""), "must be a letter"),
            (one("a-b", ""), "must be a letter"),
            (one("model", ""), "already have"),
            (one("pod", &"x".repeat(257)), "longer than 256"),
            (
                check(
                    &(0..17)
                        .map(|it| (format!("a{it}"), String::new()))
                        .collect(),
                ),
                "17 labels",
            ),
        ] {
            assert!(result.unwrap_err().contains(expected), "{expected}");
        }
    }
}
