//! Compiles a graph for every target, runs it, and compares with the interpreter.

use wootz_checking::{Checked, Fence};
use wootz_graph::{Builder, DType, Dim, Graph, Scalar, Tensor, ValueId, interpret, optimize};
use wootz_kernel::{Options, Program, Target, lower};
use wootz_runtime::{Library, TensorRef};

/// SplitMix64.
pub struct Random(pub u64);

impl Random {
    pub fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    pub fn below(&mut self, limit: usize) -> usize {
        (self.next() % limit as u64) as usize
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Floats between -1 and 1, or integers between -4 and 4.
    pub fn tensor(&mut self, dtype: DType, shape: &[usize]) -> Tensor {
        let element = |_| match dtype.is_float() {
            true => Scalar::from_f64(dtype, self.below(1 << 20) as f64 / f64::from(1 << 19) - 1.0),
            false => Scalar::from_i128(dtype, self.below(9) as i128 - 4),
        };
        Tensor::from_scalars(dtype, shape.into(), (0..shape.iter().product()).map(element)).unwrap()
    }

    pub fn weight(&mut self, b: &mut Builder, shape: &[i64]) -> ValueId {
        b.constant(self.tensor(DType::F32, &shape.iter().map(|&size| size as usize).collect::<Vec<_>>()))
    }

    /// Inputs for `graph`, given the values of its symbols.
    pub fn inputs(&mut self, graph: &Graph, symbols: &[i64]) -> Vec<Tensor> {
        let size = |dim: &Dim| dim.evaluate(symbols, &[]) as usize;
        let types = graph.inputs.iter().map(|input| &graph[input.value].ty);
        types.map(|ty| self.tensor(ty.dtype, &ty.shape.iter().map(size).collect::<Vec<_>>())).collect()
    }
}

pub fn fixed<const N: usize>(sizes: [i64; N]) -> [Dim; N] {
    sizes.map(Dim::fixed)
}

/// Every description. One that this machine cannot run keeps its shape and borrows the machine's CPU, for which
/// its vectors are split and its dot products written out.
pub fn every_target() -> Vec<Target> {
    let Target { architecture, cpu, features, .. } = Target::native();
    let borrow = |target: Target| Target { architecture, cpu, features, ..target };
    Target::ALL.map(|target| if target.runs_here() { target } else { borrow(target) }).into()
}

/// One description for each vector width.
pub fn targets() -> Vec<Target> {
    let mut targets = every_target();
    targets.sort_by_key(|target| target.lanes);
    targets.dedup_by_key(|target| target.lanes);
    targets
}

pub fn load(program: &Program) -> Library {
    let folder = tempfile::tempdir().unwrap();
    wootz_llvm::build_library(program, &folder.path().join("model.so"), &|_| {}).unwrap();
    Library::load(folder.path().join("model.so")).unwrap()
}

/// A copy of some bytes that ends where unreadable memory starts.
struct Fenced {
    pages: memmap2::MmapMut,
    start: usize,
}

const PAGE: usize = 4096;

unsafe extern "C" {
    fn mprotect(start: *mut u8, length: usize, access: i32) -> i32;
}

impl Fenced {
    fn new(bytes: &[u8]) -> Fenced {
        let end = bytes.len().next_multiple_of(PAGE);
        let mut pages = memmap2::MmapMut::map_anon(end + PAGE).unwrap();
        pages[end - bytes.len()..end].copy_from_slice(bytes);
        // SAFETY: the last page is part of this mapping, and nothing reads it.
        assert_eq!(unsafe { mprotect(pages.as_mut_ptr().add(end), PAGE, 0) }, 0);
        Fenced { pages, start: end - bytes.len() }
    }

