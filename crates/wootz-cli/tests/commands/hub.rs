//! Models named `hf:…`, against servers on loopback that answer as Hugging Face does.

use std::{
    collections::HashMap,
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::{Arc, Mutex},
    thread,
};

use wootz_onnx::testing::{DataLocation, StringStringEntryProto};

use super::{Desk, RESULT, lookup};

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
const LATER: &str = "89abcdef0123456789abcdef0123456789abcdef";
const RUN: &str = "run hf:owner/repo/onnx/model.onnx ids.pb gain.pb";
const MODEL: &str = "/owner/repo/resolve/main/onnx/model.onnx";
const DATA: &str = "/owner/repo/resolve/main/onnx/data/a%20table%23.bin";
const REPOSITORY: &str = "home/hub/models--owner--repo";

/// A status and headers, and a body.
type Answer = (String, Vec<u8>);

#[derive(Default)]
struct State {
    answers: HashMap<String, Answer>,
    /// Each request's method and path, and its token.
    requests: Vec<(String, Option<String>)>,
}

struct Server {
    url: String,
    state: Arc<Mutex<State>>,
}

impl Server {
    fn new() -> Server {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Server { url: format!("http://{}", listener.local_addr().unwrap()), state: Arc::default() };
        let state = server.state.clone();
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
                let lines: Vec<_> = lines.collect();
                let [method, path, _] = lines[0].split(' ').collect::<Vec<_>>()[..] else { panic!("{lines:?}") };
                let token = lines.iter().find_map(|line| line.strip_prefix("authorization: Bearer "));
                let mut state = state.lock().unwrap();
                state.requests.push((format!("{method} {path}"), token.map(Into::into)));
                let (head, body) = state.answers.get(path).cloned().unwrap_or(("404 Not Found".into(), vec![]));
                let _ = write!(stream, "HTTP/1.1 {head}\r\nConnection: close\r\n\r\n");
                let _ = stream.write_all(if method == "HEAD" { &[] } else { &body });
            }
        });
        server
    }

    fn answer(&self, path: &str, head: impl Into<String>, body: &[u8]) {
        self.state.lock().unwrap().answers.insert(path.into(), (head.into(), body.into()));
    }

    fn file(&self, path: &str, commit: &str, etag: &str, body: &[u8]) {
        let head = format!("200 OK\r\nX-Repo-Commit: {commit}\r\nETag: W/\"{etag}\"\r\nContent-Length: {}", body.len());
        self.answer(path, head, body);
    }

    /// The requests since the last call.
    fn requests(&self) -> Vec<(String, Option<String>)> {
        std::mem::take(&mut self.state.lock().unwrap().requests)
    }
}

/// The desk's model with its table at `location`, and the table.
fn split(location: &str) -> (Vec<u8>, Vec<u8>) {
    let mut model = lookup();
    let table = &mut model.graph.initializer[0];
    let data = std::mem::take(&mut table.raw_data).into();
    table.data_location = DataLocation::External.into();
    table.external_data.push(StringStringEntryProto { key: "location".into(), value: location.into() });
    (model.to_bytes(), data)
}

/// A hub that has the model, and redirects to a store on another port for its external data.
struct World {
    desk: Desk,
    hub: Server,
    store: Server,
}

impl World {
    fn new() -> World {
        let (hub, store, (model, data)) = (Server::new(), Server::new(), split("./data/a table#.bin"));
        hub.answer(MODEL, "307 Temporary Redirect\r\nLocation: /renamed", &[]);
        hub.file("/renamed", COMMIT, "aaaa", &model);
        let linked = format!("X-Repo-Commit: {COMMIT}\r\nX-Linked-ETag: \"bbbb\"\r\nX-Linked-Size: {}", data.len());
        hub.answer(DATA, format!("302 Found\r\n{linked}\r\nLocation: {}/table?signed", store.url), &[]);
        store.answer("/table?signed", "200 OK\r\nETag: \"other\"", &data);
        World { desk: Desk::new(), hub, store }
    }

    fn command(&self, line: &str) -> Command {
        let mut command = self.desk.command(line);
        command.env_clear().env("HF_ENDPOINT", format!("{}/", self.hub.url)).env("HF_HOME", self.desk.path("home"));
        command
    }

