//! Remembers the objects of recent modules. Register tiles and helpers are the same in most models, and take half of
//! the time of a small one, so a process that compiles many pays for them once.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard};

use crate::{Cpu, Error, codegen};

const MAX_BYTES: usize = 16 << 20;

struct Compiled {
    settings: String,
    ir: String,
    object: Vec<u8>,
}

/// The last used comes first.
fn recent() -> MutexGuard<'static, VecDeque<Compiled>> {
    static RECENT: Mutex<VecDeque<Compiled>> = Mutex::new(VecDeque::new());
    RECENT.lock().expect("nothing panics with the lock")
}

/// As [`codegen::object`].
pub(crate) fn object(ir: &str, cpu: Cpu<'_>, passes: &str) -> Result<Vec<u8>, Error> {
    let settings = format!("{:?}", (cpu.architecture, cpu.name, cpu.features, passes));
    let compiled = match take(&settings, ir) {
        Some(compiled) => compiled,
        None => Compiled { object: codegen::object(ir, cpu, passes)?, ir: ir.into(), settings },
    };
    let (object, mut recent, mut bytes) = (compiled.object.clone(), recent(), 0);
    recent.push_front(compiled);
    recent.retain(|compiled| {
        bytes += compiled.ir.len() + compiled.object.len();
        bytes <= MAX_BYTES
    });
    Ok(object)
}

fn take(settings: &str, ir: &str) -> Option<Compiled> {
    let mut recent = recent();
    let position = recent.iter().position(|compiled| compiled.ir == ir && compiled.settings == settings)?;
    recent.remove(position)
}
