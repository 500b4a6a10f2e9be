//! Attention, as one generated `float16` kernel.
//!
//! The kernel reads the heads where they lie and writes them joined, so no transpose runs. The edits
//! of the scores are generated, as maps are.

use microtome_compiler::ir::{self, Graph, NanGuard, Node, Op, ScoreEdit, ValueId};
use microtome_convert::ElementType::F16;

use super::maps::{kernel_source, type_name};
use super::strides::Walk;
use super::tensors::{PACK, Read};
use super::views::walk;
use super::{Lowering, Result, require_small};
use crate::Precision;
use crate::kernels::Kernel;
use crate::schedule::{Arguments, Call, Tensor};
use crate::variants::{AttentionSize, Family};

/// Each operand takes registers, and room among the arguments.
const MAX_EDITS: usize = 6;

/// Further than any key is from any position.
const UNBOUNDED: i64 = 1 << 42;

/// Whether the kernel cannot run an attention, which is then spelled out.
pub(super) fn lacks_kernel(graph: &Graph, node: &Node, precision: Precision) -> bool {
    let Op::Attention(op) = &node.op else {
        return false;
    };
    let suits = |&input: &ValueId| {
        let tensor_type = graph.tensor_type(input);
        let depth = tensor_type.shape[tensor_type.shape.len() - 1];
        tensor_type.elements() > 0
            && depth.is_multiple_of(PACK)
            && depth <= AttentionSize::MAX_DEPTH
    };
    let fits = precision == Precision::F16
        && op.edits.len() <= MAX_EDITS
        && op.edits.iter().filter(|edit| is_window(edit)).count() <= 1
        && node.inputs[..3].iter().all(suits);
    !fits
}

fn is_window(edit: &ScoreEdit) -> bool {
    matches!(edit, ScoreEdit::Window { .. })
}

/// `shape` as `[images, heads, tokens, columns]`.
fn four_axes(shape: &[usize]) -> [usize; 4] {
    let (leading, own) = shape.split_at(shape.len().saturating_sub(3));
    let mut axes = [leading.iter().product(), 1, 1, 1];
    axes[4 - own.len()..].copy_from_slice(own);
    axes
}

/// `Heads` in `attention.cuh`.
#[derive(Clone, Copy)]
struct Heads(Tensor, Walk);

impl Heads {
    /// Whether its columns lie side by side, in packs of `width` that are aligned.
    fn is_packed(&self, width: usize) -> bool {
        let Self(tensor, walk) = self;
        let [outer @ .., column] = walk.strides;
        let mut starts = outer
            .into_iter()
            .chain([walk.offset, walk.shape[3], tensor.row_elements]);
        column == 1 && starts.all(|start| start.is_multiple_of(width))
    }

    fn add_to(self, arguments: Arguments) -> Arguments {
        arguments
            .tensors([self.0])
            .counts([self.1.offset])
            .counts(self.1.strides)
    }
}

/// The parts of the source of `struct Edits`, and its arguments.
#[derive(Default)]
struct Edits {
    operands: Vec<Heads>,
    numbers: Vec<f32>,
    statements: String,
}

impl Edits {
    fn number(&mut self, value: f32) -> String {
        self.numbers.push(value);
        format!("n{}", self.numbers.len() - 1)
    }

    fn operand(&mut self, heads: Heads) -> String {
        self.operands.push(heads);
        format!("loaded.x{}.at[at]", self.operands.len() - 1)
    }

    fn source(&self) -> String {
        let (mut fields, mut packs, mut loads) = (String::new(), String::new(), Vec::new());
        for (index, heads) in self.operands.iter().enumerate() {
            let name = type_name(heads.0.element_type);
            let access = if heads.is_packed(4) {
                "PACKED"
            } else {
                "STRIDED"
            };
            fields += &format!("\n    Heads x{index};");
            packs += &format!("\n        Pack<{name}, 4> x{index};");
            loads.push(format!("scores.load<{name}, {access}>(x{index})"));
        }
        for index in 0..self.numbers.len() {
            fields += &format!("\n    float n{index};");
        }
        let (statements, loads) = (&self.statements, loads.join(", "));
        let are_none = statements.is_empty();
        format!(
            "struct Edits {{
    static constexpr bool ARE_NONE = {are_none};{fields}
    unsigned unused;  // A struct cannot be empty.

    struct Loaded {{{packs}
    }};

    __device__ Loaded load(const Scores& scores) const {{
        return {{{loads}}};
    }}

    __device__ float apply(float score, const Loaded& loaded, int at, bool is_near) const {{{statements}
        return score;
    }}
}};
"
        )
    }

    fn add_to(&self, arguments: Arguments) -> Arguments {
        let arguments = (self.operands.iter()).fold(arguments, |it, heads| heads.add_to(it));
        let arguments = self
            .numbers
            .iter()
            .copied()
            .fold(arguments.end_struct(), Arguments::value);
        arguments.counts([0])
    }
}

