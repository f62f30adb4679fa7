//! C libraries under `Module::load`, in a program that exports nothing.

use std::{
    cell::Cell,
    ffi::c_void,
    fs,
    mem::transmute,
    path::{Path, PathBuf},
    process::Command,
    ptr::{self, NonNull},
};
use wootz_ffi::{
    Arg, BorrowedTensor, ClassicFunctionWithResult, Error, ErrorChannel, Function, Module, Result, TensorView, ToArg,
    Value, call_packed,
};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

fn build(folder: &Path, source: &str, options: &[&str]) -> PathBuf {
    let (source_path, library) = (folder.join("library.c"), folder.join("library.so"));
    fs::write(&source_path, source).unwrap();
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "-Wall", "-Werror", &format!("-I{ROOT}/include")]).args(options);
    assert!(cc.arg(source_path).arg("-o").arg(&library).status().unwrap().success());
    library
}

fn source(name: &str) -> String {
    fs::read_to_string(format!("{ROOT}/tests/c/{name}.c")).unwrap()
}

fn load(source: &str) -> Result<Module> {
    Module::load(build(tempfile::tempdir().unwrap().path(), source, &[]))
}

fn failure<T: std::fmt::Debug>(outcome: Result<T>) -> String {
    format!("{:?}", outcome.unwrap_err())
}

#[test]
fn values_and_errors_cross_in_both_directions() {
    let module = load(&source("extension")).unwrap();
    let [increment, apply, greeting, fail_silently] =
        ["increment", "apply", "greeting", "fail_silently"].map(|name| module.function(name).unwrap());
    assert!(["absent", "", "increment\0"].iter().all(|name| module.lookup(name).unwrap().is_none()));
    drop(module);

    assert_eq!(call_packed!(increment, 41).unwrap().get::<i64>().unwrap(), 42);
    assert_eq!(call_packed!(greeting).unwrap().get::<&str>().unwrap(), "hello from C");
    assert_eq!(failure(call_packed!(increment, 1.5)), "TypeError: increment takes one int");
    assert!(failure(call_packed!(fail_silently)).contains("status 7"));

    let repeat = Function::new(|text: &str, times: usize| text.repeat(times));
    assert_eq!(call_packed!(apply, repeat, "four", 3).unwrap().get::<&str>().unwrap(), "fourfourfour");
    let refuse = Function::from_packed(|_| Err(Error::new("KeyError", "größe")));
    assert_eq!(failure(call_packed!(apply, refuse)), "KeyError: größe");
    assert_eq!(failure(call_packed!(apply, increment)), "TypeError: increment takes one int");
}

