//! The loop IR as text, for `--emit kernels`.

use std::fmt;

use super::{Callee, Function, Inst, Kind, Reg, Stmt, Ty};

impl fmt::Display for Reg {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "%{}", self.0)
    }
}

impl fmt::Display for Ty {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{:?}", self.kind).to_lowercase())?;
        if self.lanes > 1 { write!(f, "x{}", self.lanes) } else { Ok(()) }
    }
}

impl Callee {
    /// The symbol.
    pub fn name(&self) -> &str {
        match self {
            Callee::Generated(name) => name,
            Callee::External(name) => name,
        }
    }
}

fn list(regs: &[Reg]) -> String {
    regs.iter().map(Reg::to_string).collect::<Vec<_>>().join(", ")
}

fn lowercase(op: impl fmt::Debug) -> String {
    format!("{op:?}").to_lowercase().replace("(signed)", "").replace("(unsigned)", ".u")
}

fn inst_text(inst: &Inst, ty: Ty) -> String {
    let operation = match inst {
        Inst::Const(bits) if ty.kind == Kind::F32 => format!("{:?}", f32::from_bits(*bits as u32)),
        Inst::Const(bits) if ty.kind == Kind::F64 => format!("{:?}", f64::from_bits(*bits)),
        Inst::Const(bits) => (*bits as i64).to_string(),
        Inst::Iota => "iota".into(),
        Inst::Weights => "weights".into(),
        Inst::Address(name) => format!("&{name}"),
        Inst::Stack(ty, count) => format!("stack[{count} x {ty}]"),
        Inst::Opaque(_) => "opaque".into(),
        Inst::InOrder(_) => "in_order".into(),
        Inst::Splat(_) => "splat".into(),
        Inst::Lanes(_, first) => format!("lanes[{first}..]"),
        Inst::Shuffle(.., picks) => format!("shuffle{picks:?}"),
        Inst::Unary(op, _) => lowercase(op),
        Inst::Binary(op, ..) => lowercase(op),
        Inst::MulAdd(..) => "muladd".into(),
        Inst::Dot(dot, ..) => format!("dot.{}", lowercase(dot)),
        Inst::Select(..) => "select".into(),
        Inst::Convert(sign, _) => lowercase(format_args!("convert({sign:?})")),
        Inst::WidenF16(_) => "widen_f16".into(),
        Inst::Reinterpret(_) => "reinterpret".into(),
        Inst::Offset(.., kind) => format!("offset[{}]", kind.times(1)),
        Inst::Load(_) | Inst::MaskedLoad(..) => "load".into(),
        Inst::Call(callee, _) => format!("call {}", callee.name()),
    };
    format!("{operation} {}", list(&inst.operands())).trim_end().into()
}

impl Function {
    fn write_block(&self, f: &mut fmt::Formatter<'_>, block: &[Stmt], depth: usize) -> fmt::Result {
        let pad = "  ".repeat(depth);
        for stmt in block {
            match stmt {
                Stmt::Let(reg, inst) => writeln!(f, "{pad}{reg}: {} = {}", self[*reg], inst_text(inst, self[*reg]))?,
                Stmt::Store { address, value, mask: None } => writeln!(f, "{pad}store {address}, {value}")?,
                Stmt::Store { address, value, mask: Some(mask) } => {
                    writeln!(f, "{pad}store {address}, {value}, {mask}")?
                }
                Stmt::Prefetch(address, cache) => writeln!(f, "{pad}prefetch {address} to {cache:?}")?,
                Stmt::Call(callee, arguments) => writeln!(f, "{pad}call {} {}", callee.name(), list(arguments))?,
                Stmt::Break => writeln!(f, "{pad}break")?,
                Stmt::Return(status) => writeln!(f, "{pad}return {status}")?,
                Stmt::For { var, start, end, step, body } => {
                    writeln!(f, "{pad}for {var} in {start}..{end} step {step}:")?;
                    self.write_block(f, body, depth + 1)?;
                }
                Stmt::If { test, then, otherwise } => {
                    writeln!(f, "{pad}if {test}:")?;
                    self.write_block(f, then, depth + 1)?;
                    if !otherwise.is_empty() {
                        writeln!(f, "{pad}else:")?;
                        self.write_block(f, otherwise, depth + 1)?;
                    }
                }
            }
        }
        Ok(())
    }
}

impl fmt::Display for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parameters =
            self.types[..self.parameters].iter().enumerate().map(|(number, ty)| format!("%{number}: {ty}"));
        writeln!(f, "fn {}({}):", self.name, parameters.collect::<Vec<_>>().join(", "))?;
        self.write_block(f, &self.body, 1)
    }
}
