//! `TfIdfVectorizer`: counts the n-grams of each row of tokens.

use std::ops::RangeInclusive;

use hashbrown::HashMap;
use microtome_onnx::tensor::STRING;
use microtome_onnx::{bail, ensure, quoted};
use zerocopy::FromBytes;

use super::bad_shape;
use super::call::{Call, Kernel, Known, integers};
use crate::{ElementType, Result, Tensor};

pub const ATTRIBUTES: &str = "max_gram_length max_skip_count min_gram_length mode ngram_counts \
                              ngram_indexes pool_int64s pool_strings weights";

/// The most columns in the output.
const MAX_WIDTH: usize = 1 << 28;

/// The number of each token that some n-gram has.
enum Tokens {
    Strings(HashMap<Box<str>, usize>),
    Integers(HashMap<i64, usize>),
}

impl Tokens {
    /// The tokens of the pool, and the pool as their numbers.
    fn of(call: &Call) -> Result<(Self, Vec<usize>)> {
        fn number<K: Eq + std::hash::Hash>(
            pool: impl Iterator<Item = K>,
        ) -> (HashMap<K, usize>, Vec<usize>) {
            let mut numbers = HashMap::new();
            let number = |token| {
                let next = numbers.len();
                *numbers.entry(token).or_insert(next)
            };
            let pool = pool.map(number).collect();
            (numbers, pool)
        }

        let element_type = call.input(0)?.element_type;
        Ok(match ElementType::from_onnx(element_type) {
            None if element_type == STRING => {
                let (numbers, pool) =
                    number(call.texts("pool_strings")?.into_iter().map(Box::from));
                (Self::Strings(numbers), pool)
            }
            Some(ElementType::I32 | ElementType::I64) => {
                let (numbers, pool) = number(call.ints("pool_int64s").iter().copied());
                (Self::Integers(numbers), pool)
            }
            _ => bail!(InvalidModel, "it takes strings, int32 or int64"),
        })
    }

    fn find_each(&self, x: &Tensor) -> Result<Vec<Option<usize>>> {
        Ok(match self {
            Self::Strings(numbers) => x
                .texts()?
                .iter()
                .map(|token| numbers.get(token).copied())
                .collect(),
            Self::Integers(numbers) => integers(x)?
                .iter()
                .map(|token| numbers.get(token).copied())
                .collect(),
        })
    }
}

#[derive(Clone, Copy)]
struct Entry {
    column: usize,
    weight: f32,
}

/// The n-grams as a tree of prefixes. The prefix of one token has that token's number.
struct Ngrams {
    /// A prefix and a token lead to a longer prefix.
    longer: HashMap<(usize, usize), usize>,
    /// For each prefix that is an n-gram of a length that counts, what it adds to.
    entries: Vec<Option<Entry>>,
    counts_once: bool,
    lengths: RangeInclusive<usize>,
    max_skip: usize,
}

impl Ngrams {
    fn new(call: &Call, pool: &[usize], columns: &[usize]) -> Result<Self> {
        let given = call.attribute("weights").map_or(&[][..], |it| &it.floats);
        let (counts_once, weights) = match call.text("mode")?.unwrap_or_default() {
            "TF" => (false, &[][..]),
            "IDF" => (true, given),
            "TFIDF" => (false, given),
            other => bail!(Unsupported, "mode {} is not supported", quoted(other)),
        };
        ensure!(
            [0, columns.len()].contains(&weights.len()),
            InvalidModel,
            "its weights and ngram_indexes differ in number"
        );

        let shortest = call.count("min_gram_length", 1)?;
        let mut ngrams = Self {
            longer: HashMap::new(),
            counts_once,
            entries: vec![None; pool.iter().max().map_or(0, |last| last + 1)],
            lengths: shortest..=call.count("max_gram_length", shortest)?,
            max_skip: call.count("max_skip_count", 0)?,
        };

        let starts = call
            .ints("ngram_counts")
            .iter()
            .map(|&start| usize::try_from(start).unwrap_or(usize::MAX));
        let ends = starts.clone().skip(1).chain([pool.len()]);
        let mut entries = columns
            .iter()
            .zip(weights.iter().chain(std::iter::repeat(&1.0)));
        for (length, (start, end)) in (1..).zip(starts.zip(ends)) {
            let Some(part) = pool
                .get(start..end)
                .filter(|part| part.len().is_multiple_of(length))
            else {
                bail!(
                    InvalidModel,
                    "ngram_counts does not fit the {length}-grams of its pool"
                );
            };
            for ngram in part.chunks(length) {
                let Some((&column, &weight)) = entries.next() else {
                    bail!(
                        InvalidModel,
                        "ngram_indexes has fewer entries than its pool has n-grams"
                    );
                };
                if ngrams.lengths.contains(&length) {
                    ngrams.insert(ngram, Entry { column, weight })?;
                }
            }
        }
        Ok(ngrams)
    }

