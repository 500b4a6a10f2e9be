//! The `Pooling` module of sentence-transformers, which makes one vector of those of the tokens.

use std::ops::Range;

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::failure::Result;
use crate::folder::Folder;

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    Cls,
    Max,
    Mean,
    MeanSqrtLenTokens,
    #[serde(rename = "weightedmean")]
    WeightedMean,
    #[serde(rename = "lasttoken")]
    LastToken,
}

/// Older files have a flag for each mode. The vectors of several are joined in this order.
const FLAGS: [(&str, Mode); 6] = [
    ("pooling_mode_cls_token", Mode::Cls),
    ("pooling_mode_max_tokens", Mode::Max),
    ("pooling_mode_mean_tokens", Mode::Mean),
    ("pooling_mode_mean_sqrt_len_tokens", Mode::MeanSqrtLenTokens),
    ("pooling_mode_weightedmean_tokens", Mode::WeightedMean),
    ("pooling_mode_lasttoken", Mode::LastToken),
];

pub struct Pooling {
    modes: Vec<Mode>,
    pub includes_prompt: bool,
}

impl Pooling {
    pub fn by(mode: Mode) -> Self {
        Self {
            modes: vec![mode],
            includes_prompt: true,
        }
    }

    /// From the module's own folder.
    pub fn load(folder: &Folder) -> Result<Self> {
        const FILE: &str = "config.json";
        let missing = || folder.failure(FILE, "the file is missing");
        let mut config: Map<String, Value> = folder.read_json(FILE)?.ok_or_else(missing)?;

        let modes = match config.remove("pooling_mode") {
            Some(list @ Value::Array(_)) => serde_json::from_value(list),
            Some(one @ Value::String(_)) => serde_json::from_value(one).map(|mode| vec![mode]),
            _ => {
                let is_set = |flag| config.get(flag) == Some(&Value::Bool(true));
                Ok((FLAGS
                    .into_iter()
                    .filter_map(|(flag, mode)| is_set(flag).then_some(mode)))
                .collect())
            }
        };
        let mut modes: Vec<_> = modes.map_err(|error| folder.failure(FILE, error))?;
        modes.extend(modes.is_empty().then_some(Mode::Mean));
        Ok(Self {
            modes,
            includes_prompt: config.get("include_prompt") != Some(&Value::Bool(false)),
        })
    }

    /// Pools some of the tokens, each of which has `width` of the `values`.
    pub fn pool(&self, values: &[f32], width: usize, tokens: Range<usize>) -> Vec<f32> {
        let vector = |token: usize| &values[token * width..][..width];
        let sum = |weight: &dyn Fn(usize) -> f32, divisor: fn(f32) -> f32| {
            let mut sums = vec![0.0; width];
            for (token, weight) in tokens.clone().map(|token| (token, weight(token))) {
                (sums.iter_mut().zip(vector(token))).for_each(|(sum, it)| *sum += weight * it);
            }
            let divisor = divisor(tokens.clone().map(weight).sum::<f32>().max(1e-9));
            sums.into_iter().map(|sum| sum / divisor).collect()
        };
        let pool = |mode: &Mode| match mode {
            Mode::Cls => vector(tokens.clone().next().unwrap_or(0)).to_vec(),
            Mode::LastToken => vector(tokens.end - 1).to_vec(),
            Mode::Mean => sum(&|_| 1.0, |total| total),
            Mode::MeanSqrtLenTokens => sum(&|_| 1.0, f32::sqrt),
            Mode::WeightedMean => sum(&|token| (token + 1) as f32, |total| total),
            Mode::Max => {
                let mut largest = vec![f32::MIN; width];
                for token in tokens.clone() {
                    (largest.iter_mut().zip(vector(token)))
                        .for_each(|(max, it)| *max = it.max(*max));
                }
                largest
            }
        };
        self.modes.iter().flat_map(pool).collect()
    }
}
