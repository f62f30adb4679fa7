//! Makes up inputs to time or check a model on.
//!
//! A signature says nothing of which sizes and values a model accepts, so these are guesses from shapes and names.
//! The same signature always gets the same inputs.

use anyhow::{Context, Result, ensure};
use wootz::{DType, Descriptor, Dimension, RuntimeError, Status, TensorInfo};
use wootz_graph::{Scalar, Tensor};

use crate::{arguments::Sizes, inputs::quoted, text::type_of};

/// Caps on a guessed size, to try in turn: a model may have a short table of positions, or need equal sizes.
const SIZE_CAPS: [usize; 3] = [usize::MAX, 16, 1];

/// Returns the first made-up inputs that `attempt` accepts, their symbols' values, and what it returned.
pub fn find<T>(
    descriptor: &Descriptor,
    sizes: &Sizes,
    mut attempt: impl FnMut(&[Tensor]) -> Result<T>,
) -> Result<(Vec<Tensor>, Vec<usize>, T)> {
    let chosen = chosen_symbols(descriptor, sizes)?;
    let mut guesses = SIZE_CAPS.map(|cap| guess_symbols(descriptor, &chosen, cap)).to_vec();
    guesses.dedup();
    let mut first_refusal = None;
    for symbols in guesses {
        let tensors = descriptor.inputs.iter().map(|input| tensor(input, &symbols)).collect::<Result<Vec<_>>>()?;
        match attempt(&tensors) {
            Ok(outcome) => return Ok((tensors, symbols, outcome)),
            // No other inputs would help.
            Err(error)
                if matches!(error.downcast_ref(), Some(RuntimeError::Run { status: Status::UNSUPPORTED_CPU, .. })) =>
            {
                return Err(error);
            }
            Err(error) => {
                let tried = if symbols.is_empty() { "its own sizes".into() } else { spell(descriptor, &symbols) };
                let advice = "give input files, or other sizes with --dim or --shape";
                first_refusal.get_or_insert(error.context(format!("made-up inputs failed at {tried} ({advice})")));
            }
        }
    }
    Err(first_refusal.expect("there is at least one guess"))
}

/// Such as `batch=1 length=128`.
pub fn spell(descriptor: &Descriptor, symbols: &[usize]) -> String {
    let pairs = descriptor.symbols.iter().zip(symbols).map(|(name, size)| format!("{name}={size}"));
    pairs.collect::<Vec<_>>().join(" ")
}

/// The value that `sizes` gives each of the library's symbols, if any.
fn chosen_symbols(descriptor: &Descriptor, sizes: &Sizes) -> Result<Vec<Option<usize>>> {
    let Descriptor { symbols, inputs, .. } = descriptor;
    let mut chosen = vec![None; symbols.len()];
    let mut choose = |symbol: usize, size: usize| {
        let earlier = chosen[symbol].replace(size).unwrap_or(size);
        ensure!(earlier == size, "dimension {:?} cannot be both {earlier} and {size}", symbols[symbol]);
        Ok(())
    };
    for (name, size) in &sizes.dims {
        let unknown = || format!("there is no dimension {name:?}; the dynamic ones are {}", quoted(symbols));
        choose(symbols.iter().position(|symbol| symbol == name).with_context(unknown)?, *size)?;
    }
    for (name, shape) in &sizes.shapes {
        let unknown =
            || format!("there is no input {name:?}; the inputs are {}", quoted(inputs.iter().map(|i| &i.name)));
        let input = inputs.iter().find(|input| input.name == *name).with_context(unknown)?;
        let differs = || format!("input {name:?} is {}, not {shape:?}", type_of(input, symbols));
        ensure!(input.shape.len() == shape.len(), differs());
        for (dimension, &size) in input.shape.iter().zip(shape) {
            match *dimension {
                Dimension::Symbol(symbol) => choose(symbol, size)?,
                _ => ensure!(*dimension == Dimension::Fixed(size as u64), differs()),
            }
        }
    }
    Ok(chosen)
}

/// A value for every symbol: the chosen one, or a guess of at most `cap`.
fn guess_symbols(descriptor: &Descriptor, chosen: &[Option<usize>], cap: usize) -> Vec<usize> {
    let guess = |symbol: usize| {
        let axis_in = |input: &TensorInfo| input.shape.iter().position(|size| *size == Dimension::Symbol(symbol));
        let place = descriptor.inputs.iter().find_map(|input| Some((axis_in(input)?, input.shape.len())));
        let name = descriptor.symbols[symbol].to_lowercase();
        match place {
            _ if name.contains("past") && !name.contains('+') => 0, // An empty cache agrees with any other length.
            _ if name.contains("batch") => 1,
            Some((0, _)) => 1,
            Some((2.., 4)) => 224,
            _ => 128,
        }
    };
    chosen.iter().enumerate().map(|(symbol, size)| size.unwrap_or_else(|| guess(symbol).min(cap))).collect()
}

/// Floats are spread over 0 to 1. Integers are 0, which is safe as an index, but masks and lengths are 1.
fn tensor(input: &TensorInfo, symbols: &[usize]) -> Result<Tensor> {
    let size = |dimension: &Dimension| match *dimension {
        Dimension::Fixed(size) => size as usize,
        Dimension::Symbol(symbol) => symbols[symbol],
        Dimension::Computed(_) => unreachable!("a descriptor that loads has no computed input"),
    };
    let (dtype, shape) = (input.dtype, input.shape.iter().map(size).collect::<Vec<_>>());
    let count = shape.iter().fold(1usize, |count, &size| count.saturating_mul(size));
    let mut bytes = Vec::new();
    let too_large = || format!("input {:?}: there is not enough memory for {dtype}{shape:?}", input.name);
    bytes.try_reserve_exact(count.saturating_mul(dtype.size())).ok().with_context(too_large)?;

    let name = input.name.to_lowercase();
    let whole = f64::from(dtype == DType::Bool || name.contains("mask") || name.contains("length"));
    for position in 0..count {
        // Multiples of the golden ratio fill the interval evenly.
        let value = if dtype.is_float() { ((position + 1) as f64 * 0.618_033_988_749_895).fract() } else { whole };
        bytes.extend_from_slice(&Scalar::from_f64(dtype, value).bits().to_le_bytes()[..dtype.size()]);
    }
    Ok(Tensor::new(dtype, shape, bytes)?)
}
