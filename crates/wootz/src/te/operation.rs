//! The operations of an expression, and the names under which they are saved.

use wootz_graph::{Binary, Reduce, Unary};

/// What an expression does with its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Unary(Unary),
    Binary(Binary),
    /// The binary operation, with its operands exchanged.
    Swapped(Binary),
    NotEqual,
    FloorDiv,
    Mod,
    Select,
}

const OPERATIONS: &[(&str, Operation)] = &[
    ("neg", Operation::Unary(Unary::Neg)),
    ("abs", Operation::Unary(Unary::Abs)),
    ("not", Operation::Unary(Unary::Not)),
    ("sqrt", Operation::Unary(Unary::Sqrt)),
    ("exp", Operation::Unary(Unary::Exp)),
    ("log", Operation::Unary(Unary::Log)),
    ("tanh", Operation::Unary(Unary::Tanh)),
    ("erf", Operation::Unary(Unary::Erf)),
    ("sin", Operation::Unary(Unary::Sin)),
    ("cos", Operation::Unary(Unary::Cos)),
    ("floor", Operation::Unary(Unary::Floor)),
    ("ceil", Operation::Unary(Unary::Ceil)),
    ("round", Operation::Unary(Unary::Round)),
    ("add", Operation::Binary(Binary::Add)),
    ("sub", Operation::Binary(Binary::Sub)),
    ("mul", Operation::Binary(Binary::Mul)),
    ("div", Operation::Binary(Binary::Div)),
    ("floor_div", Operation::FloorDiv),
    ("mod", Operation::Mod),
    ("pow", Operation::Binary(Binary::Pow)),
    ("min", Operation::Binary(Binary::Min)),
    ("max", Operation::Binary(Binary::Max)),
    ("and", Operation::Binary(Binary::And)),
    ("or", Operation::Binary(Binary::Or)),
    ("xor", Operation::Binary(Binary::Xor)),
    ("eq", Operation::Binary(Binary::Equal)),
    ("ne", Operation::NotEqual),
    ("lt", Operation::Binary(Binary::Less)),
    ("le", Operation::Binary(Binary::LessOrEqual)),
    ("gt", Operation::Swapped(Binary::Less)),
    ("ge", Operation::Swapped(Binary::LessOrEqual)),
    ("select", Operation::Select),
];

const REDUCTIONS: &[(&str, Reduce)] = &[("sum", Reduce::Sum), ("max", Reduce::Max), ("min", Reduce::Min)];

impl Operation {
    pub fn named(name: &str) -> Result<Operation, String> {
        find(OPERATIONS, "operation", name)
    }

    pub fn operand_count(self) -> usize {
        match self {
            Operation::Unary(_) => 1,
            Operation::Select => 3,
            _ => 2,
        }
    }
}

pub(crate) fn reduction_named(name: &str) -> Result<Reduce, String> {
    find(REDUCTIONS, "reduction", name)
}

fn find<T: Copy>(table: &[(&str, T)], what: &str, name: &str) -> Result<T, String> {
    table.iter().find(|row| row.0 == name).map(|row| row.1).ok_or_else(|| {
        let names: Vec<&str> = table.iter().map(|row| row.0).collect();
        format!("there is no {what} {name:?}; there are {}", names.join(", "))
    })
}
