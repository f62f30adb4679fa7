//! Lowers the body of one `compute` to primitives.
//!
//! Invariant: each primitive iterates over all the axes that its term depends on, and nothing is read without a
//! guard unless `bounds` has allowed it. A reduction is a value of its own, and so is every so-many-th term of a deep
//! expression, which keeps the builder's recursion shallow. Fusion joins them again.

use std::collections::{BTreeSet, HashMap};

use wootz_graph::index::axes as variables;
use wootz_graph::{Access, Binary, Builder, DType, Dim, Expr, Position, Reduce, Result, Scalar, ValueId};

use super::body::{Axes, Body, Kind, TermId};
use super::indices::{Indices, is_affine};

const MAX_DEPTH: usize = 48;

/// A tensor that the body reads.
pub(super) struct Source {
    pub name: String,
    pub value: ValueId,
}

/// A body on its way into the graph. Dims number their variables as the body numbers its axes.
pub(super) struct Nest<'a> {
    pub b: &'a mut Builder,
    pub body: Body,
    pub sources: Vec<Source>,
    /// The extent of each axis. The result's own come first.
    pub extents: Vec<Dim>,
    /// The reads that may leave their tensor, and so give zero there.
    pub guarded: BTreeSet<TermId>,
    dims: Vec<Option<Dim>>,
    /// Each has one dimension for each of its term's axes.
    stored: HashMap<TermId, ValueId>,
    /// For each term that has been prepared, how far it is from stored terms and leaves.
    depths: HashMap<TermId, usize>,
}

