//! Computes symbolic sizes and indices.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use wootz_graph::{Atom, Dim};

use super::arithmetic::divide;
use crate::loops::{BinaryOp, Builder, Kind, Sign, Value};

/// A longer sum of sizes is hidden from LLVM, whose strength reduction would try every way of regrouping it.
const MAX_OPEN_TERMS: usize = 4;

/// The values of the symbols and loop variables in one function.
pub struct Integers<'f> {
    f: &'f Builder,
    /// The array of symbols, and the depth of the block in which each is loaded when it is first needed.
    symbols: (Value<'f>, usize),
    loaded: RefCell<HashMap<u32, Value<'f>>>,
    vars: RefCell<Vec<Value<'f>>>,
    known: RefCell<HashMap<Dim, Value<'f>>>,
    /// Whether anything computed so far has overflowed, if that is being watched.
    overflowed: Option<Cell<Value<'f>>>,
}

impl<'f> Integers<'f> {
    /// Reads from the array at `symbols`. No symbol may change between now and the last time that it is needed.
    pub fn new(symbols: Value<'f>) -> Self {
        let (f, (loaded, vars, known)) = (symbols.builder(), Default::default());
        Integers { f, symbols: (symbols, f.depth()), loaded, vars, known, overflowed: None }
    }

    /// As [`Integers::new`], but watching for overflow.
    pub fn checked(symbols: Value<'f>) -> Self {
        let no = symbols.builder().bits(Kind::Bool.times(1), 0);
        Integers { overflowed: Some(Cell::new(no)), ..Integers::new(symbols) }
    }

    /// Whether anything has overflowed since the last time of asking.
    pub fn take_overflow(&self) -> Value<'f> {
        let no = self.f.bits(Kind::Bool.times(1), 0);
        self.overflowed.as_ref().map_or(no, |overflowed| overflowed.replace(no))
    }

    /// A new variable for `value`, a scalar or a vector that lies in `0..extent` wherever it matters.
    pub fn bind(&self, value: Value<'f>, extent: Dim) -> Dim {
        if let (Some(known), 1) = (value.as_int(), value.lanes()) {
            return Dim::fixed(known);
        }
        let mut vars = self.vars.borrow_mut();
        vars.push(value);
        Atom::Var(vars.len() as u32 - 1, extent).into()
    }

    /// Gives a symbol of the kernel's own its value, once.
    pub fn set_symbol(&self, id: u32, value: Value<'f>) {
        self.loaded.borrow_mut().insert(id, value);
    }

    /// The variables of `dim` whose values are vectors.
    pub fn vector_vars(&self, dim: Dim) -> Vec<u32> {
        dim.vars().iter().copied().filter(|&var| self.vars.borrow()[var as usize].lanes() > 1).collect()
    }

    pub fn value(&self, dim: Dim) -> Value<'f> {
        if let Some(&value) = self.known.borrow().get(&dim) {
            return value;
        }
        // Outer values are combined first, which leaves the least for inner loops.
        let combine = |mut values: Vec<Value<'f>>, join: &dyn Fn(Value<'f>, Value<'f>) -> Value<'f>| {
            values.sort_by_key(|value| (value.lanes(), value.depth()));
            values.into_iter().reduce(join).expect("there is a constant")
        };
        let terms = dim.terms().iter().map(|term| {
            let factors = term.factors.iter().map(|&atom| self.atom(atom));
            combine(factors.chain([self.f.int(term.coefficient)]).collect(), &|a, b| self.multiply(a, b))
        });
        let (mut terms, sum) = (Vec::from_iter(terms), |terms| combine(terms, &|a, b| self.add(a, b)));
        let is_outermost = |term: &Value<'f>| term.lanes() == 1 && term.depth() <= self.symbols.1;
        if terms.iter().filter(|term| is_outermost(term)).count() > MAX_OPEN_TERMS {
            let outermost = terms.extract_if(.., |term| is_outermost(term)).collect();
            terms.push(sum(outermost).opaque());
        }
        terms.push(self.f.int(dim.constant_term()));
        let value = sum(terms);
        self.known.borrow_mut().insert(dim, value);
        value
    }

    pub fn add(&self, a: Value<'f>, b: Value<'f>) -> Value<'f> {
        self.watch(BinaryOp::AddOverflows, a, b, 0);
        a + b
    }

    fn multiply(&self, a: Value<'f>, b: Value<'f>) -> Value<'f> {
        self.watch(BinaryOp::MulOverflows, a, b, 1);
        a * b
    }

    fn watch(&self, test: BinaryOp, a: Value<'f>, b: Value<'f>, neutral: i64) {
        if let Some(overflowed) = &self.overflowed
            && a.as_int() != Some(neutral)
            && b.as_int() != Some(neutral)
        {
            overflowed.set(overflowed.get() | a.binary(test, b));
        }
    }

    fn atom(&self, atom: Atom) -> Value<'f> {
        match atom {
            Atom::Symbol(id) => *self.loaded.borrow_mut().entry(id).or_insert_with(|| {
                let (array, depth) = self.symbols;
                self.f.load_outside(depth, array.offset(i64::from(id), Kind::I64), Kind::I64.times(1))
            }),
            Atom::Var(id, _) => self.vars.borrow()[id as usize],
            Atom::Min(a, b) => self.value(a).at_most(self.value(b)),
            Atom::Max(a, b) => self.value(a).at_least(self.value(b)),
            Atom::Broadcast(a, b) => self.value(a).equal(1).select(self.value(b), self.value(a)),
            Atom::FloorDiv(a, b) => {
                let are_counts = Dim::ZERO.provably_le(a) && Dim::ZERO.provably_le(b);
                let (a, b) = (self.value(a), self.value(b));
                if are_counts {
                    return b.equal(0).select(a.constant(0), a.over(b));
                }
                let (quotient, remainder) = divide(a, b, Sign::Signed);
                (!remainder.equal(0) & (remainder ^ b).less(0)).select(quotient - 1, quotient)
            }
        }
    }
}
