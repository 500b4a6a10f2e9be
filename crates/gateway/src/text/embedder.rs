//! The modules that `modules.json` lists after the transformer, and the model's prompts.

use std::collections::BTreeMap;
use std::ops::Range;

use microtome::{Tensor, TensorInfo};
use serde::Deserialize;

use super::dense::Dense;
use super::pooling::{Mode, Pooling};
use super::{EmbedOptions, ModelConfig, floats};
use crate::failure::{Result, fail, quoted};
use crate::folder::Folder;

const MODULES: &str = "modules.json";
const USUAL_POOLING: &str = "1_Pooling";

/// An entry of `modules.json`.
#[derive(Deserialize)]
struct Module {
    #[serde(rename = "type")]
    class: String,
    path: String,
}

/// `config_sentence_transformers.json`.
#[derive(Default, Deserialize)]
struct Settings {
    prompts: Option<BTreeMap<String, Option<String>>>,
    default_prompt_name: Option<String>,
    truncate_dim: Option<usize>,
}

pub struct Embedder {
    /// The position of the model's output that is read.
    output: usize,
    /// Absent if that output is pooled already.
    pooling: Option<Pooling>,
    layers: Vec<Layer>,
    /// Whether the last module is `Normalize`, which is not among the layers.
    normalizes: bool,
    settings: Settings,
}

enum Layer {
    Dense(Dense),
    Normalize,
}

impl Embedder {
    pub fn load(folder: &Folder, config: &ModelConfig, outputs: &[TensorInfo]) -> Result<Self> {
        let modules: Option<Vec<Module>> = folder.read_json(MODULES)?;
        let named = |name| outputs.iter().position(|it| it.name == name);
        let has_tokens = |it: &TensorInfo| {
            it.name != "logits" && it.shape.as_ref().is_none_or(|it| it.len() == 3)
        };
        let of_tokens = (named("token_embeddings").or_else(|| named("last_hidden_state")))
            .or_else(|| outputs.iter().position(has_tokens));

        let is_normalize = |module: &Module| module.name() == "Normalize";
        let normalizes = (modules.iter().flatten().last()).is_some_and(is_normalize);
        let by_modules = match (of_tokens, &modules) {
            (Some(output), Some(modules)) => {
                let modules = &modules[..modules.len() - usize::from(normalizes)];
                Some(
                    load_modules(folder, modules)
                        .map(|(pooling, layers)| (output, Some(pooling), layers)),
                )
            }
            _ => None,
        };
        let (output, pooling, layers) = match (by_modules, named("sentence_embedding"), of_tokens) {
            (Some(Ok(found)), ..) => found,
            // The export has the modules within it.
            (_, Some(output), _) => (output, None, Vec::new()),
            (Some(Err(failure)), ..) => return Err(failure),
            (.., Some(output)) => (output, Some(default_pooling(folder, config)?), Vec::new()),
            _ => fail!(
                Invalid,
                "it has no output last_hidden_state or sentence_embedding"
            ),
        };
        let settings = folder
            .read_json("config_sentence_transformers.json")?
            .unwrap_or_default();
        Ok(Self {
            output,
            pooling,
            layers,
            normalizes,
            settings,
        })
    }

    pub fn output(&self) -> usize {
        self.output
    }

    pub fn pools_prompts(&self) -> bool {
        self.pooling.as_ref().is_none_or(|it| it.includes_prompt)
    }

    /// What goes before each text.
    pub fn prompt(&self, name: Option<&str>) -> Result<&str> {
        let Some(name) = name.or(self.settings.default_prompt_name.as_deref()) else {
            return Ok("");
        };
        let prompts = || self.settings.prompts.iter().flatten();
        let Some((_, prompt)) = prompts().find(|(own, _)| *own == name) else {
            let names = Vec::from_iter(prompts().map(|(name, _)| name));
            fail!(
                Invalid,
                "there is no prompt {}: the model has {names:?}",
                quoted(name)
            );
        };
        Ok(prompt.as_deref().unwrap_or_default())
    }

    /// The embedding of one text, from the model's output, in which these `tokens` count.
    pub fn embed(
        &self,
        output: &Tensor,
        tokens: Range<usize>,
        options: &EmbedOptions,
    ) -> Result<Vec<f32>> {
        let values = floats(output)?;
        let mut vector = match (&self.pooling, output.shape()) {
            (None, _) => values.into_owned(),
            (Some(pooling), &[1, length, width]) if length >= tokens.end => {
                pooling.pool(&values, width, tokens)
            }
            (_, shape) => fail!(
                Unloadable,
                "the model's output {shape:?} has no vector for each token"
            ),
        };
        for layer in &self.layers {
            match layer {
                Layer::Dense(dense) => vector = dense.apply(&vector)?,
                Layer::Normalize => normalize(&mut vector),
            }
        }

        // A client's length is cut before the vector is normalised, and the files' after.
        let width = vector.len();
        match options.dimensions {
            Some(count) if count == 0 || count > width => {
                fail!(
                    Invalid,
                    "dimensions is {count}, and the model gives 1 to {width}"
                )
            }
            count => vector.truncate(count.unwrap_or(width)),
        }
        if options.normalize.unwrap_or(self.normalizes) {
            normalize(&mut vector);
        }
        vector.truncate((options.dimensions.or(self.settings.truncate_dim)).unwrap_or(width));
        Ok(vector)
    }
}

impl Module {
    /// The class without its package, which differs between releases.
    fn name(&self) -> &str {
        self.class.rsplit('.').next().unwrap_or_default()
    }
}

fn load_modules(folder: &Folder, modules: &[Module]) -> Result<(Pooling, Vec<Layer>)> {
    let (mut pooling, mut layers) = (None, Vec::new());
    for module in modules {
        let own = folder.child(&module.path);
        match (module.name(), &pooling) {
            ("Transformer" | "Dropout", _) => {}
            ("Pooling", None) => pooling = Some(Pooling::load(&own)?),
            ("Dense", Some(_)) => layers.push(Layer::Dense(Dense::load(&own)?)),
            ("Normalize", Some(_)) => layers.push(Layer::Normalize),
            _ => {
                let cause = format!("the module {} is not supported in its place", module.class);
                return Err(folder.failure(MODULES, cause));
            }
        }
    }
    let pooling = pooling.ok_or_else(|| folder.failure(MODULES, "it lists no Pooling module"))?;
    Ok((pooling, layers))
}

fn default_pooling(folder: &Folder, config: &ModelConfig) -> Result<Pooling> {
    match config.is_for("ForCausalLM") && config.is_causal != Some(false) {
        _ if folder.has_folder(USUAL_POOLING) => Pooling::load(&folder.child(USUAL_POOLING)),
        true => Ok(Pooling::by(Mode::LastToken)),
        false => Ok(Pooling::by(Mode::Mean)),
    }
}

fn normalize(vector: &mut [f32]) {
    let length = vector
        .iter()
        .map(|it| it * it)
        .sum::<f32>()
        .sqrt()
        .max(1e-12);
    vector.iter_mut().for_each(|it| *it /= length);
}
