//! A stage is one loop nest that writes one buffer.
//!
//! Its index variables are numbered as in the graph: the axes of its shape, then those it reduces. Indices computed
//! from data follow those.

use std::rc::Rc;

use wootz_graph::index::{axes, volume};
use wootz_graph::{Access, Atom, Dim, Formula, Reduce, Step, ValueId};

use super::formulas::{read_or_zero, with_dims};
use super::{Buffer, BufferId, Element, PANEL, Plan, Product, Streamed, View};

/// One loop nest.
#[derive(Clone)]
pub struct Stage {
    /// The model's name for the main node.
    pub origin: String,
    /// Its names for the other nodes.
    pub fused: Vec<String>,
    pub shape: Vec<Dim>,
    /// The extents of the variables that the core sums or otherwise reduces.
    pub extents: Vec<Dim>,
    pub core: Core,
    /// The stored value. `Step::Operand` is the core's result, and `Step::Read` names one of `loads`;
    /// the read's own index only lists the computed positions, which that load's index has as variables.
    pub value: Formula,
    pub loads: Vec<Element>,
    pub store: Element,
}

/// What a stage does besides computing element by element.
#[derive(Clone)]
pub enum Core {
    None,
    /// Combines terms that read as [`Stage::value`] does.
    Reduce(Reduce, Formula),
    /// Exists only until the layout turns it into a product or a reduction.
    Contraction([(View, Access); 2]),
    Product(Box<Product>),
    Streamed(Streamed),
    /// Stores the value as an index in `0..extent`, or fails with the text.
    CheckIndex {
        extent: Dim,
        text: Vec<String>,
    },
    /// Takes the values along a variable in order.
    Sweep(usize, Sweep),
    /// A call in the graph, and the plans of its blocks. The loads stand for its whole operands and results.
    Call(ValueId, Rc<[Plan]>),
}

/// What a sweep stores.
#[derive(Clone)]
pub enum Sweep {
    /// Each value combined with those before it.
    Scan(Reduce),
    /// Each value, at the position that the formula gives, which the store's index has as one more variable.
    Scatter(Option<Reduce>, Formula),
    /// The positions of the values in sorted order, as many as the buffer has room for.
    Sort { descending: bool },
}

impl Stage {
    /// A stage that copies `source` to all of `buffer`, with zero where the source's guards fail.
    pub(super) fn copy(plan: &Plan, origin: &str, source: Element, buffer: BufferId) -> Stage {
        let Buffer { dtype, shape, .. } = &plan[buffer];
        let (mut value, stored) = (Formula::default(), plan[source.buffer].dtype);
        let read = value.push(read_or_zero(0, stored), stored);
        if stored != *dtype {
            value.push(Step::Cast(read), *dtype);
        }
        let store = Element { buffer, index: axes(shape), guards: vec![] };
        Stage {
            origin: origin.into(),
            fused: vec![],
            shape: shape.clone(),
            extents: vec![],
            core: Core::None,
            value,
            loads: vec![source],
            store,
        }
    }

    /// A stage that makes the call `node` on whole `tensors`. `token` is the call's own, empty, value.
    pub(super) fn call(plan: &Plan, origin: &str, node: ValueId, tensors: &[BufferId], token: BufferId) -> Stage {
        let start =
            |&buffer: &BufferId| Element { buffer, index: vec![Dim::ZERO; plan[buffer].shape.len()], guards: vec![] };
        let loads = tensors.iter().map(start).collect();
        Stage { core: Core::Call(node, Rc::default()), loads, ..Stage::copy(plan, origin, start(&token), token) }
    }

    /// The extent of each variable but the computed ones.
    pub fn var_extents(&self) -> Vec<Dim> {
        [&self.shape[..], &self.extents].concat()
    }

    /// The core, if it runs on the register tile.
    pub fn product(&self) -> Option<&Product> {
        if let Core::Product(product) = &self.core { Some(product) } else { None }
    }

    /// The operands of the core, if it is a contraction.
    pub(super) fn contracted(&self) -> &[(View, Access)] {
        if let Core::Contraction(operands) = &self.core { operands } else { &[] }
    }

    /// Every element that the stage reads.
    pub fn reads(&self) -> impl Iterator<Item = &Element> {
        let operands = self.product().map(|product| {
            let unpacked = product.unpacked.as_ref().map(|unpacked| &unpacked.rhs);
            [&product.lhs, &product.rhs].into_iter().chain(unpacked).chain(&product.column_squares)
        });
        operands.into_iter().flatten().chain(&self.loads)
    }

    /// Every element that the stage reads or writes.
    pub(super) fn elements_mut(&mut self) -> impl Iterator<Item = &mut Element> {
        let product = if let Core::Product(product) = &mut self.core { Some(&mut **product) } else { None };
        let operands = product.map(|Product { lhs, rhs, unpacked, column_squares, .. }| {
            [lhs, rhs].into_iter().chain(unpacked.as_mut().map(|unpacked| &mut unpacked.rhs)).chain(column_squares)
        });
        operands.into_iter().flatten().chain(&mut self.loads).chain([&mut self.store])
    }

    /// Puts `at` in the place of the variables, wherever they occur. Computed indices move `added` numbers up.
    pub(super) fn substitute(&mut self, at: &[Dim], added: u32) {
        let moved = |dim: Dim| {
            let computed = at.len() as u32..=dim.vars().last().copied().unwrap_or(0);
            let computed = computed.map(|id| Dim::from(Atom::Var(id + added, i64::MAX.into())));
            dim.substitute(&at.iter().copied().chain(computed).collect::<Vec<_>>())
        };
        for Element { index, guards, .. } in self.elements_mut() {
            index.iter_mut().chain(guards.iter_mut().map(|(position, _)| position)).for_each(|dim| *dim = moved(*dim));
        }
        self.value = with_dims(&self.value, moved);
        if let Core::Reduce(_, term) = &mut self.core {
            *term = with_dims(term, moved);
        }
    }

    /// The arithmetic operations of the stage's plain formula. Of a product, only the sums and products count.
    pub fn operations(&self) -> Dim {
        let count = |formula: &Formula| {
            formula.steps().iter().filter(|(step, _)| matches!(step, Step::Unary(..) | Step::Binary(..))).count() as i64
        };
        let per_element = match &self.core {
            Core::Product(_) | Core::Streamed(_) => volume(&self.extents) * 2,
            Core::Reduce(_, term) => volume(&self.extents) * (count(term) + 1) + count(&self.value),
            _ => count(&self.value).into(),
        };
        volume(&self.shape) * per_element
    }

    /// A rough count of the processor cycles that the stage takes on one thread.
    pub fn cycles(&self, lanes: usize) -> Dim {
        let per_term = match &self.core {
            Core::Reduce(_, term) => 2 * term.steps().len() as i64,
            Core::Product(_) => 1,
            Core::Streamed(_) => 4,
            _ => 0,
        };
        let steps = self.value.steps().len() as i64 + 2;
        let scalar_steps = match &self.core {
            Core::Sweep(_, Sweep::Sort { .. }) => 32,
            Core::Sweep(..) => 1,
            _ => 0,
        };
        let per_element = volume(&self.extents) * per_term + 2 * (steps + scalar_steps * lanes as i64);
        // A product with few rows waits for its right operand: two cycles a line at best.
        let fetched = self.product().map_or(Dim::ZERO, |product| volume(&self.extents) * self.shape[product.column]);
        (volume(&self.shape) * per_element).floor_div(2 * lanes as i64) + fetched.floor_div(PANEL as i64 / 2)
    }
}