#[test]
fn a_tensor_that_c_forwards_is_as_writable_as_it_was() {
    let apply = load(&source("extension")).unwrap().function("apply").unwrap();
    let copy = Function::new(|from: TensorView<'_>, to: TensorView<'_>| to.copy_from(&from.to_vec::<i32>()?));
    let (fixed, mut free) = ([1, 2], [0, 0]);
    let (input, output) =
        (BorrowedTensor::new(&fixed, &[2]).unwrap(), BorrowedTensor::new_mut(&mut free, &[2]).unwrap());
    assert!(failure(call_packed!(apply, copy, output, input)).ends_with("is read-only"));
    assert!(failure(call_packed!(apply, apply, copy, output, input)).ends_with("is read-only"));
    call_packed!(apply, copy, input, output).unwrap();
    assert_eq!((fixed, free), ([1, 2], [1, 2]));

    let many = Vec::from_iter((0..100).map(|_| BorrowedTensor::new(&fixed, &[2]).unwrap()));
    let count = Function::from_packed(|args| {
        Ok(args.iter().filter(|arg| matches!(arg, Arg::Tensor(view) if view.is_read_only())).count().into())
    });
    let args = Vec::from_iter([count.to_arg()].into_iter().chain(many.iter().map(ToArg::to_arg)));
    assert_eq!(apply.call(&args).unwrap().get::<usize>().unwrap(), 100);

    let description = *BorrowedTensor::new_mut(&mut free, &[2]).unwrap().view().as_raw();
    let is_read_only = Function::new(|tensor: TensorView<'_>| tensor.is_read_only());
    for read_only in [true, false] {
        // SAFETY: `free` is writable, and outlives the view.
        let view = unsafe { TensorView::from_raw(&description, read_only) };
        assert_eq!(call_packed!(apply, is_read_only, view).unwrap().get::<bool>().unwrap(), read_only);
    }
}

#[test]
fn loading_keeps_the_hosts_error_channel() {
    thread_local!(static SEEN: Cell<Option<Error>> = const { Cell::new(None) });
    Error::set_channel(ErrorChannel { raise: |error| SEEN.set(Some(error.clone())), take: || None });
    load(&source("extension")).unwrap();
    Error::value_error("after loading").raise();
    assert_eq!(SEEN.take().unwrap().message(), "after loading");
}

#[test]
fn c_takes_a_raised_error_and_raises_it_again() {
    let rethrow = r#"
        void TVMFFIErrorMoveFromRaised(WootzObject** error);
        void TVMFFIErrorSetRaised(WootzObject* error);
        PACKED(rethrow) {
            WootzObject *error, *again;
            __tvm_ffi_apply(handle, arguments, count, result);
            TVMFFIErrorMoveFromRaised(&error);
            TVMFFIErrorMoveFromRaised(&again);
            if (error == NULL || again != NULL) return 7;
            TVMFFIErrorSetRaised(error);
            TVMFFIObjectDecRef(error);
            return -1;
        }"#;
    let rethrow = load(&(source("extension") + rethrow)).unwrap().function("rethrow").unwrap();
    let refuse = Function::from_packed(|_| Err(Error::new("KeyError", "absent")));
    assert_eq!(failure(call_packed!(rethrow, refuse)), "KeyError: absent");
}

#[test]
fn a_classic_function_is_found_by_its_bare_name() {
    let address = load(&source("extension")).unwrap().symbol("classic_negate").unwrap();
    // SAFETY: extension.c gives it this type.
    let negate = unsafe {
        let entry = transmute::<NonNull<c_void>, ClassicFunctionWithResult>(address);
        Function::from_classic_with_result(entry, ptr::null_mut(), ())
    };
    assert_eq!(call_packed!(negate, 2.5).unwrap().get::<f64>().unwrap(), -2.5);
}

#[test]
fn a_rebuilt_library_is_loaded_afresh() {
    let folder = tempfile::tempdir().unwrap();
    let load = |option| Module::load(build(folder.path(), &source("extension"), &[option])).unwrap();
    let modules = [load("-DADDEND=1"), load("-DADDEND=2"), Module::load(folder.path().join("library.so")).unwrap()];
    let results = modules.map(|module| call_packed!(module.function("increment").unwrap(), 0).unwrap());
    assert_eq!(results.map(|result| result.get::<i64>().unwrap()), [1, 2, 2]);
}

#[repr(align(64))]
struct Aligned([f32; 32]);

/// Mirrors 9 elements that start at these places in aligned memory, and checks that nothing else is written.
fn mirror(kernel: &Function, [from, to]: [usize; 2], tasks: i32, last: f32) -> Result<Value> {
    let (mut input, mut output) = (Aligned([1.0; _]), Aligned([-1.0; _]));
    input.0[from + 8] = last;
    let source = BorrowedTensor::new(&input.0[from..][..9], &[9])?;
    let result = call_packed!(kernel, source, BorrowedTensor::new_mut(&mut output.0[to..][..9], &[9])?, tasks)?;
    let expected = |at: usize| {
        if at == to {
            2.0 * last
        } else if (to..to + 9).contains(&at) {
            2.0
        } else {
            -1.0
        }
    };
    assert_eq!(output.0, std::array::from_fn(expected));
    Ok(result)
}

#[test]
fn a_kernel_gets_memory_threads_and_aligned_tensors() {
    let kernel = load(&source("kernel")).unwrap().function("mirror").unwrap();
    for (places, tasks) in [([0, 0], 0), ([1, 0], 1), ([0, 3], 4), ([5, 15], 100)] {
        assert!(mirror(&kernel, places, tasks, 5.0).unwrap().is_none());
        assert_eq!(failure(mirror(&kernel, places, tasks, -5.0)), "ValueError: an element is negative");
    }
    let memory = Aligned([1.0; _]);
    let read_only = BorrowedTensor::new(&memory.0[1..4], &[3]).unwrap();
    assert!(
        failure(call_packed!(kernel, read_only, read_only, 0)).contains("argument 1: it is an output, but read-only")
    );
    assert_eq!(memory.0, [1.0; _]);
}

#[test]
fn what_cannot_work_is_refused_before_it_runs() {
    let must_not_run = "#include <stdlib.h>\n__attribute__((constructor)) static void start(void) { abort(); }\n";
    for (source, cause) in [
        ("const char __tvm_ffi__library_bin[8];", "TVM's virtual machine"),
        ("void* __TVMBackendGetFuncFromEnv;", "needs TVMBackendGetFuncFromEnv"),
        ("void TVMFFIAbsent(void); void f(void) { TVMFFIAbsent(); }", "library.so: undefined symbol: TVMFFIAbsent"),
    ] {
        let message = failure(load(&format!("{must_not_run}{source}")));
        assert!(message.contains(cause) && !message.contains("/./"), "{message}");
    }

    let folder = tempfile::tempdir().unwrap();
    let path = build(folder.path(), &source("extension"), &[]);
    let whole = fs::read(&path).unwrap();
    let for_another_machine = [&whole[..18], &[0xf3, 0], &whole[20..]].concat();
    for (bytes, cause) in [
        (&whole[..whole.len() / 2], "cut short"),
        (b"text", "not a 64-bit shared library"),
        (&for_another_machine, "not for this kind of machine"),
    ] {
        fs::write(&path, bytes).unwrap();
        let message = failure(Module::load(&path));
        assert!(message.contains(cause) && message.contains("library.so"), "{message}");
    }
    assert!(failure(Module::load(folder.path())).contains("not a regular file"));
    assert!(failure(Module::load("absent.so")).starts_with("FileNotFoundError: cannot load absent.so"));
}
