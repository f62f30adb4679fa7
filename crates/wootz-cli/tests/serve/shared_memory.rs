//! Regions of POSIX shared memory.

use std::{
    os::unix::fs::FileExt,
    time::{Duration, Instant},
};

use tempfile::NamedTempFile;

use crate::{
    client::{Answer, until},
    *,
};

/// On Linux, a shared-memory object is a file in `/dev/shm`.
struct Object(NamedTempFile);

impl Object {
    fn new(bytes: u64) -> Object {
        let object = Object(NamedTempFile::with_prefix_in("wootz-test-", "/dev/shm").unwrap());
        object.resize(bytes);
        object
    }

    fn resize(&self, bytes: u64) {
        self.0.as_file().set_len(bytes).unwrap();
    }

    fn key(&self) -> String {
        format!("/{}", self.0.path().file_name().unwrap().display())
    }

    fn write(&self, offset: u64, values: &[f32]) {
        self.0.as_file().write_all_at(&bytes_of(values), offset).unwrap();
    }

    fn read(&self, offset: usize, bytes: usize) -> Vec<u8> {
        fs::read(&self.0).unwrap()[offset..][..bytes].into()
    }
}

fn register(server: &Server, name: &str, key: &str, offset: u64, bytes: u64) -> Answer {
    let registration = json!({ "key": key, "offset": offset, "byte_size": bytes });
    server.ask(&post(&format!("/v2/systemsharedmemory/region/{name}/register"), registration, &[]))
}

fn window(region: &str, offset: u64, bytes: u64) -> Value {
    json!({ "shared_memory_region": region, "shared_memory_offset": offset, "shared_memory_byte_size": bytes })
}

/// A request to `slow` with both `x` and `y` in shared memory.
fn shared(n: u64, x: Value, y: Value) -> Vec<u8> {
    let mut request = slow_request(1, 0);
    request["inputs"][1] = json!({ "name": "x", "datatype": "FP32", "shape": [n], "parameters": x });
    request["outputs"] = json!([{ "name": "y", "parameters": y }]);
    infer("slow", request, &[])
}

#[test]
fn it_is_off_by_default() {
    let (server, object) = (serve("slow.so"), Object::new(64));
    for answer in [
        register(&server, "r", &object.key(), 0, 64),
        server.get("/v2/systemsharedmemory/status"),
        server.ask(&post("/v2/systemsharedmemory/unregister", "", &[])),
        server.ask(&shared(1, window("r", 0, 4), window("r", 4, 4))),
    ] {
        answer.assert_refused(403, "--allow-shared-memory");
    }
}

