//! Inference requests to a real server in this process, on a port of its own and with shared memory of its own.
//!
//! The input is a request's body. A zero byte in it ends the JSON, and starts the binary tensors.
#![no_main]

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{Ipv4Addr, SocketAddr, TcpStream},
    process,
    sync::{LazyLock, Mutex, mpsc},
    thread,
};

use libfuzzer_sys::fuzz_target;
use rustix::shm;
use wootz_fuzz::{cap_memory, library};
use wootz_serve::{Event, Server, Settings};

static CLIENT: LazyLock<Mutex<Client>> = LazyLock::new(|| {
    let mut client = Client { address: start_server(), connection: None };
    let key = format!("/wootz-fuzz-{}", process::id());
    let memory = shm::open(&key, shm::OFlags::CREATE | shm::OFlags::EXCL | shm::OFlags::RDWR, shm::Mode::RWXU).unwrap();
    std::fs::File::from(memory).set_len(256).unwrap();
    let registration = format!(r#"{{"key": "{key}", "byte_size": 256}}"#);
    let (status, _) = client.post("/v2/systemsharedmemory/region/r/register", registration.as_bytes(), &[]);
    shm::unlink(&key).unwrap();
    assert_eq!(status, 200);
    Mutex::new(client)
});

fuzz_target!(
    init: {
        LazyLock::force(&CLIENT);
        cap_memory(1);
    },
    |bytes: &[u8]| infer(bytes)
);

fn infer(bytes: &[u8]) {
    let mut parts = bytes.splitn(2, |&byte| byte == 0);
    let [json, binary] = [(); 2].map(|()| parts.next().unwrap_or_default());
    let (status, answer) = CLIENT.lock().unwrap().post("/v2/models/m/infer", json, binary);
    if status != 200 {
        let error = &serde_json::from_slice::<serde_json::Value>(&answer).unwrap()["error"];
        assert!(error.is_string() && matches!(status, 400 | 504), "{status}: {error}");
    }
}

fn start_server() -> SocketAddr {
    let mut settings = Settings::default();
    (settings.address, settings.allow_shared_memory) = ((Ipv4Addr::LOCALHOST, 0).into(), true);
    let (mut server, (sender, events)) = (Server::bind(settings).unwrap(), mpsc::channel());
    server.add("m", library()).unwrap();
    thread::spawn(move || server.run(|event| _ = sender.send(event)).unwrap());
    let Ok(Event::Listening(address)) = events.recv() else { panic!("the server did not start") };
    address
}

struct Client {
    address: SocketAddr,
    connection: Option<BufReader<TcpStream>>,
}

impl Client {
    /// Returns the answer's status and body.
    fn post(&mut self, path: &str, json: &[u8], binary: &[u8]) -> (u16, Vec<u8>) {
        let mut connection =
            self.connection.take().unwrap_or_else(|| BufReader::new(TcpStream::connect(self.address).unwrap()));
        let (own, all) = (json.len(), json.len() + binary.len());
        let head =
            format!("POST {path} HTTP/1.1\r\ncontent-length: {all}\r\ninference-header-content-length: {own}\r\n\r\n");
        connection.get_mut().write_all(&[head.as_bytes(), json, binary].concat()).unwrap();

        let lines: Vec<String> =
            connection.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
        let length = lines.iter().find_map(|line| line.strip_prefix("content-length: ")).expect("there is an answer");
        let mut body = vec![0; length.parse().unwrap()];
        connection.read_exact(&mut body).unwrap();
        self.connection = lines.iter().all(|line| line != "connection: close").then_some(connection);
        (lines[0].split(' ').nth(1).unwrap().parse().unwrap(), body)
    }
}
