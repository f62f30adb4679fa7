//! Reads a descriptor in place: no allocation, and any item in constant time.
//!
//! No bytes cause a panic, but only the header is checked, and a damaged item reads as an empty one. That suits a
//! library reading its own descriptor. `Descriptor::decode` checks everything.

use super::{DescriptorError, FORMAT_VERSION, FailureKind, HEADER_BYTES, MAGIC, STRICT_MATH};
use crate::DType;

/// A list, text or number.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Item<'a>(pub &'a [u8]);

impl<'a> Item<'a> {
    fn word(self, index: usize) -> Option<usize> {
        Some(u32::from_le_bytes(*self.0.get(4 * index..)?.first_chunk()?) as usize)
    }

    pub fn count(self) -> usize {
        self.word(0).unwrap_or(0)
    }

    pub fn try_get(self, index: usize) -> Option<Self> {
        let count = self.word(0).filter(|&count| index < count)?;
        let start = if index == 0 { 0 } else { self.word(index)? };
        self.0.get(4 + 4 * count..)?.get(start..self.word(index + 1)?).map(Self)
    }

    fn get(self, index: usize) -> Self {
        self.try_get(index).unwrap_or_default()
    }

    pub fn number(self) -> Option<u64> {
        self.0.try_into().ok().map(u64::from_le_bytes)
    }

    pub fn text(self) -> Option<&'a str> {
        str::from_utf8(self.0).ok()
    }

    pub fn dtype(self) -> Option<DType> {
        let &[index] = self.0 else { return None };
        DType::ALL.get(usize::from(index)).copied()
    }

    pub fn dimension(self) -> Option<DimensionView<'a>> {
        match self.0 {
            [0, size @ ..] => Item(size).number().map(DimensionView::Fixed),
            [1, index @ ..] => Item(index).number().map(|index| DimensionView::Symbol(index as usize)),
            [2, text @ ..] => Item(text).text().map(DimensionView::Computed),
            _ => None,
        }
    }

    pub fn failure_kind(self) -> Option<FailureKind> {
        match self.0 {
            [0] => Some(FailureKind::ValueError),
            [1] => Some(FailureKind::IndexError),
            _ => None,
        }
    }
}

/// The parts of a descriptor that a run needs.
#[derive(Clone, Copy, Debug)]
pub struct DescriptorView<'a>(pub(super) Item<'a>);

impl<'a> DescriptorView<'a> {
    /// Checks the header.
    pub fn new(bytes: &'a [u8]) -> Result<Self, DescriptorError> {
        let header = Item(bytes.strip_prefix(&MAGIC).ok_or(DescriptorError::Damaged)?);
        let parts = header.word(1).and_then(|length| bytes.get(HEADER_BYTES..)?.split_at_checked(length));
        // A linker pads each descriptor with zeros to the next one's alignment.
        let starts_another =
            |rest: &[u8]| rest[rest.iter().take_while(|&&byte| byte == 0).count()..].starts_with(&MAGIC);
        match (header.word(0), parts) {
            (Some(version), _) if version > FORMAT_VERSION as usize => Err(DescriptorError::Newer(version as u32)),
            (Some(1..), Some((list, []))) => Ok(Self(Item(list))),
            (Some(1..), Some((_, rest))) if starts_another(rest) => Err(DescriptorError::Several),
            _ => Err(DescriptorError::Damaged),
        }
    }

    /// The descriptor that starts at `start`.
    ///
    /// # Safety
    /// `start` points to the whole of what `Descriptor::encode` wrote, unchanged for `'a`.
    pub unsafe fn from_raw(start: *const u8) -> Self {
        // SAFETY: the header ends with the length of the list that follows it.
        unsafe {
            let list = start.add(HEADER_BYTES);
            let length = u32::from_le_bytes(list.sub(4).cast::<[u8; 4]>().read());
            Self(Item(core::slice::from_raw_parts(list, length as usize)))
        }
    }

    /// The CPUs that the library was compiled for.
    pub fn target(self) -> &'a str {
        self.0.get(0).text().unwrap_or_default()
    }

    /// Whether subnormal numbers are kept.
    pub fn strict_math(self) -> bool {
        self.0.get(1).number().unwrap_or(0) & STRICT_MATH != 0
    }

    /// How many symbolic dimensions there are.
    pub fn symbol_count(self) -> usize {
        self.0.get(2).count()
    }

    /// The name of a symbolic dimension.
    pub fn symbol(self, index: usize) -> &'a str {
        self.0.get(2).get(index).text().unwrap_or("")
    }

    /// The inputs, in call order.
    pub fn inputs(self) -> impl ExactSizeIterator<Item = TensorView<'a>> {
        tensors(self.0.get(3))
    }

    /// The outputs, in call order.
    pub fn outputs(self) -> impl ExactSizeIterator<Item = TensorView<'a>> {
        tensors(self.0.get(4))
    }

    /// One output.
    pub fn output(self, index: usize) -> Option<TensorView<'a>> {
        self.0.get(4).try_get(index).map(TensorView)
    }

    /// How many functions the host has to supply.
    pub fn external_count(self) -> usize {
        self.0.get(6).count()
    }

    /// The name of a function that the host has to supply.
    pub fn external(self, index: usize) -> &'a str {
        self.0.get(6).get(index).text().unwrap_or("")
    }

    /// A failure message.
    pub fn message(self, index: usize) -> Option<MessageView<'a>> {
        self.0.get(7).try_get(index).map(MessageView)
    }
}

fn tensors(list: Item<'_>) -> impl ExactSizeIterator<Item = TensorView<'_>> {
    (0..list.count()).map(move |index| TensorView(list.get(index)))
}

/// An input or output.
#[derive(Clone, Copy, Debug)]
pub struct TensorView<'a>(Item<'a>);

impl<'a> TensorView<'a> {
    /// The name in the model.
    pub fn name(self) -> &'a str {
        self.0.get(0).text().unwrap_or("")
    }

    /// The element type.
    pub fn dtype(self) -> DType {
        self.0.get(1).dtype().unwrap_or(DType::Bool)
    }

    /// The dimensions, outermost first.
    pub fn shape(self) -> impl ExactSizeIterator<Item = DimensionView<'a>> + Clone {
        let list = self.0.get(2);
        (0..list.count()).map(move |axis| list.get(axis).dimension().unwrap_or(DimensionView::Fixed(0)))
    }

    /// For an output that is a cache: the input in which it can be updated in place, and the axis along which it grows.
    pub fn cache(self) -> Option<(usize, usize)> {
        let axis = self.0.get(6).number()?;
        Some((self.0.get(5).get(0).number()? as usize, axis as usize))
    }
}

/// One dimension of an input or output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DimensionView<'a> {
    /// Always this size.
    Fixed(u64),
    /// The value of the symbol with this index.
    Symbol(usize),
    /// A size that the run works out, described for people.
    Computed(&'a str),
}

/// The text of a failure that generated code can report.
#[derive(Clone, Copy, Debug)]
pub struct MessageView<'a>(Item<'a>);

impl<'a> MessageView<'a> {
    /// The kind of fault.
    pub fn kind(self) -> FailureKind {
        self.0.get(0).failure_kind().unwrap_or(FailureKind::ValueError)
    }

    /// The text. A number is printed between each two pieces.
    pub fn pieces(self) -> impl Iterator<Item = &'a str> {
        let list = self.0.get(1);
        (0..list.count()).map(move |index| list.get(index).text().unwrap_or(""))
    }
}
