//! Attention, as one operation.

/// `softmax(edits(scale * queries * keys')) * values`, in `F32`.
///
/// Its inputs are the queries `[.., H, Q, D]`, the keys `[.., G, K, D]`, the values `[.., G, K, E]`,
/// and then the operand of each edit that has one. Its output is `[.., H, Q, E]`. The leading axes
/// of the three are the same, and head `h` uses the keys and values of group `h / (H / G)`.
///
/// The heads are in front only by name: a back end reads and writes them through the strides of
/// the transposes around the node.
#[derive(Clone, Debug, PartialEq)]
pub struct Attention {
    /// The factor of every score.
    pub scale: f64,
    /// What happens to the scores `[.., H, Q, K]`, in order.
    pub edits: Vec<ScoreEdit>,
    /// Which queries have weights of zero, where the softmax gives NaN.
    pub guard: NanGuard,
}

/// A change to the scores. An operand has their rank, and broadcasts to them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ScoreEdit {
    /// `cap * tanh(score / cap)`. It has no operand.
    Cap(f32),
    /// Adds an `F32` operand.
    Add,
    /// Replaces the scores at which a `Bool` operand has one value.
    Mask {
        /// The value that replaces a score.
        hides: bool,
        /// What takes its place.
        fill: f32,
    },
    /// Replaces by minus infinity the scores of the keys that are too far from the query.
    ///
    /// The `I64` operand `[.., 1, 1]` is the position of the first query among the keys. A NaN in
    /// the value of a key that is too far may or may not reach the result.
    Window {
        /// How many keys before its own position a query sees, if not all.
        before: Option<u32>,
        /// The same for later keys. It is zero in causal attention.
        after: Option<u32>,
    },
}

/// See [`Attention::guard`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NanGuard {
    /// None.
    Off,
    /// Those that see no key: all their scores are minus infinity.
    NoKeys,
    /// All, whatever made the NaN. PyTorch exports this.
    Always,
}

impl Attention {
    /// Each edit, with the position of its operand among the node's inputs if it has one.
    pub fn edits(&self) -> impl Iterator<Item = (ScoreEdit, usize)> + Clone {
        self.edits.iter().scan(3, |next, &edit| {
            let input = *next;
            *next += usize::from(!matches!(edit, ScoreEdit::Cap(_)));
            Some((edit, input))
        })
    }
}

impl ScoreEdit {
    /// The first and the last key that the query at `position` is left to see.
    pub fn reach(self, position: i64) -> [i64; 2] {
        let Self::Window { before, after } = self else {
            return [i64::MIN, i64::MAX];
        };
        [
            before.map_or(i64::MIN, |keys| position.saturating_sub(keys.into())),
            after.map_or(i64::MAX, |keys| position.saturating_add(keys.into())),
        ]
    }
}
