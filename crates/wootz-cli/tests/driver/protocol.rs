//! Each side against a peer that breaks the rules. The peers are written from `docs/driver.md`, which pins the format.

use std::{
    io::{self, IoSlice, IoSliceMut},
    mem::MaybeUninit,
    os::fd::{AsFd, OwnedFd},
    process::Child,
    sync::atomic::{AtomicU32, Ordering::SeqCst},
};

use rustix::{cmsg_space, net, thread::futex};
use wootz_runtime::Access;

use crate::*;

const REQUEST_BELL: usize = 128;
const REPLY_BELL: usize = 256;
const MESSAGE: u64 = 384;

struct Mailbox(Memory);

impl Mailbox {
    fn word(&self, offset: usize) -> &AtomicU32 {
        // SAFETY: the offsets are aligned, and inside the pool.
        unsafe { AtomicU32::from_ptr(self.0.as_ptr().add(offset).cast()) }
    }

    fn post(&self, bell: usize, words: &[u64]) {
        let words = [&[words.len() as u64], words].concat();
        self.0.write(MESSAGE, &words.iter().flat_map(|word| word.to_ne_bytes()).collect::<Vec<_>>()).unwrap();
        self.word(bell).fetch_add(1, SeqCst);
        futex::wake(self.word(bell), futex::Flags::empty(), 1).unwrap();
    }

    /// Waits until `bell` has rung `count` times, and returns the message.
    fn collect(&self, bell: usize, count: u32) -> Vec<u64> {
        eventually("the bell rings", || self.word(bell).load(SeqCst) == count);
        let word = |index: u64| {
            let mut bytes = [0; 8];
            self.0.read(MESSAGE + 8 * index, &mut bytes).unwrap();
            u64::from_ne_bytes(bytes)
        };
        (1..=word(0)).map(word).collect()
    }
}

/// A caller that checks nothing.
struct Caller {
    worker: Child,
    socket: OwnedFd,
    mailbox: Mailbox,
    replies: u32,
}

impl Caller {
    fn start(version: u32, library: &Path) -> Self {
        let (family, kind, flags) = (net::AddressFamily::UNIX, net::SocketType::SEQPACKET, net::SocketFlags::CLOEXEC);
        let (socket, theirs) = net::socketpair(family, kind, flags, None).unwrap();
        let mailbox = Mailbox(Memory::anonymous(8192).unwrap());
        send(&socket, version, &mailbox.0);
        send(&socket, version, fs::File::open(library).unwrap());
        Self { worker: Command::new(WORKER).stdin(theirs).spawn().unwrap(), socket, mailbox, replies: 0 }
    }

    fn reply(&mut self) -> (Status, String) {
        self.replies += 1;
        let words = self.mailbox.collect(REPLY_BELL, self.replies);
        let text = words[2..].iter().flat_map(|word| word.to_le_bytes()).take(words[1] as usize).collect();
        (Status(words[0] as i32), String::from_utf8(text).unwrap())
    }

    fn ask(&mut self, words: &[u64]) -> (Status, String) {
        self.mailbox.post(REQUEST_BELL, words);
        self.reply()
    }

    fn attach(&mut self, number: u64, pool: &Memory, length: u64, is_writable: bool) -> Status {
        send(&self.socket, 1, pool);
        self.ask(&[1, number, 0, length, is_writable.into()]).0
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        self.worker.kill().unwrap();
        self.worker.wait().unwrap();
    }
}

fn send(socket: &OwnedFd, version: u32, file: impl AsFd) {
    let (mut space, files) = ([MaybeUninit::uninit(); cmsg_space!(ScmRights(1))], [file.as_fd()]);
    let mut control = net::SendAncillaryBuffer::new(&mut space);
    control.push(net::SendAncillaryMessage::ScmRights(&files));
    let packet = [*b"wtzd", version.to_le_bytes()].concat();
    net::sendmsg(socket, &[IoSlice::new(&packet)], &mut control, net::SendFlags::empty()).unwrap();
}

/// A request to run `ADD` with `y` and no `joined`.
fn request(x: &[u64], sum: &[u64]) -> Vec<u64> {
    [&[3, 0, 2, 2], x, &[2, 1, 16, 16, 3, 2, 2, 0], sum, &[0, 0, 0]].concat()
}

