//! Non-maximum suppression, which the host computes between two stages.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::prelude::*;
use crate::ir::Tensor;

pub const OPERATORS: &[Operator] = &[Operator::new("NonMaxSuppression", 5, selected_shape)
    .with(&["center_point_box"])
    .on_host(suppress)];

/// How many kept boxes are compared with a candidate at once, in a loop that vectorises.
const LANES: usize = 8;

fn selected_shape(graph: &mut Emitter, _: &Call) -> Result<Vec<ValueId>> {
    let shape = shape![graph.unknown_length(), 3];
    Ok(vec![graph.unknown(ElementType::I64, shape.into())?])
}

#[derive(Clone, Copy)]
struct Rectangle {
    low: [f32; 2],
    high: [f32; 2],
    area: f32,
}

impl Rectangle {
    /// From two opposite corners, in either order.
    fn between([a, b, c, d]: [f32; 4]) -> Self {
        let (low, high) = ([a.min(c), b.min(d)], [a.max(c), b.max(d)]);
        let area = (high[0] - low[0]) * (high[1] - low[1]);
        Self { low, high, area }
    }

    fn around_centre([x, y, width, height]: [f32; 4]) -> Self {
        Self {
            low: [x - width / 2.0, y - height / 2.0],
            high: [x + width / 2.0, y + height / 2.0],
            area: width * height,
        }
    }
}

/// Kept boxes, a field at a time. An unused lane has no area, and so overlaps nothing.
#[derive(Default)]
struct Lanes {
    low: [[f32; LANES]; 2],
    high: [[f32; LANES]; 2],
    area: [f32; LANES],
}

impl Lanes {
    fn set(&mut self, lane: usize, rectangle: Rectangle) {
        for axis in 0..2 {
            self.low[axis][lane] = rectangle.low[axis];
            self.high[axis][lane] = rectangle.high[axis];
        }
        self.area[lane] = rectangle.area;
    }

    /// Whether the intersection over union with any of them is above `threshold`.
    fn overlap(&self, other: Rectangle, threshold: f32) -> bool {
        (0..LANES).fold(false, |found, lane| {
            let side = |axis: usize| {
                let high = self.high[axis][lane].min(other.high[axis]);
                (high - self.low[axis][lane].max(other.low[axis])).max(0.0)
            };
            let shared = side(0) * side(1);
            found | (shared / (self.area[lane] + other.area - shared) > threshold)
        })
    }
}

/// An integer that orders as the score does.
fn rank(score: f32) -> i32 {
    // Adding zero makes the two zeros one.
    let bits = (score + 0.0).to_bits().cast_signed();
    if bits < 0 { bits ^ i32::MAX } else { bits }
}

fn suppress(call: &HostCall) -> Result<Vec<Tensor>> {
    let boxes = call.converted(0, ElementType::F32)?;
    let scores = call.converted(1, ElementType::F32)?;
    let (classes, count) = match (boxes.shape(), scores.shape()) {
        (&[images, count, 4], &[batch, classes, scored]) if (images, count) == (batch, scored) => {
            (classes, count)
        }
        (boxes, scores) => bail!(InvalidShape, "boxes {boxes:?} do not fit scores {scores:?}"),
    };
    let limit = call.number::<i64>(2, "max_output_boxes_per_class")?;
    let limit = usize::try_from(limit.unwrap_or(0)).unwrap_or(0);
    let threshold = call.number(3, "iou_threshold")?.unwrap_or(0f32);
    ensure!(
        (0.0..=1.0).contains(&threshold),
        InvalidShape,
        "iou_threshold is {threshold}, and must be from 0 to 1"
    );
    let least_score = call.number::<f32>(4, "score_threshold")?;
    let is_centred = call.step.attributes.flag("center_point_box", false)?;

    let purpose = "non-maximum suppression";
    let mut charge = call.budget.charge(count * 64, purpose)?;
    let (boxes, _) = boxes.elements::<f32>().as_chunks();
    let (mut selected, mut kept) = (Vec::new(), Vec::<Lanes>::new());
    for (line, scores) in scores.elements::<f32>().chunks(count.max(1)).enumerate() {
        let (image, class) = (line / classes, line % classes);
        let mut candidates: BinaryHeap<_> = (scores.iter().enumerate())
            .filter(|&(_, &score)| least_score.is_none_or(|least| score > least))
            .map(|(index, &score)| (rank(score), Reverse(index)))
            .collect();

        kept.clear();
        let mut found = 0;
        while found < limit
            && let Some((_, Reverse(index))) = candidates.pop()
        {
            call.check_cancelled()?;
            let rectangle = match is_centred {
                true => Rectangle::around_centre(boxes[image * count + index]),
                false => Rectangle::between(boxes[image * count + index]),
            };
            if !kept.iter().any(|lanes| lanes.overlap(rectangle, threshold)) {
                kept.resize_with(found / LANES + 1, Lanes::default);
                kept[found / LANES].set(found % LANES, rectangle);
                selected.push([image, class, index].map(|number| number as i64));
                found += 1;
            }
        }
        charge.grow(2 * found * size_of::<[i64; 3]>(), purpose)?;
    }
    let shape = [selected.len(), 3];
    let y = Tensor::collect(&shape, selected.into_iter().flatten(), call.budget)?;
    Ok(vec![y.with_open_axis(0, call.label())])
}
