//! Computes one primitive from the values of its operands.

use super::arithmetic::binary;
use super::formula::{Machine, cast, combine};
use super::lanes::{Reader, Run, Space, load, store, strides};
use super::sweep::sweep;
use crate::index::{axes, flatten};
use crate::{Access, Binary, DType, Dim, Error, Index, Node, Op, Reduce, Result, Scalar, Tensor};

/// The value of a verified `node`, other than an input, a call or its result.
pub(crate) fn evaluate(node: &Node, operands: &[&Tensor], symbols: &[i64]) -> Result<Tensor> {
    let located = |Error(why)| match node.op {
        Op::CheckedIndex { .. } => Error(why),
        _ => Error(format!("cannot compute \"{}\": {why}", node.origin)),
    };
    compute(node, operands, symbols).map_err(located)
}

fn compute(node: &Node, operands: &[&Tensor], symbols: &[i64]) -> Result<Tensor> {
    let result = Output::new(node.ty.dtype, sizes(&node.ty.shape, symbols)?)?;
    let with_extents = |extents| Ok(Space::new(&[result.shape.clone(), sizes(extents, symbols)?].concat()));
    match &node.op {
        Op::Input => unreachable!("inputs are bound, not computed"),
        Op::Constant(tensor) => Ok(tensor.clone()),
        Op::External { .. } | Op::Measure(_) | Op::Branch(_) | Op::Loop(_) | Op::Result(_) => {
            unreachable!("a call is run, not computed")
        }
        Op::Scan(..) | Op::Scatter(..) | Op::Sort { .. } => sweep(&node.op, operands, result.dtype, result.shape),
        Op::Dims(dims) => {
            let element = |dim: &Dim| Scalar::from_i128(result.dtype, dim.evaluate(symbols, &[]).into());
            Tensor::from_scalars(result.dtype, result.shape, dims.iter().map(element))
        }
        Op::Map(formula) => {
            let space = Space::new(&[result.len]);
            let mut machine = Machine::new(formula, operands, symbols, &space);
            result.filled(&space, &[1], |run, lanes| machine.run(run).map(|values| values.clone_into(lanes)))
        }
        Op::View(index) => view(index, operands[0], symbols, result),
        Op::Reduce(op, reduced) => {
            let (source, mut places) = (operands[0], strides(&result.shape));
            reduced.iter().for_each(|&axis| places[axis] = 0);
            let (source_strides, mut stored) = (strides(source.shape()), Vec::new());
            result.reduced(*op, &Space::new(source.shape()), &places, |run, lanes| {
                let (first, step) = run.place(&source_strides);
                load(source, first, step as isize, run.len, &mut stored);
                widen(source.dtype(), &stored, lanes);
                Ok(())
            })
        }
        Op::Contraction { operands: access, extents } => {
            let space = with_extents(extents)?;
            contraction(access, operands, symbols, &space, result)
        }
        Op::Concat(axis) => concat(operands, *axis),
        Op::Indexed { formula, reduction } => {
            let space = with_extents(reduction.as_ref().map_or(&[], |(_, extents)| extents))?;
            let mut machine = Machine::new(formula, operands, symbols, &space);
            let (places, dtype) = (strides(&result.shape), result.dtype);
            match reduction {
                None => result.filled(&space, &places, |run, lanes| machine.run(run).map(|new| new.clone_into(lanes))),
                Some((op, _)) => result
                    .reduced(*op, &space, &places, |run, lanes| machine.run(run).map(|new| widen(dtype, new, lanes))),
            }
        }
        Op::CheckedIndex { extent, text } => {
            let extent = extent.evaluate(symbols, &[]);
            let indices = operands[0].iter().map(|index| checked_index(index, extent, text));
            Tensor::from_scalars(DType::I64, result.shape, indices.collect::<Result<Vec<_>>>()?)
        }
    }
}

/// One element of [`Op::CheckedIndex`].
pub(crate) fn checked_index(index: Scalar, extent: i64, text: &[String]) -> Result<Scalar> {
    let (index, extent) = (index.to_i128(), i128::from(extent));
    if !(-extent..extent).contains(&index) {
        return Err(Error(format!("{}{index}{}{extent}{}", text[0], text[1], text[2])));
    }
    Ok(Scalar::from_i128(DType::I64, index.rem_euclid(extent)))
}

fn sizes(dims: &[Dim], symbols: &[i64]) -> Result<Vec<usize>> {
    let size = |size: i64| usize::try_from(size).map_err(|_| Error(format!("a size of {size} is negative")));
    dims.iter().map(|dim| size(dim.evaluate(symbols, &[]))).collect()
}

fn view(index: &[Dim], source: &Tensor, symbols: &[i64], result: Output) -> Result<Tensor> {
    let fixed = |shape: &[usize]| shape.iter().map(|&size| Dim::fixed(size as i64)).collect::<Vec<_>>();
    let shape = fixed(&result.shape);
    if source.len() == result.len && flatten(index, &fixed(source.shape())) == flatten(&axes(&shape), &shape) {
        return Tensor::new(result.dtype, result.shape, source.bytes().clone());
    }
    let (space, places) = (Space::new(&result.shape), strides(&result.shape));
    let mut reader = Reader::new(source, index.iter().copied().map(Index::Dim), None, symbols, &space);
    result.filled(&space, &places, |run, lanes| reader.read(run, &[], lanes))
}