const X: [u64; 8] = [2, 1, 0, 16, 3, 2, 2, 0];
const SUM: [u64; 6] = [2, 1, 32, 16, 0, 0];

/// A worker for `ADD` that knows the same 48 bytes as pool 1, and read-only as pool 2.
fn adding() -> (Caller, Memory) {
    let (mut caller, pool) = (Caller::start(1, &ADD), pool_of(&bytes(&[1.0; 12])));
    assert_eq!(caller.reply().0, Status::OK);
    assert_eq!([caller.attach(1, &pool, 48, true), caller.attach(2, &pool, 48, false)], [Status::OK; 2]);
    (caller, pool)
}

#[test]
fn the_worker_checks_every_request_again() {
    let (mut caller, pool) = adding();
    let good = request(&X, &SUM);
    let cases: [(Vec<u64>, Status, &str); _] = [
        (request(&[2, 1, 40, 16, 3, 2, 2, 0], &SUM), Status::OUTSIDE_POOL, "input \"x\""),
        (request(&[2, 1, u64::MAX - 7, 16, 3, 2, 2, 0], &SUM), Status::OUTSIDE_POOL, "input \"x\""),
        (request(&[2, 1, 0, 12, 3, 2, 2, 0], &SUM), Status::WRONG_LENGTH, "input \"x\""),
        (request(&[2, 1, 0, 16, 3, 2, 2, 3, 99, 1], &SUM), Status::WRONG_LENGTH, "input \"x\""),
        (request(&[1, 3, 2, 2, 0], &SUM), Status::WRONG_LENGTH, "input \"x\""),
        (request(&[2, 1, 2, 16, 3, 2, 2, 0], &SUM), Status::MISALIGNED, "input \"x\""),
        (request(&[2, 1, 0, 16, 2, 4, 0], &SUM), Status::WRONG_SHAPE, "input \"x\""),
        (request(&[2, 1, 0, 16, 3, 1, 4, 0], &SUM), Status::WRONG_SHAPE, "rows"),
        (request(&[2, 1, 0, 16, 3, 1 << 62, 1 << 62, 0], &SUM), Status::WRONG_SHAPE, "too large"),
        (request(&[0, 0, 0], &SUM), Status::VALUE_REQUIRED, "input \"x\""),
        (request(&[2, 9, 0, 16, 3, 2, 2, 0], &SUM), Status::POOL_ERROR, "no pool 9"),
        (request(&X, &[2, 2, 32, 16, 0, 0]), Status::READ_ONLY, "output \"sum\""),
        (request(&X, &[2, 1, 24, 16, 0, 0]), Status::OVERLAP, "output \"sum\""),
        (request(&[2, 2, 32, 16, 3, 2, 2, 0], &SUM), Status::OVERLAP, "output \"sum\""),
        (request(&X, &[2, 1, 32, 12, 0, 0]), Status::INSUFFICIENT_OUTPUT, "sum"),
        ([&[3, 0, 1, 0], &X[..]].concat(), Status::UNBOUND, "input \"y\""),
        ([&[3, 0, 2, 3], &good[4..], &[0, 0, 0]].concat(), Status::UNKNOWN_ARGUMENT, "no output 2"),
        ([&good[..], &[0]].concat(), Status::VALUE_ERROR, "malformed"),
        (vec![99], Status::VALUE_ERROR, "malformed"),
        (vec![1, 3, 0, 48, 1], Status::POOL_ERROR, "did not receive"),
    ];
    let cuts = (0..good.len()).map(|length| (good[..length].to_vec(), Status::VALUE_ERROR, "malformed"));
    for (words, expected, text) in cases.into_iter().chain(cuts) {
        // Twice, since a repeated request is not bound again.
        for (status, message) in [caller.ask(&words), caller.ask(&words)] {
            assert!(status == expected && message.contains(text), "{words:?} gave {status:?}: {message}");
        }
    }
    assert_eq!(caller.attach(3, &pool, 49, true), Status::OUTSIDE_POOL);
    assert_eq!(floats(&pool), [1.0; 12]);

    assert_eq!(caller.ask(&good).0, Status::OK);
    assert_eq!(floats(&pool)[7..], [1.0, 2.0, 2.0, 2.0, 2.0]);
    assert_eq!([caller.ask(&[2, 1]).0, caller.ask(&good).0], [Status::OK, Status::POOL_ERROR]);
}