    /// Standard output, or else standard error.
    fn wootz(&self, line: &str, variables: &[(&str, &str)]) -> Result<String, String> {
        let output = self.command(line).envs(variables.iter().copied()).output().unwrap();
        match output.status.code() {
            Some(0) => Ok(String::from_utf8(output.stdout).unwrap()),
            Some(1) => Err(String::from_utf8(output.stderr).unwrap()),
            _ => panic!("wootz {line}: {output:?}"),
        }
    }

    fn refuses(&self, line: &str, part: &str) {
        let message = self.wootz(line, &[]).unwrap_err();
        assert!(message.contains(part), "wootz {line}: {message}");
    }
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = entries.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect();
    files.sort();
    files
}

#[test]
fn a_model_and_its_data_are_downloaded_once_into_the_usual_layout() {
    let world = World::new();
    assert_eq!(world.wootz(RUN, &[]).unwrap(), RESULT);
    let repository = world.desk.path(REPOSITORY);
    let link = |file: &str| fs::read_link(repository.join(format!("snapshots/{COMMIT}/onnx/{file}"))).unwrap();
    assert_eq!(link("model.onnx"), Path::new("../../../blobs/aaaa"));
    assert_eq!(link("data/a table#.bin"), Path::new("../../../../blobs/bbbb"));
    assert_eq!(fs::read_to_string(repository.join("refs/main")).unwrap(), COMMIT);
    assert_eq!(files_in(&repository).len(), 5);

    world.hub.requests();
    for line in ["compile {} -o model.so", "inspect {}", "check {} ids.pb gain.pb"] {
        world.wootz(&line.replace("{}", "hf:owner/repo/onnx/model.onnx"), &[]).unwrap();
    }
    assert!(world.hub.requests().iter().all(|(request, _)| request.starts_with("HEAD")));
    assert_eq!(world.store.requests().len(), 1);

    fs::remove_file(repository.join("blobs/bbbb")).unwrap();
    assert_eq!(world.wootz(RUN, &[]).unwrap(), RESULT);
    assert_eq!(world.wootz(RUN, &[("HF_HUB_CACHE", "elsewhere")]).unwrap(), RESULT);
    assert!(world.desk.path("elsewhere/models--owner--repo/blobs/bbbb").is_file());
}

