//! The descriptor as ordinary data, for the compiler and for hosts.
//!
//! Decoding checks every byte that it uses, and takes time and memory in proportion to their number.

use super::{
    DescriptorError, DescriptorView, DimensionView, FORMAT_VERSION, FailureKind, MAGIC, STRICT_MATH, view::Item,
};
use crate::DType;
use alloc::{string::String, vec::Vec};

/// A library's signature, weights and options.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Descriptor {
    /// The format version that the library was written in. Encoding always writes [`FORMAT_VERSION`].
    pub format_version: u32,
    /// The CPUs that the library was compiled for.
    pub target: String,
    /// The other choices that it was compiled with, as command-line flags, for people to read.
    pub options: Vec<String>,
    /// Whether subnormal numbers are kept.
    pub strict_math: bool,
    /// The names of the symbolic dimensions. Each is a dimension of some input.
    pub symbols: Vec<String>,
    /// The inputs, in call order.
    pub inputs: Vec<TensorInfo>,
    /// The outputs, in call order.
    pub outputs: Vec<TensorInfo>,
    /// The constants in the weights section.
    pub weights: Vec<WeightInfo>,
    /// The names of the functions that the host has to supply.
    pub externals: Vec<String>,
    /// The failures that generated code can report.
    #[doc(hidden)] // For the support code; not a stable interface.
    pub messages: Vec<Message>,
}

/// An input or output.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TensorInfo {
    /// The name in the model.
    pub name: String,
    /// The element type.
    pub dtype: DType,
    /// The dimensions, outermost first.
    pub shape: Vec<Dimension>,
    /// For an input that may be left without a value: the row-major weight that then stands in.
    pub default: Option<usize>,
    /// Whether the model can do without this input. The next input then says whether it has a value.
    pub optional: bool,
    /// Whether this is the bool that tells the model if the input before it has a value.
    pub presence: bool,
    /// Whether this input is a string of bytes that only external functions read.
    pub opaque: bool,
    /// The inputs whose memory this output may share.
    pub aliases: Vec<usize>,
    /// For an output that is a cache, which can be updated in place in its first alias: the axis along which it grows.
    pub cache_axis: Option<usize>,
}

impl TensorInfo {
    /// A tensor that always has a value of its own.
    #[doc(hidden)] // For the compiler; not a stable interface.
    pub fn new(name: impl Into<String>, dtype: DType, shape: Vec<Dimension>) -> Self {
        let (name, aliases, cache_axis) = (name.into(), Vec::new(), None);
        Self { name, dtype, shape, default: None, optional: false, presence: false, opaque: false, aliases, cache_axis }
    }
}

/// One dimension of an input or output.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dimension {
    /// Always this size.
    Fixed(u64),
    /// The value of the symbol with this index.
    Symbol(usize),
    /// For outputs only: a size that the run works out, described for people.
    Computed(String),
}

/// A constant in the weights section.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WeightInfo {
    /// The name in the model, with `#2`, `#3` and so on after it where several weights would share it.
    pub name: String,
    /// The element type.
    pub dtype: DType,
    /// The dimensions, outermost first.
    pub shape: Vec<u64>,
    /// Bytes from the section's start: a multiple of 64.
    pub offset: u64,
    /// The size in bytes.
    pub length: u64,
    /// Whether the bytes are in a kernel's own layout, and not row-major.
    pub packed: bool,
}

impl WeightInfo {
    /// A row-major weight.
    #[doc(hidden)] // For the compiler; not a stable interface.
    pub fn new(name: impl Into<String>, dtype: DType, shape: Vec<u64>, offset: u64, length: u64) -> Self {
        Self { name: name.into(), dtype, shape, offset, length, packed: false }
    }
}

/// The text of a failure that generated code can report.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Message {
    /// The kind of fault.
    pub kind: FailureKind,
    /// The text. A number is printed between each two pieces.
    pub pieces: Vec<String>,
}

