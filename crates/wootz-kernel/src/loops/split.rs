//! Cuts a long function into parts that it calls, since LLVM's time and memory grow faster than a function's length.
//!
//! Invariant: the parts run the same statements in the same order. They share one *frame* on the whole function's
//! stack, which holds all its stack slots and each register that another part uses. So no address outlives its memory.

use std::collections::HashMap;
use std::mem::take;

use super::{BinaryOp, Callee, Function, Inst, Kind, Reg, Stmt, Ty};

/// A function of more statements is cut. Below this, the time that LLVM takes is close to linear.
const MAX_WHOLE: usize = 8000;
/// About how many statements each part gets.
const PART: usize = 1000;

const POINTER: Ty = Ty { kind: Kind::Ptr, lanes: 1 };
const NUMBER: Ty = Ty { kind: Kind::I64, lanes: 1 };
const STATUS: Ty = Ty { kind: Kind::I32, lanes: 1 };

impl Function {
    /// The parts, and last the function that calls them. It must return 0 only at its end, and have no vectors.
    pub(crate) fn split(mut self) -> Vec<Function> {
        if self.body.iter().map(length).sum::<usize>() <= MAX_WHOLE {
            return vec![self];
        }
        let mut parts = Vec::new();
        let body = cut(take(&mut self.body), &mut parts);
        let whole = parts.len();
        parts.push(body);

        let mut sharing = Sharing { original: &self, sources: HashMap::new(), slots: HashMap::new(), frame_words: 0 };
        parts.iter().enumerate().for_each(|(part, body)| sharing.find_sources(part, body));
        parts.iter_mut().enumerate().for_each(|(part, body)| sharing.find_slots(part, body));
        let write = |(part, body)| Writer::new(&sharing, part).function(body, part == whole);
        parts.into_iter().enumerate().map(write).collect()
    }
}

fn blocks(stmt: &mut Stmt) -> Vec<&mut Vec<Stmt>> {
    match stmt {
        Stmt::For { body, .. } => vec![body],
        Stmt::If { then, otherwise, .. } => vec![then, otherwise],
        _ => vec![],
    }
}

fn nested(stmt: &Stmt) -> impl Iterator<Item = &Stmt> {
    let [first, second]: [&[Stmt]; 2] = match stmt {
        Stmt::For { body, .. } => [body, &[]],
        Stmt::If { then, otherwise, .. } => [then, otherwise],
        _ => [&[], &[]],
    };
    first.iter().chain(second)
}

fn length(stmt: &Stmt) -> usize {
    1 + nested(stmt).map(length).sum::<usize>()
}

/// Whether `stmt` may leave a loop that is around it, which a part could not do.
fn breaks(stmt: &Stmt) -> bool {
    matches!(stmt, Stmt::Break) || matches!(stmt, Stmt::If { .. }) && nested(stmt).any(breaks)
}

/// The callee that stands for a part until the parts are written. Its one argument holds the part's number.
const PART_CALL: &str = "";

/// Moves runs of `block` to `parts` if it is long, and returns what is left.
fn cut(block: Vec<Stmt>, parts: &mut Vec<Vec<Stmt>>) -> Vec<Stmt> {
    let (mut left, mut run, mut run_length) = (Vec::new(), Vec::new(), 0);
    for mut stmt in block {
        blocks(&mut stmt).into_iter().for_each(|inner| *inner = cut(take(inner), parts));
        if breaks(&stmt) {
            left.extend(take(&mut run).into_iter().chain([stmt]));
            run_length = 0;
            continue;
        }
        run_length += length(run.push_mut(stmt));
        if run_length >= PART {
            left.push(Stmt::Call(Callee::External(PART_CALL), vec![Reg(parts.len() as u32)]));
            parts.push(take(&mut run));
            run_length = 0;
        }
    }
    left.append(&mut run);
    left
}

/// Where a part gets the value of a register.
enum Source {
    /// This part computes it.
    Part(usize),
    /// Each use computes it anew, which is cheaper than keeping it.
    Repeated(Inst),
    /// It is the address of this word of the frame.
    Frame(usize),
}

struct Sharing<'a> {
    original: &'a Function,
    /// For each register but the parameters, which every part takes.
    sources: HashMap<Reg, Source>,
    /// The word of the frame that holds each register that several parts use.
    slots: HashMap<Reg, usize>,
    frame_words: usize,
}

impl Sharing<'_> {
    fn reserve(&mut self, words: usize) -> usize {
        self.frame_words += words;
        self.frame_words - words
    }

    fn find_sources<'s>(&mut self, part: usize, block: impl IntoIterator<Item = &'s Stmt>) {
        for stmt in block {
            let found = match *stmt {
                Stmt::Let(reg, Inst::Stack(_, count)) => Some((reg, Source::Frame(self.reserve(count)))),
                Stmt::Let(
                    reg,
                    ref inst @ (Inst::Const(_) | Inst::Weights | Inst::Address(_) | Inst::Opaque(_) | Inst::Offset(..)),
                ) => Some((reg, Source::Repeated(inst.clone()))),
                Stmt::Let(reg, _) | Stmt::For { var: reg, .. } => Some((reg, Source::Part(part))),
                _ => None,
            };
            self.sources.extend(found);
            self.find_sources(part, nested(stmt).collect::<Vec<_>>());
        }
    }

    fn find_slots(&mut self, part: usize, block: &mut [Stmt]) {
        for stmt in block {
            if !self.is_dropped(stmt) && !matches!(stmt, Stmt::Call(Callee::External(PART_CALL), _)) {
                stmt.operands_mut().into_iter().for_each(|reg| self.note_use(part, *reg));
            }
            blocks(stmt).into_iter().for_each(|inner| self.find_slots(part, inner));
        }
    }

    fn note_use(&mut self, part: usize, reg: Reg) {
        match self.sources.get(&reg) {
            Some(&Source::Part(owner)) if owner != part && !self.slots.contains_key(&reg) => {
                let slot = self.reserve(1);
                self.slots.insert(reg, slot);
            }
            Some(Source::Repeated(inst)) => inst.operands().into_iter().for_each(|reg| self.note_use(part, reg)),
            _ => {}
        }
    }

    /// Whether `stmt` only defines what its uses will compute.
    fn is_dropped(&self, stmt: &Stmt) -> bool {
        matches!(stmt, Stmt::Let(reg, _) if !matches!(self.sources[reg], Source::Part(_)))
    }
}

