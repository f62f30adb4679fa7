//! Branches and loops over values of any kind. A block passes only tensors, so each value is taken apart.
//!
//! Invariant: both branches, and all iterations, take a value apart in the same way, its *form*. A value that
//! does not fit widens the form, and the block is built again. Forms can widen only a few times.

use wootz_graph::{Builder, Dim, Error, Iteration, Result, Scalar, ValueId};

use crate::packed::{Packed, Pattern};
use crate::sequence::Sequence;
use crate::value::{Value, truth};

/// As [`Builder::branch`].
pub fn branch(
    b: &mut Builder,
    condition: ValueId,
    mut build: impl FnMut(&mut Builder, bool) -> Result<Vec<Value>>,
) -> Result<Vec<Value>> {
    if let Some(known) = b.as_constant(condition).filter(|known| known.len() == 1) {
        let taken = known.get(0).bits() != 0;
        return build(b, taken);
    }
    let (forms, parts) = Forms::settle(b, |b, forms| {
        b.branch(condition, |b, taken| build(b, taken).and_then(|values| forms.take_apart(b, &values)))
    })?;
    Ok(forms.assemble(&mut parts.into_iter()))
}

/// What one iteration gives: see [`Iteration`].
pub struct Turn {
    pub proceed: Option<ValueId>,
    pub next: Vec<Value>,
    pub collected: Vec<ValueId>,
}

/// As [`Builder::repeat`], but the last states and the stacks come apart.
pub fn repeat(
    b: &mut Builder,
    limit: Option<Dim>,
    proceed: Option<ValueId>,
    initial: &[Value],
    mut body: impl FnMut(&mut Builder, Dim, Vec<Value>) -> Result<Turn>,
) -> Result<(Vec<Value>, Vec<ValueId>)> {
    let (forms, parts) = Forms::settle(b, |b, forms| {
        let initial = forms.take_apart(b, initial)?;
        b.repeat(limit, proceed, &initial, |b, counter, states| {
            let Turn { proceed, next, collected } = body(b, counter, forms.assemble(&mut states.iter().copied()))?;
            Ok(Iteration { proceed, next: forms.take_apart(b, &next)?, collected })
        })
    })?;
    let mut parts = parts.into_iter();
    Ok((forms.assemble(&mut parts), parts.collect()))
}

/// The forms of the values that one branch or loop gives.
struct Forms {
    /// `None` until the first values are seen.
    each: Option<Vec<Form>>,
    /// The symbols from this one on are bound inside the blocks, and mean nothing outside them.
    first_inner_symbol: u32,
    has_widened: bool,
}

impl Forms {
    /// Calls `build` until no form widens.
    fn settle<T>(b: &mut Builder, mut build: impl FnMut(&mut Builder, &mut Forms) -> Result<T>) -> Result<(Forms, T)> {
        let mut forms = Forms { each: None, first_inner_symbol: b.graph().symbols.len() as u32, has_widened: false };
        loop {
            match build(b, &mut forms) {
                Err(_) if std::mem::take(&mut forms.has_widened) => {}
                built => return Ok((forms, built?)),
            }
        }
    }

    fn take_apart(&mut self, b: &mut Builder, values: &[Value]) -> Result<Vec<ValueId>> {
        let seen: Vec<Form> = values.iter().map(|value| Form::of(b, value, self.first_inner_symbol)).collect();
        let forms = self.each.get_or_insert_with(|| seen.clone());
        assert_eq!(forms.len(), seen.len(), "the operator has counted its graphs' outputs");
        let wider = forms.iter().zip(&seen).map(|(form, seen)| form.join(b, seen)).collect::<Result<Vec<_>>>()?;
        if wider != *forms {
            (*forms, self.has_widened) = (wider, true);
            return Err(Error("a form has widened".into()));
        }
        let mut parts = Vec::new();
        forms.iter().zip(values).try_for_each(|(form, value)| form.take_apart(b, Some(value), &mut parts))?;
        Ok(parts)
    }

    fn assemble(&self, parts: &mut impl Iterator<Item = ValueId>) -> Vec<Value> {
        self.each.iter().flatten().map(|form| form.assemble(parts)).collect()
    }
}

/// Only a packed sequence's pattern binds. The others are those first seen, as the builder follows tensors' sizes.
#[derive(Clone, PartialEq)]
enum Form {
    Tensor(Pattern),
    Listed(Vec<Pattern>),
    Packed(Pattern),
    Optional(Option<Box<Form>>),
}

