//! RNN, GRU and LSTM.
//!
//! Invariant: each direction is one product for the inputs of all steps, and then one native loop whose body
//! multiplies by the recurrent weights. States stay in the working type from step to step.

use wootz_graph::{Access, Builder, DType, Dim, Expr, Iteration, Reduce, Result, Scalar, ValueId};

use super::gates::{Activation, activations};
use super::operands::with_shape;
use super::positions::moderate;
use super::quantize::Quantization;
use super::quantized_matmul::dynamic_product;
use super::widening::{same_type, widen, working_type};
use crate::node::Node;

pub fn rnn(b: &mut Builder, node: &Node) -> Result<Vec<ValueId>> {
    let layer = Layer::new(b, node, 1, &[node.optional(5)], [None; 2])?;
    let functions = activations(node, ["Tanh"], layer.backward.len())?;
    layer.run(b, node, true, |b, step| {
        let [f] = functions[step.direction];
        let sum = step.sums(b, step.state[0], 0, 1)?;
        Ok(vec![b.map([sum], |[sum]| f.gate(sum))?])
    })
}

pub fn gru(b: &mut Builder, node: &Node) -> Result<Vec<ValueId>> {
    let layer = Layer::new(b, node, 3, &[node.optional(5)], [None; 2])?;
    let functions = activations(node, ["Sigmoid", "Tanh"], layer.backward.len())?;
    let resets_product = node.flag_or("linear_before_reset", false)?;
    layer.run(b, node, !resets_product, |b, step| {
        let ([f, g], hidden) = (functions[step.direction], step.state[0]);
        let blend = |update: Expr, candidate: Expr, old: Expr| {
            let kept = f.gate(update);
            (1.0 - kept.clone()) * g.gate(candidate) + kept * old
        };
        let next = if resets_product {
            let mut product = step.product(b, hidden, 0, 3)?;
            if let Some(bias) = layer.bias(b, step.direction, 1)? {
                product = b.map([product, bias], |[product, bias]| product + bias)?;
            }
            let ([xz, xr, xh], [hz, hr, hh]) = (layer.split(b, step.input)?, layer.split(b, product)?);
            b.map([xz, xr, xh, hz, hr, hh, hidden], |[xz, xr, xh, hz, hr, hh, old]| {
                blend(xz + hz, xh + f.gate(xr + hr) * hh, old)
            })?
        } else {
            let sums = step.sums(b, hidden, 0, 2)?;
            let [update, reset] = layer.split(b, sums)?;
            let remaining = b.map([reset, hidden], |[reset, old]| f.gate(reset) * old)?;
            let candidate = step.sums(b, remaining, 2, 1)?;
            b.map([update, candidate, hidden], |[update, candidate, old]| blend(update, candidate, old))?
        };
        Ok(vec![next])
    })
}

pub fn lstm(b: &mut Builder, node: &Node) -> Result<Vec<ValueId>> {
    lstm_with(b, node, [None; 2])
}

pub fn dynamic_quantize_lstm(b: &mut Builder, node: &Node) -> Result<Vec<ValueId>> {
    let from = |position| Ok(Some(Quantization { scale: node.input(position)?, zero: node.input(position + 1)? }));
    lstm_with(b, node, [from(8)?, from(10)?])
}

fn lstm_with(b: &mut Builder, node: &Node, quantizations: [Option<Quantization>; 2]) -> Result<Vec<ValueId>> {
    let layer = Layer::new(b, node, 4, &[node.optional(5), node.optional(6)], quantizations)?;
    let functions = activations(node, ["Sigmoid", "Tanh", "Tanh"], layer.backward.len())?;
    let is_coupled = node.flag_or("input_forget", false)?;
    let shape = [Dim::fixed(layer.backward.len() as i64), layer.hidden * 3];
    let peepholes = node.optional(7).map(|peepholes| operand(b, node, "P", peepholes, &shape)).transpose()?;
    layer.run(b, node, true, |b, step| {
        let ([f, g, h], old): ([Activation; 3], _) = (functions[step.direction], step.state[1]);
        let peep = |b: &mut Builder, sum: ValueId, number: i64, cell: ValueId| {
            let Some(peepholes) = peepholes else { return Ok(sum) };
            let direction = Dim::fixed(step.direction as i64);
            let weight = b.view(peepholes, &[layer.hidden], |at| vec![direction, layer.hidden * number + at[0]])?;
            b.map([sum, weight, cell], |[sum, weight, cell]| sum + weight * cell)
        };
        let sums = step.sums(b, step.state[0], 0, 4)?;
        let [input, output, forget, candidate] = layer.split(b, sums)?;
        let (input, forget) = (peep(b, input, 0, old)?, peep(b, forget, 2, old)?);
        let cell = b.map([input, forget, candidate, old], |[input, forget, candidate, old]| {
            let admitted = f.gate(input);
            let kept = if is_coupled { 1.0 - admitted.clone() } else { f.gate(forget) };
            kept * old + admitted * g.gate(candidate)
        })?;
        let output = peep(b, output, 1, cell)?;
        Ok(vec![b.map([output, cell], |[output, cell]| f.gate(output) * h.unclipped(cell))?, cell])
    })
}

