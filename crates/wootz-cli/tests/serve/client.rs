//! A `wootz serve` process, and just enough HTTP to talk to it. The benchmark uses these too.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpStream},
    process::{Child, Command, Stdio},
    sync::{Mutex, mpsc},
    thread,
    time::{Duration, Instant},
};

use serde_json::Value;

const PATIENCE: Duration = Duration::from_secs(60);

/// Ends with its value.
pub struct Server {
    pub process: Child,
    pub address: SocketAddr,
    lines: Mutex<mpsc::Receiver<String>>,
}

pub fn command() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_wootz"));
    command.arg("serve").env_remove("WOOTZ_NUM_THREADS");
    command
}

impl Server {
    pub fn start(command: &mut Command) -> Server {
        let mut process = command.args(["--port", "0"]).stderr(Stdio::piped()).spawn().unwrap();
        let (stderr, (sender, lines)) = (BufReader::new(process.stderr.take().unwrap()), mpsc::channel());
        thread::spawn(move || stderr.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
        let mut server = Server { process, address: ([127, 0, 0, 1], 0).into(), lines: Mutex::new(lines) };
        let line = server.next_line();
        server.address = line.split_once("at http://").expect(&line).1.parse().unwrap();
        server
    }

    /// The next line of standard error.
    pub fn next_line(&self) -> String {
        self.lines.lock().unwrap().recv_timeout(PATIENCE).unwrap()
    }

    pub fn connect(&self) -> Connection {
        let stream = TcpStream::connect(self.address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        Connection(BufReader::new(stream))
    }

    pub fn ask(&self, request: &[u8]) -> Answer {
        self.connect().send(request).answer()
    }

    pub fn get(&self, path: &str) -> Answer {
        self.ask(&head("GET", path, ""))
    }

    /// Waits until the metrics have this line.
    pub fn wait_for(&self, line: &str) {
        until(line, || self.get("/metrics").text().lines().any(|held| held == line).then_some(()));
    }

    pub fn signal(&self, signal: i32) {
        // SAFETY: this takes no pointer, and the process is our child, not yet waited for.
        assert_eq!(unsafe { libc::kill(self.process.id() as i32, signal) }, 0);
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        until("the server's exit", || self.process.try_wait().unwrap()).code()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

pub fn until<T>(what: &str, mut poll: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    while start.elapsed() < PATIENCE {
        if let Some(value) = poll() {
            return value;
        }
        thread::sleep(Duration::from_millis(2));
    }
    panic!("gave up waiting for {what}")
}

/// Each of `headers` ends with its line break.
pub fn head(method: &str, path: &str, headers: &str) -> Vec<u8> {
    format!("{method} {path} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n").into()
}

pub fn post(path: &str, json: impl ToString, binary: &[u8]) -> Vec<u8> {
    let json = json.to_string();
    let mut headers = format!("Content-Length: {}\r\n", json.len() + binary.len());
    if !binary.is_empty() {
        headers += &format!("Inference-Header-Content-Length: {}\r\n", json.len());
    }
    [&head("POST", path, &headers), json.as_bytes(), binary].concat()
}

pub struct Connection(BufReader<TcpStream>);

impl Connection {
    pub fn send(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.get_mut().write_all(bytes).unwrap();
        self
    }

    pub fn answer(&mut self) -> Answer {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert_ne!(self.0.read_line(&mut head).unwrap(), 0, "the connection closed after {head:?}");
        }
        let number = |name: &str| head.lines().find_map(|line| line.strip_prefix(name)?.parse::<usize>().ok());
        let mut body = vec![0; number("content-length: ").unwrap()];
        self.0.read_exact(&mut body).unwrap();
        let json_length = number("inference-header-content-length: ").unwrap_or(body.len());
        Answer { status: head[9..12].parse().unwrap(), head, body, json_length }
    }

    pub fn is_closed(&mut self) -> bool {
        self.0.fill_buf().unwrap().is_empty()
    }
}

pub struct Answer {
    pub status: u16,
    pub head: String,
    body: Vec<u8>,
    json_length: usize,
}

impl Answer {
    pub fn text(&self) -> &str {
        str::from_utf8(&self.body[..self.json_length]).unwrap()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.text());
        serde_json::from_str(self.text()).unwrap()
    }

    pub fn binary(&self) -> &[u8] {
        &self.body[self.json_length..]
    }

    #[track_caller]
    pub fn assert_refused(&self, status: u16, words: &str) {
        let json: Value = serde_json::from_str(self.text()).unwrap();
        let has_words = json["error"].as_str().is_some_and(|error| error.contains(words));
        assert!(self.status == status && has_words, "expected {status} and {words:?}, got {} {json:.300}", self.status);
    }
}
