//! Custom ONNX operators, found in the registry. `docs/custom-operators.md` specifies them.
//!
//! Invariant: what an operator returns is lowered and checked as any tensor expression is, so a wrong one is refused.

use wootz_ffi::{Arg, Array, Error, Map, Value, call_packed, registry};
use wootz_graph::{Builder, DType, Result, ValueId};
use wootz_onnx::{Attribute, CustomNode, CustomOperators};

use crate::te::{Tensor, lower::Lowering};

/// The operators that are in the registry when a model is imported.
#[derive(Debug)]
pub(crate) struct Registered;

fn name(role: &str, domain: &str, op_type: &str) -> String {
    format!("wootz.onnx.{role}.{domain}.{op_type}")
}

impl CustomOperators for Registered {
    fn defines(&self, domain: &str, op_type: &str) -> bool {
        ["compute", "shape"].iter().any(|role| registry::contains(&name(role, domain, op_type)))
    }

    fn apply(&self, b: &mut Builder, node: &CustomNode<'_>) -> Result<Vec<ValueId>> {
        let [compute, shape, run] = ["compute", "shape", "run"].map(|role| name(role, node.domain, node.op_type));
        let is_external = registry::contains(&shape);
        if is_external && registry::contains(&compute) {
            return Err(b.error(format!("both {compute:?} and {shape:?} are registered: remove one")));
        }
        let mut lowering = Lowering::new(b);
        let wrap = |input: &Option<(&str, ValueId)>| input.map(|(name, value)| lowering.wrap(name, value)).transpose();
        let inputs = node.inputs.iter().map(wrap).collect::<Result<Vec<_>>>()?;
        let rule = if is_external { &shape } else { &compute };
        let tensors =
            call(rule, inputs, node).map_err(|why| lowering.b.error(why.context(format_args!("{rule:?}"))))?;
        match is_external {
            true => call_at_run_time(&mut lowering, &run, node, &tensors),
            false => tensors.iter().map(|tensor| lowering.value(tensor)).collect(),
        }
    }
}

fn call(rule: &str, inputs: Vec<Option<Tensor>>, node: &CustomNode<'_>) -> wootz_ffi::Result<Vec<Tensor>> {
    let entry = |(name, attribute): &(&str, Attribute)| Ok((name.to_string(), value_of(name, attribute)?));
    let attributes = Map::new(node.attributes.iter().map(entry).collect::<wootz_ffi::Result<Vec<_>>>()?)?;
    let result = call_packed!(registry::get(rule)?, Array::from(inputs), attributes)?;
    result.get().map(|only| vec![only]).or_else(|_| result.get()).map_err(|error| error.context("result"))
}

fn value_of(name: &str, attribute: &Attribute) -> wootz_ffi::Result<Value> {
    let text = |bytes: &[u8]| str::from_utf8(bytes).map_or_else(|_| bytes.into(), Value::from);
    Ok(match attribute {
        &Attribute::Int(value) => value.into(),
        &Attribute::Float(value) => value.into(),
        Attribute::String(bytes) => text(bytes),
        Attribute::Ints(values) => values.iter().copied().collect::<Array<_>>().into(),
        Attribute::Floats(values) => values.iter().copied().collect::<Array<_>>().into(),
        Attribute::Strings(texts) => texts.iter().map(|bytes| text(bytes)).collect::<Array<_>>().into(),
        Attribute::Tensor(data) => {
            let shape = data.shape().iter().map(|&size| size.try_into().map_err(Error::value_error));
            let shape = shape.collect::<wootz_ffi::Result<Vec<i64>>>()?;
            Arg::from(&Tensor::from_bytes(name, data.dtype(), &shape, data.bytes().to_vec())?).get()?
        }
    })
}

/// `tensors` are what the shape rule returned: further operands, and then a placeholder for each result.
fn call_at_run_time(
    lowering: &mut Lowering,
    name: &str,
    node: &CustomNode,
    tensors: &[Tensor],
) -> Result<Vec<ValueId>> {
    let (further, results) = tensors.split_at(tensors.iter().take_while(|tensor| !lowering.is_unbound(tensor)).count());
    if results.is_empty() || !results.iter().all(|result| lowering.is_unbound(result)) {
        let expected = "any further operands, and then a new placeholder for each output";
        return Err(lowering.b.error(format!("the shape rule must return {expected}")));
    }
    // An omitted input keeps its place, so that the others can be found.
    let omitted = wootz_graph::Tensor::new(DType::Bool, vec![0], Vec::new())?;
    let input = |input: &Option<(&str, ValueId)>| input.map_or_else(|| lowering.b.constant(omitted.clone()), |it| it.1);
    let mut operands: Vec<ValueId> = node.inputs.iter().map(input).collect();
    for tensor in further {
        operands.push(lowering.value(tensor)?);
    }
    let types = results.iter().map(|result| lowering.type_of(result)).collect::<Result<Vec<_>>>()?;
    lowering.leave(node.name);
    lowering.b.call_external(name, &operands, &types)
}