/// The operands that the three operators share, checked, widened, and with time before the batch.
struct Layer {
    x: ValueId,
    input_weights: Weights,
    recurrent_weights: Weights,
    biases: Option<ValueId>,
    /// The length of each sequence, as an i64 column.
    lengths: Option<ValueId>,
    initial: Vec<Option<ValueId>>,
    /// For each direction, whether it starts at the end.
    backward: &'static [bool],
    batch_first: bool,
    steps: Dim,
    batch: Dim,
    hidden: Dim,
    /// The hidden size times the number of gates.
    width: Dim,
}

/// What one step of one direction works on.
struct Step<'a> {
    layer: &'a Layer,
    direction: usize,
    /// The input's part of every gate.
    input: ValueId,
    /// The hidden state, and then an LSTM's cell.
    state: &'a [ValueId],
}

/// For each direction, a matrix with a row for each unit of each gate.
#[derive(Clone, Copy)]
struct Weights {
    values: ValueId,
    /// For 8-bit values: a scale and a zero point for each of those rows.
    quantization: Option<Quantization>,
}

impl Weights {
    fn new(
        b: &mut Builder,
        node: &Node,
        name: &str,
        values: ValueId,
        quantization: Option<Quantization>,
        shape: [Dim; 3],
    ) -> Result<Weights> {
        let Some(Quantization { scale, zero }) = quantization else {
            return Ok(Weights { values: operand(b, node, name, values, &shape)?, quantization });
        };
        let mut by_row = |parameter: ValueId| {
            let rank = b.rank(parameter).clamp(1, 2);
            let parameter = with_shape(b, parameter, &shape[..rank], &format!("a scale or zero point of {name}"))?;
            b.view(parameter, &shape[..2], |at| at[..rank].into())
        };
        let quantization = Some(Quantization { scale: by_row(scale)?, zero: by_row(zero)? });
        Ok(Weights { values: with_shape(b, values, &shape, name)?, quantization })
    }

    /// The last axis of `x` times each of `count` rows from `first` on.
    fn times(self, b: &mut Builder, x: ValueId, direction: usize, first: Dim, count: Dim) -> Result<ValueId> {
        let (mut shape, last, direction) = (b.shape(x), b.rank(x) - 1, Dim::fixed(direction as i64));
        let depth = std::mem::replace(&mut shape[last], count);
        let Some(Quantization { scale, zero }) = self.quantization else {
            return b.contract([x, self.values], &shape, &[depth], |at, summed| {
                [[&at[..last], summed].concat(), vec![direction, first + at[last], summed[0]]]
                    .map(|index| Access { index, padded: false })
            });
        };
        let codes = b.view(self.values, &[depth, count], |at| vec![direction, first + at[1], at[0]])?;
        let mut part = |parameter| b.view(parameter, &[count], |at| vec![direction, first + at[0]]);
        let columns = Quantization { scale: part(scale)?, zero: part(zero)? };
        dynamic_product(b, x, codes, columns, None)
    }
}

