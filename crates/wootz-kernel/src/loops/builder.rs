//! Writes a function's statements.
//!
//! An instruction without effects is computed once, in the outermost block that has its operands.
//! Templates may therefore ask for an address wherever they need it, and pay only for what varies.

use std::cell::RefCell;
use std::collections::HashMap;

use super::value::Operand;
use super::{Callee, Function, Inst, Kind, Reg, Stmt, Ty, Value};

/// A function under construction.
pub struct Builder {
    state: RefCell<State>,
    parameters: usize,
}

struct State {
    types: Vec<Ty>,
    /// For each register, how deep its block is nested, and its bits if it is a constant.
    facts: Vec<(usize, Option<u64>)>,
    open_blocks: Vec<Vec<Stmt>>,
    known: HashMap<(Inst, Ty), Reg>,
}

impl State {
    fn register(&mut self, ty: Ty, depth: usize, bits: Option<u64>) -> Reg {
        self.types.push(ty);
        self.facts.push((depth, bits));
        Reg((self.types.len() - 1).try_into().expect("fewer than 2^32 registers"))
    }

    fn define(&mut self, inst: Inst, ty: Ty, depth: usize) -> Reg {
        let reg = self.register(ty, depth, if let Inst::Const(bits) = inst { Some(bits) } else { None });
        self.open_blocks[depth].push(Stmt::Let(reg, inst));
        reg
    }
}

/// A value that can be replaced, such as an accumulator. LLVM keeps it in a register.
#[derive(Clone, Copy)]
pub struct Cell<'f> {
    slot: Value<'f>,
    ty: Ty,
}

impl<'f> Cell<'f> {
    pub fn get(self) -> Value<'f> {
        self.slot.load(self.ty)
    }

    pub fn set(self, value: Value<'f>) {
        self.slot.store(value.spread(self.ty.lanes));
    }
}

impl Builder {
    pub fn new(parameters: &[Kind]) -> Builder {
        let types = parameters.iter().map(|kind| kind.times(1)).collect();
        let facts = vec![(0, None); parameters.len()];
        let state = State { types, facts, open_blocks: vec![vec![]], known: HashMap::new() };
        Builder { state: RefCell::new(state), parameters: parameters.len() }
    }

    /// The first `N` parameters.
    pub fn parameters<const N: usize>(&self) -> [Value<'_>; N] {
        assert!(N <= self.parameters);
        std::array::from_fn(|number| Value { f: self, reg: Reg(number as u32) })
    }

    pub fn finish(self, name: &str, returns_status: bool) -> Function {
        let State { types, mut open_blocks, .. } = self.state.into_inner();
        Function { name: name.into(), parameters: self.parameters, returns_status, types, body: open_blocks.remove(0) }
    }

    pub(super) fn facts(&self, reg: Reg) -> (Ty, usize, Option<u64>) {
        let state = self.state.borrow();
        let (depth, bits) = state.facts[reg.number()];
        (state.types[reg.number()], depth, bits)
    }

