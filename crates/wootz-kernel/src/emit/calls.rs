//! What the entry function does itself between kernels: external calls, sizes from data, branches and loops.

use wootz_graph::index::volume;
use wootz_graph::{Branch, Carry, Dim, FAR, Loop, Node, Op, Type};

use super::entry::{Reservation, Run};
use super::integers::Integers;
use crate::loops::{Kind, Value};
use crate::plan::{Buffer, BufferId, Core, Plan, Stage};

impl<'f> Run<'_, 'f> {
    pub(super) fn call(&mut self, stage: &Stage) {
        let Core::Call(node, blocks) = &stage.core else { unreachable!("other stages are in kernels") };
        let (node, tensors) = (&self.graph[*node], stage.loads.iter().map(|load| load.buffer).collect::<Vec<_>>());
        let (operands, results) = tensors.split_at(node.operands.len());
        let returned = match &node.op {
            Op::External { name, .. } => return self.external(name, &tensors),
            &Op::Measure(symbols) => {
                let value = self.addresses[&operands[0]].element(0, Kind::I64).at_least(-FAR).at_most(FAR);
                for (id, part) in symbols.into_iter().zip([value, -value]) {
                    self.entry.symbols.set_element(i64::from(id), part.at_least(0));
                }
                return;
            }
            Op::Branch(branch) => self.branch(branch, blocks, operands),
            Op::Loop(repeat) => self.repeat(node, repeat, &blocks[0], operands),
            _ => unreachable!("a call"),
        };
        self.addresses.extend(results.iter().copied().zip(returned.into_iter().map(Reservation::start)));
    }

    fn external(&self, name: &str, tensors: &[BufferId]) {
        let tensor = |id: &BufferId| {
            let Buffer { dtype, shape, .. } = &self.plan[*id];
            (self.addresses[id], *dtype, shape.iter().map(|&size| self.sizes.value(size)).collect())
        };
        self.entry.external(name, tensors.iter().map(tensor).collect());
    }

    fn branch(&self, branch: &Branch, plans: &[Plan], operands: &[BufferId]) -> Vec<Reservation<'f>> {
        let (entry, f) = (self.entry, self.entry.f);
        let results: Vec<_> = branch.results.iter().map(|_| Reservation::new(f)).collect();
        let inputs: Vec<Value> = operands[1..].iter().map(|id| self.addresses[id]).collect();
        let take = |side: usize| {
            let block = &branch.blocks[side];
            let sizes = entry.run(block, &plans[side], &inputs, &|number, sizes| {
                let bytes = bytes(&block[block.outputs[number].value].ty, sizes);
                entry.fail_on_overflow(sizes);
                entry.reserve(results[number], bytes, f.int(0))
            });
            self.bind(&branch.updates(block), &sizes);
        };
        f.if_else(!self.addresses[&operands[0]].element(0, Kind::I8).equal(0), || take(0), || take(1));
        results
    }

    fn repeat(&self, node: &Node, repeat: &Loop, plan: &Plan, operands: &[BufferId]) -> Vec<Reservation<'f>> {
        let (entry, f, body) = (self.entry, self.entry.f, &repeat.body);
        let (carried, captured) = operands.split_at(repeat.carries.len());
        let states: Vec<_> = carried.iter().map(|id| self.carried[id]).collect();
        // A value that is replaced is written beside the old one, which the iteration may still read.
        let spare = |&carry: &Carry| (carry == Carry::Replace).then(|| Reservation::new(f));
        let spares: Vec<_> = repeat.carries.iter().map(spare).collect();
        let limit = self.sizes.value(repeat.limit);
        self.bind(&repeat.starts(node.operands.iter().map(|&operand| &self.graph[operand].ty)), &self.sizes);
        f.until(|leave_if| {
            leave_if(!entry.symbols.element(i64::from(repeat.binds[0]), Kind::I64).less(limit));
            if repeat.is_conditional {
                leave_if(states[states.len() - 1].start().element(0, Kind::I8).equal(0));
            }
            entry.attempt("wootz_poll", &[]);
            let inputs = states.iter().map(|state| state.start()).chain(captured.iter().map(|id| self.addresses[id]));
            let sizes = entry.run(body, plan, &inputs.collect::<Vec<_>>(), &|number, sizes| {
                let (reservation, kept) = match spares[number] {
                    Some(spare) => (spare, f.int(0)),
                    None => (states[number], bytes(&body[body.inputs[number].value].ty, sizes)),
                };
                let total = sizes.add(kept, bytes(&body[body.outputs[number].value].ty, sizes));
                entry.fail_on_overflow(sizes);
                entry.reserve(reservation, total, kept).offset(kept, Kind::I8)
            });
            self.bind(&repeat.updates(), &sizes);
            states.iter().zip(&spares).for_each(|(state, spare)| _ = spare.map(|spare| state.swap(spare)));
        });
        states
    }

    /// Gives the symbols their new values, all at once.
    fn bind(&self, updates: &[(u32, Dim)], sizes: &Integers<'f>) {
        let values: Vec<Value> = updates.iter().map(|&(_, value)| sizes.value(value)).collect();
        self.entry.fail_on_overflow(sizes);
        updates.iter().zip(values).for_each(|(&(id, _), value)| self.entry.symbols.set_element(i64::from(id), value));
    }
}

fn bytes<'f>(ty: &Type, sizes: &Integers<'f>) -> Value<'f> {
    sizes.value(volume(&ty.shape) * ty.dtype.size() as i64)
}
