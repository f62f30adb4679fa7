//! Checks a function's scopes and types, so that a template's fault is named before LLVM sees it.

use super::{Function, Inst, Kind, Reg, Stmt, Ty};

impl Function {
    /// Describes the first statement that breaks the IR's rules, if any does.
    pub fn verify(&self) -> Result<(), String> {
        let mut visible: Vec<bool> = (0..self.types.len()).map(|number| number < self.parameters).collect();
        self.verify_block(&self.body, &mut visible).map_err(|why| format!("{}: {why}", self.name))
    }

    fn verify_block(&self, block: &[Stmt], visible: &mut [bool]) -> Result<(), String> {
        let (count, flag) = (Kind::I64.times(1), Kind::Bool.times(1));
        for stmt in block {
            let (uses, well_typed) = match *stmt {
                Stmt::Let(reg, ref inst) => (inst.operands(), self.gives(inst, self[reg])),
                Stmt::Store { address, value, mask } => {
                    let masks = mask.is_none_or(|mask| self.masks(mask, self[value]));
                    ([address, value].into_iter().chain(mask).collect(), self.addresses(address, self[value]) && masks)
                }
                Stmt::Prefetch(address, _) => (vec![address], self[address] == Kind::Ptr.times(1)),
                Stmt::Call(_, ref arguments) => (arguments.clone(), true),
                Stmt::For { start, end, step, .. } => {
                    (vec![start, end], [self[start], self[end]] == [count; 2] && step > 0)
                }
                Stmt::If { test, .. } => (vec![test], self[test] == flag),
                Stmt::Break => (vec![], true),
                Stmt::Return(status) => (vec![status], self.returns_status && self[status] == Kind::I32.times(1)),
            };
            if let Some(reg) = uses.iter().find(|reg| !visible[reg.number()]) {
                return Err(format!("{reg} is used outside its scope"));
            }
            if !well_typed {
                let types: Vec<String> = uses.iter().map(|&reg| format!("{reg}: {}", self[reg])).collect();
                return Err(format!("a statement has operands of the wrong types: {}", types.join(", ")));
            }
            match stmt {
                Stmt::Let(reg, _) => visible[reg.number()] = true,
                Stmt::For { var, body, .. } => {
                    visible[var.number()] = true;
                    self.verify_block(body, visible)?;
                    visible[var.number()] = false;
                }
                Stmt::If { then, otherwise, .. } => {
                    self.verify_block(then, visible)?;
                    self.verify_block(otherwise, visible)?;
                }
                _ => {}
            }
        }
        for stmt in block {
            if let Stmt::Let(reg, _) = stmt {
                visible[reg.number()] = false;
            }
        }
        Ok(())
    }

    fn addresses(&self, address: Reg, ty: Ty) -> bool {
        self[address].kind == Kind::Ptr && [1, ty.lanes].contains(&self[address].lanes)
    }

    fn masks(&self, mask: Reg, ty: Ty) -> bool {
        self[mask] == Kind::Bool.times(ty.lanes)
    }

    /// Whether `inst` can give a value of type `ty`.
    fn gives(&self, inst: &Inst, ty: Ty) -> bool {
        match *inst {
            Inst::Const(_) | Inst::Call(..) => true,
            Inst::Iota => !ty.kind.is_float() && ty.lanes > 1,
            Inst::Weights | Inst::Address(_) | Inst::Stack(..) => ty == Kind::Ptr.times(1),
            Inst::Opaque(a) => self[a] == ty && [Kind::Ptr.times(1), Kind::I64.times(1)].contains(&ty),
            Inst::InOrder(a) => self[a] == ty && ty.lanes > 1,
            Inst::Splat(a) => self[a] == ty.kind.times(1),
            Inst::Lanes(a, first) => self[a].kind == ty.kind && first + ty.lanes <= self[a].lanes,
            Inst::Shuffle(a, b, ref picks) => {
                let is_lane = |&pick: &usize| pick < 2 * self[a].lanes;
                self[a] == self[b] && ty == self[a].kind.times(picks.len()) && picks.iter().all(is_lane)
            }
            Inst::Unary(_, a) => self[a] == ty && ty.kind.is_float(),
            Inst::Binary(op, a, b) => {
                self[a] == self[b] && if op.is_test() { ty == Kind::Bool.times(self[a].lanes) } else { ty == self[a] }
            }
            Inst::MulAdd(a, b, c) => [self[a], self[b], self[c]] == [ty; 3] && ty.kind.is_float(),
            Inst::Select(test, a, b) => self.masks(test, ty) && [self[a], self[b]] == [ty; 2],
            Inst::Convert(_, a) => self[a].lanes == ty.lanes && self[a].kind != ty.kind,
            Inst::WidenF16(a) => self[a] == Kind::I16.times(ty.lanes) && ty.kind == Kind::F32,
            Inst::Dot(dot, sum, a, b) => {
                self[sum] == ty && ty.kind == dot.sum_kind() && [self[a], self[b]] == [Kind::I32.times(ty.lanes); 2]
            }
            Inst::Reinterpret(a) => self[a].lanes * self[a].kind.bits() as usize == ty.lanes * ty.kind.bits() as usize,
            Inst::Offset(base, count, _) => {
                self[base] == Kind::Ptr.times(1) && self[count] == Kind::I64.times(ty.lanes)
            }
            Inst::Load(address) => self.addresses(address, ty),
            Inst::MaskedLoad(address, mask, fill) => {
                self.addresses(address, ty) && self.masks(mask, ty) && self[fill] == ty
            }
        }
    }
}
