//! `wootz targets`.

use wootz_kernel::{FAMILIES, Target, Targets};

/// LLVM's names in one line of the table.
const NAMES_PER_LINE: usize = 6;

pub fn targets() -> String {
    let mut table = String::new();
    let mut row = |label: &str, body: String| table += &format!("{label:21} {body}\n");
    row("native", format!("this machine: {}", Target::native().name));
    for Targets { name, all } in FAMILIES.into_iter().flat_map(Targets::named) {
        row(name, format!("any {name} CPU: the library has code for each of these, and picks the fastest"));
        for target in all {
            let cpus: Vec<&str> = target.llvm_names().collect();
            let mut label = target.name;
            for line in cpus.chunks(NAMES_PER_LINE) {
                row(std::mem::take(&mut label), line.join(", "));
            }
        }
    }
    table
}