/// Writes one part, with registers of its own.
struct Writer<'a> {
    sharing: &'a Sharing<'a>,
    part: usize,
    types: Vec<Ty>,
    own: HashMap<Reg, Reg>,
    /// The register after the parameters.
    frame: Reg,
}

impl<'a> Writer<'a> {
    fn new(sharing: &'a Sharing<'a>, part: usize) -> Self {
        let count = sharing.original.parameters;
        let types = [&sharing.original.types[..count], &[POINTER]].concat();
        Writer { sharing, part, types, own: HashMap::new(), frame: Reg(count as u32) }
    }

    fn name(&self, part: usize) -> String {
        format!("{}_part{part}", self.sharing.original.name)
    }

    fn function(mut self, block: Vec<Stmt>, is_whole: bool) -> Function {
        let (original, mut body) = (self.sharing.original, self.block(block));
        if is_whole {
            body.insert(0, Stmt::Let(self.frame, Inst::Stack(NUMBER, self.sharing.frame_words.max(1))));
        }
        let name = if is_whole { original.name.clone() } else { self.name(self.part) };
        let parameters = original.parameters + usize::from(!is_whole);
        Function { name, parameters, returns_status: true, types: self.types, body }
    }

    fn register(&mut self, ty: Ty) -> Reg {
        self.types.push(ty);
        Reg(self.types.len() as u32 - 1)
    }

    fn define(&mut self, inst: Inst, ty: Ty, out: &mut Vec<Stmt>) -> Reg {
        let reg = self.register(ty);
        out.push(Stmt::Let(reg, inst));
        reg
    }

    fn word(&mut self, number: usize, out: &mut Vec<Stmt>) -> Reg {
        let number = self.define(Inst::Const(number as u64), NUMBER, out);
        self.define(Inst::Offset(self.frame, number, Kind::I64), POINTER, out)
    }

    /// The part's register for the original's `reg`. It is fetched at each use, so that few values are live at once.
    fn operand(&mut self, reg: Reg, out: &mut Vec<Stmt>) -> Reg {
        let inst = match self.sharing.sources.get(&reg) {
            None => return reg,
            Some(&Source::Part(owner)) if owner == self.part => return self.own[&reg],
            Some(&Source::Frame(number)) => return self.word(number, out),
            Some(Source::Part(_)) => Inst::Load(self.word(self.sharing.slots[&reg], out)),
            Some(Source::Repeated(inst)) => {
                let mut inst = inst.clone();
                inst.operands_mut().into_iter().for_each(|reg| *reg = self.operand(*reg, out));
                inst
            }
        };
        self.define(inst, self.sharing.original[reg], out)
    }

    /// Gives `reg` its number in this part, and returns the statements that share its value.
    fn bind(&mut self, reg: &mut Reg) -> Vec<Stmt> {
        let (original, value, mut out) = (*reg, self.register(self.sharing.original[*reg]), Vec::new());
        *reg = *self.own.entry(original).or_insert(value);
        if let Some(&slot) = self.sharing.slots.get(&original) {
            let address = self.word(slot, &mut out);
            out.push(Stmt::Store { address, value, mask: None });
        }
        out
    }

    fn call(&mut self, part: usize, out: &mut Vec<Stmt>) {
        let call = Inst::Call(Callee::Generated(self.name(part)), (0..=self.frame.0).map(Reg).collect());
        let (status, zero) = (self.define(call, STATUS, out), self.define(Inst::Const(0), STATUS, out));
        let test = self.define(Inst::Binary(BinaryOp::Equal, status, zero), Kind::Bool.times(1), out);
        out.push(Stmt::If { test, then: vec![], otherwise: vec![Stmt::Return(status)] });
    }

    fn block(&mut self, block: Vec<Stmt>) -> Vec<Stmt> {
        let (mut out, sharing) = (Vec::new(), self.sharing);
        for mut stmt in block.into_iter().filter(|stmt| !sharing.is_dropped(stmt)) {
            if let Stmt::Call(Callee::External(PART_CALL), part) = &stmt {
                self.call(part[0].number(), &mut out);
                continue;
            }
            stmt.operands_mut().into_iter().for_each(|reg| *reg = self.operand(*reg, &mut out));
            let mut shares = match &mut stmt {
                Stmt::Let(reg, _) | Stmt::For { var: reg, .. } => self.bind(reg),
                _ => vec![],
            };
            // A loop shares its variable at the start of each iteration.
            for inner in blocks(&mut stmt) {
                *inner = take(&mut shares).into_iter().chain(self.block(take(inner))).collect();
            }
            out.extend([stmt].into_iter().chain(shares));
        }
        out
    }
}