    fn insert(&mut self, ngram: &[usize], entry: Entry) -> Result<()> {
        let mut prefix = ngram[0];
        for &token in &ngram[1..] {
            prefix = *self.longer.entry((prefix, token)).or_insert_with(|| {
                self.entries.push(None);
                self.entries.len() - 1
            });
        }
        let earlier = self.entries[prefix].replace(entry);
        ensure!(
            earlier.is_none(),
            InvalidModel,
            "its pool has an n-gram twice"
        );
        Ok(())
    }

    fn count(&self, row: &[Option<usize>], counts: &mut [f32]) {
        let mut count = |prefix: usize| match self.entries[prefix] {
            Some(Entry { column, weight }) if self.counts_once => counts[column] = weight,
            Some(Entry { column, weight }) => counts[column] += weight,
            None => {}
        };
        for (start, first) in row.iter().enumerate() {
            let Some(first) = *first else { continue };
            count(first);
            for stride in (1..row.len() - start).take(self.max_skip.saturating_add(1)) {
                let mut prefix = first;
                for token in row[start..]
                    .iter()
                    .step_by(stride)
                    .take(*self.lengths.end())
                    .skip(1)
                {
                    let Some(&longer) = token.and_then(|token| self.longer.get(&(prefix, token)))
                    else {
                        break;
                    };
                    prefix = longer;
                    count(prefix);
                }
            }
        }
    }
}

pub fn vectorize(call: &Call) -> Result<Kernel> {
    let column = |&index: &i64| {
        usize::try_from(index)
            .ok()
            .filter(|&column| column < MAX_WIDTH)
    };
    let Some(columns) = call
        .ints("ngram_indexes")
        .iter()
        .map(column)
        .collect::<Option<Vec<_>>>()
    else {
        bail!(
            Unsupported,
            "ngram_indexes must be from 0 to {}",
            MAX_WIDTH - 1
        );
    };
    let (tokens, pool) = Tokens::of(call)?;
    ensure!(
        !pool.is_empty() && !columns.is_empty(),
        InvalidModel,
        "it has no n-grams of its input's type"
    );
    let (ngrams, width) = (
        Ngrams::new(call, &pool, &columns)?,
        columns.iter().max().map_or(0, |last| last + 1),
    );

    let output = Known::numbers(
        ElementType::F32,
        call.input(0)?.rank.map(|rank| rank.max(1)),
    );
    Kernel::unary(
        Known {
            width: Some(width),
            ..output
        },
        move |x| {
            let (shape, length) = match *x.shape() {
                [] => (vec![width], 1),
                [length] => (vec![width], length),
                [rows, length] => (vec![rows, width], length),
                ref other => {
                    return Err(bad_shape(format!(
                        "it takes one or two axes, not shape {other:?}"
                    )));
                }
            };
            let mut result = Tensor::zeroed(ElementType::F32, shape)?;
            let all =
                <[f32]>::mut_from_bytes(result.as_bytes_mut()).expect("the storage is aligned");
            for (counts, row) in all
                .chunks_mut(width)
                .zip(tokens.find_each(x)?.chunks(length.max(1)))
            {
                ngrams.count(row, counts);
            }
            Ok(result)
        },
    )
}