impl Form {
    fn of(b: &Builder, value: &Value, first_inner_symbol: u32) -> Form {
        let is_outer = |size: &Dim| size.symbols().iter().all(|&id| id < first_inner_symbol);
        let outer = |Pattern { dtype, sizes }| Pattern {
            dtype,
            sizes: sizes.into_iter().map(|size| size.filter(is_outer)).collect(),
        };
        match value {
            Value::Tensor(x) => Form::Tensor(outer(Pattern::of(b, *x))),
            Value::Sequence(Sequence::Listed(items, _)) => {
                Form::Listed(items.iter().map(|&x| outer(Pattern::of(b, x))).collect())
            }
            Value::Sequence(Sequence::Packed(packed)) => Form::Packed(outer(packed.pattern.clone())),
            Value::Optional(optional) => {
                Form::Optional(optional.content.as_ref().map(|content| Form::of(b, content, first_inner_symbol).into()))
            }
        }
    }

    /// The narrowest form that the values of both fit.
    fn join(&self, b: &Builder, other: &Form) -> Result<Form> {
        match (self, other) {
            (Form::Optional(_), _) | (_, Form::Optional(_)) => {
                Ok(Form::Optional(match (self.content(), other.content()) {
                    (Some(first), Some(second)) => Some(first.join(b, second)?.into()),
                    (first, second) => first.or(second).cloned().map(Box::new),
                }))
            }
            (Form::Tensor(_), Form::Tensor(_)) => Ok(self.clone()),
            (Form::Tensor(_), _) | (_, Form::Tensor(_)) => Err(b.error("a value is both a tensor and a sequence")),
            (Form::Listed(first), Form::Listed(second)) if first.len() == second.len() => Ok(self.clone()),
            _ => {
                let patterns = [self.patterns(), other.patterns()].concat();
                patterns[1..].iter().try_fold(patterns[0].clone(), |all, one| all.join(b, one)).map(Form::Packed)
            }
        }
    }

    fn content(&self) -> Option<&Form> {
        if let Form::Optional(content) = self { content.as_deref() } else { Some(self) }
    }

    fn patterns(&self) -> &[Pattern] {
        match self {
            Form::Tensor(pattern) | Form::Packed(pattern) => std::slice::from_ref(pattern),
            Form::Listed(patterns) => patterns,
            Form::Optional(_) => &[],
        }
    }

    /// Adds the tensors of `value`, which fits, or some that stand in for a value that is absent.
    fn take_apart(&self, b: &mut Builder, value: Option<&Value>, parts: &mut Vec<ValueId>) -> Result<()> {
        match (self, value) {
            (Form::Optional(form), _) => {
                let (present, content) = match value {
                    Some(Value::Optional(optional)) => (optional.present, optional.content.as_ref()),
                    plain => (truth(b, plain.is_some()), plain),
                };
                parts.push(present);
                form.iter().try_for_each(|form| form.take_apart(b, content, parts))?;
            }
            (Form::Packed(pattern), _) => {
                let packed = match value {
                    Some(Value::Sequence(Sequence::Packed(packed) | Sequence::Listed(_, Some(packed)))) => {
                        packed.clone()
                    }
                    Some(Value::Sequence(Sequence::Listed(items, _))) => Packed::new(b, items, pattern.clone())?,
                    _ => Packed::new(b, &[], pattern.clone())?,
                };
                parts.extend([packed.elements, packed.table]);
            }
            (_, Some(Value::Tensor(x))) => parts.push(*x),
            (_, Some(Value::Sequence(Sequence::Listed(items, _)))) => parts.extend(items),
            _ => {
                for Pattern { dtype, sizes } in self.patterns() {
                    let shape: Vec<Dim> = sizes.iter().map(|size| size.unwrap_or(Dim::ZERO).max(0)).collect();
                    parts.push(b.indexed(&shape, |_| Scalar::from_bits(*dtype, 0).into())?);
                }
            }
        }
        Ok(())
    }

    fn assemble(&self, parts: &mut impl Iterator<Item = ValueId>) -> Value {
        let mut next = || parts.next().expect("the value was taken apart in this form");
        match self {
            Form::Tensor(_) => Value::Tensor(next()),
            Form::Listed(items) => Value::Sequence(Sequence::Listed(items.iter().map(|_| next()).collect(), None)),
            Form::Packed(pattern) => {
                Value::Sequence(Sequence::Packed(Packed { pattern: pattern.clone(), elements: next(), table: next() }))
            }
            Form::Optional(form) => Value::optional(next(), form.as_ref().map(|form| form.assemble(parts))),
        }
    }
}
