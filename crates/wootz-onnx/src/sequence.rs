//! Sequences of tensors. While its length and the positions used are known, a sequence is a list that the importer
//! keeps, and costs nothing at run time. Otherwise it is [`Packed`].

use wootz_graph::{Builder, Dim, Result, ValueId};

use crate::packed::{Packed, Pattern};

#[derive(Clone)]
pub enum Sequence {
    /// The items, and perhaps their packed form too, so that a loop which indexes them does not pack them each time.
    Listed(Vec<ValueId>, Option<Packed>),
    Packed(Packed),
}

impl Sequence {
    pub const EMPTY: Sequence = Sequence::Listed(Vec::new(), None);

    pub fn of(b: &mut Builder, items: Vec<ValueId>) -> Result<Sequence> {
        let mut sequence = Sequence::EMPTY;
        for &item in &items {
            sequence.admit(b, item)?;
            sequence = Sequence::Listed(vec![item], None);
        }
        let packed = Sequence::Listed(items.clone(), None).packed(b).ok();
        Ok(Sequence::Listed(items, packed))
    }

    pub fn count(&self, b: &Builder) -> Dim {
        match self {
            Sequence::Listed(items, _) => Dim::fixed(items.len() as i64),
            Sequence::Packed(packed) => packed.count(b),
        }
    }

    /// The packed form of a sequence that may have items.
    pub fn packed(&self, b: &mut Builder) -> Result<Packed> {
        match self {
            Sequence::Packed(packed) | Sequence::Listed(_, Some(packed)) => Ok(packed.clone()),
            Sequence::Listed(items, None) => {
                let first = *items.first().ok_or_else(|| b.error("the sequence is empty"))?;
                let pattern =
                    items.iter().try_fold(Pattern::of(b, first), |all, &x| all.join(b, &Pattern::of(b, x)))?;
                Packed::new(b, items, pattern)
            }
        }
    }

    /// The item at `position`, which is in range.
    pub fn item(&self, b: &mut Builder, position: Dim) -> Result<ValueId> {
        match self.listed_at(position) {
            Some((items, at)) if at < items.len() => Ok(items[at]),
            _ => self.packed(b)?.item(b, position),
        }
    }

    /// The sequence with `x` at `position`, which is in range.
    pub fn insert(&self, b: &mut Builder, position: Dim, x: ValueId) -> Result<Sequence> {
        self.admit(b, x)?;
        match self.listed_at(if self.count(b) == Dim::ZERO { Dim::ZERO } else { position }) {
            Some((items, at)) => Ok(Sequence::Listed([&items[..at], &[x], &items[at..]].concat(), None)),
            None => self.packed(b)?.insert(b, position, x).map(Sequence::Packed),
        }
    }

    /// The sequence without the item at `position`, which is in range.
    pub fn erase(&self, b: &mut Builder, position: Dim) -> Result<Sequence> {
        match self.listed_at(position) {
            Some((items, at)) => Ok(Sequence::Listed([&items[..at], &items[at + 1..]].concat(), None)),
            None => self.packed(b)?.erase(b, position).map(Sequence::Packed),
        }
    }

    fn listed_at(&self, position: Dim) -> Option<(&[ValueId], usize)> {
        let Sequence::Listed(items, _) = self else { return None };
        Some((items, position.as_fixed()?.try_into().ok()?))
    }

    /// Refuses an item whose element type is not that of the others.
    fn admit(&self, b: &Builder, x: ValueId) -> Result<()> {
        let dtype = match self {
            Sequence::Listed(items, _) => b.dtype(*items.first().unwrap_or(&x)),
            Sequence::Packed(packed) => packed.pattern.dtype,
        };
        if dtype != b.dtype(x) {
            return Err(b.error(format!("a sequence of {dtype} cannot hold {}", b.type_text(x))));
        }
        Ok(())
    }
}
