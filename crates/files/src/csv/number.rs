//! The ways in which a cell spells a number.

use std::borrow::Cow;

use anyhow::{Result, bail, ensure};

use super::NOT_UTF8;
use crate::value::Value;

/// A longer cell is no number. The exact decimal form of any `f64` is shorter.
const MAX_NUMBER_BYTES: usize = 4096;

/// Marks that only ever separate thousands: apostrophes, and no-break and thin spaces.
const GROUP_MARKS: [char; 5] = ['\'', '\u{2019}', '\u{a0}', '\u{202f}', '\u{2009}'];

/// The decimal marks that a file's unambiguous cells use. They decide what `1,234` means.
#[derive(Clone, Copy, Default)]
pub struct DecimalMarks {
    point: bool,
    comma: bool,
    /// Whether a cell such as `1,234.5` shows the other mark between thousands.
    grouped: bool,
}

impl DecimalMarks {
    pub fn seen_in<'a>(cells: impl Iterator<Item = &'a str> + Clone) -> Self {
        let mut marks = Self::default();

        // Most files have nothing that puts the decimal point in doubt, and need no second parse.
        let is_local = |cell: &str| {
            !cell.is_ascii() || cell.contains(',') || cell.find('.') != cell.rfind('.')
        };
        if !cells.clone().any(is_local) {
            return marks;
        }

        for spelling in cells.filter_map(Spelling::of) {
            if let Mark::Decimal(mark) | Mark::GroupedDecimal(mark) = spelling.mark {
                marks.point |= mark == '.';
                marks.comma |= mark == ',';
                marks.grouped |= matches!(spelling.mark, Mark::GroupedDecimal(_));
            }
        }

        marks
    }
}

pub fn is_number(cell: &str) -> bool {
    Spelling::of(cell).is_some()
}

/// Whether a cell says that its value is missing, or holds a spreadsheet's error.
pub fn is_missing(cell: &str) -> bool {
    const WORDS: [&str; 8] = ["na", "n/a", "<na>", "null", "none", "?", "-", "#nv"];

    let is_error = cell.strip_prefix('#').is_some_and(|code| {
        !code.contains(|character: char| character.is_lowercase() || character == ' ')
            && (code.contains(['/', '!', '?']) || code.starts_with("##"))
    });

    is_error || WORDS.iter().any(|word| cell.eq_ignore_ascii_case(word))
}

/// The nearest `f64`. An error's text continues a sentence that begins with the cell.
pub fn read_float(cell: &str, marks: DecimalMarks) -> Result<f64> {
    let text = plain_text(cell, marks)?;
    let value: f64 = text.parse()?;

    ensure!(
        value.is_finite() || !text.contains(|character: char| character.is_ascii_digit()),
        "is too large for any float"
    );
    Ok(value)
}

/// As [`read_float`], but a whole number keeps every digit, however it is written.
pub fn read_exact(cell: &str, marks: DecimalMarks) -> Result<Value> {
    let text = plain_text(cell, marks)?;
    if let Some(integer) = whole_number(&text) {
        return Ok(Value::Integer(integer));
    }

    // Rounding to `f64` must not make a whole number of what is not one.
    let value = read_float(cell, marks)?;
    ensure!(
        value.fract() != 0.0 || value.abs() > u64::MAX as f64,
        "is not a whole number"
    );
    Ok(Value::Double(value))
}

fn whole_number(text: &str) -> Option<i128> {
    if let Ok(integer) = text.parse() {
        return Some(integer);
    }

    let (significand, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = significand.split_once('.').unwrap_or((significand, ""));
    let digits = format!("{whole}{fraction}");
    let significant = digits.trim_end_matches('0');

    if significant.trim_start_matches(['+', '-']).is_empty() {
        return Some(0);
    }

    let zeros = i64::try_from(digits.len() - significant.len()).ok()?;
    let places = i64::try_from(fraction.len()).ok()?;
    let power = i64::from(exponent.parse::<i32>().ok()?) + zeros - places;

    let factor = 10_i128.checked_pow(power.try_into().ok()?)?;
    significant.parse::<i128>().ok()?.checked_mul(factor)
}

fn plain_text(cell: &str, marks: DecimalMarks) -> Result<Cow<'_, str>> {
    let Some(Spelling { text, mark }) = Spelling::of(cell) else {
        if cell.is_empty() || is_missing(cell) {
            bail!("is a missing value; fill it in, or write nan if the model takes that");
        }

        ensure!(!cell.contains(char::REPLACEMENT_CHARACTER), NOT_UTF8);
        bail!("is not a number; write a plain one such as -1234.5, or remove the row or column");
    };

    let Mark::DecimalOrThousands(mark) = mark else {
        return Ok(text);
    };

    match (mark, marks.point, marks.comma) {
        ('.', _, false) | (',', false, true) => Ok(text),
        ('.', false, true) | (',', true, false) if marks.grouped => {
            Ok(text.replace('.', "").into())
        }
        _ => bail!(
            "could mean {text} or {}; save the file with decimal points and no thousands separators",
            text.replace('.', "")
        ),
    }
}

