//! Einsum, as contractions of two operands at a time.
//!
//! Invariant: a label is summed as soon as no other operand and no result has it, so that the work is
//! that of the separate products rather than of one nest over every label.

use std::collections::BTreeMap;

use wootz_graph::{Access, Builder, Dim, Expr, Reduce, Result, ValueId, index};

use super::widening::{same_type, widen};
use crate::node::Node;
use crate::proto::AttributeType;

/// How many of the remaining operands are searched for the cheapest pair.
const SEARCHED: usize = 8;
/// What a dynamic size is taken to be when pairs are compared.
const TYPICAL_SIZE: i64 = 64;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    /// An axis that `...` stands for, counted from the last as -1.
    Spread(isize),
    Letter(u8),
}

/// A tensor with a different label for each axis.
struct Term {
    value: ValueId,
    labels: Vec<Label>,
}

type Sizes = BTreeMap<Label, Dim>;

pub fn einsum(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let operands = node.all_inputs()?;
    let dtype = same_type(b, operands[0], operands.iter().copied())?;
    let equation = node.claim("equation").filter(|attribute| attribute.r#type() == AttributeType::String);
    let equation = String::from_utf8_lossy(&equation.ok_or_else(|| node.missing("equation"))?.s);
    let ranks: Vec<usize> = operands.iter().map(|&operand| b.rank(operand)).collect();
    let (inputs, output) = parse(&equation, &ranks).map_err(|why| node.error(format!("{equation:?} {why}")))?;
    let sizes = label_sizes(b, &operands, &inputs, &output)?;

    let mut terms = Vec::new();
    for (&operand, labels) in operands.iter().zip(&inputs) {
        let is_needed =
            |label: &Label| output.contains(label) || inputs.iter().filter(|x| x.contains(label)).count() > 1;
        terms.push(Term::new(b, operand, labels, &output, &sizes)?.sum_except(b, is_needed)?);
    }
    while let Some([first, second]) = cheapest_pair(&terms, &sizes) {
        let (rhs, lhs) = (terms.remove(second), terms.remove(first));
        // Weights go on the right, where they are packed at compile time.
        let pair = if is_weight(b, lhs.value) { [rhs, lhs] } else { [lhs, rhs] };
        let is_needed = |label: &Label| output.contains(label) || terms.iter().any(|term| term.labels.contains(label));
        let product = multiply(b, pair, &sizes, is_needed)?;
        terms.insert(first, product);
    }
    let y = b.cast(terms[0].value, dtype)?;
    b.view(y, &shape(&output, &sizes), |at| terms[0].index(&output, at))
}

/// The labels of each operand's axes and of the result's, or what is wrong with the equation.
fn parse(equation: &str, ranks: &[usize]) -> std::result::Result<(Vec<Vec<Label>>, Vec<Label>), String> {
    let equation = equation.replace(' ', "");
    let (left, right) = equation.split_once("->").map_or((&equation[..], None), |(left, right)| (left, Some(right)));
    let texts: Vec<&str> = left.split(',').collect();
    if texts.len() != ranks.len() {
        return Err(format!("is for {} operands, but there are {}", texts.len(), ranks.len()));
    }
    let mut inputs = Vec::new();
    for (number, (text, &rank)) in texts.iter().zip(ranks).enumerate() {
        let labels = expand(text, rank.saturating_sub(text.len().saturating_sub(3)))?;
        if labels.len() != rank {
            return Err(format!("gives operand {number} {} axes, but it has {rank}", labels.len()));
        }
        inputs.push(labels);
    }
    let mut uses = BTreeMap::new();
    inputs.iter().flatten().for_each(|&label| *uses.entry(label).or_insert(0) += 1);
    let is_spread = |label: &Label| matches!(label, Label::Spread(_));
    let output = match right {
        Some(text) => expand(text, uses.keys().copied().filter(is_spread).count())?,
        None => uses.keys().copied().filter(|label| is_spread(label) || uses[label] == 1).collect(),
    };
    if !output.iter().all(|label| uses.remove(label).is_some()) {
        return Err("must give its result different letters, each of which an operand has".into());
    }
    Ok((inputs, output))
}

/// The labels of `text`, in which `...` stands for `spread` axes.
fn expand(text: &str, spread: usize) -> std::result::Result<Vec<Label>, String> {
    let (before, spread, after) =
        text.split_once("...").map_or((text, 0, ""), |(before, after)| (before, spread, after));
    if !before.chars().chain(after.chars()).all(|letter| letter.is_ascii_alphabetic()) {
        return Err(format!("must have only letters and one \"...\" in {text:?}"));
    }
    let middle = (-(spread as isize)..0).map(Label::Spread);
    Ok(before.bytes().map(Label::Letter).chain(middle).chain(after.bytes().map(Label::Letter)).collect())
}

/// The size of each label. One that is summed broadcasts only from a fixed size of 1, which keeps strides simple.
fn label_sizes(b: &mut Builder, operands: &[ValueId], inputs: &[Vec<Label>], output: &[Label]) -> Result<Sizes> {
    let mut sizes = Sizes::new();
    for (&operand, labels) in operands.iter().zip(inputs) {
        let (own, what) = (b.shape(operand), format!("{} does not fit the equation", b.type_text(operand)));
        for (axis, (&label, &size)) in labels.iter().zip(&own).enumerate() {
            let known = sizes.entry(label).or_insert(size);
            if let Some(earlier) = labels[..axis].iter().position(|&other| other == label) {
                b.require_equal(own[earlier], size, &what)?;
            } else if output.contains(&label) || [*known, size].contains(&Dim::ONE) {
                *known = b.broadcast_shapes(&[vec![*known], vec![size]])?[0];
            } else {
                *known = b.require_equal(*known, size, &what)?;
            }
        }
    }
    Ok(sizes)
}

fn shape(labels: &[Label], sizes: &Sizes) -> Vec<Dim> {
    labels.iter().map(|label| sizes[label]).collect()
}

/// Each of `labels` once, in order of first use.
fn distinct(labels: &[Label]) -> Vec<Label> {
    labels.iter().enumerate().filter(|&(at, label)| !labels[..at].contains(label)).map(|(_, &label)| label).collect()
}

/// The two terms whose product has the fewest steps, unless only one is left.
fn cheapest_pair(terms: &[Term], sizes: &Sizes) -> Option<[usize; 2]> {
    let pairs = (1..terms.len().min(SEARCHED)).flat_map(|second| (0..second).map(move |first| [first, second]));
    pairs.min_by_key(|pair| {
        let labels = distinct(&pair.map(|number| &terms[number].labels[..]).concat());
        labels.iter().map(|label| sizes[label].as_fixed().unwrap_or(TYPICAL_SIZE)).fold(1, i64::saturating_mul)
    })
}

/// Whether `value` is a constant, or follows from one alone.
fn is_weight(b: &Builder, mut value: ValueId) -> bool {
    while let [source] = b.graph()[value].operands[..] {
        value = source;
    }
    b.as_constant(value).is_some()
}

/// The product of two terms, summed over the labels that are not needed.
fn multiply(b: &mut Builder, pair: [Term; 2], sizes: &Sizes, is_needed: impl Fn(&Label) -> bool) -> Result<Term> {
    let [lhs, rhs] = &pair;
    // A matrix product's order: the batch, the rows and then the columns.
    let shared: Vec<Label> = lhs.labels.iter().copied().filter(|label| rhs.labels.contains(label)).collect();
    let all = distinct(&[&shared[..], &lhs.labels, &rhs.labels].concat());
    let (labels, summed): (Vec<Label>, Vec<Label>) = all.into_iter().partition(is_needed);
    let (result, all) = (shape(&labels, sizes), [&labels[..], &summed].concat());
    let value = if summed.is_empty() {
        b.indexed(&result, |at| {
            Expr::read(lhs.value, lhs.index(&all, at)) * Expr::read(rhs.value, rhs.index(&all, at))
        })?
    } else {
        b.contract([lhs.value, rhs.value], &result, &shape(&summed, sizes), |at, moving| {
            [lhs, rhs].map(|term| Access { index: term.index(&all, &[at, moving].concat()), padded: false })
        })?
    };
    // A sum of 8-bit products is wider than the term that it may meet next.
    Ok(Term { value: b.cast(value, b.dtype(lhs.value))?, labels })
}

impl Term {
    /// `operand` in its working type, broadcast to `sizes`, along the diagonal of any label that it repeats.
    fn new(b: &mut Builder, operand: ValueId, written: &[Label], output: &[Label], sizes: &Sizes) -> Result<Term> {
        let (operand, labels) = (widen(b, operand)?, distinct(written));
        let target = shape(written, sizes);
        // A summed label's size is known to be equal, even where it has another name.
        let is_equal = |axis: usize, size: Dim| size != Dim::ONE && !output.contains(&written[axis]);
        let own = b.shape(operand).into_iter().enumerate();
        let own: Vec<Dim> = own.map(|(axis, size)| if is_equal(axis, size) { target[axis] } else { size }).collect();
        let full =
            Term { value: b.view(operand, &target, |_| index::broadcast(&own, &target))?, labels: written.into() };
        Ok(Term { value: b.view(full.value, &shape(&labels, sizes), |at| full.index(&labels, at))?, labels })
    }

    /// The position in this term at which `labels`, which include its own, have the values `at`.
    fn index(&self, labels: &[Label], at: &[Dim]) -> Vec<Dim> {
        let position = |label| labels.iter().position(|other| other == label).expect("every label is given");
        self.labels.iter().map(|label| at[position(label)]).collect()
    }

    fn sum_except(self, b: &mut Builder, is_needed: impl Fn(&Label) -> bool) -> Result<Term> {
        let (kept, summed): (Vec<usize>, Vec<usize>) =
            (0..self.labels.len()).partition(|&axis| is_needed(&self.labels[axis]));
        let (sums, sizes) = (b.reduce(Reduce::Sum, self.value, &summed)?, b.shape(self.value));
        let value = b.reshape(sums, &kept.iter().map(|&axis| sizes[axis]).collect::<Vec<_>>())?;
        Ok(Term { value, labels: kept.iter().map(|&axis| self.labels[axis]).collect() })
    }
}
