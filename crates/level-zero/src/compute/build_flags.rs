//! A module's build flags, and the plans that they ask for.

use microtome::{Batches, ErrorKind, Model, Shapes};

use super::module::build_failure;
use crate::boundary::{Failure, Result};
use crate::sys::*;

/// What a module's `pBuildFlags` say.
#[derive(Default)]
pub struct BuildFlags {
    pub quantized_io: bool,
    /// Those of one group.
    shapes: Shapes,
}

fn refusal(message: String) -> Failure {
    Failure::new(ZE_RESULT_ERROR_MODULE_BUILD_FAILURE, message)
}

impl BuildFlags {
    pub fn parse(text: &str) -> Result<Self> {
        let unclosed = || refusal(format!("a quote is not closed in the build flags {text:?}"));
        let mut words = shlex::split(text).ok_or_else(unclosed)?.into_iter();

        let mut flags = Self::default();
        while let Some(word) = words.next() {
            let (flag, attached) = match word.split_once('=') {
                Some((flag, value)) => (flag, Some(value.to_owned())),
                None => (word.as_str(), None),
            };
            let value = || attached.or_else(|| words.next()).unwrap_or_default();
            match flag {
                "--quantized-io" if flag == word => flags.quantized_io = true,
                "--shape" => flags.add_shape(&value())?,
                "--capacity" => flags.add_capacity(&value())?,
                // Runtimes pass these hints for Intel's compiler to every module.
                hint if ["-ze-", "-cl-", "-O", "-g"]
                    .iter()
                    .any(|start| hint.starts_with(start)) => {}
                _ => {
                    return Err(refusal(format!(
                        "{word:?} is no build flag: there are --shape, --capacity and --quantized-io"
                    )));
                }
            }
        }
        Ok(flags)
    }

    fn add_shape(&mut self, text: &str) -> Result {
        let (name, axes) = text.rsplit_once('=').unwrap_or(("", text));
        let axes: Result<_, _> = axes.split('x').map(str::parse).collect();
        let axes =
            axes.map_err(|_| refusal(format!("--shape {text:?} is no shape such as NAME=1x128")))?;
        self.shapes.set_shape(name, axes);
        Ok(())
    }

    fn add_capacity(&mut self, text: &str) -> Result {
        let (name, elements) = text.rsplit_once('=').unwrap_or(("", text));
        let Ok(elements @ 1..) = elements.parse() else {
            return Err(refusal(format!(
                "--capacity {text:?} is no number of elements such as NAME=400"
            )));
        };
        self.shapes.set_capacity(name, elements);
        Ok(())
    }

    /// Starts the model, with a group for a sample. A refusal names the flag that is missing.
    pub fn build(&self, model: Model) -> Result<Batches> {
        (self.shapes.check_names(model.info())).map_err(build_failure)?;
        self.shapes.of_inputs(model.info()).map_err(|open| {
            refusal(format!(
                "{open}: give the shape with the build flag --shape NAME=1x128"
            ))
        })?;
        let batches = Batches::new(model, &self.shapes).map_err(|error| match error.kind() {
            ErrorKind::NoCapacity => refusal(format!(
                "{error}, with the build flag --capacity NAME=ELEMENTS"
            )),
            _ => build_failure(error),
        })?;
        batches.model().start()?;
        Ok(batches)
    }
}