    /// An instruction that has no effects and cannot trap.
    pub fn pure(&self, inst: Inst, ty: Ty) -> Value<'_> {
        let state = &mut *self.state.borrow_mut();
        // An entry whose block has closed names a register of that block, so nothing asks for it again.
        let key = (inst, ty);
        let reg = state.known.get(&key).copied().unwrap_or_else(|| {
            let depth = key.0.operands().iter().map(|reg| state.facts[reg.number()].0).max().unwrap_or(0);
            let reg = state.define(key.0.clone(), ty, depth);
            state.known.insert(key, reg);
            reg
        });
        Value { f: self, reg }
    }

    /// An instruction that must run just here.
    pub(super) fn ordered(&self, inst: Inst, ty: Ty) -> Value<'_> {
        let state = &mut *self.state.borrow_mut();
        Value { f: self, reg: state.define(inst, ty, state.open_blocks.len() - 1) }
    }

    pub(super) fn push(&self, stmt: Stmt) {
        self.state.borrow_mut().open_blocks.last_mut().expect("the function's block stays open").push(stmt);
    }

    /// `bits` in every lane.
    pub fn bits(&self, ty: Ty, bits: u64) -> Value<'_> {
        self.pure(Inst::Const(bits & (u64::MAX >> (64 - ty.kind.bits()))), ty)
    }

    /// A scalar i64.
    pub fn int(&self, value: i64) -> Value<'_> {
        self.bits(Kind::I64.times(1), value as u64)
    }

    /// Room for `count` values of `ty`.
    pub fn stack(&self, ty: Ty, count: usize) -> Value<'_> {
        Value { f: self, reg: self.state.borrow_mut().define(Inst::Stack(ty, count), Kind::Ptr.times(1), 0) }
    }

    /// Room for `count` i64, which are zero when the function starts.
    pub fn zeroed(&self, count: usize) -> Value<'_> {
        let (room, zero) = (self.stack(Kind::I64.times(1), count), self.int(0));
        for number in 0..count as i64 {
            let address = room.offset(number, Kind::I64).reg;
            self.state.borrow_mut().open_blocks[0].push(Stmt::Store { address, value: zero.reg, mask: None });
        }
        room
    }

    /// How many loops and branches are open.
    pub fn depth(&self) -> usize {
        self.state.borrow().open_blocks.len() - 1
    }

    /// Reads `address` in the open block at `depth`, ahead of the loops and branches that are open inside it.
    pub fn load_outside(&self, depth: usize, address: Value<'_>, ty: Ty) -> Value<'_> {
        Value { f: self, reg: self.state.borrow_mut().define(Inst::Load(address.reg), ty, depth) }
    }

    pub fn cell<'f>(&'f self, initial: Value<'f>) -> Cell<'f> {
        let cell = Cell { slot: self.stack(initial.ty(), 1), ty: initial.ty() };
        cell.set(initial);
        cell
    }

    pub fn call<'f>(&'f self, callee: Callee, arguments: &[Value<'f>], result: Ty) -> Value<'f> {
        self.ordered(Inst::Call(callee, arguments.iter().map(|value| value.reg).collect()), result)
    }

    pub fn call_void(&self, callee: Callee, arguments: &[Value<'_>]) {
        self.push(Stmt::Call(callee, arguments.iter().map(|value| value.reg).collect()));
    }

    pub fn return_status(&self, status: i32) {
        self.push(Stmt::Return(self.bits(Kind::I32.times(1), status as u64).reg));
    }

    fn block(&self, body: impl FnOnce()) -> Vec<Stmt> {
        self.state.borrow_mut().open_blocks.push(vec![]);
        body();
        self.state.borrow_mut().open_blocks.pop().expect("the block was just opened")
    }

    /// Runs `body` for `start`, `start + step` and so on, below `end`.
    pub fn for_step<'f>(
        &'f self,
        start: impl Operand<'f>,
        end: impl Operand<'f>,
        step: i64,
        body: impl FnOnce(Value<'f>),
    ) {
        let (start, end) = (start.like(self.int(0)), end.like(self.int(0)));
        match start.as_int().zip(end.as_int()) {
            Some((start, end)) if start >= end => {}
            Some((first, end)) if end - first <= step => body(start),
            _ if start.reg == end.reg => {}
            _ => {
                let depth = self.state.borrow().open_blocks.len();
                let var = self.state.borrow_mut().register(Kind::I64.times(1), depth, None);
                let body = self.block(|| body(Value { f: self, reg: var }));
                self.push(Stmt::For { var, start: start.reg, end: end.reg, step, body });
            }
        }
    }

    /// Runs `body` for each of `start..end`.
    pub fn for_range<'f>(&'f self, start: impl Operand<'f>, end: impl Operand<'f>, body: impl FnOnce(Value<'f>)) {
        self.for_step(start, end, 1, body);
    }

    /// Runs `body` until the function that it is given has been passed a true value.
    pub fn until(&self, body: impl FnOnce(&dyn Fn(Value<'_>))) {
        self.for_range(0, i64::MAX, |_| body(&|test| self.if_then(test, || self.push(Stmt::Break))));
    }

    pub fn if_else(&self, test: Value<'_>, then: impl FnOnce(), otherwise: impl FnOnce()) {
        match test.as_int() {
            Some(0) => otherwise(),
            Some(_) => then(),
            None => self.push(Stmt::If { test: test.reg, then: self.block(then), otherwise: self.block(otherwise) }),
        }
    }

    pub fn if_then(&self, test: Value<'_>, then: impl FnOnce()) {
        self.if_else(test, then, || {});
    }
}

impl Value<'_> {
    /// Runs `case` for the one of `numbers` that this equals.
    pub fn cases(self, numbers: &[i64], case: &dyn Fn(i64)) {
        self.cases_or(numbers, case, None::<&fn()>);
    }

    /// The same, or else `otherwise`, without which this must equal one of them.
    pub fn cases_or(self, numbers: &[i64], case: &dyn Fn(i64), otherwise: Option<&impl Fn()>) {
        match (numbers, otherwise) {
            ([], _) => otherwise.into_iter().for_each(|otherwise| otherwise()),
            (&[last], None) => case(last),
            (&[number, ref rest @ ..], _) => {
                self.f.if_else(self.equal(number), || case(number), || self.cases_or(rest, case, otherwise));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use expect_test::expect;

    use super::*;

    #[test]
    fn what_does_not_vary_is_computed_once_outside_the_loop() {
        let f = Builder::new(&[Kind::Ptr, Kind::I64, Kind::F32]);
        let [data, count, gain] = f.parameters();
        f.for_step(0, count, 8, |at| {
            let address = data.offset(at, Kind::F32);
            address.store(address.load(Kind::F32.times(8)).mul_add(gain * gain, gain * gain));
        });
        let function = f.finish("scale", false);
        assert_eq!(function.verify(), Ok(()));
        expect![[r#"
            fn scale(%0: ptr, %1: i64, %2: f32):
              %3: i64 = 0
              %7: f32 = mul %2, %2
              %8: f32x8 = splat %7
              for %4 in %3..%1 step 8:
                %5: ptr = offset[f32] %0, %4
                %6: f32x8 = load %5
                %9: f32x8 = muladd %6, %8, %8
                store %5, %9
        "#]]
        .assert_eq(&function.to_string());
    }

    #[test]
    fn the_verifier_finds_escaped_registers_and_mixed_types() {
        let f = Builder::new(&[Kind::Ptr, Kind::I64]);
        let [data, count] = f.parameters();
        let mut last = count;
        f.for_range(0, count, |at| last = at);
        data.store(last);
        assert_eq!(f.finish("escape", false).verify(), Err("escape: %3 is used outside its scope".into()));

        let f = Builder::new(&[Kind::F32, Kind::I64]);
        let [x, count] = f.parameters();
        let _ = x + count;
        let why = "mixed: a statement has operands of the wrong types: %0: f32, %1: i64";
        assert_eq!(f.finish("mixed", false).verify(), Err(why.into()));
    }
}
