//! Where each value lies, and the copies that give a step the layout that it needs.
//!
//! A slice, a transpose or a repeat only gives bytes a new layout. They are copied when a step asks
//! for another, and then once, however many moves lie between.

use microtome_compiler::ir::{Node, Op, TensorType, ValueId};
use microtome_engine::probe::Layer;

use super::layout::{Around, Cuts};
use super::{Draft, Layout, Lowering, Order, Slot, Source};
use crate::kernels::copy::{Axis, Origin, StridedCopy};
use crate::simd::block::WIDTH;
use crate::steps::Copies;

/// Bytes, and where the elements of a tensor are among them.
#[derive(Clone)]
pub struct Placement {
    pub source: Source,
    pub layout: Layout,
}

impl Lowering<'_> {
    /// `value` as it was written.
    pub fn placement(&self, value: ValueId) -> Placement {
        match self.graph.constant(value) {
            Some(constant) => Placement {
                source: Source::Constant(constant.clone()),
                layout: Layout::dense(self.elements(value)),
            },
            None => (self.placements(value).first().cloned())
                .expect("a value is written before it is read"),
        }
    }

    /// Every form that a value exists in, starting with the original. A constant has none.
    fn placements(&self, value: ValueId) -> &[Placement] {
        &self.placed[self.graph.storage(value).0]
    }

    /// `value` in `layout` if it exists so, and otherwise as it was written.
    pub fn placement_near(&self, value: ValueId, layout: &Layout) -> Placement {
        let known = self
            .placements(value)
            .iter()
            .find(|it| it.layout == *layout);
        known.cloned().unwrap_or_else(|| self.placement(value))
    }

    /// The packed layout that a step on `value` should keep, if row-major would cost a transpose.
    pub fn transposed_layout(&self, value: ValueId) -> Option<Layout> {
        let layout = &self.placements(value).first()?.layout;
        let &(run, stride) = layout.axes().last()?;
        let transposes = stride.abs() > 1 || run < WIDTH;
        let repeats = layout.axes().iter().any(|&(_, stride)| stride == 0);
        (transposes && !repeats)
            .then(|| layout.packed())
            .filter(|packed| !packed.is_dense())
    }

    /// `value` around one axis, in a layout that it can be read in without a transpose if there is one.
    pub fn around(&self, value: ValueId, sizes: [usize; 3]) -> Around {
        let around = self
            .transposed_layout(value)
            .and_then(|it| it.around(sizes));
        around.unwrap_or_else(|| Around::dense(sizes))
    }

    /// The order in which `value` is cheapest to read.
    pub fn order(&self, value: ValueId) -> Order {
        (self.transposed_layout(value)).map_or(Order::Standard, |layout| Order::of(&layout))
    }

    /// The same for a reader of images, which takes `[B, C, spatial..]` channels-last or row-major.
    pub fn strided_order(&self, value: ValueId) -> Order {
        let order = Order::channels_last(self.shape(value));
        let is_channel = |weight: usize| {
            matches!(order, Order::ChannelsLast { channels, positions }
                if (positions..channels * positions).contains(&weight))
        };
        let is_near = self.transposed_layout(value).is_some_and(|layout| {
            (layout.weighted()).any(|((_, stride), weight)| stride == 1 && is_channel(weight))
        });
        if is_near { order } else { Order::Standard }
    }

    /// `value` in `order`, if a step has written it so.
    pub fn written_in(&self, value: ValueId, order: Order) -> Option<Source> {
        self.written_as(value, &order.layout(self.elements(value)))
    }

    fn written_as(&self, value: ValueId, layout: &Layout) -> Option<Source> {
        let bytes = self.graph.tensor_type(value).bytes();
        let fits = |it: &&Placement| it.layout == *layout && it.source.bytes() == bytes;
        Some(self.placements(value).iter().find(fits)?.source.clone())
    }

    /// `value` in `order`, which costs a step unless it exists so.
    pub fn read(&mut self, value: ValueId, order: Order) -> Source {
        self.read_as(value, &order.layout(self.elements(value)))
    }

    /// The same for any packed layout.
    pub fn read_as(&mut self, value: ValueId, layout: &Layout) -> Source {
        if let Some(constant) = self.graph.constant(value).filter(|_| layout.is_dense()) {
            return Source::Constant(constant.clone());
        }
        if let Some(source) = self.written_as(value, layout) {
            return source;
        }

        let source = Source::Slot(self.copy_value(value, layout));
        if self.graph.constant(value).is_none() {
            let layout = layout.clone();
            self.place(value, source.clone(), layout);
        }
        source
    }

    /// All of a node's inputs, in the standard order.
    pub fn read_inputs(&mut self, node: &Node) -> Vec<Source> {
        node.inputs
            .iter()
            .map(|&input| self.read(input, Order::Standard))
            .collect()
    }

    /// The elements that `view` selects from `value`, without a copy if strides can say where they are.
    pub fn view(&mut self, value: ValueId, view: &Layout) -> Placement {
        let Placement { source, layout } = self.placement(value);
        match layout.through(view) {
            Some(layout) => Placement { source, layout },
            None => Placement {
                source: self.read(value, Order::Standard),
                layout: view.clone(),
            },
        }
    }

    /// Declares one more form of `value`.
    pub fn place(&mut self, value: ValueId, source: Source, layout: Layout) {
        self.placed[self.graph.storage(value).0].push(Placement { source, layout });
    }

    /// A slot for an output of the graph that is none of `taken`.
    pub(super) fn output(&mut self, value: ValueId, taken: &[Slot]) -> Slot {
        match self.read(value, Order::Standard) {
            Source::Slot(slot) if !taken.contains(&slot) => slot,
            _ => self.copy_value(value, &Layout::dense(self.elements(value))),
        }
    }

    fn copy_value(&mut self, value: ValueId, layout: &Layout) -> Slot {
        let moved = self.writer(value).filter(|it| matches!(it.op, Op::Copy(_)));
        let tensor = self.graph.tensor_type(value);
        self.copy(self.placement(value), tensor, layout, moved)
    }

    /// Appends a step that gives `tensor` a packed layout. `moved` is the node that it stands for.
    pub fn copy(
        &mut self,
        from: Placement,
        tensor: &TensorType,
        layout: &Layout,
        moved: Option<&Node>,
    ) -> Slot {
        let (source, copy) = self.strided_copy(from, tensor, layout, tensor.elements());
        let name = if copy.transposes() {
            "transpose"
        } else {
            "copy"
        };
        let layer = Layer {
            row_bytes: 2 * tensor.bytes() as u64,
            ..Layer::new(format!("{name} -> {tensor}"), self.graph, moved.as_slice())
        };
        let draft = Draft::new(Copies(vec![copy]), name, vec![source]);
        self.schedule.push(draft, layer, tensor)
    }

    /// The kernel that copies `tensor` to `target`, in an output whose rows have `row` elements.
    pub fn strided_copy(
        &mut self,
        from: Placement,
        tensor: &TensorType,
        target: &Layout,
        row: usize,
    ) -> (Source, StridedCopy) {
        let size = tensor.element_type.size();
        let order = target.in_memory_order();
        let loops = || {
            let sides = [from.layout.through(&order)?, target.through(&order)?];
            let mut cuts = Cuts::new(tensor.elements());
            (sides.iter().all(|side| cuts.add(side))).then(|| (cuts.extents(), sides))
        };
        let Some((extents, [source, target])) = loops() else {
            // Row-major has loops in common with every layout.
            let layout = Layout::dense(tensor.elements());
            let source = Source::Slot(self.copy(from, tensor, &layout, None));
            return self.strided_copy(Placement { source, layout }, tensor, target, row);
        };

        let strides = source.strides(&extents).into_iter();
        let axes = extents.iter().zip(strides.zip(target.strides(&extents)));
        let axes = axes.map(|(&extent, (source, target))| Axis {
            extent,
            source,
            target,
        });
        let origins = [(source, from.source.row_bytes() / size), (target, row)];
        let origins = origins.map(|(layout, row)| Origin {
            first: layout.offset,
            row,
        });
        (from.source, StridedCopy::new(axes.collect(), origins, size))
    }
}
