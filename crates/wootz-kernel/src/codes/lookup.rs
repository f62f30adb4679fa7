//! Finds the code, the zero point or the scale of each weight of a matrix, in a tensor of any arrangement.

use std::sync::Arc;

use wootz_graph::{DType, Dim, Scalar, Tensor};

/// A tensor, and the bit of it at which the number for each term and column starts.
#[derive(Clone, Debug, PartialEq)]
pub struct Lookup {
    tensor: Tensor,
    /// How many bits a number has.
    bits: usize,
    /// A part of the position for each term, and one for each column.
    by_term: Arc<[i64]>,
    by_column: Arc<[i64]>,
}

impl Lookup {
    /// Variable 0 of `position` is the term, and 1 the column. Gives nothing unless each adds a part of its own.
    pub fn new(tensor: Tensor, bits: usize, position: Dim, extents: [usize; 2]) -> Option<Lookup> {
        let [term, column] = [0, 1].map(|var| Dim::var(var, Dim::fixed(extents[var] as i64)));
        let by_term = position.substitute(&[term, Dim::ZERO]);
        let by_column = position.substitute(&[Dim::ZERO, column]) - position.substitute(&[Dim::ZERO; 2]);
        let table = |part: Dim, var: usize| -> Arc<[i64]> {
            let (start, stride) = (part.evaluate(&[], &[0; 2]), part.stride(var).and_then(Dim::as_fixed));
            let entry = |at| stride.map_or_else(|| part.evaluate(&[], &[at; 2]), |stride| start + at * stride);
            (0..extents[var] as i64).map(entry).collect()
        };
        (by_term + by_column == position && position.symbols().is_empty()).then(|| Lookup {
            tensor,
            bits,
            by_term: table(by_term, 0),
            by_column: table(by_column, 1),
        })
    }

    /// The same `value` for all weights.
    pub fn literal(value: Scalar, extents: [usize; 2]) -> Lookup {
        let tensor = Tensor::from_scalars(DType::F32, vec![], [value]).expect("one element fills rank 0");
        Lookup::new(tensor, 32, Dim::ZERO, extents).expect("a fixed position has no parts")
    }

    pub fn tensor(&self) -> &Tensor {
        &self.tensor
    }

    pub fn bits(&self) -> usize {
        self.bits
    }

    pub fn is_signed(&self) -> bool {
        self.tensor.dtype().is_signed()
    }

    /// Whether each `block` terms of a column share one number.
    pub fn is_level_over(&self, block: usize) -> bool {
        self.by_term.chunks(block).all(|positions| positions.iter().all(|&position| position == positions[0]))
    }

    pub fn number(&self, term: usize, column: usize) -> f32 {
        let (position, bytes) = ((self.by_term[term] + self.by_column[column]) as usize, self.tensor.bytes());
        match self.tensor.dtype() {
            DType::U8 => f32::from(bytes[position / 8] >> (position % 8) & (u8::MAX >> (8 - self.bits))),
            DType::F32 => f32::from_le_bytes(bytes.as_chunks().0[position / 32]),
            dtype => self.tensor.get(position / 8 / dtype.size()).cast(DType::F32).to_f64() as f32,
        }
    }

    /// Fills `codes` with the integers of `column` from term `first` on, each plus `bias`, which is 0 or half the range.
    pub fn read_codes(&self, first: usize, column: usize, bias: i32, codes: &mut [i8]) {
        let (bytes, start, mask): (&[u8], _, _) =
            (self.tensor.bytes(), self.by_column[column], u8::MAX >> (8 - self.bits));
        for (code, &part) in codes.iter_mut().zip(&self.by_term[first..]) {
            let position = (start + part) as usize;
            *code = ((bytes[position / 8] >> (position % 8)).wrapping_add(bias as u8) & mask) as i8;
        }
    }
}
