//! Prints the instructions that give a value.

use std::fmt::Write;

use wootz_kernel::Architecture;
use wootz_kernel::loops::{BinaryOp, Callee, Inst, Kind, Reg, Sign, Ty, UnaryOp};

use super::{Printer, alignment, mangled, type_text};

fn constant(ty: Ty, bits: u64) -> String {
    let scalar = match ty.kind {
        // LLVM writes a float as the double of the same value. Widening by hand keeps a NaN's payload.
        Kind::F32 if f32::from_bits(bits as u32).is_nan() => {
            format!("0x{:016X}", (bits >> 31 << 63) | (0x7ff << 52) | ((bits & 0x7f_ffff) << 29))
        }
        Kind::F32 => format!("0x{:016X}", f64::from(f32::from_bits(bits as u32)).to_bits()),
        Kind::F64 => format!("0x{bits:016X}"),
        Kind::Bool => (bits != 0).to_string(),
        Kind::Ptr => "null".into(),
        kind => ((bits << (64 - kind.bits())) as i64 >> (64 - kind.bits())).to_string(),
    };
    if ty.lanes == 1 { scalar } else { format!("splat ({} {scalar})", type_text(ty.kind.times(1))) }
}

fn sequence(ty: Ty, first: usize) -> String {
    let lanes: Vec<String> =
        (first..first + ty.lanes).map(|lane| format!("{} {lane}", type_text(ty.kind.times(1)))).collect();
    format!("<{}>", lanes.join(", "))
}

fn opcode(op: BinaryOp, is_float: bool) -> &'static str {
    use {BinaryOp::*, Sign::*};
    match (op, is_float) {
        (Add, true) => "fadd",
        (Sub, true) => "fsub",
        (Mul, true) => "fmul",
        (Div(_), true) => "fdiv",
        (Equal, true) => "fcmp oeq",
        (Less(_), true) => "fcmp olt",
        (LessOrEqual(_), true) => "fcmp ole",
        (Add, _) => "add",
        (Sub, _) => "sub",
        (Mul, _) => "mul",
        (Div(Signed), _) => "sdiv",
        (Div(Unsigned), _) => "udiv",
        (And, _) => "and",
        (Or, _) => "or",
        (Xor, _) => "xor",
        (ShiftLeft, _) => "shl",
        (ShiftRight(Signed), _) => "ashr",
        (ShiftRight(Unsigned), _) => "lshr",
        (Equal, _) => "icmp eq",
        (Less(Signed), _) => "icmp slt",
        (Less(Unsigned), _) => "icmp ult",
        (LessOrEqual(Signed), _) => "icmp sle",
        (LessOrEqual(Unsigned), _) => "icmp ule",
        (AddOverflows, _) => "llvm.sadd.with.overflow",
        (MulOverflows, _) => "llvm.smul.with.overflow",
    }
}