#[test]
fn a_served_model_is_named_after_its_file_or_by_the_user() {
    let world = World::new();
    let mut serve = world.command("serve hf:owner/repo/onnx/model.onnx b=hf:owner/repo/onnx/model.onnx --port 0");
    let mut server = serve.stderr(Stdio::piped()).spawn().unwrap();
    let line = BufReader::new(server.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    server.kill().and_then(|()| server.wait()).unwrap();
    assert!(line.starts_with("serving: model, b at"), "{line}");
}

#[test]
fn the_token_goes_to_the_endpoint_alone() {
    for (variables, token) in [(&[("HF_TOKEN", "secret")][..], "secret"), (&[], "saved")] {
        let world = World::new();
        fs::create_dir(world.desk.path("home")).unwrap();
        fs::write(world.desk.path("home/token"), "saved\n").unwrap();
        assert_eq!(world.wootz(RUN, variables).unwrap(), RESULT);
        let tokens: Vec<_> = world.hub.requests().into_iter().map(|(_, token)| token).collect();
        assert_eq!(tokens, vec![Some(token.into()); 6]);
        assert_eq!(world.store.requests(), [("GET /table?signed".into(), None)]);
    }
}

#[test]
fn the_cache_stands_in_for_the_hub_and_follows_it() {
    let (world, offline) = (World::new(), [("HF_HUB_OFFLINE", "1")]);
    assert!(world.wootz(RUN, &offline).unwrap_err().contains("HF_HUB_OFFLINE is set"));
    assert_eq!(world.hub.requests(), []);
    world.wootz(RUN, &[]).unwrap();
    world.hub.requests();
    assert_eq!(world.wootz(RUN, &offline).unwrap(), RESULT);
    assert_eq!(world.wootz(&RUN.replace("repo/", &format!("repo@{COMMIT}/")), &[]).unwrap(), RESULT);
    assert_eq!(world.hub.requests(), []);
    world.hub.answer(MODEL, "503 Service Unavailable", &[]);
    assert_eq!(world.wootz(RUN, &[]).unwrap(), RESULT);

    // Data is never taken from another commit than the model's, and half an update leaves the last one usable.
    world.hub.file(MODEL, LATER, "aaaa", &split("./data/a table#.bin").0);
    world.refuses(RUN, "its external data onnx/data/a table#.bin");
    assert_eq!(world.wootz(RUN, &offline).unwrap(), RESULT);
    world.hub.file(&DATA.replace("main", LATER), LATER, "cccc", [0f32, 0.0, 8.0].map(f32::to_le_bytes).as_flattened());
    for variables in [&[][..], &offline] {
        assert!(world.wootz(RUN, variables).unwrap().contains("values   4 0\n"));
    }
}

#[test]
fn nothing_leads_out_of_the_cache() {
    let world = World::new();
    let before = files_in(&world.desk.path(""));
    for name in ["", "owner/repo", "owner/repo/", "../repo/m", "owner/../m", "a--b/repo/m", "owner/repo@../m"] {
        world.refuses(&format!("inspect hf:{name}"), &format!("cannot get hf:{name}: "));
    }
    for file in ["../../../../m.onnx", "onnx/../../m.onnx", "/m.onnx"] {
        world.refuses(&format!("inspect hf:owner/repo/{file}"), "must be a file's relative path");
    }
    assert_eq!(world.hub.requests(), []);
    for (commit, etag) in [("../../../out", "aaaa"), (COMMIT, "../../../../out"), ("..", "aaaa"), (COMMIT, "")] {
        world.hub.file(MODEL, commit, etag, &lookup().to_bytes());
        world.refuses(RUN, "no valid commit and ETag");
    }
    assert_eq!(files_in(&world.desk.path("")), before);

    for location in ["../../../../../../out", world.desk.path("out").to_str().unwrap(), ""] {
        world.hub.file(MODEL, COMMIT, "aaaa", &split(location).0);
        world.refuses(RUN, &format!("its external data {location:?} must be a file's relative path"));
        fs::remove_dir_all(world.desk.path("home")).unwrap();
        assert_eq!(files_in(&world.desk.path("")), before);
    }
    assert!(world.hub.requests().iter().all(|(request, _)| request.ends_with(MODEL)));
}

#[test]
fn a_library_from_the_hub_is_never_run() {
    let world = World::new();
    world.desk.done("compile model.onnx -o model.so");
    world.hub.file(MODEL, COMMIT, "aaaa", &fs::read(world.desk.path("model.so")).unwrap());
    world.refuses(RUN, "is not an ONNX model");
    let pinned = RUN.replace("repo/", &format!("repo@{COMMIT}/"));
    world.wootz(&pinned, &[("HF_HUB_OFFLINE", "1")]).unwrap_err();
}

#[test]
fn a_failed_download_is_explained_and_leaves_no_part_behind() {
    let world = World::new();
    world.store.answer("/table?signed", "200 OK", &[0; 5]);
    world.refuses(RUN, "announced 12 bytes, but sent 5");
    world.store.answer("/table?signed", "200 OK\r\nContent-Length: 12", &[0; 5]);
    world.refuses(RUN, "the download failed");
    let blobs = world.desk.path(REPOSITORY).join("blobs");
    assert_eq!(files_in(&blobs), [blobs.join("aaaa")]);

    world.refuses("inspect hf:owner/repo/absent.onnx", "404 Not Found; check the repository");
    world.hub.answer(MODEL, "401 Unauthorized", &[]);
    world.refuses(RUN, "set HF_TOKEN");
    let message = world.wootz(RUN, &[("HF_TOKEN", "secret")]).unwrap_err();
    assert!(message.contains("the token has no access") && !message.contains("secret"), "{message}");
    world.hub.answer(MODEL, format!("302 Found\r\nLocation: {MODEL}"), &[]);
    world.refuses(RUN, "redirects without end");
}
