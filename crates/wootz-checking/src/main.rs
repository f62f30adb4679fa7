//! What `tools/random_graphs` drives: one process that compiles, interprets and runs model after model, so that LLVM is
//! loaded once, and a crash takes only this process down.
//!
//! A request is a line of words. The answer is a line that starts with `ok` or `error`. After the line of a request that
//! has inputs, and of an answer that has outputs, come their count on a line, and for each a line with its type and its
//! shape, followed by its bytes.
//!
//! | Request | Answer |
//! | --- | --- |
//! | `targets` | The names of those for this architecture, each after `+` if this CPU runs it, or else `-` |
//! | `import PATH` | Nothing. The model is the one that later requests concern |
//! | `interpret` and inputs | The outputs of the graph as it was imported |
//! | `compile TARGET [strict] [small] [fenced]` | The kinds of its kernels |
//! | `run THREADS planned\|before\|after` and inputs | The outputs of the last program that was compiled |

use std::error::Error;
use std::io::{self, BufRead, BufWriter, Write};

use wootz_checking::{Checked, Fence};
use wootz_graph::{DType, Graph, Tensor, interpret, optimize, optimize_for_size};
use wootz_kernel::{Architecture, Options, Target, lower};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

enum Answer {
    Words(Vec<String>),
    Tensors(Vec<Tensor>),
}

#[derive(Default)]
struct Session {
    graph: Option<Graph>,
    compiled: Option<Checked>,
}

fn main() -> Result<()> {
    let (mut input, mut output) = (io::stdin().lock(), BufWriter::new(io::stdout().lock()));
    let mut session = Session::default();
    while let Some(request) = read_line(&mut input)? {
        match session.answer(&request, &mut input) {
            Ok(Answer::Words(words)) => writeln!(output, "ok {}", words.join(" "))?,
            Ok(Answer::Tensors(tensors)) => write_tensors(&mut output, &tensors)?,
            Err(why) => writeln!(output, "error {}", why.to_string().replace('\n', " "))?,
        }
        output.flush()?;
    }
    Ok(())
}

impl Session {
    fn answer(&mut self, request: &str, input: &mut impl BufRead) -> Result<Answer> {
        match request.split(' ').collect::<Vec<_>>()[..] {
            ["targets"] => {
                let own = Target::ALL.into_iter().filter(|target| target.architecture == Architecture::HOST);
                let mark = |target: Target| format!("{}{}", if target.runs_here() { '+' } else { '-' }, target.name);
                Ok(Answer::Words(own.map(mark).collect()))
            }
            ["import", ref path @ ..] => {
                self.graph = Some(wootz_onnx::import(path.join(" ").as_ref(), &Default::default())?);
                Ok(Answer::Words(vec![]))
            }
            ["interpret"] => {
                let inputs = read_tensors(input)?;
                Ok(Answer::Tensors(interpret(self.graph.as_ref().ok_or("there is no model")?, &inputs)?))
            }
            ["compile", target, ref flags @ ..] => self.compile(&Target::named(target)?, flags),
            ["run", threads, memory] => {
                let inputs = read_tensors(input)?;
                let fence = match memory {
                    "before" => Some(Fence::Before),
                    "after" => Some(Fence::After),
                    _ => None,
                };
                let compiled = self.compiled.as_ref().ok_or("nothing is compiled")?;
                Ok(Answer::Tensors(compiled.run(&inputs, threads.parse()?, fence)?))
            }
            _ => Err(format!("there is no request {request:?}").into()),
        }
    }

    fn compile(&mut self, target: &Target, flags: &[&str]) -> Result<Answer> {
        let [strict_math, small, fenced] = ["strict", "small", "fenced"].map(|flag| flags.contains(&flag));
        let graph = self.graph.clone().ok_or("there is no model")?;
        let graph = if small { optimize_for_size(graph)? } else { optimize(graph)? };
        let program = lower(&graph, target, &Options { strict_math, small, fenced, ..Options::default() })?;
        self.compiled = Some(Checked::new(&program)?);
        let kinds = program.schedule.iter().filter_map(|launch| launch.symbol.split('_').nth(1));
        Ok(Answer::Words(kinds.map(String::from).collect()))
    }
}

fn read_line(input: &mut impl BufRead) -> io::Result<Option<String>> {
    input.lines().next().transpose()
}

fn read_tensors(input: &mut impl BufRead) -> Result<Vec<Tensor>> {
    let count: usize = read_line(input)?.ok_or("the inputs are missing")?.parse()?;
    let read_tensor = |_| {
        let header = read_line(input)?.ok_or("an input is missing")?;
        let mut words = header.split_whitespace();
        let name = words.next();
        let dtype = *DType::PASSABLE.iter().find(|dtype| Some(dtype.name()) == name).ok_or("an unknown type")?;
        let shape = words.map(str::parse).collect::<std::result::Result<Vec<usize>, _>>()?;
        let mut bytes = vec![0; shape.iter().product::<usize>() * dtype.size()];
        input.read_exact(&mut bytes)?;
        Ok(Tensor::new(dtype, shape, bytes)?)
    };
    (0..count).map(read_tensor).collect()
}

fn write_tensors(output: &mut impl Write, tensors: &[Tensor]) -> io::Result<()> {
    writeln!(output, "ok\n{}", tensors.len())?;
    tensors.iter().try_for_each(|tensor| {
        let sizes: String = tensor.shape().iter().map(|size| format!(" {size}")).collect();
        writeln!(output, "{}{sizes}", tensor.dtype())?;
        output.write_all(tensor.bytes())
    })
}