impl Descriptor {
    /// The bytes of the descriptor section, or `None` if they would reach 4 GiB.
    #[doc(hidden)] // For the compiler; not a stable interface.
    pub fn encode(&self) -> Option<Vec<u8>> {
        let modes = if self.strict_math { STRICT_MATH } else { 0 };
        let body = list(&[
            self.target.as_bytes(),
            &modes.to_le_bytes(),
            &list(&self.symbols),
            &list_of(&self.inputs, encode_tensor),
            &list_of(&self.outputs, encode_tensor),
            &list_of(&self.weights, encode_weight),
            &list(&self.externals),
            &list_of(&self.messages, |message| list(&[&[message.kind as u8][..], &list(&message.pieces)])),
            &list(&self.options),
        ]);
        // Every count and offset inside is smaller than this length, so none was cut short.
        let length = u32::try_from(body.len()).ok()?;
        Some([&MAGIC[..], &FORMAT_VERSION.to_le_bytes(), &length.to_le_bytes(), &body].concat())
    }

    /// Reads the bytes of a descriptor section.
    #[doc(hidden)] // For the loaders; not a stable interface.
    pub fn decode(bytes: &[u8]) -> Result<Self, DescriptorError> {
        let DescriptorView(root) = DescriptorView::new(bytes)?;
        let version = Item(&bytes[MAGIC.len()..]).count() as u32;
        decode_root(root, version).filter(Self::is_consistent).ok_or(DescriptorError::Damaged)
    }

    /// Whether the inputs bind every symbol, no dimension needs anything else, and every index refers to something.
    pub fn is_consistent(&self) -> bool {
        let mut bound = alloc::vec![false; self.symbols.len()];
        for dimension in self.inputs.iter().flat_map(|input| &input.shape) {
            match *dimension {
                Dimension::Fixed(_) => {}
                Dimension::Symbol(index) if index < bound.len() => bound[index] = true,
                _ => return false,
            }
        }
        let unknown = |dimension: &Dimension| matches!(*dimension, Dimension::Symbol(index) if index >= bound.len());
        let is_followed = |(index, input): (usize, &TensorInfo)| {
            input.optional == self.inputs.get(index + 1).is_some_and(|next| next.presence)
        };
        let has_past = |output: &TensorInfo| {
            output.cache_axis.is_none_or(|axis| axis < output.shape.len() && !output.aliases.is_empty())
        };
        let refers_within = self.inputs.iter().enumerate().all(is_followed)
            && self.outputs.iter().all(has_past)
            && self.inputs.iter().flat_map(|input| input.default).all(|weight| weight < self.weights.len())
            && self.outputs.iter().flat_map(|output| &output.aliases).all(|&input| input < self.inputs.len());
        refers_within && !bound.contains(&false) && !self.outputs.iter().flat_map(|output| &output.shape).any(unknown)
    }
}

fn list(items: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut bytes = Vec::from((items.len() as u32).to_le_bytes());
    let mut end = 0;
    for item in items {
        end += item.as_ref().len();
        bytes.extend((end as u32).to_le_bytes());
    }
    items.iter().for_each(|item| bytes.extend_from_slice(item.as_ref()));
    bytes
}

fn list_of<T, Bytes: AsRef<[u8]>>(items: &[T], encode: impl Fn(&T) -> Bytes) -> Vec<u8> {
    list(&items.iter().map(encode).collect::<Vec<_>>())
}

fn encode_tensor(tensor: &TensorInfo) -> Vec<u8> {
    let shape = list_of(&tensor.shape, |dimension| match dimension {
        Dimension::Fixed(size) => [&[0][..], &size.to_le_bytes()].concat(),
        Dimension::Symbol(index) => [&[1][..], &(*index as u64).to_le_bytes()].concat(),
        Dimension::Computed(text) => [&[2], text.as_bytes()].concat(),
    });
    let flags = u8::from(tensor.optional) | u8::from(tensor.presence) << 1 | u8::from(tensor.opaque) << 2;
    let numbers = |numbers: &[usize]| list_of(numbers, |&number| (number as u64).to_le_bytes());
    let (default, aliases) = (numbers(tensor.default.as_slice()), numbers(&tensor.aliases));
    let axis = tensor.cache_axis.map_or(Vec::new(), |axis| (axis as u64).to_le_bytes().into());
    list(&[tensor.name.as_bytes(), &[tensor.dtype as u8], &shape, &[flags], &default, &aliases, &axis])
}

