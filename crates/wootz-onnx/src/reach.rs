//! Walks the nodes that a model's outputs may need, through nested graphs and functions, building nothing.
//!
//! Invariant: each function is walked once, so the time is linear in the file however far its calls
//! would expand.

use std::collections::HashMap;

use wootz_graph::{Error, Result};

use crate::file::ModelFile;
use crate::function::Callee;
use crate::limits::{MAX_NESTING, MAX_NODES, too_deep, too_large};
use crate::proto::{FunctionProto, NodeProto};
use crate::survey::{Unsupported, full_name};
use crate::{ImportOptions, node, order};

/// What the walk found.
pub struct Reach {
    /// The nodes whose operator cannot be imported.
    pub unsupported: Vec<Unsupported>,
    /// Whether one of them is in the main graph. The others may lie in a branch that is never taken.
    pub is_blocked: bool,
    /// How many nodes the model expands to.
    pub nodes: usize,
    /// The refusal of recursion, or of nesting or expansion past the limits.
    pub limits: Result<()>,
}

pub fn reach(model: &ModelFile, options: &ImportOptions) -> Reach {
    let found = Reach { unsupported: Vec::new(), is_blocked: false, nodes: 0, limits: Ok(()) };
    let mut walk = Walk { model, options, sizes: HashMap::new(), found };
    let steps = order::needed(&model.graph.node, options.all_outputs(&model.graph));
    let sizes = steps.iter().map(|step| walk.node(step.node, None, 0));
    walk.found.nodes = sizes.fold(steps.len(), usize::saturating_add);
    if walk.found.nodes > MAX_NODES {
        walk.refuse(too_large());
    }
    walk.found
}

struct Walk<'a> {
    model: &'a ModelFile,
    options: &'a ImportOptions,
    /// How many nodes each function expands to; `None` while it is being walked.
    sizes: HashMap<*const FunctionProto, Option<usize>>,
    found: Reach,
}

impl<'a> Walk<'a> {
    fn refuse(&mut self, why: Error) -> usize {
        if self.found.limits.is_ok() {
            self.found.limits = Err(why);
        }
        0
    }

    /// Returns how many further nodes `node` expands to.
    fn node(&mut self, node: &'a NodeProto, within: Option<&'a FunctionProto>, depth: usize) -> usize {
        let opset = self.model.opset(within, node);
        let called = match Callee::find(self.model, self.options, node, opset) {
            Ok(Callee::Function(function)) => self.function(function, depth + 1),
            Ok(_) => 0,
            Err(reason) => {
                let (node, op_type) = (node::name(node).into(), full_name(node));
                self.found.unsupported.push(Unsupported { node, op_type, opset, reason });
                self.found.is_blocked |= depth == 0;
                0
            }
        };
        let sizes = order::nested(node).map(|graph| self.body(&graph.node, order::outputs(graph), within, depth + 1));
        sizes.fold(called, usize::saturating_add)
    }

    fn function(&mut self, function: &'a FunctionProto, depth: usize) -> usize {
        match self.sizes.get(&std::ptr::from_ref(function)) {
            Some(&Some(size)) => size,
            Some(None) => self.refuse(Error(format!("function {:?} calls itself, which ONNX forbids", function.name))),
            None => {
                self.sizes.insert(function, None);
                let size = self.body(&function.node, function.output.iter().map(String::as_str), Some(function), depth);
                self.sizes.insert(function, Some(size));
                size
            }
        }
    }

    fn body(
        &mut self,
        nodes: &'a [NodeProto],
        outputs: impl Iterator<Item = &'a str>,
        within: Option<&'a FunctionProto>,
        depth: usize,
    ) -> usize {
        if depth > MAX_NESTING {
            return self.refuse(too_deep());
        }
        let steps = order::needed(nodes, outputs);
        steps.iter().map(|step| self.node(step.node, within, depth)).fold(nodes.len(), usize::saturating_add)
    }
}