#[test]
fn no_damaged_request_ends_the_worker() {
    let ((mut caller, _pool), mut random) = (adding(), fastrand::Rng::with_seed(3));
    for _ in 0..400 {
        let mut words = request(&X, &SUM);
        for _ in 0..random.usize(1..4) {
            let values = [random.u64(0..5), 4 * random.u64(0..14), 1 << random.u32(0..64), !random.u64(0..3)];
            let at = random.usize(2..words.len());
            words[at] = values[random.usize(0..4)];
        }
        assert_ne!(caller.ask(&words).0, Status::INTERNAL_ERROR, "{words:?}");
    }
    assert_eq!(caller.ask(&request(&X, &SUM)).0, Status::OK);
}

#[test]
fn the_worker_refuses_another_version_and_a_file_that_is_no_library() {
    let mut caller = Caller::start(2, &ADD);
    assert_eq!(caller.worker.wait().unwrap().code(), Some(1));
    assert_eq!(caller.mailbox.word(0).load(SeqCst), 1);

    let (status, message) = Caller::start(1, WORKER.as_ref()).reply();
    assert!(status == Status::WORKER_ERROR && message.contains("not a library"), "{message}");
}

fn lying_worker(part: &str) -> DriverOptions {
    options().program(this_program()).arguments(part_arguments(part))
}

fn receive_mailbox() -> Mailbox {
    let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(1))];
    let mut control = net::RecvAncillaryBuffer::new(&mut space);
    net::recvmsg(io::stdin(), &mut [IoSliceMut::new(&mut [0; 8])], &mut control, net::RecvFlags::empty()).unwrap();
    let Some(net::RecvAncillaryMessage::ScmRights(mut files)) = control.drain().next() else { panic!("no mailbox") };
    // SAFETY: the two sides take turns.
    Mailbox(unsafe { Memory::from_fd(files.next().unwrap(), 0, 0, Access::Writable) }.unwrap())
}

#[test]
fn the_caller_names_both_versions() {
    let error = Driver::load(&*REPEAT, &lying_worker("protocol::speak_version_7")).unwrap_err();
    assert!(error.to_string().contains("it speaks version 7 of the protocol, and this program 1"), "{error}");
}

#[test]
#[ignore = "a part"]
fn speak_version_7() {
    receive_mailbox().word(0).store(7, SeqCst);
    std::process::exit(1);
}

/// Claims of success for an output of two floats: too large, overflowing, of another rank, with no shape, cut short.
const LIES: [&[u64]; 5] = [&[0, 0, 2, 3], &[0, 0, 2, 1 << 62], &[0, 0, 3, 1, 2], &[0, 0, 0], &[0, u64::MAX]];

#[test]
fn the_caller_checks_every_reply() {
    let driver = Driver::load(&*REPEAT, &lying_worker("protocol::tell_lies")).unwrap();
    for lie in 0..LIES.len() {
        let mut y = [-1.0f32; 4];
        let mut execution = repeating(&driver, 1).0;
        execution.bind_output("y", Argument::slice_mut(&mut y[..2])).unwrap();
        execution.set_threads((lie + 1).try_into().ok());
        assert!(failure(execution.run(), Status::WORKER_ERROR).contains("malformed reply"), "{lie}");
        drop(execution);
        assert!(y == [-1.0; 4] && driver.worker_ids().is_empty());
    }
}

/// The number of threads in a request chooses the lie.
#[test]
#[ignore = "a part"]
fn tell_lies() {
    let mailbox = receive_mailbox();
    mailbox.post(REPLY_BELL, &[0, 0]);
    for count in 1.. {
        let request = mailbox.collect(REQUEST_BELL, count);
        mailbox.post(REPLY_BELL, if request[0] == 3 { LIES[request[1] as usize - 1] } else { &[0, 0] });
    }
}
