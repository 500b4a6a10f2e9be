//! Finds one nest of loops for an output and all the operands that are read beside it.

use microtome_compiler::ir::TensorType;
use microtome_convert::ElementType;

use super::layout::Cuts;
use super::{Layout, Lowering, Placement, Source};
use crate::kernels::walk::Strides;
use crate::simd::block::WIDTH;

/// Below this many elements, a short inner loop costs less than a launch that lengthens it.
const MIN_WIDENED: usize = 1024;

/// The lengths that a short inner loop is given.
const WIDENED: std::ops::RangeInclusive<usize> = 2 * WIDTH..=1024;

/// Loops that go through an output in the order in which it lies.
pub struct Loops {
    /// From the outermost. There is at least one.
    pub extents: Vec<usize>,
    pub strides: Vec<Strides>,
    pub sources: Vec<Source>,
}

impl Lowering<'_> {
    /// The loops over a packed `output`, the innermost of which has `columns` steps if that is given.
    ///
    /// Each operand is as large as the output. One that does not fit the loops is copied first.
    pub fn loops(
        &mut self,
        output: &Layout,
        columns: Option<usize>,
        mut operands: Vec<(Placement, ElementType)>,
    ) -> Loops {
        let (order, elements) = (output.in_memory_order(), output.elements());
        let mut cuts = Cuts::new(elements);
        assert!(cuts.add_all(columns));

        for (operand, element_type) in &mut operands {
            match operand.layout.through(&order).filter(|it| cuts.add(it)) {
                Some(layout) => operand.layout = layout,
                None => {
                    let tensor = TensorType::new(*element_type, [elements]);
                    operand.source =
                        Source::Slot(self.copy(operand.clone(), &tensor, output, None));
                    operand.layout = Layout::dense(elements);
                }
            }
        }

        let columns = columns.unwrap_or_else(|| inner_length(&cuts.extents()));
        assert!(cuts.add_all([columns]));
        let mut extents = cuts.extents();
        for (operand, element_type) in &mut operands {
            if (operand.layout.axes().last()).is_some_and(|&(extent, _)| extent < columns) {
                *operand = self.spread(operand, *element_type, &extents, columns);
            }
        }
        let mut inner = 1;
        while inner < columns {
            inner *= extents.pop().expect("the columns are a cut");
        }
        extents.push(columns);

        let operand = |(Placement { source, layout }, element_type): (Placement, ElementType)| {
            let row = source.row_bytes() / element_type.size();
            (
                Strides::new(layout.offset, row, layout.strides(&extents)),
                source,
            )
        };
        let (strides, sources) = operands.into_iter().map(operand).unzip();
        Loops {
            extents,
            strides,
            sources,
        }
    }

    /// Copies an operand so that it has adjacent `columns`. What repeats further out is copied once.
    fn spread(
        &mut self,
        operand: &Placement,
        element_type: ElementType,
        extents: &[usize],
        columns: usize,
    ) -> Placement {
        let (mut copied, mut axes) = (Vec::new(), Vec::new());
        let mut elements = 1;
        for (&extent, stride) in extents.iter().zip(operand.layout.strides(extents)).rev() {
            if elements < columns || stride != 0 {
                copied.push((extent, stride));
                axes.push((extent, elements.cast_signed()));
                elements *= extent;
            } else {
                axes.push((extent, 0));
            }
        }

        let from = Placement {
            source: operand.source.clone(),
            layout: Layout::new(operand.layout.offset, copied.into_iter().rev()),
        };
        let tensor = TensorType::new(element_type, [elements]);
        Placement {
            source: Source::Slot(self.copy(from, &tensor, &Layout::dense(elements), None)),
            layout: Layout::new(0, axes.into_iter().rev()),
        }
    }
}

/// The innermost extent or, if that would leave vectors mostly empty, a multiple that fits the others.
fn inner_length(extents: &[usize]) -> usize {
    let innermost = extents.last().copied().unwrap_or(1);
    if innermost >= WIDTH / 2 || extents.iter().product::<usize>() < MIN_WIDENED {
        return innermost;
    }

    let mut length = 1;
    for &extent in extents.iter().rev() {
        if length * extent >= *WIDENED.start() {
            let factors = (1..=extent.min(WIDENED.end() / length)).rev();
            let mut lengths = factors
                .filter(|&it| extent.is_multiple_of(it))
                .map(|it| it * length);
            return lengths.find(|it| WIDENED.contains(it)).unwrap_or(length);
        }
        length *= extent;
    }
    length
}
