//! Compares minilm's throughput (1 x 128) through `wootz serve` with its throughput in process.
//!
//! The clients share the machine with the server, and every answer is checked. The three ways of running take turns,
//! so that a drift in the machine's speed affects them alike.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/serve/client.rs"]
mod client;

use std::{
    num::NonZeroUsize,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use serde_json::json;
use wootz::{DType, Library, Options, TensorRef};

const TOKENS: usize = 128;

#[derive(Parser)]
struct Arguments {
    /// minilm's ONNX file
    model: std::path::PathBuf,
    #[arg(long, default_value_t = 8)]
    clients: usize,
    #[arg(long, default_value = "7")]
    rounds: NonZeroUsize,
    /// The length of each turn, in milliseconds
    #[arg(long, default_value_t = 1500)]
    turn_ms: u64,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<()> {
    let Arguments { model, clients, rounds, turn_ms, .. } = Arguments::parse();
    let (folder, cores) = (tempfile::tempdir()?, thread::available_parallelism()?);
    let path = folder.path().join("minilm.so");
    wootz::compile(&model, &path, &Options::new()).context("`cargo xtask zoo minilm` makes the model")?;
    let (mut wide, mut narrow) = (Library::load(&path)?, Library::load(&path)?);
    wide.set_threads(Some(cores));
    narrow.set_threads(Some(NonZeroUsize::MIN));

    let names: Vec<_> = wide.descriptor().inputs.iter().map(|input| input.name.as_str()).collect();
    let data: Vec<Vec<u8>> = names.iter().map(|name| tokens(name)).collect();
    let inputs: Vec<_> = data.iter().map(|bytes| TensorRef { dtype: DType::I64, shape: &[1, TOKENS], bytes }).collect();
    let expected: Vec<u8> = wide.run(&inputs)?.iter().flat_map(|output| output.bytes()).copied().collect();
    ensure!(!expected.is_empty(), "the model gave no output");

    let parameters = json!({ "binary_data_size": 8 * TOKENS });
    let described = |name| json!({ "name": name, "datatype": "INT64", "shape": [1, TOKENS], "parameters": parameters });
    let described: Vec<_> = names.iter().map(described).collect();
    let request = json!({ "inputs": described, "parameters": { "binary_data_output": true } });
    let request = client::post("/v2/models/minilm/infer", request, &data.concat());
    let server = client::Server::start(client::command().arg(&path));

    let turn = Duration::from_millis(turn_ms);
    let in_process = |library: &Library, callers| {
        throughput(callers, turn, || {
            let (mut runner, inputs) = (library.runner(), &inputs);
            move || _ = runner.run(inputs).expect("these inputs have run before")
        })
    };
    let served = || {
        throughput(clients, turn, || {
            let (mut connection, request, expected) = (server.connect(), &request, &expected);
            move || {
                let answer = connection.send(request).answer();
                assert!(answer.binary() == expected, "a wrong answer: {}", answer.text());
            }
        })
    };
    let round = || [in_process(&wide, 1), in_process(&narrow, cores.get()), served()];
    let _warm_up = round();

    println!(
        "minilm 1 x {TOKENS}, {} bytes of output, {cores} cores, {clients} clients; runs a second",
        expected.len()
    );
    println!("{:>22} {:>22} {:>8} {:>14}", "one caller, all cores", "a caller on each core", "served", "served / best");
    let measured = (0..rounds.get()).map(|_| round()).map(|[wide, narrow, served]| {
        let share = 100.0 * served / wide.max(narrow);
        println!("{wide:22.1} {narrow:22.1} {served:8.1} {share:13.1}%");
        share
    });
    let mut shares: Vec<f64> = measured.collect();
    shares.sort_by(f64::total_cmp);
    println!("median: the server keeps {:.1}% of the best in-process throughput", shares[shares.len() / 2]);
    Ok(())
}

fn tokens(input: &str) -> Vec<u8> {
    let token = |position: i64| match input {
        "input_ids" => 1000 + 97 * position,
        "attention_mask" => 1,
        _ => 0,
    };
    (0..TOKENS as i64).flat_map(|position| token(position).to_le_bytes()).collect()
}

/// Calls a second, over `callers` threads that each repeat a call made by `prepare`.
fn throughput<Call: FnMut()>(callers: usize, turn: Duration, prepare: impl Fn() -> Call + Sync) -> f64 {
    let start = Instant::now();
    let repeat = || {
        let (mut call, mut calls) = (prepare(), 0);
        while calls == 0 || start.elapsed() < turn {
            call();
            calls += 1;
        }
        calls
    };
    let calls: u32 = thread::scope(|scope| {
        let threads: Vec<_> = (0..callers).map(|_| scope.spawn(repeat)).collect();
        threads.into_iter().map(|thread| thread.join().expect("every call succeeds")).sum()
    });
    f64::from(calls) / start.elapsed().as_secs_f64()
}