impl Layer {
    /// `quantizations` are those of W and R.
    fn new(
        b: &mut Builder,
        node: &Node,
        gates: i64,
        initial: &[Option<ValueId>],
        quantizations: [Option<Quantization>; 2],
    ) -> Result<Layer> {
        let [x, mut w, mut r] = node.inputs()?;
        for (weights, quantization) in [&mut w, &mut r].into_iter().zip(quantizations) {
            // Quantised weights come with their units last.
            if quantization.is_some() {
                *weights = b.transpose(*weights, &[0, 2, 1])?;
            }
        }
        let backward: &[bool] = node.choice(
            "direction",
            &[("forward", &[false][..]), ("reverse", &[true]), ("bidirectional", &[false, true])],
        )?;
        let batch_first = node.opset >= 14 && node.flag_or("layout", false)?;
        let (&[first, second, features], &[_, _, hidden]) = (&b.shape(x)[..], &b.shape(r)[..]) else {
            return Err(node.error(format!("X and R must have rank 3, not {} and {}", b.type_text(x), b.type_text(r))));
        };
        let hidden = moderate(b, node.int("hidden_size")?.map_or(hidden, Dim::fixed), "a hidden size")?;
        let (steps, batch) = if batch_first { (second, first) } else { (first, second) };
        let (directions, width) = (Dim::fixed(backward.len() as i64), hidden * gates);
        let features = match b.shape(w)[..] {
            [_, _, columns] => b.require_equal(features, columns, "X and W must have one input size")?,
            _ => features,
        };
        let batched = |b: &mut Builder, name: &str, value: ValueId, outer: Dim, inner: Dim| {
            let shape = if batch_first { [batch, outer, inner] } else { [outer, batch, inner] };
            let value = operand(b, node, name, value, &shape)?;
            b.transpose(value, if batch_first { &[1, 0, 2] } else { &[0, 1, 2] })
        };
        let state = |(state, name): (&Option<ValueId>, &str)| {
            state.map(|state| batched(b, name, state, directions, hidden)).transpose()
        };
        Ok(Layer {
            initial: initial.iter().zip(["initial_h", "initial_c"]).map(state).collect::<Result<_>>()?,
            x: batched(b, "X", x, steps, features)?,
            input_weights: Weights::new(b, node, "W", w, quantizations[0], [directions, width, features])?,
            recurrent_weights: Weights::new(b, node, "R", r, quantizations[1], [directions, width, hidden])?,
            biases: node.optional(3).map(|bias| operand(b, node, "B", bias, &[directions, width * 2])).transpose()?,
            lengths: node.optional(4).map(|lengths| sequence_lengths(b, lengths, batch, steps)).transpose()?,
            backward,
            batch_first,
            steps,
            batch,
            hidden,
            width,
        })
    }

    /// The input's bias (`half` 0) or the recurrent one (`half` 1).
    fn bias(&self, b: &mut Builder, direction: usize, half: i64) -> Result<Option<ValueId>> {
        let index = |at: &[Dim]| vec![Dim::fixed(direction as i64), self.width * half + at[0]];
        self.biases.map(|biases| b.view(biases, &[self.width], index)).transpose()
    }

    /// The `N` gates that lie side by side in `gates`.
    fn split<const N: usize>(&self, b: &mut Builder, gates: ValueId) -> Result<[ValueId; N]> {
        let mut parts = [gates; N];
        for (number, part) in (0..).zip(&mut parts) {
            *part = b.view(gates, &[self.batch, self.hidden], |at| vec![at[0], self.hidden * number + at[1]])?;
        }
        Ok(parts)
    }

    /// The input's part of every gate at every step. It includes the recurrent bias if `adds_both_biases`.
    fn project(&self, b: &mut Builder, direction: usize, adds_both_biases: bool) -> Result<ValueId> {
        let product = self.input_weights.times(b, self.x, direction, Dim::ZERO, self.width)?;
        let Some(mut bias) = self.bias(b, direction, 0)? else { return Ok(product) };
        if adds_both_biases && let Some(recurrent) = self.bias(b, direction, 1)? {
            bias = b.map([bias, recurrent], |[bias, recurrent]| bias + recurrent)?;
        }
        b.map([product, bias], |[product, bias]| product + bias)
    }

    /// The node's outputs. `advance` gives the states that follow those of a step.
    fn run(
        &self,
        b: &mut Builder,
        node: &Node,
        adds_both_biases: bool,
        advance: impl Fn(&mut Builder, &Step) -> Result<Vec<ValueId>>,
    ) -> Result<Vec<ValueId>> {
        let (dtype, wants_steps) = (b.dtype(node.input(0)?), node.wants_output(0));
        let mut outputs = vec![Vec::new(); 1 + self.initial.len()];
        for (direction, &backward) in self.backward.iter().enumerate() {
            let time = |count: Dim| if backward { self.steps - 1 - count } else { count };
            let inputs = self.project(b, direction, adds_both_biases)?;
            let initial = self.initial_states(b, direction, dtype)?;
            let results = b.repeat(Some(self.steps), None, &initial, |b, count, state| {
                let input = b.view(inputs, &[self.batch, self.width], |at| vec![time(count), at[0], at[1]])?;
                let mut next = advance(b, &Step { layer: self, direction, input, state })?;
                let mut output = next[0];
                if let Some(lengths) = self.lengths {
                    let is_live = b.map([lengths], |[length]| Expr::from(time(count)).less(length))?;
                    output = b.map([is_live, output], |[is_live, output]| is_live.select(output, 0.0))?;
                    for (new, &old) in next.iter_mut().zip(state) {
                        *new = b.map([is_live, *new, old], |[is_live, new, old]| is_live.select(new, old))?;
                    }
                }
                Ok(Iteration { proceed: None, next, collected: wants_steps.then_some(output).into_iter().collect() })
            })?;
            if let Some(&stacked) = results.get(initial.len()) {
                let shape = [self.steps, Dim::ONE, self.batch, self.hidden];
                outputs[0].push(b.view(stacked, &shape, |at| vec![time(at[0]), at[2], at[3]])?);
            }
            for (parts, &last) in outputs[1..].iter_mut().zip(&results) {
                parts.push(b.view(last, &[Dim::ONE, self.batch, self.hidden], |at| at[1..].into())?);
            }
        }
        if !wants_steps {
            outputs[0] = outputs[1].clone(); // Holds the place of the output that has no name.
        }
        outputs.iter().map(|parts| self.join_directions(b, parts, dtype)).collect()
    }

