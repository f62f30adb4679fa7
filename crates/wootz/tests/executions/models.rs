//! The models under test, each compiled once, and what the tests share.

use std::{
    fmt::Debug,
    sync::{Arc, LazyLock},
};

use wootz::{Argument, DType, Execution, Library, Memory, RuntimeError, Status};
use wootz_graph::{Builder, Dim, Reduce, optimize};

pub fn compile(build: impl FnOnce(&mut Builder)) -> Arc<Library> {
    let (mut builder, folder) = (Builder::default(), tempfile::tempdir().unwrap());
    build(&mut builder);
    let (graph, target) = (optimize(builder.finish()).unwrap(), wootz_kernel::Target::native());
    let program = wootz_kernel::lower(&graph, &target, &wootz_kernel::Options::default()).unwrap();
    wootz_llvm::build_library(&program, &folder.path().join("model.so"), &|_| {}).unwrap();
    Arc::new(Library::load(folder.path().join("model.so")).unwrap())
}

/// From `a` and `b`, both f32[n, 3]: their `sum`; `joined`, which extends `a` by `b`; and each column's `dot` product.
pub fn pair<'data>() -> Execution<'data> {
    static LIBRARY: LazyLock<Arc<Library>> = LazyLock::new(|| {
        compile(|builder| {
            let shape = [builder.symbol("n"), Dim::fixed(3)];
            let [a, b] = ["a", "b"].map(|name| builder.input(name, DType::F32, &shape).unwrap());
            let sum = builder.map([a, b], |[a, b]| a + b).unwrap();
            let joined = builder.concat(&[a, b], 0).unwrap();
            let products = builder.map([a, b], |[a, b]| a * b).unwrap();
            let dot = builder.reduce(Reduce::Sum, products, &[0]).unwrap();
            [("sum", sum), ("joined", joined), ("dot", dot)]
                .into_iter()
                .for_each(|(name, it)| builder.output(name, it));
        })
    });
    Execution::new(LIBRARY.clone())
}

pub static A: [f32; 6] = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0];
pub static B: [f32; 6] = [10.0, 20.0, 30.0, 40.0, 50.0, 60.0];
pub static SUM: [f32; 6] = [11.0, 22.0, 33.0, 44.0, 55.0, 66.0];

/// [`pair`], ready to run on [`A`] and [`B`] with no output wanted.
pub fn ready<'data>() -> Execution<'data> {
    let mut execution = pair();
    execution.bind_input("a", Argument::slice(&A).shape(&[2, 3])).unwrap();
    execution.bind_input("b", Argument::slice(&B).shape(&[2, 3])).unwrap();
    (0..3).for_each(|output| execution.bind_output(output, Argument::no_value()).unwrap());
    execution
}

pub fn bytes(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_ne_bytes()).collect()
}

pub fn pool(values: &[f32]) -> Memory {
    let pool = Memory::anonymous(size_of_val(values) as u64).unwrap();
    pool.write(0, &bytes(values)).unwrap();
    pool
}

pub fn contents(pool: &Memory) -> Vec<f32> {
    let mut bytes = vec![0; pool.len() as usize];
    pool.read(0, &mut bytes).unwrap();
    bytes.as_chunks().0.iter().map(|&value| f32::from_ne_bytes(value)).collect()
}

#[track_caller]
pub fn refused(outcome: Result<impl Debug, RuntimeError>, expected: Status, text: &str) {
    let Err(RuntimeError::Run { status, message }) = outcome else { panic!("got {outcome:?}") };
    assert_eq!((status, message.as_str()), (expected, text));
}
