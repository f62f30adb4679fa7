//! Records why a call failed.
//!
//! Invariants: the first failure of a call is the one kept, whichever threads report one. A message is UTF-8, has no
//! NUL inside, and is cut short if it does not fit.

use core::{
    cell::UnsafeCell,
    ffi::{CStr, c_char},
    fmt::{self, Display, Write},
    mem::MaybeUninit,
    sync::atomic::{AtomicI32, Ordering::Relaxed},
};
use wootz_abi::{MESSAGE_BYTES, Status};

/// The longest kind of error, such as `ValueError`, with its NUL.
const KIND_BYTES: usize = 64;
/// A longer name is shortened, to leave room for what is said about it.
const NAME_BYTES: usize = 200;

/// Proof that a [`Failure`] holds a status and a message.
pub struct Failed(());

pub type Result<T> = core::result::Result<T, Failed>;

/// Records a failure with a formatted message, and gives [`Failed`].
macro_rules! fail {
    ($failure:expr, $status:ident, $($format:tt)*) => {
        $failure.record(wootz_abi::Status::$status, format_args!($($format)*))
    };
}
pub(crate) use fail;

/// The outcome of one call.
pub struct Failure {
    status: AtomicI32,
    message: UnsafeCell<MaybeUninit<[u8; MESSAGE_BYTES]>>,
    kind: UnsafeCell<MaybeUninit<[u8; KIND_BYTES]>>,
}

impl Failure {
    pub fn new() -> Self {
        let (message, kind) = (UnsafeCell::new(MaybeUninit::uninit()), UnsafeCell::new(MaybeUninit::uninit()));
        Self { status: AtomicI32::new(Status::OK.0), message, kind }
    }

    #[cold]
    #[inline(never)]
    pub fn record(&self, status: Status, message: fmt::Arguments<'_>) -> Failed {
        self.record_kind(status, format_args!("{}", status.kind().to_str().unwrap_or_default()), message)
    }

    /// As [`Self::record`], for a kind of error that the status may not tell.
    pub fn record_kind(&self, status: Status, kind: fmt::Arguments<'_>, message: fmt::Arguments<'_>) -> Failed {
        if self.status.compare_exchange(Status::OK.0, status.0, Relaxed, Relaxed).is_ok() {
            // SAFETY: only one thread wins the exchange, and readers need `&mut self`.
            let buffers = unsafe { ((*self.message.get()).write([0; _]), (*self.kind.get()).write([0; _])) };
            format_into(buffers.0, message);
            format_into(buffers.1, kind);
        }
        Failed(())
    }

    /// Fails if anything has been recorded.
    pub fn check(&self) -> Result<()> {
        if self.status.load(Relaxed) == Status::OK.0 { Ok(()) } else { Err(Failed(())) }
    }

    /// The status, kind and message that were recorded, if any.
    pub fn recorded(&mut self) -> Option<(Status, &CStr, &CStr)> {
        let status = Status(*self.status.get_mut());
        if status == Status::OK {
            return None;
        }
        // SAFETY: whoever set the status also wrote the kind and the message.
        let (kind, message) =
            unsafe { (self.kind.get_mut().assume_init_ref(), self.message.get_mut().assume_init_ref()) };
        let text = |bytes| CStr::from_bytes_until_nul(bytes).unwrap_or_default();
        Some((status, text(kind), text(message)))
    }
}

/// Writes as many whole characters as fit before a NUL.
pub fn format_into<'a>(buffer: &'a mut [u8], text: fmt::Arguments<'_>) -> &'a CStr {
    struct Cursor<'a>(&'a mut [u8]);
    impl Write for Cursor<'_> {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            for character in text.chars().map(|c| if c == '\0' { char::REPLACEMENT_CHARACTER } else { c }) {
                if character.len_utf8() >= self.0.len() {
                    return Err(fmt::Error);
                }
                let (place, rest) = core::mem::take(&mut self.0).split_at_mut(character.len_utf8());
                character.encode_utf8(place);
                self.0 = rest;
            }
            Ok(())
        }
    }
    let mut cursor = Cursor(buffer);
    let _cut_short = cursor.write_fmt(text);
    if let Some(end) = cursor.0.first_mut() {
        *end = 0;
    }
    CStr::from_bytes_until_nul(buffer).unwrap_or_default()
}

/// A name from the model, of bounded length.
pub fn shortened(name: &str) -> impl Display {
    fmt::from_fn(move |f| {
        let start = name.get(..name.floor_char_boundary(NAME_BYTES)).unwrap_or(name);
        f.write_str(start)?;
        f.write_str(if start.len() < name.len() { "..." } else { "" })
    })
}

/// The items, with commas between them.
pub fn listed<Items: Iterator<Item: Display>>(items: impl Fn() -> Items) -> impl Display {
    fmt::from_fn(move |f| {
        items().enumerate().try_for_each(|(index, item)| write!(f, "{}{item}", if index == 0 { "" } else { ", " }))
    })
}

/// # Safety
/// `buffer` is writable for `capacity` bytes.
pub unsafe fn copy_message(message: &CStr, buffer: *mut c_char, capacity: usize) {
    let capacity = capacity.min(MESSAGE_BYTES);
    // SAFETY: the caller vouches for the memory, which is initialised before it becomes a slice.
    let buffer = unsafe {
        buffer.write_bytes(0, capacity);
        core::slice::from_raw_parts_mut(buffer.cast(), capacity)
    };
    format_into(buffer, format_args!("{}", message.to_str().unwrap_or_default()));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_cut_between_characters_and_holds_no_nul() {
        assert_eq!(format_into(&mut [1; 5], format_args!("aé€")), c"aé");
        assert_eq!(format_into(&mut [1; 9], format_args!("a\0b")), c"a\u{fffd}b");
        assert_eq!(format_into(&mut [], format_args!("a")), c"");
    }

    #[test]
    fn the_first_failure_is_kept() {
        let mut failure = Failure::new();
        assert_eq!(failure.recorded(), None);
        fail!(failure, INDEX_ERROR, "first");
        fail!(failure, CANCELLED, "second");
        assert_eq!(failure.recorded(), Some((Status::INDEX_ERROR, c"IndexError", c"first")));
    }

    #[test]
    fn a_long_name_leaves_room_for_the_rest() {
        assert_eq!(shortened(&"€".repeat(1000)).to_string(), "€".repeat(66) + "...");
    }
}
