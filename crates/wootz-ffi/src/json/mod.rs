//! Saves any graph of objects as JSON, and loads it back with its sharing intact.
//!
//! The file is a flat list of nodes, each of which refers only to earlier ones. So it cannot express a cycle, and
//! neither direction recurses. Equal graphs give equal text, and whatever is saved can be loaded.

mod load;
mod save;

pub use load::from_json;
pub use save::to_json;

use crate::Error;

const FORMAT: &str = "wootz-objects";
const VERSION: u64 = 1;

/// The longest chain of objects. Code that walks a loaded graph usually recurses, and has to be able to finish.
const MAX_DEPTH: usize = 2048;

fn too_deep() -> Error {
    Error::value_error(format_args!("objects are nested more than {MAX_DEPTH} deep"))
}

/// Turns native elements into little-endian ones, or back.
fn swap_if_big_endian(bytes: &mut [u8], element_size: usize) {
    if cfg!(target_endian = "big") {
        bytes.chunks_exact_mut(element_size).for_each(<[u8]>::reverse);
    }
}
