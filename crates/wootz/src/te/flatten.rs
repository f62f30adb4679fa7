//! Turns expression objects into a [`Body`], visiting each once and without recursion.
//!
//! The objects may have come from a file, so nothing is assumed of their fields.

use std::collections::HashMap;

use wootz_ffi::{Arg, DType, Error, Object, Result};
use wootz_graph::Scalar;

use super::body::{Axes, Body, Kind, Operand, TermId};
use super::operation::reduction_named;
use super::{Expr, IterVar, Tensor};

/// A body, and the objects that its numbers stand for.
#[derive(Default)]
pub(super) struct Flat {
    pub body: Body,
    pub sizes: Vec<Expr>,
    pub tensors: Vec<Tensor>,
    axes: Vec<Expr>,
    tensor_numbers: HashMap<Object, usize>,
    seen: HashMap<Object, Operand>,
}

impl Flat {
    /// The element of a tensor with the given axes, which get the first numbers.
    pub fn of_element(axes: &[IterVar], element: &Expr) -> Result<(Flat, TermId)> {
        let mut flat = Flat::default();
        for axis in axes {
            flat.visit(axis)?;
        }
        if flat.axes.len() != axes.len() {
            return Err(Error::value_error("each axis needs an iteration variable of its own"));
        }
        let root = flat.visit(element)?;
        let root = flat.body.term(root, None).map_err(Error::type_error)?;
        if let Some(&stray) = flat.body[root].axes.without((0..axes.len()).collect()).list().first() {
            let name = flat.axes[stray].name();
            return Err(Error::value_error(format_args!("{name:?} is used outside any sum, max or min over it")));
        }
        Ok((flat, root))
    }

    pub fn of_sizes(shape: &[Expr]) -> Result<(Flat, Vec<TermId>)> {
        let mut flat = Flat::default();
        let mut size = |expr| flat.visit(expr).and_then(|operand| flat.size(operand).map_err(Error::type_error));
        let sizes = shape.iter().map(&mut size).collect::<Result<_>>()?;
        Ok((flat, sizes))
    }

    pub fn dtype_of(expr: &Expr) -> Result<DType> {
        let mut flat = Flat::default();
        let root = flat.visit(expr)?;
        let root = flat.body.term(root, None).map_err(Error::type_error)?;
        Ok(flat.body[root].dtype)
    }

    fn visit(&mut self, root: &Expr) -> Result<Operand> {
        let mut pending = vec![(root.clone(), false)];
        while let Some((expr, is_ready)) = pending.pop() {
            if self.seen.contains_key(expr.identity()) {
                continue;
            }
            if is_ready {
                let operands: Vec<Operand> = expr.operands().map(|operand| self.seen[operand.identity()]).collect();
                let operand = self.add(&expr, &operands).map_err(Error::type_error)?;
                self.seen.insert(expr.identity().clone(), operand);
            } else {
                pending.push((expr.clone(), true));
                pending.extend(expr.operands().rev().map(|operand| (operand, false)));
            }
        }
        Ok(self.seen[root.identity()])
    }

    fn add(&mut self, expr: &Expr, operands: &[Operand]) -> Result<Operand, String> {
        let (operation, detail) = (&expr.0.operation[..], expr.0.detail.as_arg());
        let damaged = |error: Error| format!("the detail of a {operation} expression: {error}");
        Ok(Operand::Term(match (operation, operands, detail) {
            ("literal", [], Arg::Int(value)) => return Ok(Operand::Int(value)),
            ("literal", [], Arg::Float(value)) => return Ok(Operand::Float(value)),
            ("literal", [], Arg::Bool(value)) => self.body.constant(Scalar::from_bits(DType::Bool, value.into())),
            ("var", [], _) => {
                self.sizes.push(expr.clone());
                self.body.push(Kind::Size(self.sizes.len() - 1), &[], DType::I64)
            }
            ("axis", &[extent], _) => {
                if self.axes.len() == Axes::LIMIT {
                    return Err(format!("there are more than {} iteration variables: split the tensor", Axes::LIMIT));
                }
                let extent = self.size(extent)?;
                self.axes.push(expr.clone());
                self.body.push(Kind::Axis(self.axes.len() - 1), &[extent], DType::I64)
            }
            ("cast", &[value], _) => self.body.cast(value, detail.get().map_err(damaged)?)?,
            ("read", _, _) => self.read(detail.get().map_err(damaged)?, operands)?,
            ("reduce", &[term, ref axes @ ..], Arg::Str(name)) => self.reduce(name, term, axes)?,
            _ => return self.body.apply(operation, operands),
        }))
    }

    fn size(&mut self, operand: Operand) -> Result<TermId, String> {
        if let Operand::Int(size @ ..0) = operand {
            return Err(format!("a size cannot be negative, but one is {size}"));
        }
        let id = self.body.integer(operand, "a size")?;
        match self.body[id].is_size {
            true => Ok(id),
            false => Err("a size cannot depend on an element or on an iteration variable".into()),
        }
    }

    fn read(&mut self, tensor: Tensor, index: &[Operand]) -> Result<TermId, String> {
        let (name, rank, dtype) = (tensor.name(), tensor.rank(), tensor.dtype());
        if index.len() != rank {
            return Err(format!("{name:?} needs an index for each of its {rank} axes, but got {}", index.len()));
        }
        let what = format!("an index of {name:?}");
        let index = index.iter().map(|&position| self.body.integer(position, &what)).collect::<Result<Vec<_>, _>>()?;
        let number = *self.tensor_numbers.entry(tensor.identity().clone()).or_insert(self.tensors.len());
        if number == self.tensors.len() {
            self.tensors.push(tensor);
        }
        Ok(self.body.push(Kind::Read(number), &index, dtype))
    }

    fn reduce(&mut self, name: &str, term: Operand, axes: &[Operand]) -> Result<TermId, String> {
        let (op, term, mut reduced) = (reduction_named(name)?, self.body.term(term, None)?, Vec::new());
        for &axis in axes {
            let axis = self.body.term(axis, None)?;
            match self.body[axis].kind {
                Kind::Axis(axis) if !reduced.contains(&axis) => reduced.push(axis),
                Kind::Axis(axis) => return Err(format!("{name} runs over {:?} twice", self.axes[axis].name())),
                _ => return Err(format!("{name} can only run over iteration variables")),
            }
        }
        let dtype = self.body[term].dtype;
        op.combiner().result(dtype).ok_or_else(|| format!("{name} is not defined for {dtype}"))?;
        Ok(if reduced.is_empty() { term } else { self.body.push(Kind::Reduce(op, reduced), &[term], dtype) })
    }
}
