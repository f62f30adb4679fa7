//! Trades accuracy for size and speed: stores f32 weights in fewer bits, and multiplies in bytes.
//!
//! Invariant: a weight is rounded once, however many products and gathers read it. Any other reader keeps the original.
//! No sample's result depends on another sample.

mod bytes;
mod rounding;
mod uses;

use std::collections::HashMap;

use crate::{Builder, DType, Dim, Expr, Graph, Node, Op, Result, Tensor, ValueId};
use rounding::{BLOCK, Rounded, Scheme};
use uses::Use;

/// How the weights of products and embedding tables are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    /// As this 16-bit float.
    Float(DType),
    /// As bytes, with a scale for each column of a product or row of a table.
    Int8,
    /// In 4 bits, with a scale for each 32.
    Int4,
}

/// What may be given up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Precision {
    /// `None` keeps weights as they are, except those that are multiplied as bytes.
    pub weights: Option<Storage>,
    /// Whether products round their activations to bytes in each run. Those with 4-bit weights never do.
    pub multiplies_bytes: bool,
}

/// Lowers the precision of an optimized graph, in which each weight is a constant or a view of one.
///
/// The result needs optimizing again, to drop the original weights.
pub fn lower_precision(graph: Graph, precision: Precision) -> Result<Graph> {
    Lowering { precision, rounded: HashMap::new() }.graph(graph)
}

struct Lowering {
    precision: Precision,
    /// Each block has its own node for a weight that they share. `None` is a weight that does not fit its scheme.
    rounded: HashMap<(Tensor, Scheme), Option<Rounded>>,
}

/// A rounded weight in the new graph.
#[derive(Clone, Copy)]
struct Stored {
    codes: ValueId,
    /// Has the weight's shape.
    scales: Option<ValueId>,
    /// The f32 values that the codes stand for.
    decoded: ValueId,
}

impl Lowering {
    fn graph(&mut self, old: Graph) -> Result<Graph> {
        let uses = uses::find(&old);
        let mut schemes = HashMap::new();
        // A table that is tied to a product follows the product.
        for is_product in [true, false] {
            for (&value, using) in uses.iter().filter(|(_, using)| using.is_product == is_product) {
                if let Some(scheme) = self.scheme(&old[value], using) {
                    schemes.entry(using.weight).or_insert(scheme);
                }
            }
        }

        let mut b = Builder::continuing(Graph { nodes: Vec::new(), ..old.clone() });
        let (mut renamed, mut stored) = (Vec::<ValueId>::new(), HashMap::new());
        for value in old.values() {
            let mut node = old[value].clone();
            node.operands.iter_mut().for_each(|operand| *operand = renamed[operand.number()]);
            for block in node.op.blocks_mut() {
                *block = self.graph(std::mem::take(block))?;
            }
            if let Some(scheme) = schemes.get(&value) {
                stored.extend(self.store(&mut b, &node, scheme)?.map(|weight| (value, weight)));
            }
            b.set_origin(&node.origin, "");
            renamed.push(match uses.get(&value).and_then(|using| Some((using, *stored.get(&using.weight)?))) {
                Some((using, weight)) => self.read(&mut b, node, using, weight)?,
                None => b.append(node),
            });
        }
        let mut new = b.finish();
        new.inputs.iter_mut().chain(&mut new.outputs).for_each(|port| port.value = renamed[port.value.number()]);
        Ok(new)
    }

    fn scheme(&self, node: &Node, using: &Use) -> Option<Scheme> {
        let by_column = Scheme::Int8 { terms: using.terms.clone() };
        let longest = using.terms.iter().copied().max_by_key(|&axis| using.shape[axis])?;
        match self.precision.weights {
            Some(Storage::Int4) if using.shape[longest] >= BLOCK => {
                Some(Scheme::Int4 { axis: longest, paired: !using.is_plain(node) })
            }
            Some(Storage::Int4 | Storage::Int8) => Some(by_column),
            _ if self.precision.multiplies_bytes && using.is_product => Some(by_column),
            Some(Storage::Float(dtype)) => Some(Scheme::Float(dtype)),
            None => None,
        }
    }

    /// Adds the rounded form of the constant `weight`, if its values fit.
    fn store(&mut self, b: &mut Builder, weight: &Node, scheme: &Scheme) -> Result<Option<Stored>> {
        let Op::Constant(tensor) = &weight.op else { unreachable!("only constants have a scheme") };
        let rounded = self.rounded.entry((tensor.clone(), scheme.clone())).or_insert_with(|| scheme.round(tensor));
        let Some(Rounded { codes, scales }) = rounded.clone() else { return Ok(None) };
        b.set_origin(&weight.origin, "");
        let Some(scales) = scales else {
            let codes = b.constant(codes);
            return Ok(Some(Stored { codes, scales: None, decoded: b.cast(codes, DType::F32)? }));
        };
        let [codes, scales] = [(codes, "codes"), (scales, "scales")].map(|(part, name)| {
            b.set_origin(&format!("{}.{name}", weight.origin), "");
            b.constant(part)
        });
        b.set_origin(&weight.origin, "");
        let scales = b.view(scales, &weight.ty.shape, |at| {
            let position = |(axis, &position): (usize, &Dim)| match scheme {
                Scheme::Int8 { terms } if terms.contains(&axis) => Dim::ZERO,
                Scheme::Int4 { axis: blocked, .. } if *blocked == axis => position.floor_div(BLOCK as i64),
                _ => position,
            };
            at.iter().enumerate().map(position).collect()
        })?;
        let decoded = match *scheme {
            Scheme::Int4 { axis, paired: true } => b.indexed(&weight.ty.shape, |at| {
                let byte = Expr::read(codes, [&at[..axis], &[at[axis].floor_div(2)], &at[axis + 1..]].concat());
                let code = (byte >> Expr::from(at[axis].modulo(2) * 4).cast(DType::U8)) & 15.0;
                (code.cast(DType::F32) - 8.0) * Expr::read(scales, at.to_vec()).cast(DType::F32)
            })?,
            _ => b.map([codes, scales], |[code, scale]| code.cast(DType::F32) * scale.cast(DType::F32))?,
        };
        Ok(Some(Stored { codes, scales: Some(scales), decoded }))
    }

    /// Adds `node`, reading `weight` in place of the original.
    fn read(&self, b: &mut Builder, mut node: Node, using: &Use, weight: Stored) -> Result<ValueId> {
        let operand = b.graph()[node.operands[using.operand]].clone();
        let seen_alike = |b: &mut Builder, part| match &operand.op {
            Op::View(index) => b.view(part, &operand.ty.shape, |_| index.clone()),
            _ => Ok(part),
        };
        if self.precision.multiplies_bytes
            && using.is_product
            && let Some(scales) = weight.scales.filter(|_| b.dtype(weight.codes) == DType::I8)
            && let Some(scales) = bytes::column_scales(b, &node, scales, &using.index)?
        {
            let codes = seen_alike(b, weight.codes)?;
            return bytes::product(b, &node, codes, scales);
        }
        node.operands[using.operand] = seen_alike(b, weight.decoded)?;
        Ok(b.append(node))
    }
}
