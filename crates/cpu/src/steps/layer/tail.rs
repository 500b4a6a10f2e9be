//! The nodes after a layer that its step computes too.

use microtome_compiler::Error;
use microtome_compiler::ir::{Binary, Node, Op, ValueId};
use microtome_convert::ElementType;

use crate::kernels::maps;
use crate::kernels::pool::Pool;
use crate::lower::{Lowering, Order, Source};
use crate::steps::elementwise::{Epilogue, name};
use crate::steps::pool;

/// What a kind of layer can absorb, beside an [`Epilogue`].
pub struct Takes {
    /// The order in which it writes its sums.
    pub order: Order,
    /// In that order the sums are a matrix with this many columns, and a line for each pixel or token.
    pub columns: usize,
    /// Whether it can add a tensor to its sums while they are in registers.
    pub residual: bool,
    /// Whether it can then clamp them there.
    pub bounds: bool,
    /// Whether its sums can lie apart from its output, whose elements may then be of another size.
    pub other_sizes: bool,
    pub pool: bool,
}

/// They run in this order: the residual, the bounds, the epilogue, the pool.
pub struct Tail {
    pub has_residual: bool,
    pub bounds: Option<(f32, f32)>,
    pub epilogue: Option<Epilogue>,
    pub pool: Option<Pool>,
    /// They must be the step's last. The first is the residual, if there is one, laid out as the sums.
    pub operands: Vec<Source>,
    /// What the last of them writes.
    pub output: ValueId,
    names: String,
}

impl Tail {
    /// Takes the maps of the layer's group, and a pool after them.
    pub fn fuse(lowering: &mut Lowering, sums: ValueId, takes: Takes) -> Result<Self, Error> {
        let mut tail = Self {
            has_residual: false,
            bounds: None,
            epilogue: None,
            pool: None,
            operands: Vec::new(),
            output: sums,
            names: String::new(),
        };
        if lowering.element_type(sums) == ElementType::F32 {
            if takes.residual {
                tail.fuse_residual(lowering, takes.order);
            }
            if takes.bounds {
                tail.fuse_bounds(lowering);
            }
        }

        let maps = lowering.maps();
        if let Some(last) = maps.last() {
            let [from, to] = [sums, last.output].map(|value| lowering.element_type(value).size());
            if from != to && !takes.other_sizes {
                return Ok(tail);
            }
            let layout = takes.order.layout(lowering.elements(sums));
            let (epilogue, operands) =
                Epilogue::new(lowering, tail.output, &maps, layout, takes.columns);
            tail.epilogue = Some(epilogue);
            tail.operands.extend(operands);
            maps.into_iter().for_each(|node| tail.take(lowering, node));
        }

        if let Some(next) = lowering.sole_reader(tail.output)
            && let Op::Pool(window) = &next.op
            && takes.pool
            && lowering.graph.tensor_type(tail.output) == lowering.graph.tensor_type(sums)
            && let Some(pool) = pool::kernel(lowering, next, window)?
        {
            lowering.fuse(next);
            tail.names += &format!(" + {}", pool.name());
            (tail.output, tail.pool) = (next.output, Some(pool));
        }
        Ok(tail)
    }

    /// The name of the launch.
    pub fn describe(&self, layer: &str) -> String {
        format!("{layer}{}", self.names)
    }

    /// The map that alone reads the result so far, with the value that it reads.
    fn next<'a>(&self, lowering: &Lowering<'a>) -> Option<(&'a Node, ValueId)> {
        let (node, read) = lowering.follower(self.output)?;
        let maps = lowering.maps();
        (maps.iter().any(|map| map.output == node.output)).then_some((node, read))
    }

    fn fuse_residual(&mut self, lowering: &mut Lowering, order: Order) -> Option<()> {
        let (node, read) = self.next(lowering)?;
        let Op::Binary(Binary::Add) = node.op else {
            return None;
        };
        let other = node.inputs[usize::from(node.inputs[0] == read)];
        let is_whole = lowering.elements(other) == lowering.elements(self.output);
        let residual = lowering.written_in(other, order).filter(|_| is_whole)?;
        self.has_residual = true;
        self.operands.push(residual);
        self.take(lowering, node);
        Some(())
    }

    fn fuse_bounds(&mut self, lowering: &mut Lowering) -> Option<()> {
        let (node, _) = self.next(lowering)?;
        let Op::Unary(function) = node.op else {
            return None;
        };
        self.bounds = Some(maps::bounds(function)?);
        self.take(lowering, node);
        Some(())
    }

    fn take<'a>(&mut self, lowering: &mut Lowering<'a>, map: &'a Node) {
        lowering.fuse(map);
        self.output = map.output;
        self.names += " + ";
        self.names += &name(&map.op);
    }
}
