//! Compiles LLVM IR text through libLLVM's C API.
//!
//! Invariant: whatever LLVM objects to comes back as an `Err`. LLVM ends the process when a handler of a fatal error
//! returns, so each module is compiled on a thread of its own, which such a handler puts to sleep for good.

use crate::{Architecture, Error, platform::Platform, toolchain};
use std::{
    cell::OnceCell,
    ffi::{CStr, CString, c_char, c_int, c_void},
    ptr,
    sync::{
        LazyLock,
        mpsc::{self, Sender},
    },
    thread,
};

/// LLVM recurses along chains of values, which unrolled kernels make long.
const STACK_BYTES: usize = 64 << 20;

// Values of the C API's enumerations.
const OPTIMISE_DEFAULT: c_int = 2;
const RELOCATE_PIC: c_int = 2;
const CODE_MODEL_DEFAULT: c_int = 0;
const VERIFIER_RETURN_STATUS: c_int = 2;
const SEVERITY_ERROR: c_int = 0;

/// The CPU that code is compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cpu<'a> {
    /// Its instruction set.
    pub architecture: Architecture,
    /// LLVM's name for it, such as `x86-64-v4`.
    pub name: &'a str,
    /// Changes to its features, such as `+avx512vnni,-avx512bf16`, or nothing.
    pub features: &'a str,
}

impl Cpu<'_> {
    /// The least CPU of an architecture, for code that may run before any check.
    pub const fn baseline(architecture: Architecture) -> Self {
        let name = match architecture {
            Architecture::X86_64 => "x86-64",
            Architecture::Aarch64 => "generic",
        };
        Self { architecture, name, features: "" }
    }
}

#[derive(Clone, Copy)]
enum FileType {
    Assembly = 0,
    Object = 1,
}

/// Compiles a module that has no triple or data layout to assembly text. `passes` is a pipeline as `opt -passes`
/// takes it, or nothing.
pub fn assembly(ir: &str, cpu: Cpu<'_>, passes: &str) -> Result<String, Error> {
    Ok(String::from_utf8_lossy(&compile(ir, cpu, passes, FileType::Assembly)?).into())
}

/// As [`assembly`], to a position-independent object file.
pub(crate) fn object(ir: &str, cpu: Cpu<'_>, passes: &str) -> Result<Vec<u8>, Error> {
    compile(ir, cpu, passes, FileType::Object)
}

type Outcome = Result<Vec<u8>, String>;

thread_local! {
    /// Where this thread's outcome goes. Only the first one sent is read.
    static OUTCOME: OnceCell<Sender<Outcome>> = const { OnceCell::new() };
}

fn compile(ir: &str, cpu: Cpu<'_>, passes: &str, file_type: FileType) -> Result<Vec<u8>, Error> {
    static LLVM: LazyLock<Result<Llvm, String>> = LazyLock::new(Llvm::start);
    let llvm = LLVM.as_ref().map_err(|why| Error::Toolchain(why.clone()))?;
    let text = |text: &str| CString::new(text).map_err(|_| Error::Compile(format!("{text:?} holds a NUL")));
    let (triple, features, cpu) = (Platform::of(cpu.architecture).triple, text(cpu.features)?, text(cpu.name)?);
    let job = Job { ir: ir.into(), triple, cpu, features, passes: text(passes)?, file_type };
    let (sender, receiver) = mpsc::channel();
    let work = move || {
        OUTCOME.with(|outcome| outcome.set(sender)).expect("the thread is new");
        report(llvm.compile(&job));
    };
    let started = thread::Builder::new().name("wootz-llvm".into()).stack_size(STACK_BYTES).spawn(work);
    let thread = started.map_err(|error| Error::Compile(format!("cannot start a thread: {error}")))?;
    let outcome = receiver.recv().expect("the thread reports before it ends");
    // After a failure the thread may be asleep for good.
    outcome.inspect(|_| drop(thread.join())).map_err(|why| Error::Compile(why.trim_end().into()))
}

/// Returns whether this is one of our threads.
fn report(outcome: Outcome) -> bool {
    OUTCOME.with(|sender| sender.get().map(|sender| sender.send(outcome)).is_some())
}

unsafe extern "C" fn on_fatal_error(reason: *const c_char) {
    // SAFETY: LLVM passes a C string.
    let reason = unsafe { CStr::from_ptr(reason) }.to_string_lossy();
    if report(Err(reason.to_string())) {
        loop {
            thread::park();
        }
    }
    eprintln!("LLVM ERROR: {reason}"); // Another user of this libLLVM failed, and gets what LLVM would have printed.
}

