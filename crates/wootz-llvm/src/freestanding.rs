//! Holds generated code to what a freestanding object may call.
//!
//! It reads machine code and not loops, because LLVM adds calls of its own, such as `floorf` on a CPU without SSE4.1.

use crate::Error;
use object::{
    Endianness, Object, ObjectSection, ObjectSymbol, RelocationTarget, SymbolKind, read::Result, read::elf::ElfFile64,
};

/// All that the program around a freestanding object has to define.
pub const IMPORTS: [&str; 3] = ["memcpy", "memmove", "memset"];

/// What the freestanding support code has of libm.
const SUPPLIED: [&str; 2] = ["cosf", "sinf"];

/// Stand-ins for the rest of what support code calls.
pub const STAND_INS: &str = include_str!("freestanding.ll");

/// Refuses the first function of these objects that calls something that is neither ours nor one of [`IMPORTS`].
pub fn check(objects: &[Vec<u8>]) -> std::result::Result<(), Error> {
    for object in objects {
        let call =
            foreign_call(object).map_err(|error| Error::Link(format!("an object file is unreadable: {error}")))?;
        if let Some((kernel, function)) = call {
            return Err(Error::NeedsLibrary { kernel: kernel.into(), function: function.into() });
        }
    }
    Ok(())
}

/// A caller and its callee.
fn foreign_call(object: &[u8]) -> Result<Option<(&str, &str)>> {
    let file = ElfFile64::<Endianness>::parse(object)?;
    for section in file.sections() {
        for (offset, relocation) in section.relocations() {
            let RelocationTarget::Symbol(index) = relocation.target() else { continue };
            let callee = file.symbol_by_index(index)?;
            let name = callee.name()?;
            let is_ours = name.starts_with("wootz_") || SUPPLIED.contains(&name);
            if callee.is_undefined() && !is_ours && !IMPORTS.contains(&name) {
                let caller = file.symbols().find(|symbol| {
                    let is_here = symbol.kind() == SymbolKind::Text && symbol.section_index() == Some(section.index());
                    is_here && (symbol.address()..symbol.address() + symbol.size()).contains(&offset)
                });
                return Ok(Some((caller.map_or(Ok(""), |caller| caller.name())?, name)));
            }
        }
    }
    Ok(None)
}