/// A number rewritten as Rust parses it.
struct Spelling<'a> {
    text: Cow<'a, str>,
    mark: Mark,
}

#[derive(Clone, Copy)]
enum Mark {
    None,
    Decimal(char),
    /// The decimal mark, seen or implied, of a number with the other between its thousands.
    GroupedDecimal(char),
    /// As in `1,234`. The text takes it as the decimal mark.
    DecimalOrThousands(char),
}

impl<'a> Spelling<'a> {
    fn of(cell: &'a str) -> Option<Self> {
        let plain = |text: &'a str, mark| {
            Some(Self {
                text: text.into(),
                mark,
            })
        };

        if cell.len() > MAX_NUMBER_BYTES {
            None
        } else if cell.parse::<f64>().is_ok() {
            plain(cell, lone_mark(cell, '.'))
        } else if cell.eq_ignore_ascii_case("true") {
            plain("1", Mark::None)
        } else if cell.eq_ignore_ascii_case("false") {
            plain("0", Mark::None)
        } else {
            Self::of_local(&cell.chars().map(to_ascii).collect::<String>())
        }
    }

    /// Reads decimal commas and grouped digits.
    fn of_local(cell: &str) -> Option<Self> {
        let decimal = cell
            .chars()
            .rfind(|character| matches!(character, '.' | ','))
            .filter(|&mark| cell.matches(mark).count() == 1);

        let (whole, fraction) = match decimal {
            Some(mark) => cell.split_once(mark)?,
            None => (cell, ""),
        };

        let group = whole
            .chars()
            .find(|character| matches!(character, '.' | ',') || GROUP_MARKS.contains(character));

        let mut text = match group {
            Some(mark) if is_grouped(whole, mark) => whole.replace(mark, ""),
            Some(_) => return None,
            None => whole.to_owned(),
        };

        if decimal.is_some() {
            text = format!("{text}.{fraction}");
        }

        let mark = match (decimal, group) {
            (Some(_), _) if fraction.is_empty() => return None,
            (Some(mark), None) => lone_mark(cell, mark),
            (_, Some('.')) => Mark::GroupedDecimal(','),
            (_, Some(',')) => Mark::GroupedDecimal('.'),
            (Some(mark), Some(_)) => Mark::Decimal(mark),
            (None, _) => Mark::None,
        };

        text.parse::<f64>().is_ok().then(|| Self {
            text: text.into(),
            mark,
        })
    }
}

/// The meaning of `mark` in a number that has no other.
fn lone_mark(cell: &str, mark: char) -> Mark {
    if !cell.contains(mark) {
        Mark::None
    } else if is_grouped(cell, mark) {
        Mark::DecimalOrThousands(mark)
    } else {
        Mark::Decimal(mark)
    }
}

/// Whether `text` is an integer with `mark` between its thousands.
fn is_grouped(text: &str, mark: char) -> bool {
    let is_digits = |group: &str| group.bytes().all(|byte| byte.is_ascii_digit());
    let mut groups = text.trim_start_matches(['+', '-']).split(mark);

    groups.next().is_some_and(|first| {
        (1..=3).contains(&first.len()) && is_digits(first) && !first.starts_with('0')
    }) && groups.all(|group| group.len() == 3 && is_digits(group))
}

/// Undoes the typographic minus sign and full-width forms.
fn to_ascii(character: char) -> char {
    const FULL_WIDTH_OFFSET: u32 = 0xfee0;

    match character {
        '\u{2212}' => '-',
        '\u{ff01}'..='\u{ff5e}' => {
            char::from_u32(u32::from(character) - FULL_WIDTH_OFFSET).unwrap_or(character)
        }
        _ => character,
    }
}