fn encode_weight(weight: &WeightInfo) -> Vec<u8> {
    list(&[
        weight.name.as_bytes(),
        &[weight.dtype as u8],
        &list_of(&weight.shape, |size| size.to_le_bytes()),
        &weight.offset.to_le_bytes(),
        &weight.length.to_le_bytes(),
        &[weight.packed.into()],
    ])
}

/// Each item starts where the last ended, so no byte is decoded twice.
fn decode_list<'a, T>(list: Item<'a>, decode: impl Fn(Item<'a>) -> Option<T>) -> Option<Vec<T>> {
    list.0.first_chunk::<4>()?;
    (0..list.count()).map(|index| decode(list.try_get(index)?)).collect()
}

fn fields<const N: usize>(record: Item<'_>) -> Option<[Item<'_>; N]> {
    decode_list(record, Some)?.first_chunk().copied()
}

fn decode_text(item: Item<'_>) -> Option<String> {
    item.text().map(String::from)
}

fn decode_root(root: Item<'_>, format_version: u32) -> Option<Descriptor> {
    let [target, modes, symbols, inputs, outputs, weights, externals, messages, options] = fields(root)?;
    Some(Descriptor {
        format_version,
        target: decode_text(target)?,
        options: decode_list(options, decode_text)?,
        strict_math: modes.number()? & STRICT_MATH != 0,
        symbols: decode_list(symbols, decode_text)?,
        inputs: decode_list(inputs, decode_tensor)?,
        outputs: decode_list(outputs, decode_tensor)?,
        weights: decode_list(weights, decode_weight)?,
        externals: decode_list(externals, decode_text)?,
        messages: decode_list(messages, |message| {
            let [kind, pieces] = fields(message)?;
            Some(Message { kind: kind.failure_kind()?, pieces: decode_list(pieces, decode_text)? })
        })?,
    })
}

fn decode_tensor(tensor: Item<'_>) -> Option<TensorInfo> {
    let [name, dtype, shape, Item(&[flags]), default, aliases, axis] = fields(tensor)? else { return None };
    let numbers = |list| decode_list(list, |number| usize::try_from(number.number()?).ok());
    let shape = decode_list(shape, |dimension| {
        Some(match dimension.dimension()? {
            DimensionView::Fixed(size) => Dimension::Fixed(size),
            DimensionView::Symbol(index) => Dimension::Symbol(index),
            DimensionView::Computed(text) => Dimension::Computed(text.into()),
        })
    })?;
    let [optional, presence, opaque] = [1, 2, 4].map(|bit| flags & bit != 0);
    let (name, default, aliases) = (decode_text(name)?, numbers(default)?.first().copied(), numbers(aliases)?);
    let cache_axis = axis.number().map(|axis| axis as usize);
    Some(TensorInfo { name, dtype: dtype.dtype()?, shape, default, optional, presence, opaque, aliases, cache_axis })
}

