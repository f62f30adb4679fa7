//! Prints the loop IR as LLVM IR: functions, and the control flow within them.
//!
//! Invariant: no instruction carries a fast-math, no-wrap or in-bounds flag, except a loop's own
//! counter. Masked lanes and prefetches may hold any address, and infinities and NaN keep their meaning.

mod dot;
mod inst;

use std::collections::{BTreeSet, HashMap};
use std::fmt::Write;

use wootz_kernel::Architecture;
use wootz_kernel::loops::{Cache, Callee, Function, Kind, Reg, Stmt, Ty};

/// Without the two widths, LLVM would split 512-bit vectors on CPUs that it believes prefer 256.
const ATTRIBUTES: &str = r#"attributes #0 = { nounwind uwtable "prefer-vector-width"="512" "min-legal-vector-width"="512" "probe-stack"="inline-asm" }"#;

/// A module that defines `functions`, and declares what they use of `all`. Their symbols end in `suffix`.
pub(crate) fn module(architecture: Architecture, functions: &[Function], all: &[Function], suffix: &str) -> String {
    let (mut text, mut declarations, mut used) = (String::new(), BTreeSet::new(), BTreeSet::new());
    for function in functions {
        let mut printer = Printer {
            architecture,
            function,
            suffix,
            text: String::new(),
            literals: HashMap::new(),
            declarations: &mut declarations,
            used: &mut used,
            block: "entry".into(),
            labels: 0,
            innermost_loop: 0,
            stack: String::new(),
        };
        printer.block(&function.body);
        let end = if function.returns_status { "ret i32 0" } else { "ret void" };
        let (head, stack, body) = (signature(function, suffix), printer.stack, printer.text);
        let _ = writeln!(text, "define {head} #0 {{\nentry:\n{stack}{body}  {end}\n}}\n");
    }
    for function in functions {
        used.remove(&function.name);
    }
    let elsewhere = all.iter().filter(|function| used.contains(&function.name));
    declarations.extend(elsewhere.map(|function| format!("declare {}", signature(function, suffix))));
    for declaration in declarations {
        let _ = writeln!(text, "{declaration}");
    }
    text + ATTRIBUTES + "\n"
}

fn signature(function: &Function, suffix: &str) -> String {
    let parameters = function.types[..function.parameters].iter().enumerate();
    let parameters: Vec<String> = parameters.map(|(number, &ty)| format!("{} %r{number}", type_text(ty))).collect();
    format!(
        "hidden {} @{}{suffix}({})",
        if function.returns_status { "i32" } else { "void" },
        function.name,
        parameters.join(", ")
    )
}

fn type_text(ty: Ty) -> String {
    let scalar = match ty.kind {
        Kind::F32 => "float".into(),
        Kind::F64 => "double".into(),
        Kind::Ptr => "ptr".into(),
        kind => format!("i{}", kind.bits()),
    };
    if ty.lanes == 1 { scalar } else { format!("<{} x {scalar}>", ty.lanes) }
}

/// A type as it is spelled in the name of an intrinsic.
fn mangled(ty: Ty) -> String {
    let scalar = match ty.kind {
        Kind::Ptr => "p0".into(),
        kind => format!("{}{}", if kind.is_float() { 'f' } else { 'i' }, kind.bits()),
    };
    if ty.lanes == 1 { scalar } else { format!("v{}{scalar}", ty.lanes) }
}

/// What callers' data is sure to have, and no more.
fn alignment(ty: Ty) -> u32 {
    ty.kind.bits().div_ceil(8)
}

struct Printer<'a> {
    architecture: Architecture,
    function: &'a Function,
    suffix: &'a str,
    text: String,
    /// The entry block's allocations, which must come first for LLVM to keep them in registers.
    stack: String,
    /// Registers that are written in place rather than computed.
    literals: HashMap<Reg, String>,
    declarations: &'a mut BTreeSet<String>,
    /// The generated functions that are called, or whose address is taken.
    used: &'a mut BTreeSet<String>,
    block: String,
    labels: usize,
    /// The label number of the loop being printed.
    innermost_loop: usize,
}

