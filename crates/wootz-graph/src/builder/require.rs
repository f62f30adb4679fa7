//! Conditions on sizes: proven, refused, or left as checks for each run.

use super::Builder;
use crate::{Check, Dim, Error, Message, Result};

impl Builder {
    /// Requires `a == b`, and returns the simpler of the two. `what` says what fails otherwise.
    pub fn require_equal(&mut self, a: Dim, b: Dim, what: &str) -> Result<Dim> {
        self.require(&[(a, b)], what, ["the sizes must be equal, but they are ", " and ", ""], [a, b])?;
        Ok(if b.as_fixed().is_some() || a.is_capped_form_of(b) { b } else { a })
    }

    /// Whether `a <= b` in every run that passes the checks so far. It knows that no tensor has a negative size.
    pub fn is_at_most(&self, a: Dim, b: Dim) -> bool {
        self.facts.sizes.proves_le(a, b)
    }

    /// Requires `value >= least`. `what` says what fails otherwise.
    pub fn require_at_least(&mut self, value: Dim, least: Dim, what: &str) -> Result<()> {
        if least.provably_le(value) {
            return Ok(());
        }
        let shortfall = (least - value).max(0);
        self.require(&[(shortfall, Dim::ZERO)], what, ["found ", ", but at least ", " is needed"], [value, least])
    }

    /// The shape that `shapes` broadcast to, as in numpy.
    pub fn broadcast_shapes(&mut self, shapes: &[Vec<Dim>]) -> Result<Vec<Dim>> {
        let mut result = vec![Dim::ONE; shapes.iter().map(Vec::len).max().unwrap_or(0)];
        for shape in shapes {
            for (full, &size) in result.iter_mut().rev().zip(shape.iter().rev()) {
                if *full != size && *full != Dim::ONE && size != Dim::ONE {
                    let texts: Vec<String> = shapes.iter().map(|shape| self.shape_text(shape)).collect();
                    let what = format!("cannot broadcast {}", texts.join(" with "));
                    let ways = [(*full, size), (*full, Dim::ONE), (size, Dim::ONE)];
                    let why = ["sizes must be equal or 1, but they are ", " and ", ""];
                    self.require(&ways, &what, why, [*full, size])?;
                }
                *full = full.broadcast(size);
            }
        }
        Ok(result)
    }

    /// A shape in the model's own names.
    pub fn shape_text(&self, shape: &[Dim]) -> String {
        format!("[{}]", shape.iter().map(|&dim| self.graph.dim_text(dim)).collect::<Vec<_>>().join(", "))
    }

    /// Requires that some pair in `ways` is equal. `values` go between the pieces of `why`.
    pub(super) fn require(&mut self, ways: &[(Dim, Dim)], what: &str, why: [&str; 3], values: [Dim; 2]) -> Result<()> {
        if ways.iter().any(|(a, b)| a == b) {
            return Ok(());
        }
        let any_zero: Vec<Dim> = ways.iter().filter(|(a, b)| !a.provably_differs(*b)).map(|&(a, b)| a - b).collect();
        let [before, between, after] = why;
        if any_zero.is_empty() {
            let [a, b] = values.map(|value| self.graph.dim_text(value));
            return Err(self.certain_failure(self.error(format!("{what}: {before}{a}{between}{b}{after}"))));
        }
        if self.facts.required.insert(any_zero.clone()) {
            let opening = self.error(format!("{what}: {before}")).0;
            let text = vec![opening, between.into(), format!("{after}{}", self.symbol_sources(&values))];
            self.graph.checks.push(Check { any_zero, message: Message { text, values: values.into() } });
        }
        Ok(())
    }

    /// Notes that `error` is one that every run would meet. In a branch, it then fails only the runs that take it.
    pub fn certain_failure(&mut self, error: Error) -> Error {
        self.certain = Some(error.0.clone());
        error
    }

    /// Fails with `error` each run in which `value` is not zero.
    pub(super) fn check_zero(&mut self, value: Dim, error: Error) {
        self.graph
            .checks
            .push(Check { any_zero: vec![value], message: Message { text: vec![error.0], values: vec![] } });
    }

    /// Says which input gives each symbol in `values`, as that is what the caller can change.
    fn symbol_sources(&self, values: &[Dim]) -> String {
        let mut symbols: Vec<u32> = values.iter().flat_map(|value| value.symbols()).copied().collect();
        symbols.sort_unstable();
        symbols.dedup();
        let source = |symbol: Dim| {
            self.graph.inputs.iter().find_map(|input| {
                let axis = self.graph[input.value].ty.shape.iter().position(|&dim| dim == symbol)?;
                Some(format!("; {} is dimension {axis} of input \"{}\"", self.graph.dim_text(symbol), input.name))
            })
        };
        symbols.into_iter().map(Dim::symbol).filter_map(source).collect()
    }
}
