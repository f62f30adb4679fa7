//! The checking mode, in which the host may move every piece of temporary memory between guard pages.
//!
//! The memory plan is made and obeyed as usual. Each piece's planned address and exact size then go to the host, which
//! answers with the address to use. Kernels find the `call` that this needs just before the symbols.

use crate::Options;
use crate::loops::{Callee, Kind, Value};

/// Room on the entry function's stack for `count` symbols.
pub(super) fn room_for_symbols<'f>(call: Value<'f>, count: usize, options: &Options) -> Value<'f> {
    let room = call.builder().stack(Kind::I64.times(1), count + usize::from(options.fenced));
    if !options.fenced {
        return room;
    }
    room.set_element(0, call);
    room.offset(1, Kind::I64)
}

/// Where the `bytes` that were planned at `address` are to be. The first `keep` of them move there.
pub(super) fn moved<'f>(symbols: Value<'f>, address: Value<'f>, bytes: Value<'f>, keep: Value<'f>) -> Value<'f> {
    let arguments = [symbols.element(-1, Kind::Ptr), address, bytes, keep];
    symbols.builder().call(Callee::External("wootz_fence"), &arguments, Kind::Ptr.times(1))
}
