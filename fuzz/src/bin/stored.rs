//! Every other file that wootz reads with code of its own. The first byte picks the reader.
#![no_main]

// Included, so that the command line's readers need not be public.
#[path = "../../../crates/wootz-cli/src/images/decode.rs"]
mod decode;
#[allow(dead_code, unused_imports)]
#[path = "../../../crates/wootz-cli/src/files/mod.rs"]
mod files;
#[allow(dead_code)]
#[path = "../../../crates/wootz-cli/src/labels.rs"]
mod labels;
#[allow(dead_code)]
#[path = "../../../crates/wootz-cli/src/terminal.rs"]
mod terminal;

use libfuzzer_sys::fuzz_target;
use wootz::{Descriptor, Options, ffi, te};
use wootz_fuzz::{cap_memory, file};
use wootz_graph::Graph;

/// For `decode`. The command line's own limit allows images that take seconds.
const LONGEST_SIDE: u32 = 128;

fuzz_target!(init: cap_memory(1), |bytes: &[u8]| {
    match bytes {
        [b'y', rest @ ..] => tensors("x.npy", rest),
        [b'z', rest @ ..] => tensors("x.npz", rest),
        [b's', rest @ ..] => tensors("x.safetensors", rest),
        [b'b', rest @ ..] => tensors("x.pb", rest),
        [b'p', rest @ ..] => tensors("x.params", rest),
        [b'l', rest @ ..] => drop(labels::Labels::read(&file("labels.txt", rest), 1)),
        [b'i', rest @ ..] => drop(decode::upright(&file("image", rest))),
        [b'e', rest @ ..] => library(rest),
        [b'd', rest @ ..] => descriptor(rest),
        [b'j', rest @ ..] => objects(&String::from_utf8_lossy(rest)),
        [b'g', rest @ ..] => graph(&String::from_utf8_lossy(rest)),
        _ => {}
    }
});

fn tensors(name: &str, bytes: &[u8]) {
    let tensors = match files::read(&file(name, bytes)) {
        Ok(files::Contents::One { tensor, .. }) => vec![tensor],
        Ok(files::Contents::Archive(members)) => members.into_iter().filter_map(|(_, tensor)| tensor.ok()).collect(),
        Err(_) => return,
    };
    for tensor in tensors {
        assert_eq!(tensor.iter().count(), tensor.shape().iter().product::<usize>());
    }
}

/// Only what is read before loading: a library's code is trusted.
fn library(bytes: &[u8]) {
    let path = file("library", bytes);
    let _ = (wootz::read_descriptor(&path), ffi::__private::survey(&path));
}

fn descriptor(bytes: &[u8]) {
    let Ok(decoded) = Descriptor::decode(bytes) else { return };
    assert_eq!(Descriptor::decode(&decoded.encode().unwrap()), Ok(decoded));
}

fn objects(text: &str) {
    let Ok(loaded) = ffi::from_json(text) else { return };
    let saved = ffi::to_json(&loaded).unwrap();
    assert_eq!(ffi::to_json(&ffi::from_json(&saved).unwrap()).unwrap(), saved);
    // Loaded expressions have passed none of the checks that making them does. The target stops the build before LLVM.
    if let Ok([inputs @ .., output]) = loaded.get::<Vec<te::Tensor>>().as_deref() {
        te::build(inputs, std::slice::from_ref(output), &Options::new().target("none")).unwrap_err();
    }
}

fn graph(text: &str) {
    if let Ok(graph) = text.parse::<Graph>() {
        let _ = graph.to_string().parse::<Graph>();
    }
}
