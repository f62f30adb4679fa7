//! An ONNX file, through the importer, the rewrites and the generation of kernels. LLVM is left out, as it is slow.
#![no_main]

use fastrand::Rng;
use libfuzzer_sys::{fuzz_crossover, fuzz_mutator, fuzz_target, fuzzer_mutate};
use prost::Message;
use wootz::{Optimize, Options, Stage, WeightType};
use wootz_fuzz::{cap_memory, file, mutation};
use wootz_onnx::{ImportOptions, ModelFile, testing::ModelProto};

fuzz_target!(
    init: {
        // Symbolic sizes are interned for good, so a long run needs more than any one model.
        cap_memory(3);
        file("data", &[1; 256]);
    },
    |bytes: &[u8]| compile(bytes)
);

fn compile(bytes: &[u8]) {
    let path = file("model.onnx", bytes);
    let (Ok(model), plain) = (ModelFile::open(&path), ImportOptions::default()) else { return };
    model.survey(&plain);
    let options = match bytes.len() % 8 {
        0 => Options::new().optimize(Optimize::Size).strict_math(true),
        1 => Options::new().weights(WeightType::Int4),
        2 => Options::new().target("neoverse-n1"),
        3 | 4 => Options::new().target("x86-64-v4"),
        _ => Options::new().target("x86-64-v3"),
    };
    let Err(error) = wootz::emit(&path, Stage::Kernels, &options) else { return };
    let text = error.to_string();
    assert!(!["internal error", "invalid graph", "rewrite "].iter().any(|own| text.starts_with(own)), "{text}");
    model.obstacles(&plain);
}

fuzz_mutator!(|bytes: &mut [u8], length: usize, room: usize, seed: u32| {
    let mut random = Rng::with_seed(seed.into());
    let changed = ModelProto::decode(&bytes[..length]).ok().filter(|_| random.u8(..4) > 0).and_then(|mut model| {
        (0..8).find_map(|_| mutation::mutate(&mut model, &mut random))?;
        store(&model, &mut bytes[..room])
    });
    changed.unwrap_or_else(|| fuzzer_mutate(bytes, length, room))
});

fuzz_crossover!(|first: &[u8], second: &[u8], out: &mut [u8], seed: u32| {
    let chained = ModelProto::decode(first).ok().zip(ModelProto::decode(second).ok()).and_then(|(mut model, next)| {
        mutation::chain(&mut model, next, &mut Rng::with_seed(seed.into()))?;
        store(&model, out)
    });
    chained.unwrap_or(0)
});

fn store(model: &ModelProto, mut out: &mut [u8]) -> Option<usize> {
    model.encode(&mut out).ok().map(|()| model.encoded_len())
}