    /// A sequence without steps starts from zero, which is then its last state too.
    fn initial_states(&self, b: &mut Builder, direction: usize, dtype: DType) -> Result<Vec<ValueId>> {
        let state = |given: &Option<ValueId>| {
            b.indexed(&[self.batch, self.hidden], |at| {
                let Some(given) = *given else { return Scalar::from_f64(working_type(dtype), 0.0).into() };
                let value = Expr::read(given, [Dim::fixed(direction as i64), at[0], at[1]]);
                let length = self.lengths.map_or(self.steps.into(), |lengths| Expr::read(lengths, [at[0], Dim::ZERO]));
                length.equal(0.0).select(0.0, value)
            })
        };
        self.initial.iter().map(state).collect()
    }

    /// Joins `parts`, whose last axes are the direction, the batch and the hidden size, in the node's layout.
    fn join_directions(&self, b: &mut Builder, parts: &[ValueId], dtype: DType) -> Result<ValueId> {
        let rank = b.rank(parts[0]);
        let joined = b.concat(parts, rank - 3)?;
        let mut order: Vec<usize> = (0..rank).collect();
        order[..rank - 1].rotate_right(self.batch_first.into());
        let joined = b.transpose(joined, &order)?;
        b.cast(joined, dtype)
    }
}

impl Step<'_> {
    /// `state` times the recurrent weights of `count` gates from `first` on.
    fn product(&self, b: &mut Builder, state: ValueId, first: i64, count: i64) -> Result<ValueId> {
        let Layer { hidden, recurrent_weights, .. } = *self.layer;
        recurrent_weights.times(b, state, self.direction, hidden * first, hidden * count)
    }

    /// As [`Step::product`], plus the input's part of those gates.
    fn sums(&self, b: &mut Builder, state: ValueId, first: i64, count: i64) -> Result<ValueId> {
        let product = self.product(b, state, first, count)?;
        let input = b.view(self.input, &b.shape(product), |at| vec![at[0], self.layer.hidden * first + at[1]])?;
        b.map([product, input], |[product, input]| product + input)
    }
}

/// `value` in its working type. It must have the first input's type, and `shape`.
fn operand(b: &mut Builder, node: &Node, name: &str, value: ValueId, shape: &[Dim]) -> Result<ValueId> {
    same_type(b, node.input(0)?, [value])?;
    let value = with_shape(b, value, shape, name)?;
    widen(b, value)
}

fn sequence_lengths(b: &mut Builder, lengths: ValueId, batch: Dim, steps: Dim) -> Result<ValueId> {
    if !b.dtype(lengths).is_integer() {
        return Err(b.error(format!("sequence_lens must hold integers, but it is {}", b.type_text(lengths))));
    }
    let lengths = with_shape(b, lengths, &[batch], "sequence_lens")?;
    let lengths = b.cast(lengths, DType::I64)?;
    let extremes = [b.reduce(Reduce::Min, lengths, &[0])?, b.reduce(Reduce::Max, lengths, &[0])?];
    let extremes = b.concat(&extremes, 0)?;
    // An empty batch has the identities of the reductions, which are too large for a size.
    let extremes =
        b.indexed(&[Dim::fixed(2)], |at| Expr::from(batch).equal(0.0).select(0.0, Expr::read(extremes, [at[0]])))?;
    let extremes = b.elements(extremes, "sequence_lens")?;
    b.require_at_least(extremes[0], Dim::ZERO, "sequence_lens must not be negative")?;
    b.require_at_least(steps, extremes[1], "X has fewer steps than sequence_lens says")?;
    b.reshape(lengths, &[batch, Dim::ONE])
}