impl Printer<'_> {
    fn line(&mut self, line: impl std::fmt::Display) {
        let _ = writeln!(self.text, "  {line}");
    }

    fn start(&mut self, label: String) {
        let _ = writeln!(self.text, "{label}:");
        self.block = label;
    }

    fn new_label(&mut self) -> usize {
        self.labels += 1;
        self.labels
    }

    fn name(&self, reg: Reg) -> String {
        self.literals.get(&reg).cloned().unwrap_or_else(|| format!("%r{}", reg.number()))
    }

    /// The register with its type, as an operand list has it.
    fn typed(&self, reg: Reg) -> String {
        format!("{} {}", type_text(self.function[reg]), self.name(reg))
    }

    /// The text of a call, whose callee is declared. Each argument is a type and a value.
    fn call(&mut self, result: &str, name: &str, arguments: &[(String, String)]) -> String {
        let types: Vec<&str> = arguments.iter().map(|(ty, _)| ty.split(" align").next().unwrap_or(ty)).collect();
        let visibility = if name.starts_with("wootz_") { "hidden " } else { "" };
        self.declarations.insert(format!("declare {visibility}{result} @{name}({})", types.join(", ")));
        let arguments: Vec<String> = arguments.iter().map(|(ty, value)| format!("{ty} {value}")).collect();
        format!("call {result} @{name}({})", arguments.join(", "))
    }

    fn argument(&self, reg: Reg) -> (String, String) {
        (type_text(self.function[reg]), self.name(reg))
    }

    fn call_function(&mut self, result: &str, callee: &Callee, arguments: &[Reg]) -> String {
        match callee {
            Callee::External(name) => {
                self.call(result, name, &arguments.iter().map(|&reg| self.argument(reg)).collect::<Vec<_>>())
            }
            Callee::Generated(name) => {
                self.used.insert(name.clone());
                let arguments: Vec<String> = arguments.iter().map(|&reg| self.typed(reg)).collect();
                format!("call {result} @{name}{}({})", self.suffix, arguments.join(", "))
            }
        }
    }

    /// The address argument of a masked access to values of `ty`, and the rest of the intrinsic's name.
    fn masked_address(&self, address: Reg, ty: Ty) -> ((String, String), String) {
        let pointer = self.function[address];
        let argument = (format!("{} align {}", type_text(pointer), alignment(ty)), self.name(address));
        (argument, format!("{}.{}", mangled(ty), mangled(pointer)))
    }

    fn mask_argument(&self, mask: Option<Reg>, ty: Ty) -> (String, String) {
        mask.map_or_else(
            || (type_text(Kind::Bool.times(ty.lanes)), "splat (i1 true)".into()),
            |mask| self.argument(mask),
        )
    }

    fn block(&mut self, block: &[Stmt]) {
        for stmt in block {
            match *stmt {
                Stmt::Let(reg, ref inst) => self.define(reg, inst),
                Stmt::Store { address, value, mask } => self.store(address, value, mask),
                Stmt::Prefetch(address, cache) => {
                    let [read, locality, data] =
                        [0, if cache == Cache::L1 { 3 } else { 2 }, 1].map(|n| ("i32".into(), n.to_string()));
                    let call = self.call("void", "llvm.prefetch.p0", &[self.argument(address), read, locality, data]);
                    self.line(call);
                }
                Stmt::Call(ref callee, ref arguments) => {
                    let call = self.call_function("void", callee, arguments);
                    self.line(call);
                }
                Stmt::For { var, start, end, step, ref body } => {
                    let (n, [var, start, end]) = (self.new_label(), [var, start, end].map(|reg| self.name(reg)));
                    let before = self.block.clone();
                    self.line(format_args!("%enter{n} = icmp slt i64 {start}, {end}"));
                    self.line(format_args!("br i1 %enter{n}, label %loop{n}, label %after{n}"));
                    self.start(format!("loop{n}"));
                    self.line(format_args!("{var} = phi i64 [{start}, %{before}], [%next{n}, %latch{n}]"));
                    let outer = std::mem::replace(&mut self.innermost_loop, n);
                    self.block(body);
                    self.innermost_loop = outer;
                    self.line(format_args!("br label %latch{n}"));
                    self.start(format!("latch{n}"));
                    self.line(format_args!("%next{n} = add nsw i64 {var}, {step}"));
                    self.line(format_args!("%again{n} = icmp slt i64 %next{n}, {end}"));
                    self.line(format_args!("br i1 %again{n}, label %loop{n}, label %after{n}"));
                    self.start(format!("after{n}"));
                }
                Stmt::If { test, ref then, ref otherwise } => {
                    let (n, test) = (self.new_label(), self.typed(test));
                    self.line(format_args!("br {test}, label %then{n}, label %else{n}"));
                    for (label, body) in [("then", then), ("else", otherwise)] {
                        self.start(format!("{label}{n}"));
                        self.block(body);
                        self.line(format_args!("br label %after{n}"));
                    }
                    self.start(format!("after{n}"));
                }
                Stmt::Break => {
                    let (n, innermost) = (self.new_label(), self.innermost_loop);
                    self.line(format_args!("br label %after{innermost}"));
                    self.start(format!("unreached{n}"));
                }
                Stmt::Return(status) => {
                    let (n, status) = (self.new_label(), self.typed(status));
                    self.line(format_args!("ret {status}"));
                    self.start(format!("unreached{n}"));
                }
            }
        }
    }

    fn store(&mut self, address: Reg, value: Reg, mask: Option<Reg>) {
        let (ty, is_scatter) = (self.function[value], self.function[address].lanes > 1);
        let text = if mask.is_none() && !is_scatter {
            format!("store {}, {}, align {}", self.typed(value), self.typed(address), alignment(ty))
        } else {
            let (address, suffix) = self.masked_address(address, ty);
            let name = format!("llvm.masked.{}.{suffix}", if is_scatter { "scatter" } else { "store" });
            self.call("void", &name, &[self.argument(value), address, self.mask_argument(mask, ty)])
        };
        self.line(text);
    }
}
