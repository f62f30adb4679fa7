//! Prints dot products of words as x86 instructions.

use wootz_kernel::loops::{Dot, Kind, Reg, Ty};

use super::{Printer, type_text};

impl Printer<'_> {
    /// The right-hand side of an `Inst::Dot`, as for `expression`.
    pub(super) fn dot(&mut self, name: &str, ty: Ty, dot: Dot, [sum, left, right]: [Reg; 3]) -> String {
        let (result, bits) = (type_text(ty), ty.lanes * 32);
        let halves = type_text(Kind::I16.times(ty.lanes * 2));
        let terms = match dot {
            Dot::Halves => halves.clone(),
            Dot::Bytes | Dot::TameBytes => type_text(Kind::I8.times(ty.lanes * 4)),
            Dot::Bf16 => format!("<{} x bfloat>", ty.lanes * 2),
        };
        let mut factors = [(left, "left"), (right, "right")].map(|(words, side)| {
            self.line(format_args!("{name}.{side} = bitcast {} to {terms}", self.typed(words)));
            (terms.clone(), format!("{name}.{side}"))
        });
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
        }
        let products = self.call(&result, pairs_of_halves, &factors);
        self.line(format_args!("{name}.products = {products}"));
        self.line(format_args!("{name}.sum = add {}, {name}.products", self.typed(sum)));
        // Otherwise LLVM reorders integer sums, so that products wait in registers and the sums are spilled.
        format!("call {result} asm sideeffect \"\", \"=v,0\"({result} {name}.sum)")
    }
}
