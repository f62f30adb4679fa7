//! Evaluates a symbolic integer at many positions, with plain wrapping arithmetic.
//!
//! Nothing is simplified here, so results do not depend on the proofs that they are used to test.

use std::collections::HashMap;

use super::{Atom, Dim};

/// A position in `Numeric::slots`.
type Slot = usize;

enum Instruction {
    Var(usize),
    Polynomial(i64, Vec<(i64, Vec<Slot>)>),
    Apply(fn(i64, i64) -> i64, Slot, Slot),
}

/// A [`Dim`] whose symbols have values. Each shared part is computed once.
pub(crate) struct Numeric {
    /// The value of each part. The whole comes last.
    slots: Vec<i64>,
    /// Computes the parts that depend on variables.
    program: Vec<(Slot, Instruction)>,
}

impl Numeric {
    pub(crate) fn new(dim: Dim, symbols: &[i64]) -> Numeric {
        let mut numeric = Numeric { slots: Vec::new(), program: Vec::new() };
        numeric.add_dim(dim, symbols, &mut HashMap::new());
        numeric
    }

    /// The value for the given variables.
    pub(crate) fn at(&mut self, vars: &[i64]) -> i64 {
        for (slot, instruction) in &self.program {
            self.slots[*slot] = instruction.run(&self.slots, vars);
        }
        self.slots[self.slots.len() - 1]
    }

    fn add_dim(&mut self, dim: Dim, symbols: &[i64], seen: &mut HashMap<Atom, Slot>) -> Slot {
        let mut slots = |factors: &[Atom]| factors.iter().map(|&atom| self.add_atom(atom, symbols, seen)).collect();
        let terms = dim.terms().iter().map(|term| (term.coefficient, slots(&term.factors))).collect();
        self.add(Instruction::Polynomial(dim.constant, terms), !dim.vars().is_empty())
    }

    fn add_atom(&mut self, atom: Atom, symbols: &[i64], seen: &mut HashMap<Atom, Slot>) -> Slot {
        if let Some(&slot) = seen.get(&atom) {
            return slot;
        }
        let mut apply = |function, a: Dim, b: Dim| {
            let instruction =
                Instruction::Apply(function, self.add_dim(a, symbols, seen), self.add_dim(b, symbols, seen));
            (instruction, !a.vars().is_empty() || !b.vars().is_empty())
        };
        let (instruction, varies) = match atom {
            Atom::Symbol(id) => (Instruction::Polynomial(symbols[id as usize], Vec::new()), false),
            Atom::Var(id, _) => (Instruction::Var(id as usize), true),
            Atom::FloorDiv(a, b) => apply(floor_div, a, b),
            Atom::Min(a, b) => apply(i64::min, a, b),
            Atom::Max(a, b) => apply(i64::max, a, b),
            Atom::Broadcast(a, b) => apply(|a, b| if a == 1 { b } else { a }, a, b),
        };
        let slot = self.add(instruction, varies);
        seen.insert(atom, slot);
        slot
    }

    fn add(&mut self, instruction: Instruction, varies: bool) -> Slot {
        let slot = self.slots.len();
        self.slots.push(if varies { 0 } else { instruction.run(&self.slots, &[]) });
        if varies {
            self.program.push((slot, instruction));
        }
        slot
    }
}

impl Instruction {
    fn run(&self, slots: &[i64], vars: &[i64]) -> i64 {
        match self {
            Instruction::Var(id) => vars[*id],
            Instruction::Polynomial(constant, terms) => terms.iter().fold(*constant, |sum, (coefficient, factors)| {
                sum.wrapping_add(factors.iter().fold(*coefficient, |product, &slot| product.wrapping_mul(slots[slot])))
            }),
            Instruction::Apply(function, a, b) => function(slots[*a], slots[*b]),
        }
    }
}

pub(super) fn floor_div(a: i64, b: i64) -> i64 {
    if b == 0 { 0 } else { a.wrapping_div(b) - i64::from(a.wrapping_rem(b) != 0 && (a < 0) != (b < 0)) }
}