/// Errors that arrive here do not stop LLVM, so they are kept until it returns.
unsafe extern "C" fn on_diagnostic(diagnostic: Handle, diagnostics: *mut c_void) {
    // SAFETY: `Llvm::compile` registered this pointer, and does not use it while LLVM runs.
    unsafe {
        let Diagnostics { llvm, errors } = &mut *diagnostics.cast();
        if (llvm.LLVMGetDiagInfoSeverity)(diagnostic) == SEVERITY_ERROR {
            errors.push(llvm.take_message((llvm.LLVMGetDiagInfoDescription)(diagnostic)));
        }
    }
}

struct Diagnostics<'a> {
    llvm: &'a Llvm,
    errors: Vec<String>,
}

struct Job {
    ir: String,
    triple: &'static CStr,
    cpu: CString,
    features: CString,
    passes: CString,
    file_type: FileType,
}

type Handle = *mut c_void;
type Text = *const c_char;
type Message = *mut c_char;

/// A handle, and the function that disposes of it.
struct Owned(Handle, unsafe extern "C" fn(Handle));

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: each `Owned` pairs a live handle with its own disposer.
        unsafe { self.1(self.0) }
    }
}

macro_rules! c_api {
    ($(fn $name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        #[allow(non_snake_case)]
        struct Llvm {
            $($name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            library: libloading::Library,
        }

        impl Llvm {
            fn bind(library: libloading::Library) -> Result<Self, String> {
                let lacks = |name| format!("this libLLVM lacks {name}: set WOOTZ_LLVM to a complete one");
                Ok(Self {
                    // SAFETY: each function has this type in LLVM's `llvm-c` headers, and the library is kept.
                    $($name: *unsafe { library.get(stringify!($name)) }.map_err(|_| lacks(stringify!($name)))?,)*
                    library,
                })
            }
        }
    };
}

c_api! {
    fn LLVMInstallFatalErrorHandler(unsafe extern "C" fn(Text));
    fn LLVMDisposeMessage(Message);
    fn LLVMContextCreate() -> Handle;
    fn LLVMContextDispose(Handle);
    fn LLVMContextSetDiagnosticHandler(Handle, unsafe extern "C" fn(Handle, *mut c_void), *mut c_void);
    fn LLVMGetDiagInfoSeverity(Handle) -> c_int;
    fn LLVMGetDiagInfoDescription(Handle) -> Message;
    fn LLVMGetTargetFromTriple(Text, *mut Handle, *mut Message) -> c_int;
    fn LLVMCreateTargetMachine(Handle, Text, Text, Text, c_int, c_int, c_int) -> Handle;
    fn LLVMDisposeTargetMachine(Handle);
    fn LLVMCreateTargetDataLayout(Handle) -> Handle;
    fn LLVMCopyStringRepOfTargetData(Handle) -> Message;
    fn LLVMDisposeTargetData(Handle);
    fn LLVMCreateMemoryBufferWithMemoryRange(Text, usize, Text, c_int) -> Handle;
    fn LLVMGetBufferStart(Handle) -> *const u8;
    fn LLVMGetBufferSize(Handle) -> usize;
    fn LLVMDisposeMemoryBuffer(Handle);
    fn LLVMParseIRInContext2(Handle, Handle, *mut Handle, *mut Message) -> c_int;
    fn LLVMVerifyModule(Handle, c_int, *mut Message) -> c_int;
    fn LLVMDisposeModule(Handle);
    fn LLVMCreatePassBuilderOptions() -> Handle;
    fn LLVMDisposePassBuilderOptions(Handle);
    fn LLVMRunPasses(Handle, Text, Handle, Handle) -> Handle;
    fn LLVMGetErrorMessage(Handle) -> Message;
    fn LLVMDisposeErrorMessage(Message);
    fn LLVMTargetMachineEmitToMemoryBuffer(Handle, Handle, c_int, *mut Message, *mut Handle) -> c_int;
}

impl Llvm {
    fn start() -> Result<Self, String> {
        let llvm = Self::bind(toolchain::open_llvm()?)?;
        // SAFETY: this runs once, before any other use. Each function has this type in `llvm-c/Target.h`.
        unsafe {
            // LLVM may be built without a back end, and then says so when it is asked for that triple.
            for back_end in ["X86", "AArch64"] {
                for part in ["TargetInfo", "Target", "TargetMC", "AsmPrinter", "AsmParser"] {
                    let name = format!("LLVMInitialize{back_end}{part}");
                    if let Ok(initialise) = llvm.library.get::<unsafe extern "C" fn()>(name.as_str()) {
                        initialise();
                    }
                }
            }
            (llvm.LLVMInstallFatalErrorHandler)(on_fatal_error);
        }
        Ok(llvm)
    }

    /// # Safety
    /// `message` is null, or a string from LLVM that is not used again.
    unsafe fn take_message(&self, message: Message) -> String {
        if message.is_null() {
            return String::new();
        }
        // SAFETY: the string is copied before it is freed.
        unsafe {
            let text = CStr::from_ptr(message).to_string_lossy().into();
            (self.LLVMDisposeMessage)(message);
            text
        }
    }

    /// Calls a function that returns nonzero on failure, and may leave a message either way.
    fn attempt(&self, call: impl FnOnce(*mut Message) -> c_int) -> Result<(), String> {
        let mut message = ptr::null_mut();
        let failed = call(&mut message) != 0;
        // SAFETY: the message is still null, or is now ours.
        let message = unsafe { self.take_message(message) };
        if failed { Err(message) } else { Ok(()) }
    }

    fn target_machine(&self, job: &Job) -> Result<Owned, String> {
        let (triple, mut target) = (job.triple.as_ptr(), ptr::null_mut());
        // SAFETY: the strings outlive the calls, which copy them.
        unsafe {
            self.attempt(|message| (self.LLVMGetTargetFromTriple)(triple, &mut target, message))?;
            let (cpu, features) = (job.cpu.as_ptr(), job.features.as_ptr());
            let create = self.LLVMCreateTargetMachine;
            let machine = create(target, triple, cpu, features, OPTIMISE_DEFAULT, RELOCATE_PIC, CODE_MODEL_DEFAULT);
            Ok(Owned(machine, self.LLVMDisposeTargetMachine))
        }
    }

    fn parse(&self, Job { ir, triple, .. }: &Job, context: &Owned, machine: &Owned) -> Result<Owned, String> {
        let mut module = ptr::null_mut();
        // SAFETY: the handles are live. The text ends in the NUL that the parser needs, and outlives its buffer.
        unsafe {
            let layout = Owned((self.LLVMCreateTargetDataLayout)(machine.0), self.LLVMDisposeTargetData);
            let layout = self.take_message((self.LLVMCopyStringRepOfTargetData)(layout.0));
            // The parser needs the layout to choose default alignments. No line is added, so errors keep their numbers.
            let text = format!("target datalayout = {layout:?} target triple = {triple:?} {ir}\0");
            let wrap = self.LLVMCreateMemoryBufferWithMemoryRange;
            let buffer =
                Owned(wrap(text.as_ptr().cast(), text.len() - 1, c"model".as_ptr(), 1), self.LLVMDisposeMemoryBuffer);
            self.attempt(|message| (self.LLVMParseIRInContext2)(context.0, buffer.0, &mut module, message))?;
            let module = Owned(module, self.LLVMDisposeModule);
            self.attempt(|message| (self.LLVMVerifyModule)(module.0, VERIFIER_RETURN_STATUS, message))?;
            Ok(module)
        }
    }

    fn optimise(&self, module: &Owned, machine: &Owned, passes: &CStr) -> Result<(), String> {
        // SAFETY: the handles are live, and an error is consumed by reading its message.
        unsafe {
            let options = Owned((self.LLVMCreatePassBuilderOptions)(), self.LLVMDisposePassBuilderOptions);
            let error = (self.LLVMRunPasses)(module.0, passes.as_ptr(), machine.0, options.0);
            if error.is_null() {
                return Ok(());
            }
            let message = (self.LLVMGetErrorMessage)(error);
            let text = CStr::from_ptr(message).to_string_lossy().into();
            (self.LLVMDisposeErrorMessage)(message);
            Err(text)
        }
    }

    fn compile(&self, job: &Job) -> Outcome {
        let mut diagnostics = Diagnostics { llvm: self, errors: Vec::new() };
        // SAFETY: each handle is dropped before those that it was made from, and all before `diagnostics` is read.
        let bytes = unsafe {
            let context = Owned((self.LLVMContextCreate)(), self.LLVMContextDispose);
            (self.LLVMContextSetDiagnosticHandler)(context.0, on_diagnostic, (&raw mut diagnostics).cast());
            let machine = self.target_machine(job)?;
            let module = self.parse(job, &context, &machine)?;
            if !job.passes.is_empty() {
                self.optimise(&module, &machine, &job.passes)?;
            }
            let (emit, mut buffer) = (self.LLVMTargetMachineEmitToMemoryBuffer, ptr::null_mut());
            self.attempt(|message| emit(machine.0, module.0, job.file_type as c_int, message, &mut buffer))?;
            let buffer = Owned(buffer, self.LLVMDisposeMemoryBuffer);
            std::slice::from_raw_parts((self.LLVMGetBufferStart)(buffer.0), (self.LLVMGetBufferSize)(buffer.0)).to_vec()
        };
        if diagnostics.errors.is_empty() { Ok(bytes) } else { Err(diagnostics.errors.join("\n")) }
    }
}