impl<'a> Nest<'a> {
    /// `sizes` has the value of each of the body's symbolic sizes.
    pub fn new(
        b: &'a mut Builder,
        indices: &mut Indices,
        body: Body,
        sizes: &[Dim],
        sources: Vec<Source>,
    ) -> Result<Nest<'a>> {
        let (mut dims, mut extents) = (Vec::<Option<Dim>>::new(), Vec::new());
        for term in &body.terms {
            let operands: Option<Vec<Dim>> = term.operands.iter().map(|&operand| dims[operand]).collect();
            dims.push(match (&term.kind, operands) {
                (&Kind::Size(number), _) => Some(sizes[number]),
                (&Kind::Axis(axis), operands) => {
                    extents.push(checked_size(b, operands.map(|operands| operands[0]))?);
                    Some(Dim::var(axis, extents[axis]))
                }
                (_, Some(operands)) => indices.dim(b, term, &operands)?,
                (_, None) => None,
            });
        }
        let (stored, depths) = (HashMap::new(), HashMap::new());
        Ok(Nest { b, body, sources, extents, guarded: BTreeSet::new(), dims, stored, depths })
    }

    /// The term as a symbolic integer, if it is one.
    pub fn dim(&self, id: TermId) -> Option<Dim> {
        self.dims.get(id).copied().flatten()
    }

    /// Adds a term that has the value of `dim`.
    pub fn term_of(&mut self, dim: Dim) -> TermId {
        let id = self.body.constant(Scalar::from_i128(DType::I64, 0));
        self.dims.resize(id, None);
        self.dims.push(Some(dim));
        id
    }

    /// The tensor that holds `root` at each position of the first `rank` axes.
    pub fn tensor(&mut self, root: TermId, rank: usize) -> Result<ValueId> {
        self.prepare(root)?;
        let order: Vec<usize> = (0..rank).collect();
        let (shape, at) = (self.extents_of(&order), self.renumbering(&order));
        if let Some((source, index)) = self.plain_read(root) {
            return self.b.view(source, &shape, |_| index.iter().map(|position| position.substitute(&at)).collect());
        }
        let element = self.expression(root, &at);
        self.b.indexed(&shape, |_| element)
    }

    /// Combines `term` over all its axes. The result is the identity if any of `around` is empty.
    pub fn total(&mut self, op: Reduce, term: TermId, around: Axes) -> Result<ValueId> {
        self.prepare(term)?;
        let order = self.body[term].axes.list();
        let unused = self.extents_of(&around.without(self.body[term].axes).list());
        let extents = [self.extents_of(&order), vec![unused.iter().map(|extent| extent.min(1)).product()]].concat();
        let element = self.expression(term, &self.renumbering(&order));
        self.b.indexed_reduce(&[], op, &extents, |_, _| element)
    }

    /// Stores the terms below `root`, itself included, that cannot be part of a larger formula.
    fn prepare(&mut self, root: TermId) -> Result<()> {
        for id in self.terms_below(root, |nest, id| nest.depths.contains_key(&id)) {
            if self.depths.contains_key(&id) {
                continue;
            }
            let depth = self.operands(id).iter().map(|operand| self.depths[operand] + 1).max().unwrap_or(0);
            let is_stored = depth >= MAX_DEPTH || matches!(self.body[id].kind, Kind::Reduce(..));
            if is_stored {
                let value = self.store(id)?;
                self.stored.insert(id, value);
            }
            self.depths.insert(id, if is_stored { 0 } else { depth });
        }
        Ok(())
    }

    fn store(&mut self, id: TermId) -> Result<ValueId> {
        let (term, kept) = (self.body[id].clone(), self.body[id].axes.list());
        let shape = self.extents_of(&kept);
        let Kind::Reduce(op, reduced) = term.kind else {
            let element = self.expression(id, &self.renumbering(&kept));
            return self.b.indexed(&shape, |_| element);
        };
        let (extents, at) = (self.extents_of(&reduced), self.renumbering(&[kept, reduced].concat()));
        if op == Reduce::Sum
            && let Some(factors) = self.factors(term.operands[0], &at)
            && !shape.iter().chain(&extents).any(|&extent| extent == Dim::ZERO)
        {
            return self.contract(factors, &shape, &extents);
        }
        let element = self.expression(term.operands[0], &at);
        self.b.indexed_reduce(&shape, op, &extents, |_, _| element)
    }

    /// The two reads that `product` multiplies, if both are at affine indices.
    fn factors(&self, product: TermId, at: &[Dim]) -> Option<[(ValueId, Vec<Dim>); 2]> {
        let (Kind::Binary(Binary::Mul), &[a, b]) = (&self.body[product].kind, &self.body[product].operands[..]) else {
            return None;
        };
        let factor = |id| {
            let (source, index) = self.plain_read(id).filter(|(_, index)| index.iter().copied().all(is_affine))?;
            Some((source, index.iter().map(|position| position.substitute(at)).collect()))
        };
        Some([factor(a)?, factor(b)?])
    }

    fn contract(&mut self, mut factors: [(ValueId, Vec<Dim>); 2], shape: &[Dim], extents: &[Dim]) -> Result<ValueId> {
        // The register tile packs the second operand: a weight, or else the one that the result's last axis moves.
        let claim = |(source, index): &(ValueId, Vec<Dim>)| {
            let moves = (0..shape.len()).rev().map(|axis| index.iter().any(|position| position.has_var(axis)));
            (self.is_constant(*source), moves.collect::<Vec<_>>())
        };
        if claim(&factors[0]) > claim(&factors[1]) {
            factors.swap(0, 1);
        }
        let dtype = self.b.dtype(factors[0].0);
        let working = if dtype.is_float() && dtype.size() < 4 { DType::F32 } else { dtype };
        let operands = [self.b.cast(factors[0].0, working)?, self.b.cast(factors[1].0, working)?];
        let access = factors.map(|(_, index)| Access { index, padded: false });
        let sum = self.b.contract(operands, shape, extents, |_, _| access)?;
        self.b.cast(sum, dtype)
    }

    /// Whether the value is a constant, or a view of one.
    fn is_constant(&self, mut value: ValueId) -> bool {
        while let wootz_graph::Op::View(_) = self.b.graph()[value].op {
            value = self.b.graph()[value].operands[0];
        }
        self.b.as_constant(value).is_some()
    }

    /// The value and the position that a term reads, if it does nothing else and needs no guard.
    fn plain_read(&self, id: TermId) -> Option<(ValueId, Vec<Dim>)> {
        let term = &self.body[id];
        match (self.stored.get(&id), &term.kind) {
            (Some(&value), _) => {
                Some((value, term.axes.list().into_iter().map(|axis| Dim::var(axis, self.extents[axis])).collect()))
            }
            (_, &Kind::Read(source)) if !self.guarded.contains(&id) => {
                let index = term.operands.iter().map(|&position| self.dim(position)).collect::<Option<_>>()?;
                Some((self.sources[source].value, index))
            }
            _ => None,
        }
    }

    /// The formula of `root`, with each axis replaced as `at` says.
    fn expression(&self, root: TermId, at: &[Dim]) -> Expr {
        let mut done: HashMap<TermId, Expr> = HashMap::new();
        for id in self.terms_below(root, |nest, id| nest.stored.contains_key(&id)) {
            let expr = match (self.dim(id), self.plain_read(id)) {
                (Some(dim), _) => dim.substitute(at).into(),
                (_, Some((value, index))) => Expr::read(value, index.iter().map(|position| position.substitute(at))),
                _ => self.step(id, at, &done),
            };
            done.insert(id, expr);
        }
        done[&root].clone()
    }

    fn step(&self, id: TermId, at: &[Dim], done: &HashMap<TermId, Expr>) -> Expr {
        let term = &self.body[id];
        let operand = |number: usize| &done[&term.operands[number]];
        match term.kind {
            Kind::Const(value) => value.into(),
            Kind::Read(source) => {
                let position = |&id: &TermId| match self.dim(id) {
                    Some(dim) => Position::Dim(dim.substitute(at)),
                    None => Position::Computed(done[&id].clone()),
                };
                let zero = Scalar::from_i128(term.dtype, 0);
                Expr::read_or(self.sources[source].value, term.operands.iter().map(position), zero)
            }
            Kind::Unary(op) => operand(0).unary(op),
            Kind::Binary(op) => operand(0).binary(op, operand(1)),
            Kind::FloorDiv => floor_div(operand(0), operand(1), term.dtype),
            Kind::Mod => operand(0) - floor_div(operand(0), operand(1), term.dtype) * operand(1),
            Kind::Select => operand(0).select(operand(1), operand(2)),
            Kind::Cast => operand(0).cast(term.dtype),
            Kind::Size(_) | Kind::Axis(_) | Kind::Reduce(..) => unreachable!("these are symbolic, or stored"),
        }
    }

    /// The operands that are computed. Those of a symbolic integer are not.
    pub fn operands(&self, id: TermId) -> &[TermId] {
        if self.dim(id).is_some() { &[] } else { &self.body[id].operands }
    }

    /// `root` and what it needs, operands first, without looking into leaves.
    fn terms_below(&self, root: TermId, is_leaf: impl Fn(&Self, TermId) -> bool) -> BTreeSet<TermId> {
        let (mut found, mut pending) = (BTreeSet::from([root]), vec![root]);
        while let Some(id) = pending.pop() {
            if !is_leaf(self, id) {
                pending.extend(self.operands(id).iter().filter(|&&operand| found.insert(operand)));
            }
        }
        found
    }

    pub fn extents_of(&self, axes: &[usize]) -> Vec<Dim> {
        axes.iter().map(|&axis| self.extents[axis]).collect()
    }

    /// For each of the body's axes, its variable in a primitive that iterates over `order`.
    fn renumbering(&self, order: &[usize]) -> Vec<Dim> {
        let mut at = vec![Dim::ZERO; self.extents.len()];
        order.iter().zip(variables(&self.extents_of(order))).for_each(|(&axis, variable)| at[axis] = variable);
        at
    }
}

/// Requires that a term which serves as a size is a symbolic integer, and not negative.
pub(super) fn checked_size(b: &mut Builder, size: Option<Dim>) -> Result<Dim> {
    let allowed = "add, sub, mul, min, max, and floor_div or mod by what cannot be negative";
    let size = size.ok_or_else(|| b.error(format!("a size is too large, or uses more than {allowed}")))?;
    b.require_at_least(size, Dim::ZERO, "a size cannot be negative")?;
    Ok(size)
}

fn floor_div(a: &Expr, b: &Expr, dtype: DType) -> Expr {
    let rest = a % b;
    let was_rounded_up = !rest.equal(0.0) & (rest.less(0.0) ^ b.less(0.0));
    a / b - was_rounded_up.cast(dtype)
}