fn decode_weight(weight: Item<'_>) -> Option<WeightInfo> {
    let [name, dtype, shape, offset, length, Item(&[packed @ (0 | 1)])] = fields(weight)? else { return None };
    Some(WeightInfo {
        name: decode_text(name)?,
        dtype: dtype.dtype()?,
        shape: decode_list(shape, Item::number)?,
        offset: offset.number()?,
        length: length.number()?,
        packed: packed == 1,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use alloc::vec;

    fn sample() -> Descriptor {
        let shape = vec![Dimension::Symbol(0), Dimension::Fixed(1 << 40)];
        let computed = vec![Dimension::Computed("2*größe".into())];
        let weight = |&dtype| WeightInfo {
            name: "w".into(),
            dtype,
            shape: vec![3, 0],
            offset: 1 << 33,
            length: 1 << 34,
            packed: dtype == DType::F32,
        };
        Descriptor {
            format_version: FORMAT_VERSION,
            target: "x86-64-v3".into(),
            options: vec!["--strict-math".into()],
            strict_math: true,
            symbols: vec!["größe".into()],
            inputs: vec![TensorInfo { default: Some(0), opaque: true, ..TensorInfo::new("a\0b", DType::BF16, shape) }],
            outputs: vec![TensorInfo {
                aliases: vec![0],
                cache_axis: Some(0),
                ..TensorInfo::new("", DType::U64, computed)
            }],
            weights: DType::ALL.iter().map(weight).collect(),
            externals: vec!["demo.add".into()],
            messages: vec![Message { kind: FailureKind::IndexError, pieces: vec!["index ".into(), "".into()] }],
        }
    }

    #[test]
    fn both_readers_return_what_was_written() {
        let bytes = sample().encode().unwrap();
        assert_eq!(Descriptor::decode(&bytes), Ok(sample()));
        let view = DescriptorView::new(&bytes).unwrap();
        assert_eq!((view.strict_math(), view.symbol(0), view.external_count()), (true, "größe", 1));
        let input = view.inputs().next().unwrap();
        assert_eq!((input.name(), input.dtype()), ("a\0b", DType::BF16));
        assert!(input.shape().eq([DimensionView::Symbol(0), DimensionView::Fixed(1 << 40)]));
        assert_eq!((input.cache(), view.output(0).unwrap().cache()), (None, Some((0, 0))));
        assert!(view.message(0).unwrap().pieces().eq(["index ", ""]));
        assert!(view.message(1).is_none());
    }

    #[test]
    fn stored_type_numbers_never_change() {
        let names = "bool i8 i16 i32 i64 u8 u16 u32 u64 f16 bf16 f32 f64 f8e4m3fn f8e4m3fnuz f8e5m2 f8e5m2fnuz f8e8m0 \
            i4 u4 i2 u2 f4e2m1 f6e2m3 f6e3m2";
        for (number, name) in (0..).zip(names.split(' ')) {
            let dtype = Item(&[number]).dtype().unwrap();
            assert_eq!((dtype.name(), dtype as u8), (name, number));
        }
    }

    #[test]
    fn a_newer_format_is_told_from_damage() {
        let mut bytes = sample().encode().unwrap();
        bytes[8] = 2;
        assert_eq!(Descriptor::decode(&bytes), Err(DescriptorError::Newer(2)));
    }

    #[test]
    fn items_added_at_the_end_are_ignored() {
        let items = [&b"y"[..], &[DType::F32 as u8], &list(&[[0u8; 9]]), &[0], &[0; 4], &[0; 4], &[], b"later"];
        let expected = TensorInfo::new("y", DType::F32, vec![Dimension::Fixed(0)]);
        assert_eq!(decode_tensor(Item(&list(&items))), Some(expected));
    }

    #[test]
    fn joined_descriptors_are_told_from_damage() {
        let bytes = sample().encode().unwrap();
        for padding in [&[][..], &[0; 7]] {
            assert_eq!(Descriptor::decode(&[&bytes, padding, &bytes].concat()), Err(DescriptorError::Several));
            assert_eq!(Descriptor::decode(&[&bytes, padding, b"other"].concat()), Err(DescriptorError::Damaged));
        }
    }

    #[test]
    fn truncated_bytes_are_refused_and_altered_ones_never_panic() {
        let bytes = sample().encode().unwrap();
        for index in 0..bytes.len() {
            assert_eq!(Descriptor::decode(&bytes[..index]), Err(DescriptorError::Damaged));
            for flip in [1, 0x80, 0xff] {
                let mut altered = bytes.clone();
                altered[index] ^= flip;
                if let Ok(decoded) = Descriptor::decode(&altered) {
                    assert_eq!(Descriptor::decode(&decoded.encode().unwrap()), Ok(decoded));
                }
            }
        }
    }

    #[test]
    fn a_symbol_that_no_input_binds_is_refused() {
        let mut descriptor = sample();
        descriptor.symbols.push("free".into());
        assert_eq!(Descriptor::decode(&descriptor.encode().unwrap()), Err(DescriptorError::Damaged));
    }
}