    fn bytes(&self) -> &[u8] {
        &self.pages[self.start..self.pages.len() - PAGE]
    }
}

/// Half of the least that hosts give a thread. Every template has to fit, at every width.
const STACK_BYTES: usize = 64 << 10;

pub fn run(library: &Library, inputs: &[Tensor]) -> Result<Vec<Tensor>, String> {
    let fenced: Vec<Fenced> = inputs.iter().map(|input| Fenced::new(input.bytes())).collect();
    let pairs = inputs.iter().zip(&fenced);
    let views: Vec<_> =
        pairs.map(|(x, copy)| TensorRef { dtype: x.dtype(), shape: x.shape(), bytes: copy.bytes() }).collect();
    let small = std::thread::Builder::new().stack_size(STACK_BYTES);
    let outputs = std::thread::scope(|scope| small.spawn_scoped(scope, || library.run(&views)).unwrap().join());
    let outputs = outputs.unwrap().map_err(|error| error.to_string())?;
    Ok(outputs.iter().map(|y| Tensor::new(y.dtype(), y.shape().into(), y.bytes().to_vec()).unwrap()).collect())
}

/// How far a float may be from the interpreter's, which sums in f64.
#[derive(Clone, Copy)]
pub enum Tolerance {
    /// A share of the element's own magnitude.
    Each(f64),
    /// A share of the tensor's largest magnitude, or of 1 if that is more: sums may cancel.
    Overall(f64),
}

fn mismatch(actual: &Tensor, expected: &Tensor, tolerance: Tolerance) -> Option<String> {
    if (actual.dtype(), actual.shape()) != (expected.dtype(), expected.shape()) {
        return Some(format!(
            "{}{:?}, expected {}{:?}",
            actual.dtype(),
            actual.shape(),
            expected.dtype(),
            expected.shape()
        ));
    }
    let largest = expected.iter().map(|x| x.to_f64().abs()).filter(|x| x.is_finite()).fold(1.0, f64::max);
    let (last_place, least) = match expected.dtype() {
        DType::F16 => (1e-3, 6e-8),
        DType::BF16 => (8e-3, 1e-40),
        DType::F32 => (0.0, 2e-45),
        _ => (0.0, 0.0),
    };
    let agrees = |a: Scalar, b: Scalar| {
        let (x, y) = (a.to_f64(), b.to_f64());
        let limit = match tolerance {
            Tolerance::Each(0.0) => 0.0,
            Tolerance::Each(share) => (share.max(last_place) * y.abs()).max(least),
            Tolerance::Overall(share) => share.max(last_place) * largest,
        };
        a == b
            || a.dtype().is_float() && (x == y || x.is_nan() && y.is_nan() || y.is_finite() && (x - y).abs() <= limit)
    };
    let at = actual.iter().zip(expected.iter()).position(|(a, b)| !agrees(a, b))?;
    Some(format!(
        "element {at} of {:?} is {:e}, expected {:e}",
        actual.shape(),
        actual.get(at).to_f64(),
        expected.get(at).to_f64()
    ))
}

/// Checks `graph` on each of `runs` in the checking mode, and that the thread count changes no bit. Returns the kernels' names.
pub fn check_on(
    targets: &[Target],
    graph: &Graph,
    options: &Options,
    runs: &[Vec<Tensor>],
    tolerance: Tolerance,
) -> Vec<String> {
    let expected: Vec<_> = runs.iter().map(|inputs| interpret(graph, inputs).unwrap()).collect();
    let (optimized, mut kernels) = (optimize(graph.clone()).unwrap(), vec![]);
    for target in targets {
        let program = lower(&optimized, target, &Options { fenced: true, ..options.clone() }).unwrap();
        let library = Checked::new(&program).unwrap();
        for (inputs, expected) in runs.iter().zip(&expected) {
            let shapes: Vec<_> = inputs.iter().map(Tensor::shape).collect();
            let [alone, fenced, planned] = [(1, Some(Fence::After)), (2, Some(Fence::Before)), (3, None)].map(|way| {
                let outputs = library.run(inputs, way.0, way.1);
                outputs.unwrap_or_else(|error| panic!("{error}\n{target:?} on {shapes:?}\n{graph}"))
            });
            for ((actual, expected), output) in alone.iter().zip(expected).zip(&graph.outputs) {
                if let Some(why) = mismatch(actual, expected, tolerance) {
                    panic!(
                        "{graph}\n{}\n{target:?} on {shapes:?}\noutput {}: {why}",
                        program.schedule.iter().map(|launch| format!("{launch}\n")).collect::<String>(),
                        output.name
                    );
                }
            }
            let is_same = alone == fenced && alone == planned;
            assert!(is_same, "{graph}\nthreads or addresses changed the result: {target:?} on {shapes:?}");
        }
        kernels = program.schedule.iter().map(|launch| launch.symbol.split('_').nth(1).unwrap().to_string()).collect();
    }
    kernels
}

/// Checks the graph that `outputs` end, on random inputs, for each list of symbol values in `sizes`.
pub fn check(mut b: Builder, outputs: &[ValueId], sizes: &[&[i64]], random: &mut Random) -> Vec<String> {
    for (number, &output) in outputs.iter().enumerate() {
        b.output(&format!("y{number}"), output);
    }
    let graph = b.finish();
    let runs: Vec<_> = sizes.iter().map(|symbols| random.inputs(&graph, symbols)).collect();
    check_on(&targets(), &graph, &Options::default(), &runs, Tolerance::Overall(3e-5))
}
