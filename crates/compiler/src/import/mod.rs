//! Turns a program's steps into a graph whose lengths are expressions.
//!
//! Most models become one graph, once. Where data decides a length, a branch or the turns of a loop,
//! the model is cut into *stages*, and `run` reads what it needs between two of them.
//!
//! A graph holds under a [`Guard`]: what its operators assumed of the lengths. For the rare input
//! that breaks it, the same steps are imported again, and each assumption is then made to fit.

mod control;
mod feed;
mod frame;
mod guard;
mod open;
mod sequence;
mod stage;
mod survey;
mod vectorize;
mod whole;

use std::collections::{HashMap, HashSet};

pub use self::control::{Scan, block};
pub use self::feed::Feed;
use self::frame::Frame;
pub use self::guard::{Guard, Role, Variants};
pub use self::open::OpenGraph;
pub use self::sequence::position_among;
pub use self::stage::{Product, Stage};
pub use self::whole::{Body, Whole, input_label};
use crate::Budget;
use crate::error::{Error, ErrorKind, Need};
use crate::evaluate::Cache;
use crate::ir::{Constant, Label};
use crate::operators::Generators;
use crate::program::{Program, Slot};

/// What every import of one model shares.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub program: &'a Program,
    /// The initializers, in file order.
    pub weights: &'a [Constant],
    pub cache: &'a Cache,
    pub budget: &'a Budget,
    pub generators: &'a Generators,
}

/// What earlier attempts at one import have shown must be known.
#[derive(Clone, Default)]
struct Choices {
    /// The numbers with these labels get no symbol.
    fixed: HashSet<Label>,
    fixes_all: bool,
    /// The operands that are read as more than data.
    promoted: HashMap<Slot, Promotion>,
}

#[derive(Clone, Copy, PartialEq)]
enum Promotion {
    Lengths,
    Constant,
}

impl Choices {
    /// Learns from an attempt that failed for want of a symbol's value. Says whether to try again.
    ///
    /// Any other failure is also tried again with plain numbers, which its message then shows.
    fn fix_symbols(&mut self, frame: &Frame, error: &Error) -> bool {
        let symbols = &frame.graph.symbols;
        if error.kind() == ErrorKind::OutOfMemory || symbols.labels.iter().all(Option::is_none) {
            return false;
        }
        let before = self.fixed.len();
        if let Some(Need::Constant(value) | Need::Lengths(value)) = error.need {
            self.fixed.extend(frame.labels_behind(value));
        }
        self.fixed.len() > before || !std::mem::replace(&mut self.fixes_all, true)
    }
}
