//! Numbers, and expressions of numbers alone, which have no type until they meet one.
//!
//! Invariant: a literal is rounded at most once, to the type that it is used in. An integer is never rounded, and a
//! float never becomes zero or infinite.

use std::collections::HashMap;

use wootz_graph::{Binary, DType, Scalar};

use super::body::{Body, Operand, TermId};
use super::operation::Operation;

/// The operations that wait for a type, and the terms that they have become.
#[derive(Default)]
pub(super) struct Untyped {
    operations: Vec<Waiting>,
    terms: HashMap<(usize, DType), TermId>,
}

#[derive(Clone)]
struct Waiting {
    name: String,
    /// Only the condition of a select is a term.
    operands: Vec<Operand>,
    is_float: bool,
}

impl Body {
    /// The operation as an untyped operand, if nothing gives its result a type.
    pub fn postpone(&mut self, name: &str, operation: Operation, operands: &[Operand]) -> Option<Operand> {
        let values = match (operation, operands) {
            (Operation::Select, [Operand::Term(_), values @ ..]) => values,
            (Operation::Select | Operation::NotEqual | Operation::Swapped(_), _) => return None,
            (Operation::Binary(Binary::Equal | Binary::Less | Binary::LessOrEqual), _) => return None,
            _ => operands,
        };
        if values.iter().any(|value| matches!(value, Operand::Term(_))) {
            return None;
        }
        let needs_floats = matches!(operation, Operation::Unary(op) if op.result(DType::I64).is_none());
        let is_float = needs_floats || values.iter().any(|&value| self.is_float(value));
        self.untyped.operations.push(Waiting { name: name.into(), operands: operands.into(), is_float });
        Some(Operand::Untyped(self.untyped.operations.len() - 1))
    }

    pub fn is_float(&self, operand: Operand) -> bool {
        match operand {
            Operand::Term(id) => self[id].dtype.is_float(),
            Operand::Int(_) => false,
            Operand::Float(_) => true,
            Operand::Untyped(number) => self.untyped.operations[number].is_float,
        }
    }

    /// The operand as a term. One that has no type takes `wanted`, or else i64 or f32.
    pub fn term(&mut self, operand: Operand, wanted: Option<DType>) -> Result<TermId, String> {
        let dtype = wanted.unwrap_or(if self.is_float(operand) { DType::F32 } else { DType::I64 });
        match operand {
            Operand::Term(id) => Ok(id),
            Operand::Int(value) => Ok(self.constant(integer(value, dtype)?)),
            Operand::Float(value) => Ok(self.constant(float(value, dtype)?)),
            Operand::Untyped(number) => self.settle(number, dtype),
        }
    }

    /// Adds a postponed operation in `dtype`, after those that it uses.
    fn settle(&mut self, root: usize, dtype: DType) -> Result<TermId, String> {
        let mut pending = vec![(root, false)];
        while let Some((number, is_ready)) = pending.pop() {
            if self.untyped.terms.contains_key(&(number, dtype)) {
                continue;
            }
            let Waiting { name, mut operands, .. } = self.untyped.operations[number].clone();
            if is_ready {
                for operand in &mut operands {
                    *operand = Operand::Term(self.term(*operand, Some(dtype))?);
                }
                let result = self.apply(&name, &operands)?;
                let id = self.term(result, None)?;
                self.untyped.terms.insert((number, dtype), id);
            } else {
                pending.push((number, true));
                pending.extend(operands.iter().filter_map(|operand| match operand {
                    Operand::Untyped(number) => Some((*number, false)),
                    _ => None,
                }));
            }
        }
        Ok(self.untyped.terms[&(root, dtype)])
    }
}

fn integer(value: i64, dtype: DType) -> Result<Scalar, String> {
    let scalar = Scalar::from_i128(dtype, value.into());
    (scalar.to_i128() == value.into()).then_some(scalar).ok_or_else(|| format!("{value} does not fit {dtype}"))
}

fn float(value: f64, dtype: DType) -> Result<Scalar, String> {
    if !dtype.is_float() {
        return Err(format!("cannot use {value:?} as {dtype}: cast to a float type first"));
    }
    let scalar = Scalar::from_f64(dtype, value);
    let fits = scalar.to_f64().is_finite() == value.is_finite() && (scalar.to_f64() == 0.0) == (value == 0.0);
    fits.then_some(scalar).ok_or_else(|| format!("{value:?} does not fit {dtype}"))
}
