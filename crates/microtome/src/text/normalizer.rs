//! `StringNormalizer`: drops stop words and changes case.

use std::collections::HashSet;

use microtome_onnx::{bail, ensure, quoted};

use super::bad_shape;
use super::call::{Call, Kernel, Known};
use crate::texts::Texts;
use crate::{Result, Tensor};

pub const ATTRIBUTES: &str = "case_change_action is_case_sensitive locale stopwords";

#[derive(Clone, Copy, PartialEq)]
enum Case {
    Kept,
    Lower,
    Upper,
}

struct Normalizer {
    /// What the output is changed to.
    case: Case,
    /// What a string is changed to before it is compared with the stop words, which have that case.
    compared: Case,
    stop_words: HashSet<String>,
    /// Whether letters outside ASCII have no case, as in the locale `C`.
    is_ascii: bool,
}

impl Normalizer {
    fn new(call: &Call) -> Result<Self> {
        let case = match call.text("case_change_action")?.unwrap_or("NONE") {
            "NONE" => Case::Kept,
            "LOWER" => Case::Lower,
            "UPPER" => Case::Upper,
            other => bail!(
                Unsupported,
                "case_change_action {} is not supported",
                quoted(other)
            ),
        };
        let locale = call.text("locale")?.unwrap_or("en_US");
        // These languages pair the letter I differently.
        let is_turkic = matches!(locale.split(['_', '-']).next(), Some("tr" | "az"));
        ensure!(
            !is_turkic,
            Unsupported,
            "locale {} is not supported",
            quoted(locale)
        );

        let mut normalizer = Self {
            case,
            compared: if call.int("is_case_sensitive").unwrap_or(0) == 0 {
                Case::Lower
            } else {
                Case::Kept
            },
            stop_words: HashSet::new(),
            is_ascii: matches!(locale, "C" | "POSIX"),
        };
        for word in call.texts("stopwords")? {
            let word = normalizer
                .in_case(word, normalizer.compared, &mut String::new())
                .to_owned();
            normalizer.stop_words.insert(word);
        }
        Ok(normalizer)
    }

    /// As in C, each letter becomes one letter, whatever stands around it.
    fn in_case<'a>(&self, text: &str, case: Case, buffer: &'a mut String) -> &'a str {
        buffer.clear();
        if case == Case::Kept || self.is_ascii || text.is_ascii() {
            buffer.push_str(text);
            match case {
                Case::Kept => {}
                Case::Lower => buffer.make_ascii_lowercase(),
                Case::Upper => buffer.make_ascii_uppercase(),
            }
            return buffer;
        }
        buffer.extend(text.chars().map(|letter| match case {
            Case::Lower => letter.to_lowercase().next().unwrap_or(letter),
            _ if letter.to_uppercase().len() > 1 => letter,
            _ => letter.to_uppercase().next().unwrap_or(letter),
        }));
        buffer
    }

    /// A stop word is left out, or else becomes `gap`.
    fn run(&self, x: &Tensor, gap: Option<&str>) -> Result<Texts> {
        let (mut kept, buffer) = (Texts::default(), &mut String::new());
        for text in x.texts()?.iter() {
            if self.stop_words.is_empty()
                || !self
                    .stop_words
                    .contains(self.in_case(text, self.compared, buffer))
            {
                kept.push(self.in_case(text, self.case, buffer))?;
            } else if let Some(gap) = gap {
                kept.push(gap)?;
            }
        }
        Ok(kept)
    }
}

pub fn normalize(call: &Call) -> Result<Kernel> {
    let normalizer = Normalizer::new(call)?;
    Kernel::unary(Known::strings(call.strings_rank(0)?), move |x| {
        let (&[count] | &[1, count]) = x.shape() else {
            return Err(bad_shape(format!(
                "it takes one row of strings, not shape {:?}",
                x.shape()
            )));
        };
        let mut kept = normalizer.run(x, None)?;
        if kept.len() == 0 && count > 0 {
            kept.push("")?;
        }
        Tensor::of_texts([1, kept.len()][2 - x.shape().len()..].to_vec(), kept)
    })
}

/// A `Scan` that normalizes each string alone, by which skl2onnx keeps the rows of stop words.
pub fn normalize_each(call: &Call) -> Result<Kernel> {
    let body = call
        .attribute("body")
        .and_then(|body| body.graph.as_deref());
    let body = body.map(|body| (&body.inputs[..], &body.nodes[..], &body.outputs[..]));
    let node = match (body, call.inputs.len()) {
        (Some(([input], [node], [output])), 1)
            if node.operator == "StringNormalizer"
                && node.inputs == [&*input.name]
                && node.outputs == [&*output.name] =>
        {
            node
        }
        _ => bail!(
            Unsupported,
            "only a body of one StringNormalizer is supported here"
        ),
    };
    let inner = Call {
        node,
        inputs: Vec::new(),
    };
    inner.check_attributes(ATTRIBUTES)?;
    let normalizer = Normalizer::new(&inner)?;

    Kernel::unary(Known::strings(call.strings_rank(0)?), move |x| {
        match x.shape() {
            [_, 1] => Tensor::of_texts(x.shape().to_vec(), normalizer.run(x, Some(""))?),
            other => Err(bad_shape(format!(
                "it takes one column of strings, not shape {other:?}"
            ))),
        }
    })
}