impl Lowering<'_> {
    pub(super) fn attention(&mut self, node: &Node, op: &ir::Attention) -> Result {
        let [queries, keys, values] = [0, 1, 2].map(|index| self.tokens(node.inputs[index]));
        let [images, heads, query_count, value_depth] = four_axes(self.shape(node.output));
        let [_, groups, key_count, depth] = keys.1.shape;
        let mut scores = self.shape(node.output).to_vec();
        scores.pop();
        scores.push(key_count);

        let (mut edits, mut position) =
            (Edits::default(), Heads(Tensor::ABSENT, Walk::dense([1; 4])));
        let mut reach = [UNBOUNDED; 2];
        for (edit, input) in op.edits() {
            let mut operand = |shape: &[usize]| self.scores_operand(node.inputs[input], shape);
            let statement = match edit {
                ScoreEdit::Cap(cap) => {
                    let cap = edits.number(cap);
                    format!("score = {cap} * tanhf(score / {cap});")
                }
                ScoreEdit::Add => format!("score += float({});", edits.operand(operand(&scores)?)),
                ScoreEdit::Mask { hides, fill } => {
                    let (flag, fill) = (edits.operand(operand(&scores)?), edits.number(fill));
                    format!("if (bool({flag}.byte) == {hides}) score = {fill};")
                }
                ScoreEdit::Window { before, after } => {
                    position = operand(&[&scores[..scores.len() - 2], &[1, 1]].concat())?;
                    reach = [before, after].map(|keys| keys.map_or(UNBOUNDED, i64::from));
                    "if (!is_near) score = -INFINITE;".to_owned()
                }
            };
            edits.statements += &format!("\n        {statement}");
        }
        let mut after_window = op.edits.iter().skip_while(|edit| !is_window(edit)).skip(1);
        let skips_far_keys =
            position.0 != Tensor::ABSENT && after_window.all(|edit| *edit == ScoreEdit::Add);

        let tensor = self.buffer(F16, self.elements(node.output));
        let joined = Walk::dense([images, query_count, heads, value_depth]).swap_axes(1, 2);
        self.bind_view(node.output, tensor, walk(&joined.shape, &joined.strides));

        #[allow(clippy::cast_possible_truncation, reason = "the scores are `float32`")]
        let scale = op.scale as f32;
        let guard = match op.guard {
            NanGuard::Off => 0,
            NanGuard::NoKeys => 1,
            NanGuard::Always => 2,
        };
        let all = [queries, keys, values, Heads(tensor, joined), position];
        let arguments = (all.into_iter())
            .fold(Arguments::default(), |it, heads| heads.add_to(it))
            .value(reach)
            .counts([
                skips_far_keys.into(),
                heads,
                heads / groups,
                query_count,
                key_count,
            ])
            .value(scale)
            .counts([guard]);

        let types = [queries, keys, values]
            .map(|it| type_name(it.0.element_type))
            .join(", ");
        let source = kernel_source(
            &edits.source(),
            &["Attention attention", "Edits edits"],
            &format!(
                "attend<Variant, {types}, {depth}, {value_depth}>(p.attention, p.edits, block)"
            ),
        );
        let size = AttentionSize {
            heads: images * heads,
            queries: query_count,
            keys: key_count,
            depths: [depth, value_depth],
            has_operands: !edits.operands.is_empty(),
        };
        let grid = size.usual_tile().grid(size, 1);
        let call = Call {
            kernel: Kernel::Generated,
            arguments: edits.add_to(arguments),
            blocks: grid.blocks[0],
            threads: grid.threads,
            live_threads: grid.blocks[0] as usize * grid.threads as usize,
            shared_bytes: grid.shared_bytes,
        };
        let work = 2 * (depth + value_depth) * size.heads * query_count * key_count;
        let launch = self.generate("attention", source, call, work);
        (launch.family, launch.writes) = (Family::Attention(size), Some(vec![tensor.place]));
        Ok(())
    }

    /// What `read` visits as `shape`, where it lies, if four strides can say that.
    fn heads(&mut self, read: &Read, shape: &[usize]) -> Option<Heads> {
        let (tensor, view) = self.locate(read)?;
        Some(Heads(tensor, Walk::dense(four_axes(shape)).through(&view)?))
    }

    /// The queries, the keys or the values.
    fn tokens(&mut self, value: ValueId) -> Heads {
        let shape = self.shape(value);
        let found = self.heads(&self.broadcast(value, shape), shape);
        (found.filter(|heads| heads.is_packed(PACK)))
            .unwrap_or_else(|| Heads(self.plain(value, F16), Walk::dense(four_axes(shape))))
    }

    /// An edit's operand, broadcast to `shape`.
    fn scores_operand(&mut self, value: ValueId, shape: &[usize]) -> Result<Heads> {
        let read = self.broadcast(value, shape);
        if let Some(heads) = self.heads(&read, shape) {
            return Ok(heads);
        }
        let (source, whole) = (self.plain_as_stored(value), Walk::dense(four_axes(shape)));
        if let Some(walk) = whole.through(&read.view) {
            return Ok(Heads(source, walk));
        }
        require_small(shape.iter().product(), "the mask of an attention")?;
        Ok(Heads(self.gather_view(source, read.view), whole))
    }
}
