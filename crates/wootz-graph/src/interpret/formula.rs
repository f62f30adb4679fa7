//! Computes a formula for a run of elements, one step after another.

use half::{bf16, f16};

use super::arithmetic::{binary, unary};
use super::lanes::{Reader, Run, Space, Walk, load};
use crate::{Binary, DType, Formula, Result, Scalar, Step, Tensor};

/// What a step needs besides earlier steps.
enum Prepared<'a> {
    Nothing,
    Reader(Reader<'a>),
    Walk(Walk),
}

/// A formula, prepared for the runs of one space. The space of a map is one flat axis.
pub(super) struct Machine<'a> {
    formula: &'a Formula,
    operands: &'a [&'a Tensor],
    prepared: Vec<Prepared<'a>>,
    registers: Vec<Vec<u64>>,
}

impl<'a> Machine<'a> {
    pub(super) fn new(formula: &'a Formula, operands: &'a [&'a Tensor], symbols: &[i64], space: &Space) -> Machine<'a> {
        let prepare = |(step, _): &(Step, DType)| match step {
            Step::Read(read) => {
                let index = read.index.iter().copied();
                Prepared::Reader(Reader::new(operands[read.operand], index, read.outside, symbols, space))
            }
            Step::Dim(dim) => Prepared::Walk(Walk::new(*dim, symbols, space)),
            _ => Prepared::Nothing,
        };
        let prepared = formula.steps().iter().map(prepare).collect();
        Machine { formula, operands, prepared, registers: vec![Vec::new(); formula.steps().len()] }
    }

    /// The formula's value in each lane of `run`.
    pub(super) fn run(&mut self, run: &mut Run) -> Result<&[u64]> {
        for (number, (step, dtype)) in self.formula.steps().iter().enumerate() {
            let (earlier, [lanes, ..]) = self.registers.split_at_mut(number) else { unreachable!() };
            lanes.resize(run.len, 0);
            match (step, &mut self.prepared[number]) {
                (_, Prepared::Reader(reader)) => reader.read(run, earlier, lanes)?,
                (_, Prepared::Walk(walk)) => walk.fill(run, lanes),
                (Step::Operand(operand), _) => load(self.operands[*operand], run.place(&[1]).0, 1, run.len, lanes),
                (Step::Const(value), _) => lanes.fill(value.bits()),
                (&Step::Unary(op, a), _) => {
                    let from = self.formula.dtype(a);
                    each(lanes, &earlier[a.number()], |a| unary(op, Scalar::from_bits(from, a)).bits());
                }
                (&Step::Binary(op, a, b), _) => {
                    combine(op, self.formula.dtype(a), lanes, &earlier[a.number()], &earlier[b.number()]);
                }
                (&Step::Select(test, a, b), _) => {
                    for (lane, (result, &test)) in lanes.iter_mut().zip(&earlier[test.number()]).enumerate() {
                        *result = earlier[if test != 0 { a } else { b }.number()][lane];
                    }
                }
                (&Step::Cast(a), _) => cast(self.formula.dtype(a), *dtype, lanes, &earlier[a.number()]),
                (Step::Read(_) | Step::Dim(_), Prepared::Nothing) => unreachable!("these steps are prepared"),
            }
        }
        Ok(&self.registers[self.formula.result().number()])
    }
}

fn each(lanes: &mut [u64], a: &[u64], function: impl Fn(u64) -> u64) {
    lanes.iter_mut().zip(a).for_each(|(lane, &a)| *lane = function(a));
}

fn each_pair(lanes: &mut [u64], a: &[u64], b: &[u64], function: impl Fn(u64, u64) -> u64) {
    lanes.iter_mut().zip(a.iter().zip(b)).for_each(|(lane, (&a, &b))| *lane = function(a, b));
}

fn single(bits: u64) -> f32 {
    f32::from_bits(bits as u32)
}

/// Applies `op` to lanes of type `dtype`. The cases that whole weights meet have loops of their own.
pub(super) fn combine(op: Binary, dtype: DType, lanes: &mut [u64], a: &[u64], b: &[u64]) {
    match (dtype, op) {
        (DType::F32, Binary::Add) => each_pair(lanes, a, b, |a, b| (single(a) + single(b)).to_bits().into()),
        (DType::F32, Binary::Sub) => each_pair(lanes, a, b, |a, b| (single(a) - single(b)).to_bits().into()),
        (DType::F32, Binary::Mul) => each_pair(lanes, a, b, |a, b| (single(a) * single(b)).to_bits().into()),
        (DType::F32, Binary::Div) => each_pair(lanes, a, b, |a, b| (single(a) / single(b)).to_bits().into()),
        (DType::F64, Binary::Mul) => each_pair(lanes, a, b, |a, b| (f64::from_bits(a) * f64::from_bits(b)).to_bits()),
        _ => each_pair(lanes, a, b, |a, b| binary(op, Scalar::from_bits(dtype, a), Scalar::from_bits(dtype, b)).bits()),
    }
}

/// Converts lanes of type `from`. The cases that whole weights meet have loops of their own.
pub(super) fn cast(from: DType, to: DType, lanes: &mut [u64], a: &[u64]) {
    match (from, to) {
        (DType::F16, DType::F32) => each(lanes, a, |a| f16::from_bits(a as u16).to_f32_const().to_bits().into()),
        (DType::BF16, DType::F32) => each(lanes, a, |a| bf16::from_bits(a as u16).to_f32().to_bits().into()),
        (DType::F32, DType::F64) => each(lanes, a, |a| f64::from(single(a)).to_bits()),
        _ => each(lanes, a, |a| Scalar::from_bits(from, a).cast(to).bits()),
    }
}
