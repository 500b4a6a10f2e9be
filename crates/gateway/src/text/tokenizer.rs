//! A model's tokenizer, with the length that its files allow.

use serde::Deserialize;
use tokenizers::{EncodeOptions, Inputs, TruncationDirection, TruncationParams};

use super::ModelConfig;
use crate::failure::{Kind, Result, fail};
use crate::folder::Folder;

pub const FILE: &str = "tokenizer.json";

/// For a model whose files give no length.
const DEFAULT_MAX_TOKENS: usize = 512;

/// These number their positions from 2, so two of their embeddings are never used.
const OFFSET_POSITIONS: [&str; 4] = ["camembert", "mpnet", "roberta", "xlm-roberta"];

/// The end of a text that is cut off.
#[derive(Clone, Copy, Default, Deserialize)]
pub enum Side {
    #[serde(alias = "left")]
    Left,
    #[default]
    #[serde(alias = "right")]
    Right,
}

#[derive(Clone, Copy, Default)]
pub enum Truncation {
    #[default]
    AsInFiles,
    From(Side),
    Refuse,
}

impl Truncation {
    pub fn new(truncate: Option<bool>, side: Option<Side>) -> Self {
        match (truncate, side) {
            (Some(false), _) => Self::Refuse,
            (_, side) => side.map_or(Self::AsInFiles, Self::From),
        }
    }
}

/// `sentence_bert_config.json`.
#[derive(Default, Deserialize)]
struct ModuleConfig {
    max_seq_length: Option<usize>,
    do_lower_case: Option<bool>,
}

/// `tokenizer_config.json`.
#[derive(Default, Deserialize)]
struct TokenizerConfig {
    /// It is 1e30 where there is no limit.
    model_max_length: Option<serde_json::Number>,
    truncation_side: Option<Side>,
}

pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    max_tokens: usize,
    side: Side,
    lowers_case: bool,
}

pub struct Tokens {
    pub ids: Vec<u32>,
    /// Which text of a pair each belongs to. It is empty if all are 0.
    pub types: Vec<u8>,
}

impl Tokenizer {
    pub fn load(folder: &Folder, model: &ModelConfig, fixed_length: Option<usize>) -> Result<Self> {
        let inner = tokenizers::from_str(&folder.read_text(FILE)?)
            .map_err(|it| folder.failure(FILE, it))?;
        let module: ModuleConfig = folder
            .read_json("sentence_bert_config.json")?
            .unwrap_or_default();
        let config: TokenizerConfig = folder
            .read_json("tokenizer_config.json")?
            .unwrap_or_default();

        let unused = if OFFSET_POSITIONS.contains(&&model.model_type[..]) {
            2
        } else {
            0
        };
        let positions = (model.max_position_embeddings)
            .and_then(|it| usize::try_from(it.checked_sub(unused)?).ok());
        let of_tokenizer =
            (config.model_max_length).and_then(|it| usize::try_from(it.as_u64()?).ok());
        let stated = [
            module.max_seq_length.or(of_tokenizer),
            positions,
            fixed_length,
        ];
        let saved = || Some(inner.get_truncation()?.max_length);
        Ok(Self {
            max_tokens: (stated.into_iter().flatten().min().or_else(saved))
                .unwrap_or(DEFAULT_MAX_TOKENS),
            side: config.truncation_side.unwrap_or_default(),
            lowers_case: module.do_lower_case == Some(true),
            inner,
        })
    }

    /// A text or a pair, with the model's special tokens.
    pub fn encode(
        &self,
        first: &str,
        second: Option<&str>,
        truncation: Truncation,
    ) -> Result<Tokens> {
        let cased = |text: &str| match self.lowers_case {
            true => text.to_lowercase(),
            false => text.to_owned(),
        };
        let input: Inputs = match second {
            Some(second) => (cased(first), cased(second)).into(),
            None => cased(first).into(),
        };
        let options = EncodeOptions::default().without_padding();
        let limit = TruncationParams::new(self.max_tokens);
        let options = match self.side(truncation) {
            Some(Side::Left) => {
                options.with_truncation(limit.with_direction(TruncationDirection::Left))
            }
            Some(Side::Right) => options.with_truncation(limit),
            None => options.without_truncation(),
        };

        let failed = |error| Kind::Invalid.because(format_args!("cannot tokenize it: {error}"));
        let encoding = self
            .inner
            .encode(input, &options)
            .wait()
            .map_err(failed)?
            .swap_remove(0);
        self.checked(Tokens {
            ids: encoding.ids().to_vec(),
            types: encoding.type_ids().unwrap_or_default().to_vec(),
        })
    }

    /// Tokens that a client has made.
    pub fn take(&self, ids: &[u32], truncation: Truncation) -> Result<Tokens> {
        let excess = ids.len().saturating_sub(self.max_tokens);
        let ids = match self.side(truncation) {
            Some(Side::Left) => &ids[excess..],
            Some(Side::Right) => &ids[..ids.len() - excess],
            None => ids,
        };
        self.checked(Tokens {
            ids: ids.to_vec(),
            types: Vec::new(),
        })
    }

    /// How many tokens at the start of a text are its prompt's, with any special one before them.
    pub fn count_prompt(&self, prompt: &str) -> Result<usize> {
        let encode = |text| {
            Ok::<_, crate::failure::Failure>(self.encode(text, None, Truncation::AsInFiles)?.ids)
        };
        let (ids, specials) = (encode(prompt)?, encode("").unwrap_or_default());
        Ok(ids.len() - usize::from(ids.last() == specials.last()))
    }

    fn side(&self, truncation: Truncation) -> Option<Side> {
        match truncation {
            Truncation::AsInFiles => Some(self.side),
            Truncation::From(side) => Some(side),
            Truncation::Refuse => None,
        }
    }

    fn checked(&self, tokens: Tokens) -> Result<Tokens> {
        match (tokens.ids.len(), self.max_tokens) {
            (0, _) => fail!(Invalid, "it has no tokens"),
            (count, limit) if count > limit => {
                fail!(
                    Invalid,
                    "it has {count} tokens, and the model takes {limit}: set truncate to true"
                )
            }
            _ => Ok(tokens),
        }
    }
}