fn contraction(
    access: &[Access; 2],
    from: &[&Tensor],
    symbols: &[i64],
    space: &Space,
    result: Output,
) -> Result<Tensor> {
    let (places, dtype) = (strides(&result.shape), result.dtype);
    let mut readers = [0, 1].map(|side| {
        let outside = access[side].padded.then(|| Scalar::from_i128(from[side].dtype(), 0));
        Reader::new(from[side], access[side].index.iter().copied().map(Index::Dim), outside, symbols, space)
    });
    let mut factors = [Vec::new(), Vec::new()];
    result.reduced(Reduce::Sum, space, &places, |run, lanes| {
        let has_one_place = run.place(&places).1 == 0;
        if dtype == DType::F32
            && has_one_place
            && let Some(total) = Reader::dot(&mut readers, run)
        {
            lanes.clear();
            lanes.push(total.to_bits());
            return Ok(());
        }
        for ((reader, factor), source) in readers.iter_mut().zip(&mut factors).zip(from) {
            reader.read(run, &[], lanes)?;
            factor.resize(lanes.len(), 0);
            cast(source.dtype(), accumulator(dtype), factor, lanes);
        }
        combine(Binary::Mul, accumulator(dtype), lanes, &factors[0], &factors[1]);
        Ok(())
    })
}

pub(super) fn concat(parts: &[&Tensor], axis: usize) -> Result<Tensor> {
    let mut shape = parts[0].shape().to_vec();
    shape[axis] = parts.iter().map(|part| part.shape()[axis]).sum();
    let result = Output::new(parts[0].dtype(), shape)?;
    let mut bytes = reserved(result.len * result.dtype.size())?;
    let rows = if result.len == 0 { 0 } else { result.shape[..axis].iter().product() };
    for row in 0..rows {
        for part in parts {
            let len = part.bytes().len() / rows;
            bytes.extend_from_slice(&part.bytes()[row * len..][..len]);
        }
    }
    Tensor::new(result.dtype, result.shape, bytes)
}

/// The type in which elements of `dtype` are combined.
pub(super) fn accumulator(dtype: DType) -> DType {
    if dtype.is_float() { DType::F64 } else { dtype }
}

fn widen(dtype: DType, narrow: &[u64], wide: &mut Vec<u64>) {
    wide.resize(narrow.len(), 0);
    cast(dtype, accumulator(dtype), wide, narrow);
}

fn reserved<T>(len: usize) -> Result<Vec<T>> {
    let mut list = Vec::new();
    list.try_reserve_exact(len).map_err(|_| Error("its result does not fit in memory".into()))?;
    Ok(list)
}

/// A result that is yet to be computed. Its size in bytes fits i64.
struct Output {
    dtype: DType,
    shape: Vec<usize>,
    len: usize,
}

impl Output {
    fn new(dtype: DType, shape: Vec<usize>) -> Result<Output> {
        Ok(Output { len: Tensor::byte_len(dtype, &shape)? / dtype.size(), dtype, shape })
    }

    /// Stores the lanes that `elements` gives for each run. `places` are the result's strides.
    fn filled(
        self,
        space: &Space,
        places: &[usize],
        mut elements: impl FnMut(&mut Run, &mut Vec<u64>) -> Result<()>,
    ) -> Result<Tensor> {
        let (mut bytes, mut lanes) = (reserved(self.len * self.dtype.size())?, Vec::new());
        bytes.resize(self.len * self.dtype.size(), 0);
        space.for_each_run(|run| {
            elements(run, &mut lanes).map(|()| store(&mut bytes, self.dtype, run.place(places), &lanes))
        })?;
        Tensor::new(self.dtype, self.shape, bytes)
    }

    /// As `filled`, but `terms` gives widened lanes, and those that share a place are combined.
    fn reduced(
        self,
        op: Reduce,
        space: &Space,
        places: &[usize],
        mut terms: impl FnMut(&mut Run, &mut Vec<u64>) -> Result<()>,
    ) -> Result<Tensor> {
        let (wide, mut totals, mut lanes) = (accumulator(self.dtype), reserved(self.len)?, Vec::new());
        totals.resize(self.len, op.identity(wide).bits());
        space.for_each_run(|run| {
            terms(run, &mut lanes)?;
            let (first, step) = run.place(places);
            for (lane, &term) in lanes.iter().enumerate() {
                let total = &mut totals[first + lane * step];
                *total = match (op, wide) {
                    (Reduce::Sum, DType::F64) => (f64::from_bits(*total) + f64::from_bits(term)).to_bits(),
                    _ => binary(op.combiner(), Scalar::from_bits(wide, *total), Scalar::from_bits(wide, term)).bits(),
                };
            }
            Ok(())
        })?;
        Tensor::from_scalars(self.dtype, self.shape, totals.into_iter().map(|bits| Scalar::from_bits(wide, bits)))
    }
}
