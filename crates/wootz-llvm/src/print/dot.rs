//! Prints dot products of words as each architecture's instructions.

use wootz_kernel::Architecture;
use wootz_kernel::loops::{Dot, Kind, Reg, Ty};

use super::{Printer, mangled, type_text};

/// The type and the value of an operand.
type Argument = (String, String);

impl Printer<'_> {
    /// The right-hand side of an `Inst::Dot`, as for `expression`.
    pub(super) fn dot(&mut self, name: &str, ty: Ty, dot: Dot, [sum, left, right]: [Reg; 3]) -> String {
        let terms = match dot {
            Dot::Halves => type_text(Kind::I16.times(ty.lanes * 2)),
            Dot::Bytes | Dot::TameBytes | Dot::SignedBytes => type_text(Kind::I8.times(ty.lanes * 4)),
            Dot::Bf16 => format!("<{} x bfloat>", ty.lanes * 2),
        };
        let factors = [(left, "left"), (right, "right")].map(|(words, side)| {
            self.line(format_args!("{name}.{side} = bitcast {} to {terms}", self.typed(words)));
            (terms.clone(), format!("{name}.{side}"))
        });
        match self.architecture {
            Architecture::X86_64 => self.x86_dot(name, ty, dot, sum, factors),
            Architecture::Aarch64 => self.neon_dot(name, ty, dot, sum, factors),
        }
    }

    fn x86_dot(&mut self, name: &str, ty: Ty, dot: Dot, sum: Reg, mut factors: [Argument; 2]) -> String {
        let (result, halves, bits) = (type_text(ty), type_text(Kind::I16.times(ty.lanes * 2)), ty.lanes * 32);
        let (pairs_of_bytes, pairs_of_halves) = match bits {
            128 => ("llvm.x86.ssse3.pmadd.ub.sw.128", "llvm.x86.sse2.pmadd.wd"),
            256 => ("llvm.x86.avx2.pmadd.ub.sw", "llvm.x86.avx2.pmadd.wd"),
            _ => ("llvm.x86.avx512.pmaddubs.w.512", "llvm.x86.avx512.pmaddw.d.512"),
        };
        match dot {
            Dot::Bytes | Dot::Bf16 => {
                let family = if dot == Dot::Bytes { "avx512.vpdpbusd" } else { "avx512bf16.dpbf16ps" };
                let arguments = [&[self.argument(sum)], &factors[..]].concat();
                return self.call(&result, &format!("llvm.x86.{family}.{bits}"), &arguments);
            }
            Dot::TameBytes => {
                let pairs = self.call(&halves, pairs_of_bytes, &factors);
                self.line(format_args!("{name}.pairs = {pairs}"));
                factors = [(halves.clone(), format!("{name}.pairs")), (halves, "splat (i16 1)".into())];
            }
            Dot::Halves => {}
            Dot::SignedBytes => unreachable!("no x86-64 target lists it"),
        }
        let products = self.call(&result, pairs_of_halves, &factors);
        self.add_in_order(name, &result, &self.name(sum), &products)
    }

    fn neon_dot(&mut self, name: &str, ty: Ty, dot: Dot, sum: Reg, factors: [Argument; 2]) -> String {
        let result = type_text(ty);
        if dot == Dot::SignedBytes {
            // Only the last factor can be a lane of a register.
            let ([left, right], bytes) = (factors, mangled(Kind::I8.times(ty.lanes * 4)));
            let intrinsic = format!("llvm.aarch64.neon.sdot.{}.{bytes}", mangled(ty));
            return self.call(&result, &intrinsic, &[self.argument(sum), right, left]);
        }
        assert_eq!(dot, Dot::Halves, "no AArch64 target lists it");
        // The first terms of all the words take one widening multiply-add, and the second terms another.
        let (terms, mut so_far) = (type_text(Kind::I16.times(ty.lanes)), self.name(sum));
        for half in 0..2 {
            let picks = Vec::from_iter((0..ty.lanes).map(|lane| format!("i32 {}", lane * 2 + half))).join(", ");
            let [left, right] = factors.each_ref().map(|(words, value)| {
                self.line(format_args!(
                    "{value}.{half} = shufflevector {words} {value}, {words} poison, {result} <{picks}>"
                ));
                (terms.clone(), format!("{value}.{half}"))
            });
            let products = self.call(&result, &format!("llvm.aarch64.neon.smull.{}", mangled(ty)), &[right, left]);
            let name = format!("{name}.{half}");
            let sum = self.add_in_order(&name, &result, &so_far, &products);
            self.line(format_args!("{name} = {sum}"));
            so_far = name;
        }
        format!("bitcast {result} {so_far} to {result}")
    }

    /// Left alone, LLVM reorders integer sums, so that products wait in registers and the sums are spilled.
    fn add_in_order(&mut self, name: &str, ty: &str, sum: &str, products: &str) -> String {
        self.line(format_args!("{name}.products = {products}"));
        self.line(format_args!("{name}.sum = add {ty} {sum}, {name}.products"));
        self.in_order(ty, &format!("{name}.sum"))
    }
}
