//! The operators that cut each string into a row of tokens.

use microtome_onnx::{bail, ensure};

use super::bad_shape;
use super::call::{Call, Kernel, Known};
use super::pattern::Pattern;
use crate::texts::Texts;
use crate::{ElementType, Result, Tensor};

pub const ATTRIBUTES: &str = "mark mincharnum pad_value separators tokenexp";

/// The tokens around each row, if it is marked: ASCII's start and end of text.
const MARKS: [&str; 2] = ["\x02", "\x03"];

/// The tokens of some strings.
#[derive(Default)]
struct Rows {
    tokens: Texts,
    lengths: Vec<usize>,
}

impl Rows {
    /// Has `cut` add the tokens of each string of `x`.
    fn of(x: &Tensor, cut: impl Fn(&str, &mut Texts) -> Result<()>) -> Result<Self> {
        let mut rows = Self::default();
        for text in x.texts()?.iter() {
            let before = rows.tokens.len();
            cut(text, &mut rows.tokens)?;
            rows.lengths.push(rows.tokens.len() - before);
        }
        Ok(rows)
    }

    /// A tensor with one more axis than `shape`, as long as the longest row.
    fn padded(self, shape: &[usize], pad: &str) -> Result<Tensor> {
        let width = self.lengths.iter().copied().max().unwrap_or(0);
        let shape = [shape, &[width]].concat();
        if self.lengths.iter().all(|&length| length == width) {
            return Tensor::of_texts(shape, self.tokens);
        }
        let (mut padded, mut tokens) = (Texts::default(), self.tokens.iter());
        for length in self.lengths {
            let row = tokens.by_ref().take(length).chain(std::iter::repeat(pad));
            row.take(width).try_for_each(|token| padded.push(token))?;
        }
        Tensor::of_texts(shape, padded)
    }
}

enum Cut {
    Characters,
    /// Each match is a token.
    Matches(Pattern),
    /// Each cuts further what those before it left.
    Separators(Vec<Pattern>),
}

struct Tokenizer {
    cut: Cut,
    /// A shorter token is dropped.
    min_characters: usize,
}

impl Tokenizer {
    fn is_long_enough(&self, token: &str) -> bool {
        token.chars().nth(self.min_characters - 1).is_some()
    }

    fn cut(&self, text: &str, tokens: &mut Texts) -> Result<()> {
        match &self.cut {
            Cut::Characters => text
                .split_inclusive(|_| true)
                .try_for_each(|token| tokens.push(token)),
            Cut::Matches(pattern) => {
                let mut from = 0;
                while let Some(found) = pattern
                    .find(text, from)
                    .filter(|found| found.start < text.len())
                {
                    from = text.ceil_char_boundary(found.start + 1);
                    if self.is_long_enough(&text[found.clone()]) {
                        from = found.end;
                        tokens.push(&text[found])?;
                    }
                }
                Ok(())
            }
            Cut::Separators(separators) => {
                let mut pieces = vec![text];
                for separator in separators {
                    let finer = pieces
                        .into_iter()
                        .flat_map(|piece| between(separator, piece));
                    pieces = finer.filter(|piece| self.is_long_enough(piece)).collect();
                }
                pieces.into_iter().try_for_each(|token| tokens.push(token))
            }
        }
    }
}

/// What lies between the matches of `separator`. An empty match takes the next character along.
fn between<'a>(separator: &Pattern, text: &'a str) -> impl Iterator<Item = &'a str> {
    let mut next = Some(0);
    std::iter::from_fn(move || {
        let start = next?;
        let found = separator
            .find(text, start)
            .filter(|found| found.start < text.len());
        next = found
            .as_ref()
            .map(|found| found.end.max(text.ceil_char_boundary(found.start + 1)));
        Some(&text[start..found.map_or(text.len(), |found| found.start)])
    })
}

pub fn tokenize(call: &Call) -> Result<Kernel> {
    let cut = match (&call.texts("separators")?[..], call.text("tokenexp")?) {
        ([""], _) | ([], Some(".")) => Cut::Characters,
        ([], None | Some("")) => bail!(InvalidModel, "it has neither separators nor tokenexp"),
        ([], Some(pattern)) => Cut::Matches(Pattern::new(pattern)?),
        (separators, _) => Cut::Separators(
            separators
                .iter()
                .map(|it| Pattern::new(it))
                .collect::<Result<_>>()?,
        ),
    };
    let min_characters = call.count("mincharnum", 1)?;
    ensure!(
        min_characters == 1 || !matches!(cut, Cut::Characters),
        InvalidModel,
        "its tokens are single characters, and mincharnum is above 1"
    );
    let (tokenizer, is_marked) = (
        Tokenizer {
            cut,
            min_characters,
        },
        call.count("mark", 0)? > 0,
    );
    let pad = call.text("pad_value")?.unwrap_or_default().to_owned();

    Kernel::unary(
        Known::strings(call.strings_rank(0)?.map(|rank| rank + 1)),
        move |x| {
            if !matches!(x.shape().len(), 1 | 2) {
                return Err(bad_shape(format!(
                    "it takes one or two axes, not shape {:?}",
                    x.shape()
                )));
            }
            let marks = if is_marked { &MARKS[..] } else { &[] };
            let rows = Rows::of(x, |text, tokens| {
                marks.first().map_or(Ok(()), |mark| tokens.push(mark))?;
                tokenizer.cut(text, tokens)?;
                marks.last().map_or(Ok(()), |mark| tokens.push(mark))
            })?;
            // Without a token anywhere, there are no marks either.
            let has_tokens = rows.lengths.iter().any(|&length| length > marks.len());
            if has_tokens { rows } else { Rows::default() }.padded(x.shape(), &pad)
        },
    )
}

/// `StringSplit`, which cuts as Python's `str.split` does.
pub fn split(call: &Call) -> Result<Kernel> {
    let delimiter = call.text("delimiter")?.unwrap_or_default().to_owned();
    let cuts = call
        .int("maxsplit")
        .and_then(|cuts| usize::try_from(cuts).ok());
    let most = cuts.map_or(usize::MAX, |cuts| cuts.saturating_add(1));
    let cut = move |text: &str, tokens: &mut Texts| {
        if !delimiter.is_empty() {
            let mut pieces = text
                .splitn(most, &delimiter[..])
                .filter(|_| !text.is_empty());
            return pieces.try_for_each(|token| tokens.push(token));
        }
        let mut rest = text.trim_matches(' ');
        for left in (0..most).rev() {
            if rest.is_empty() {
                break;
            }
            let (token, later) = rest
                .split_once(' ')
                .filter(|_| left > 0)
                .unwrap_or((rest, ""));
            tokens.push(token)?;
            rest = later.trim_start_matches(' ');
        }
        Ok(())
    };

    let rank = call.strings_rank(0)?;
    Ok(Kernel {
        outputs: vec![
            Known::strings(rank.map(|rank| rank + 1)),
            Known::numbers(ElementType::I64, rank),
        ],
        run: Box::new(move |inputs| {
            let (rows, shape) = (Rows::of(inputs[0], &cut)?, inputs[0].shape());
            let counts: Vec<i64> = rows.lengths.iter().map(|&length| length as i64).collect();
            Ok(vec![rows.padded(shape, "")?, Tensor::new(shape, &counts)?])
        }),
    })
}
