//! What a library says about itself, in a section that can be read without running any of its code.
//!
//! The bytes hold no addresses and need no alignment. They are [`MAGIC`], the format version (u32), the length of
//! the rest (u32), and a *list*. A list is a count (u32), the end of each item (u32 each, measured from the first
//! item's start), and the items. An item is a list, UTF-8 text or a number, as its place decides; numbers are
//! little-endian. Readers ignore items after those they know, so an addition that older readers can safely miss
//! needs no new version.
//!
//! | List | Items |
//! | --- | --- |
//! | descriptor | target, modes (u64; 1 is strict math), symbols, inputs, outputs, weights, externals, messages, options |
//! | input, output | name, type (u8), dimensions, flags (u8: 1 optional, 2 presence, 4 opaque), default, aliases, axis |
//! | weight | name, type (u8), dimensions (u64 each), offset (u64), length (u64), packed (u8) |
//! | message | kind (u8: 0 value, 1 index), pieces |
//!
//! A dimension of an input or output is a tag byte and then: for 0, a size (u64); for 1, a symbol's index (u64); for
//! 2, text. A type is its place in [`DType::ALL`](crate::DType::ALL). The default is a list of at most one weight's
//! index, and the aliases a list of inputs' indices (u64 each). The axis (u64) is that of a cache. It is empty for
//! other tensors. The options are a list of texts.

#[cfg(feature = "alloc")]
mod owned;
mod view;

#[cfg(feature = "alloc")]
pub use owned::{Descriptor, Dimension, Message, TensorInfo, WeightInfo};
pub use view::{DescriptorView, DimensionView, MessageView, TensorView};

use core::fmt;

/// The ELF section that holds the descriptor.
pub const DESCRIPTOR_SECTION: &str = ".wootz.descriptor";
/// The ELF section that weights' offsets are measured in.
pub const WEIGHTS_SECTION: &str = ".wootz.weights";
/// The first bytes of a descriptor.
pub const MAGIC: [u8; 8] = *b"WOOTZLIB";
/// The format that this crate writes, and the newest that it reads. It covers the library's whole interface.
pub const FORMAT_VERSION: u32 = 1;

const HEADER_BYTES: usize = 16;
const STRICT_MATH: u64 = 1;

/// The kind of fault that a message reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FailureKind {
    /// Sizes or values that the model cannot work with.
    ValueError,
    /// An index that is out of range.
    IndexError,
}

/// Why bytes are not a usable descriptor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DescriptorError {
    /// The bytes do not follow the format.
    Damaged,
    /// The format version, which is newer than [`FORMAT_VERSION`].
    Newer(u32),
    /// A linker has joined the descriptors of several models.
    Several,
}

impl fmt::Display for DescriptorError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Damaged => f.write_str("its descriptor is damaged"),
            Self::Several => f.write_str(
                "several models have been linked into it; name one of the objects or static libraries that it was \
                 linked from",
            ),
            Self::Newer(version) => write!(
                f,
                "it has format version {version}, but this wootz reads up to version {FORMAT_VERSION}; \
                 upgrade wootz, or compile the model again"
            ),
        }
    }
}

impl core::error::Error for DescriptorError {}
