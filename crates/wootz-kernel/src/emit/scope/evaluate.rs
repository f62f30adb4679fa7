//! Applies a stage's formulas at a position.

use wootz_graph::{Binary, DType, Dim, Formula, Index, Step, StepId, Unary};

use super::{Lanes, Scope};
use crate::emit::{Site, arithmetic, math};
use crate::loops::Value;

impl<'f> Scope<'f> {
    /// Computes one of the stage's formulas. The result is a scalar if it is the same in all `lanes`.
    pub fn evaluate(
        &self,
        site: &Site,
        formula: &Formula,
        lanes: Option<Lanes<'f>>,
        core: Option<Value<'f>>,
    ) -> Value<'f> {
        let given = |step: usize| core.filter(|_| matches!(formula.steps()[step].0, Step::Operand(_)));
        self.evaluate_steps(site, formula, lanes, &given)[formula.result().number()]
    }

    /// The value of each step of `formula`, where some are `given` by number.
    pub fn evaluate_steps(
        &self,
        site: &Site,
        formula: &Formula,
        lanes: Option<Lanes<'f>>,
        given: &dyn Fn(usize) -> Option<Value<'f>>,
    ) -> Vec<Value<'f>> {
        let mut values: Vec<Value<'f>> = Vec::new();
        for (step, dtype) in formula.steps() {
            if let Some(value) = given(values.len()) {
                values.push(value);
                continue;
            }
            let operand = |id: StepId| (values[id.number()], formula.dtype(id));
            values.push(match *step {
                Step::Operand(_) => unreachable!("only an epilogue reads the core"),
                Step::Read(ref read) => {
                    let computed = read.index.iter().map(|index| match *index {
                        Index::Computed(id) => self.bind(operand(id).0, i64::MAX.into()),
                        Index::Dim(_) => unreachable!("fusion moves these into the load"),
                    });
                    let at: Vec<Dim> = site.at.iter().copied().chain(computed).collect();
                    self.load(&site.stage.loads[read.operand], &at, lanes, read.outside)
                }
                Step::Const(value) => arithmetic::constant(self.f, value),
                Step::Dim(dim) => self.value(dim.substitute(&site.at)),
                Step::Unary(Unary::Exp, a) if *dtype == DType::F32 && !self.plan.is_strict => {
                    math::flushing_exp(operand(a).0)
                }
                Step::Unary(op, a) => arithmetic::unary(op, operand(a).0, *dtype),
                // The epilogue of a product of bytes is bound by its latency.
                Step::Binary(Binary::Add, a, b)
                    if (*dtype == DType::F32 && !self.plan.is_strict && site.stage.multiplies_bytes(self.plan))
                        && let Some([x, y, addend]) = product_and_addend(formula, [a, b]) =>
                {
                    operand(x).0.mul_add(operand(y).0, operand(addend).0)
                }
                Step::Binary(op, a, b) => arithmetic::binary(op, operand(a).0, operand(b).0, operand(a).1),
                Step::Select(test, a, b) => operand(test).0.select(operand(a).0, operand(b).0),
                Step::Cast(a) => arithmetic::cast(operand(a).0, operand(a).1, *dtype),
            });
        }
        values
    }

    /// The sites of `count` vectors that follow one another along `var`.
    pub fn unrolled<'s>(&self, site: &Site<'s>, var: usize, lanes: Lanes<'f>, count: usize) -> Vec<Site<'s>> {
        (0..count).map(|copy| site.with(var, lanes.var + (copy * self.target.lanes) as i64)).collect()
    }

    /// Computes and stores the stage's value at each site. `core` gives the core's result at each, by number.
    pub fn finish_elements(&self, sites: &[Site], lanes: Option<Lanes<'f>>, core: impl Fn(usize) -> Option<Value<'f>>) {
        // With all loads ahead of the stores, LLVM can share and reorder them.
        let value = |(number, site): (usize, &Site)| self.evaluate(site, &site.stage.value, lanes, core(number));
        let values: Vec<Value> = sites.iter().enumerate().map(value).collect();
        sites.iter().zip(values).for_each(|(site, value)| self.store(site, lanes, value));
    }
}

/// The factors of one of `terms` that is a product, and the other term.
fn product_and_addend(formula: &Formula, [a, b]: [StepId; 2]) -> Option<[StepId; 3]> {
    [(a, b), (b, a)].into_iter().find_map(|(term, addend)| match *formula.step(term) {
        Step::Binary(Binary::Mul, x, y) => Some([x, y, addend]),
        _ => None,
    })
}