#[test]
fn tensors_stay_in_their_windows() {
    let (server, object) = (serve("slow.so --allow-shared-memory"), Object::new(8192));
    assert_eq!(server.get("/v2").json()["extensions"][1], "system_shared_memory");
    register(&server, "r", &object.key(), 5000, 32).json();
    let status = json!([{ "name": "r", "key": object.key(), "offset": 5000, "byte_size": 32 }]);
    assert_eq!(server.get("/v2/systemsharedmemory/status").json(), status);
    assert_eq!(server.get("/v2/systemsharedmemory/region/r/status").json(), status);

    object.write(5000, &[1.0, 2.0, 9.0, 9.0, 9.0, 9.0, 9.0, 9.0]);
    let ask = |n, x, y| server.ask(&shared(n, x, y));
    let y = json!({ "name": "y", "datatype": "FP32", "shape": [2], "parameters": window("r", 12, 8) });
    assert_eq!(ask(2, window("r", 0, 8), window("r", 12, 20)).json()["outputs"], json!([y]));
    // An empty window is not the whole region.
    assert_eq!(ask(0, window("r", 0, 0), window("r", 0, 0)).json()["outputs"][0]["shape"], json!([0]));
    ask(2, window("r", 0, 8), window("r", 0, 0)).assert_refused(400, "needs 8 bytes, but shared_memory_byte_size is 0");
    ask(2, window("r", 0, 8), window("r", 8, 4)).assert_refused(400, "needs 8 bytes, but shared_memory_byte_size is 4");
    ask(2, window("r", 0, 12), window("r", 12, 8)).assert_refused(400, "takes 8 bytes");
    ask(2, window("r", 0, 8), window("r", 28, 8)).assert_refused(400, "which has 32 bytes");
    ask(2, window("r", u64::MAX, 8), window("r", 12, 8)).assert_refused(400, "which has 32 bytes");
    ask(2, window("r", 0, 8), window("r", 4, 8)).assert_refused(400, "overlap");
    ask(2, window("r", 1, 8), window("r", 12, 8)).assert_refused(400, "must be a multiple of 4");
    ask(2, window("s", 0, 8), window("r", 12, 8))
        .assert_refused(400, r#"input "x": there is no shared-memory region "s""#);
    register(&server, "twin", &object.key(), 5004, 8).json();
    ask(2, window("r", 0, 8), window("twin", 0, 8)).assert_refused(400, "overlap");
    assert_eq!(object.read(5000, 32), bytes_of(&[1.0, 2.0, 9.0, 3.0, 6.0, 9.0, 9.0, 9.0]));

    server.ask(&post("/v2/systemsharedmemory/region/twin/unregister", "", &[])).json();
    assert_eq!(server.get("/v2/systemsharedmemory/status").json(), status);
    server.ask(&post("/v2/systemsharedmemory/unregister", "", &[])).json();
    server.get("/v2/systemsharedmemory/region/r/status").assert_refused(404, "no shared-memory region");
}

#[test]
fn a_bad_registration_is_refused() {
    let (server, object) = (serve("slow.so --allow-shared-memory"), Object::new(64));
    let key = object.key();
    register(&server, "r", &key, 8, 64).assert_refused(400, "which has 64 bytes");
    register(&server, "r", &key, u64::MAX, 2).assert_refused(400, "which has 64 bytes");
    register(&server, "r", &key, 0, 0).assert_refused(400, "byte_size");
    register(&server, "r", &format!("{key}-absent"), 0, 8).assert_refused(400, "No such file");
    register(&server, "r", &format!("/../shm{key}"), 0, 8).assert_refused(400, "cannot open");
    for index in 0..256 {
        register(&server, &index.to_string(), &key, 0, 64).json();
    }
    register(&server, "7", &key, 0, 64).assert_refused(409, "already registered");
    register(&server, "r", &key, 0, 64).assert_refused(503, "256");
    server.ask(&post("/v2/systemsharedmemory/region/7/unregister", "", &[])).json();
    register(&server, "r", &key, 0, 64).json();
}

#[test]
fn a_truncated_region_fails_its_request_and_not_the_server() {
    const BYTES: u64 = 4 << 20;
    let model = with_power(Model::new(17).input("x", DType::F32, "n, n"), "x").output("power");
    let (server, object) = (serve_onnx(model, &["--allow-shared-memory", "--threads", "4"]), Object::new(BYTES));
    let request = |n: u64, timeout: u64| {
        let x = json!({ "name": "x", "datatype": "FP32", "shape": [n, n], "parameters": window("r", 0, 4 * n * n) });
        infer("model", json!({ "inputs": [x], "parameters": { "timeout": timeout } }), &[])
    };
    let renew = || {
        object.resize(BYTES);
        server.ask(&post("/v2/systemsharedmemory/unregister", "", &[])).json();
        register(&server, "r", &object.key(), 0, BYTES).json();
        server.wait_for("wootz_requests_running 0");
    };
    renew();
    object.resize(BYTES - 4);
    server.ask(&request(1, 0)).assert_refused(400, "region \"r\" has been truncated");

    // In the middle of a run, most likely under one of the library's own threads.
    let faults = |left: u64, timeout: u64| {
        renew();
        let (mut connection, late) = (server.connect(), Instant::now() + Duration::from_micros(timeout));
        connection.send(&request(1024, timeout));
        until("the run to read the region", || (has_touched(&server, &object) || Instant::now() > late).then_some(()));
        object.resize(left);
        let answer = connection.answer();
        // After a fault the server's mapping no longer shows the object, whatever its size.
        object.resize(BYTES);
        let next = server.ask(&request(1, 0));
        if next.status != 200 {
            answer.assert_refused(400, "region \"r\" has been truncated");
            next.assert_refused(400, "register it anew");
        }
        next.status != 200
    };
    for left in [0, BYTES * 7 / 8] {
        // The timeout is what ends the run, and on a busy machine it can come before the fault.
        assert!((0..8).any(|attempt| faults(left, 250_000 << attempt)), "no run faulted");
    }

    // Which thread faults first is chance, so none may block the signal.
    for thread in fs::read_dir(format!("/proc/{}/task", server.process.id())).unwrap() {
        let status = fs::read_to_string(thread.unwrap().path().join("status")).unwrap();
        let blocked = u64::from_str_radix(&status.split_once("SigBlk:\t").unwrap().1[..16], 16).unwrap();
        assert_eq!(blocked & 1 << (libc::SIGBUS - 1), 0);
    }

    renew();
    object.write(0, &[-1.0]);
    assert_eq!(first_output(&server.ask(&request(1, 0))), json!([1.0]));
}

fn has_touched(server: &Server, object: &Object) -> bool {
    let mappings = fs::read_to_string(format!("/proc/{}/smaps", server.process.id())).unwrap();
    let resident = mappings.split_once(&object.key()).unwrap().1.split_once("Rss:").unwrap().1;
    !resident.trim_start().starts_with('0')
}

#[test]
fn a_window_is_the_capacity_of_an_output_whose_size_depends_on_data() {
    let (server, object) = (serve_onnx(sifting::sifting(), &["--allow-shared-memory"]), Object::new(64));
    assert_eq!(register(&server, "r", &object.key(), 0, 64).status, 200);
    let keep = |bytes| {
        let inputs = [tensor("x", "FP32", &[3], json!([5, 0, 6])), tensor("trips", "INT64", &[], json!([0]))];
        let outputs = json!([{ "name": "kept", "parameters": window("r", 0, bytes) }]);
        server.ask(&infer("model", json!({ "inputs": inputs, "outputs": outputs }), &[]))
    };
    for bytes in [0, 4] {
        keep(bytes).assert_refused(400, "it needs 8 bytes");
    }
    assert_eq!(keep(64).json()["outputs"][0]["shape"], json!([2]));
    assert_eq!(object.read(0, 12), bytes_of(&[5.0, 6.0, 0.0]));
}
