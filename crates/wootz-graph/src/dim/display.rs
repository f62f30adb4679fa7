//! Writes symbolic integers as text.

use std::fmt::{self, Write};

use super::{Atom, Dim};

/// Text past this depth is elided: sizes share their parts, so the whole can be exponentially long.
const MAX_DEPTH: u32 = 8;

impl Dim {
    /// The text form, with `name` giving each symbol's name. Variables are `i0`, `i1` and so on.
    pub fn text(self, name: &dyn Fn(u32) -> String) -> String {
        self.text_at(name, 0)
    }

    fn text_at(self, name: &dyn Fn(u32) -> String, depth: u32) -> String {
        if depth > MAX_DEPTH {
            return "...".into();
        }
        let mut text = String::new();
        for (factors, coefficient) in self.all_terms().filter(|&(_, coefficient)| coefficient != 0) {
            let call = |function: &str, a: Dim, b: Dim| {
                format!("{function}({}, {})", a.text_at(name, depth + 1), b.text_at(name, depth + 1))
            };
            let scale = (coefficient.unsigned_abs() != 1 || factors.is_empty()).then(|| coefficient.unsigned_abs());
            let factors = factors.iter().map(|&atom| match atom {
                Atom::Symbol(id) => name(id),
                Atom::Var(id, _) => format!("i{id}"),
                Atom::FloorDiv(a, b) => call("floordiv", a, b),
                Atom::Min(a, b) => call("min", a, b),
                Atom::Max(a, b) => call("max", a, b),
                Atom::Broadcast(a, b) => call("broadcast", a, b),
            });
            let product: Vec<String> = scale.map(|scale| scale.to_string()).into_iter().chain(factors).collect();
            let sign = match (text.is_empty(), coefficient < 0) {
                (true, false) => "",
                (true, true) => "-",
                (false, false) => " + ",
                (false, true) => " - ",
            };
            let _ = write!(text, "{sign}{}", product.join("*"));
        }
        if text.is_empty() { "0".into() } else { text }
    }
}

/// Symbols appear by number, as `s0`. Messages for users take their names from the graph instead.
impl fmt::Debug for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text(&|id| format!("s{id}")))
    }
}
