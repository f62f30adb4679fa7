//! Lays out and writes the section of weights.
//!
//! Weights are streamed, so memory use does not grow with their size.

use std::io::{self, BufWriter, Read, Write};
use wootz_abi::{ALIGNMENT, descriptor::WeightInfo};

/// Writes the bytes of the weight with a given index.
pub type WriteWeight<'a> = &'a dyn Fn(usize, &mut dyn Write) -> io::Result<()>;

/// The weights' indices in order of offset, and the size of their section.
pub struct WeightLayout {
    order: Vec<usize>,
    bytes: u64,
}

impl WeightLayout {
    pub fn new(weights: &[WeightInfo]) -> Result<Self, String> {
        let mut order: Vec<_> = (0..weights.len()).collect();
        order.sort_by_key(|&index| (weights[index].offset, weights[index].length));
        let mut end = 0;
        for WeightInfo { name, offset, length, .. } in order.iter().map(|&index| &weights[index]) {
            let fits = *offset >= end && offset.is_multiple_of(ALIGNMENT as u64);
            let new_end = offset.checked_add(*length).filter(|&end| fits && end < 1 << 47);
            end = new_end.ok_or_else(|| format!("weight {name:?} is misaligned, too large, or overlaps another"))?;
        }
        // The padding lets a vector load start at any weight's last element, and keeps the section from being empty.
        Ok(Self { order, bytes: end + ALIGNMENT as u64 })
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Writes the whole section, with zeros between the `weights` that it was made from.
    pub fn write(&self, weights: &[WeightInfo], write_weight: WriteWeight<'_>, out: impl Write) -> io::Result<()> {
        let mut sink = WeightSink { out: BufWriter::with_capacity(1 << 20, out), offset: 0, end: 0 };
        for &index in &self.order {
            sink.pad_until(weights[index].offset)?;
            sink.end += weights[index].length;
            write_weight(index, &mut sink)?;
            if sink.offset != sink.end {
                return Err(io::Error::other("a weight is shorter than its stated length"));
            }
        }
        sink.pad_until(self.bytes)?;
        sink.flush()
    }
}

/// Takes no more than one weight's bytes.
struct WeightSink<W> {
    out: W,
    offset: u64,
    end: u64,
}

impl<W: Write> WeightSink<W> {
    fn pad_until(&mut self, offset: u64) -> io::Result<()> {
        self.end = offset;
        io::copy(&mut io::repeat(0).take(offset - self.offset), self).map(drop)
    }
}

impl<W: Write> Write for WeightSink<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.len() as u64 > self.end - self.offset {
            return Err(io::Error::other("a weight is longer than its stated length"));
        }
        self.offset += bytes.len() as u64;
        self.out.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