impl Printer<'_> {
    pub(super) fn define(&mut self, reg: Reg, inst: &Inst) {
        let (ty, name) = (self.function[reg], self.name(reg));
        let literal = match *inst {
            Inst::Const(bits) => constant(ty, bits),
            Inst::Iota => sequence(ty, 0),
            Inst::Weights => {
                self.declarations.insert("@wootz_weights = external hidden constant [0 x i8], align 64".into());
                "@wootz_weights".into()
            }
            Inst::Address(ref function) => {
                self.used.insert(function.clone());
                format!("@{function}{}", self.suffix)
            }
            Inst::Stack(element, count) => {
                let element = type_text(element);
                let ty = if count == 1 { element } else { format!("[{count} x {element}]") };
                let _ = writeln!(self.stack, "  {name} = alloca {ty}");
                return;
            }
            _ => {
                let text = self.expression(&name, ty, inst);
                return self.line(format_args!("{name} = {text}"));
            }
        };
        self.literals.insert(reg, literal);
    }

    /// The right-hand side of `inst`. Steps that it needs first are printed, under names made from `name`.
    fn expression(&mut self, name: &str, ty: Ty, inst: &Inst) -> String {
        let result = type_text(ty);
        match *inst {
            Inst::Opaque(a) => format!("call {result} asm \"\", \"=r,0\"({})", self.typed(a)),
            Inst::InOrder(a) => self.in_order(&result, &self.name(a)),
            Inst::Splat(a) => {
                self.line(format_args!("{name}.0 = insertelement {result} poison, {}, i32 0", self.typed(a)));
                format!("shufflevector {result} {name}.0, {result} poison, <{} x i32> zeroinitializer", ty.lanes)
            }
            Inst::Lanes(a, first) if ty.lanes == 1 => format!("extractelement {}, i32 {first}", self.typed(a)),
            Inst::Lanes(a, first) => {
                let (source, picks) = (type_text(self.function[a]), Kind::I32.times(ty.lanes));
                format!(
                    "shufflevector {}, {source} poison, {} {}",
                    self.typed(a),
                    type_text(picks),
                    sequence(picks, first)
                )
            }
            Inst::Shuffle(a, b, ref picks) => {
                let picks: Vec<String> = picks.iter().map(|pick| format!("i32 {pick}")).collect();
                format!(
                    "shufflevector {}, {}, <{} x i32> <{}>",
                    self.typed(a),
                    self.typed(b),
                    ty.lanes,
                    picks.join(", ")
                )
            }
            Inst::Unary(op, a) => {
                let intrinsic = match op {
                    UnaryOp::Neg => return format!("fneg {}", self.typed(a)),
                    UnaryOp::Abs => "fabs",
                    UnaryOp::Sqrt => "sqrt",
                    UnaryOp::Floor => "floor",
                    UnaryOp::Ceil => "ceil",
                    // The support code selects round-to-nearest, and older C libraries lack `roundeven`.
                    UnaryOp::Round => "rint",
                };
                self.call(&result, &format!("llvm.{intrinsic}.{}", mangled(ty)), &[self.argument(a)])
            }
            Inst::Binary(op @ (BinaryOp::AddOverflows | BinaryOp::MulOverflows), a, b) => {
                let pair = format!("{{ {}, {result} }}", type_text(self.function[a]));
                let intrinsic = format!("{}.{}", opcode(op, false), mangled(self.function[a]));
                let call = self.call(&pair, &intrinsic, &[self.argument(a), self.argument(b)]);
                self.line(format_args!("{name}.0 = {call}"));
                format!("extractvalue {pair} {name}.0, 1")
            }
            Inst::Binary(op, a, b) => {
                format!("{} {}, {}", opcode(op, self.function[a].kind.is_float()), self.typed(a), self.name(b))
            }
            // `llvm.fma` would become a call on CPUs without the instruction.
            Inst::MulAdd(a, b, c) => {
                self.call(&result, &format!("llvm.fmuladd.{}", mangled(ty)), &[a, b, c].map(|reg| self.argument(reg)))
            }
            Inst::Dot(dot, sum, left, right) => self.dot(name, ty, dot, [sum, left, right]),
            Inst::Select(test, a, b) => format!("select {}, {}, {}", self.typed(test), self.typed(a), self.typed(b)),
            Inst::Convert(sign, a) => self.conversion(sign, a, ty),
            Inst::WidenF16(a) => {
                let halves = result.replace("float", "half");
                self.line(format_args!("{name}.0 = bitcast {} to {halves}", self.typed(a)));
                format!("fpext {halves} {name}.0 to {result}")
            }
            Inst::Reinterpret(a) => format!("bitcast {} to {result}", self.typed(a)),
            Inst::Offset(base, count, kind) => {
                format!("getelementptr {}, {}, {}", type_text(kind.times(1)), self.typed(base), self.typed(count))
            }
            Inst::Load(address) if self.function[address].lanes == 1 => {
                format!("load {result}, {}, align {}", self.typed(address), alignment(ty))
            }
            Inst::Load(address) => self.masked_load(ty, address, None, (result, "poison".into())),
            Inst::MaskedLoad(address, mask, fill) => self.masked_load(ty, address, Some(mask), self.argument(fill)),
            Inst::Call(Callee::External(function), ref arguments) if ty.lanes > 1 => {
                self.call_each(name, ty, function, arguments)
            }
            Inst::Call(ref callee, ref arguments) => self.call_function(&result, callee, arguments),
            Inst::Const(_) | Inst::Iota | Inst::Weights | Inst::Address(_) | Inst::Stack(..) => {
                unreachable!("`define` prints these")
            }
        }
    }

    /// The vector `value` again, through assembly that does nothing and that LLVM may not move.
    pub(super) fn in_order(&self, ty: &str, value: &str) -> String {
        let registers = match self.architecture {
            Architecture::X86_64 => 'v',
            Architecture::Aarch64 => 'w',
        };
        format!("call {ty} asm sideeffect \"\", \"={registers},0\"({ty} {value})")
    }

    fn conversion(&mut self, sign: Sign, a: Reg, to: Ty) -> String {
        let (from, is_signed) = (self.function[a], sign == Sign::Signed);
        let opcode = match (from.kind.is_float(), to.kind.is_float(), from.kind.bits() < to.kind.bits()) {
            (true, true, true) => "fpext",
            (true, true, false) => "fptrunc",
            (true, false, _) => {
                let name =
                    format!("llvm.fpto{}i.sat.{}.{}", if is_signed { 's' } else { 'u' }, mangled(to), mangled(from));
                return self.call(&type_text(to), &name, &[self.argument(a)]);
            }
            (false, true, _) if is_signed => "sitofp",
            (false, true, _) => "uitofp",
            (false, false, true) if is_signed => "sext",
            (false, false, true) => "zext",
            (false, false, false) => "trunc",
        };
        format!("{opcode} {} to {}", self.typed(a), type_text(to))
    }

    fn masked_load(&mut self, ty: Ty, address: Reg, mask: Option<Reg>, fill: (String, String)) -> String {
        let kind = if self.function[address].lanes > 1 { "gather" } else { "load" };
        let (address, suffix) = self.masked_address(address, ty);
        self.call(
            &type_text(ty),
            &format!("llvm.masked.{kind}.{suffix}"),
            &[address, self.mask_argument(mask, ty), fill],
        )
    }

    /// Calls a scalar function for each lane.
    fn call_each(&mut self, name: &str, ty: Ty, function: &str, arguments: &[Reg]) -> String {
        let (vector, scalar) = (type_text(ty), type_text(ty.kind.times(1)));
        let mut so_far = "poison".to_string();
        for lane in 0..ty.lanes {
            let mut scalars = Vec::new();
            for (number, &argument) in arguments.iter().enumerate() {
                self.line(format_args!("{name}.{lane}.{number} = extractelement {}, i32 {lane}", self.typed(argument)));
                scalars.push((scalar.clone(), format!("{name}.{lane}.{number}")));
            }
            let call = self.call(&scalar, function, &scalars);
            self.line(format_args!("{name}.{lane}.result = {call} nobuiltin"));
            self.line(format_args!(
                "{name}.{lane} = insertelement {vector} {so_far}, {scalar} {name}.{lane}.result, i32 {lane}"
            ));
            so_far = format!("{name}.{lane}");
        }
        format!("bitcast {vector} {so_far} to {vector}")
    }
}
