//! Starting, limits, deadlines and stopping.

use std::{
    io::{Read, Write},
    net::{Ipv4Addr, TcpStream},
    thread,
    time::{Duration, Instant},
};

use crate::{
    client::{Connection, head},
    *,
};

/// Keeps a core busy until the connection is dropped.
fn occupy(server: &Server) -> Connection {
    let mut connection = server.connect();
    connection.send(&infer("slow", slow_request(FOREVER, 0), &[]));
    server.wait_for("wootz_requests_running 1");
    connection
}

#[test]
fn it_listens_on_loopback_unless_told_otherwise() {
    assert_eq!(serve("lookup.so").address.ip(), Ipv4Addr::LOCALHOST);
    let elsewhere = serve("lookup.so --host 127.0.0.2");
    assert_eq!(elsewhere.address.ip(), Ipv4Addr::new(127, 0, 0, 2));
    assert_eq!(elsewhere.get("/v2/health/ready").status, 200);
}

#[test]
fn it_says_why_it_cannot_start() {
    let other = serve("lookup.so");
    for (line, words) in [
        (&*format!("lookup.so --port {}", other.address.port()), "cannot listen on 127.0.0.1"),
        ("lookup.so lookup.onnx --port 0", "two models are named \"lookup\"; choose a name with NAME=lookup.onnx"),
        ("a/b=lookup.so --port 0", "\"a/b\" cannot be a model's name"),
        ("absent.so --port 0", "absent.so: no such file"),
        ("lookup.so --dim batch=1 --port 0", "already compiled"),
    ] {
        let output = client::command().current_dir(&*MODELS).args(line.split(' ')).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(1) && message.contains(words), "{line}: {message}");
    }
}

#[test]
fn a_long_body_gets_413_before_it_is_sent() {
    let server = serve("lookup.so --max-body-bytes 1000");
    let padded = |length: usize| infer("lookup", format!("{:length$}", lookup_request().to_string()), &[]);
    assert_eq!(first_output(&server.ask(&padded(1000))), json!([1.5, 4.0]));
    server.ask(&padded(1001)).assert_refused(413, "1001 bytes, but the limit is 1000");

    let only = |header| head("POST", "/v2/models/lookup/infer", header);
    server.ask(&only("Content-Length: 1000000000000\r\n")).assert_refused(413, "the limit is 1000");
    let chunks = format!("258\r\n{:600}\r\n", "").repeat(2);
    server.ask(&[only("Transfer-Encoding: chunked\r\n"), chunks.into()].concat()).assert_refused(413, "at least");
    // Most clients send the whole body before they read anything.
    server.ask(&infer("lookup", "{}", &vec![0; 20 << 20])).assert_refused(413, "the limit is 1000");
    serve("lookup.so").ask(&only("Content-Length: 67108865\r\n")).assert_refused(413, "the limit is 67108864");
}

#[test]
fn a_refused_client_may_pause_within_its_body() {
    const LINGER: Duration = Duration::from_secs(5);
    let server = serve("lookup.so --max-body-bytes 1000");
    let (mut stream, started) = (TcpStream::connect(server.address).unwrap(), Instant::now());
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    stream.write_all(&head("POST", "/v2/models/lookup/infer", "Content-Length: 3000\r\n")).unwrap();
    let mut status = [0; 12];
    stream.read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 413");
    for _ in 0..3 {
        thread::sleep(Duration::from_millis(400));
        let sent = stream.write_all(&[b' '; 1000]);
        assert!(sent.is_ok() || started.elapsed() >= LINGER, "{sent:?}");
    }
}

#[test]
fn a_full_queue_gets_503_at_once() {
    let server = serve("slow.so --threads 1 --max-queue 2");
    let (busy, request) = (occupy(&server), infer("slow", slow_request(2, 0), &[]));
    let mut queued = [server.connect(), server.connect()];
    for connection in &mut queued {
        connection.send(&request);
    }
    server.wait_for("wootz_requests_queued 2");
    let refusal = server.ask(&head("POST", "/v2/models/slow/infer", "Content-Length: 100\r\n"));
    refusal.assert_refused(503, "its limit is 2 requests");
    assert!(refusal.head.contains("retry-after: 1"));
    assert_eq!(server.get("/v2/health/ready").status, 200);

    // A client that hangs up gives up its place in the queue, or its core.
    let [mut patient, impatient] = queued;
    drop(impatient);
    server.wait_for("wootz_requests_queued 1");
    drop(busy);
    assert_eq!(first_output(&patient.answer()), json!([1.5]));
}

#[test]
fn the_timeout_is_a_deadline_in_the_queue_and_in_the_run() {
    let server = serve("slow.so --threads 1");
    let ask = |effort, timeout| server.ask(&infer("slow", slow_request(effort, timeout), &[]));
    ask(FOREVER, 20_000).assert_refused(504, "the timeout of 20000 microseconds");
    server.wait_for("wootz_requests_running 0");
    assert_eq!(first_output(&ask(2, u64::MAX)), json!([1.5]));
    server.wait_for("wootz_requests_running 0");

    let _busy = occupy(&server);
    ask(2, 20_000).assert_refused(504, "the timeout of 20000 microseconds");
    server.wait_for("wootz_requests_queued 0");
}

#[test]
fn sigterm_finishes_the_requests_in_flight() {
    let mut server = serve("slow.so --threads 1");
    let (busy, request) = (occupy(&server), infer("slow", slow_request(2, 0), &[]));
    let (start, end) = request.split_at(request.len() - 10);
    let [mut idle, mut waiting, mut arriving] = [(); 3].map(|()| server.connect());
    assert_eq!(idle.send(&head("GET", "/v2", "")).answer().status, 200);
    waiting.send(&request);
    arriving.send(start);
    server.wait_for("wootz_requests_queued 2");

    server.signal(libc::SIGTERM);
    assert!(server.next_line().starts_with("stopping"));
    assert!(idle.is_closed());
    drop((idle, busy));
    assert_eq!(first_output(&waiting.answer()), json!([1.5]));
    assert_eq!(first_output(&arriving.send(end).answer()), json!([1.5]));
    assert!(waiting.is_closed() && arriving.is_closed());
    assert_eq!(server.exit_code(), Some(0));
}

#[test]
fn a_second_signal_abandons_a_run_that_the_first_waits_for() {
    let mut server = serve("slow.so --threads 1");
    let mut busy = occupy(&server);
    server.signal(libc::SIGINT);
    assert!(server.next_line().starts_with("stopping"));
    server.signal(libc::SIGTERM);
    assert!(server.next_line().contains("abandoned the requests in flight"));
    assert!(busy.is_closed());
    assert_eq!(server.exit_code(), Some(1));
}
