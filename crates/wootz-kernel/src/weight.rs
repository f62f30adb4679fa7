//! Constant data, in the layout that its kernel reads.
//!
//! A weight keeps its source tensor and a recipe. The rearranged bytes exist only while they are
//! written, a piece at a time, so compiling never holds a second copy of the model.

mod words;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::sync::Arc;

use wootz_graph::{DType, Tensor};

use crate::codes::Matrix;
use crate::floats::{float_at, narrowest, push_as};
use crate::plan::{PANEL, Transform, odd_lines};

/// An f32 weight of fewer elements stays in cache, where widening it would only cost time.
const MIN_NARROWED: usize = 16 << 10;

/// An extent, and the stride in source elements.
type Axis = (usize, isize);

/// Where a product's right operand lies within a tensor.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Walk {
    pub start: isize,
    pub batch: Vec<Axis>,
    pub columns: Axis,
    pub terms: Vec<Axis>,
}

#[derive(Clone, Debug, PartialEq)]
enum Layout {
    RowMajor,
    Permuted(Vec<Axis>),
    /// Floats of this type. Taps are taken to points by one transform for each axis that has several, or else by none.
    Panels(Walk, Vec<Transform>, DType),
    Codes(Arc<Matrix>),
    /// Row-major, as 16-bit floats of this type, or as bytes that each hold several small integers, lowest first.
    Narrow(DType),
    /// Panels of 32-bit words, each with several terms.
    Words(Walk),
}

/// One constant of a library.
#[derive(Clone, Debug)]
pub struct Weight {
    /// The model's name for it.
    pub name: String,
    /// Its data, as the model has it.
    pub tensor: Tensor,
    /// Its position among the library's weights, a multiple of 64 bytes.
    pub offset: u64,
    layout: Layout,
}

impl Weight {
    pub(crate) fn new(name: &str, tensor: Tensor) -> Weight {
        Weight { name: name.into(), tensor, offset: 0, layout: Layout::RowMajor }
    }

    pub(crate) fn coded(name: &str, matrix: Matrix) -> Weight {
        Weight { name: name.into(), tensor: matrix.tensor().clone(), offset: 0, layout: Layout::Codes(matrix.into()) }
    }

    /// Its codes, if it is stored as such.
    pub(crate) fn matrix(&self) -> Option<&Matrix> {
        if let Layout::Codes(matrix) = &self.layout { Some(matrix) } else { None }
    }

    /// Stores the axes in `order`, outermost first.
    pub(crate) fn set_order(&mut self, order: &[usize]) {
        let shape = self.tensor.shape();
        let moving = || order.iter().filter(|&&axis| shape[axis] != 1);
        let axis = |&axis: &usize| (shape[axis], shape[axis + 1..].iter().product::<usize>() as isize);
        self.layout =
            if moving().is_sorted() { Layout::RowMajor } else { Layout::Permuted(moving().map(axis).collect()) };
    }

    /// The smallest type that is worth storing it in, and that loses nothing.
    pub(crate) fn narrow_type(&self) -> DType {
        match self.tensor.dtype() {
            DType::F32 if self.tensor.len() < MIN_NARROWED || !self.ends_in_zeros(13) => DType::F32,
            DType::F32 if self.ends_in_zeros(16) => DType::BF16,
            DType::F32 => narrowest(self.floats()),
            own => own,
        }
    }

    pub(crate) fn narrowed(&self, stored: DType) -> Weight {
        Weight { layout: Layout::Narrow(stored), ..self.clone() }
    }

    pub(crate) fn packed(&self, walk: Walk) -> Weight {
        Weight { layout: Layout::Panels(walk, vec![], self.narrow_type()), ..self.clone() }
    }

    /// The elements, which are floats of 16 or 32 bits.
    fn floats(&self) -> impl Iterator<Item = f32> + Clone {
        let (dtype, bytes): (_, &[u8]) = (self.tensor.dtype(), self.tensor.bytes());
        (0..self.tensor.len()).map(move |position| float_at(dtype, bytes, position))
    }

    /// Whether the last `bits` of every f32 element are zero.
    fn ends_in_zeros(&self, bits: u32) -> bool {
        let union = |chunk: &[u8]| chunk.as_chunks().0.iter().fold(0, |union, &x| union | u32::from_le_bytes(x));
        self.tensor.bytes().chunks(4096).all(|chunk| union(chunk).trailing_zeros() >= bits)
    }

    /// The bytes that the model is sure to have spent on it. It may have held 16-bit floats, which are widened by now.
    pub(crate) fn least_bytes(&self) -> u64 {
        let is_widened = self.tensor.dtype() == DType::F32 && self.ends_in_zeros(13);
        self.tensor.bytes().len() as u64 >> u32::from(is_widened)
    }

    /// Where its panels come from, if it is stored as panels of floats.
    pub(crate) fn walk(&self) -> Option<&Walk> {
        match &self.layout {
            Layout::Panels(walk, ..) => Some(walk),
            _ => None,
        }
    }

    /// The same panels, with their taps taken to points.
    pub(crate) fn transformed(&self, transforms: Vec<Transform>) -> Weight {
        let walk = self.walk().expect("only panels are transformed").clone();
        Weight { layout: Layout::Panels(walk, transforms, DType::F32), ..self.clone() }
    }

    /// The type of the stored elements.
    pub(crate) fn stored_type(&self) -> DType {
        if let Layout::Panels(.., dtype) = self.layout { dtype } else { self.tensor.dtype() }
    }

    /// The share of the floats whose magnitude is less than `limit`.
    pub(crate) fn share_below(&self, limit: f32) -> f64 {
        self.floats().filter(|x| x.abs() < limit).count() as f64 / self.tensor.len() as f64
    }

    /// The sum of the squares of each term's weights, and of each column's, in the first matrix of `walk`.
    pub(crate) fn sums_of_squares(&self, walk: &Walk) -> [Vec<f32>; 2] {
        let (dtype, source): (_, &[u8]) = (self.tensor.dtype(), self.tensor.bytes());
        // The inner loop follows memory.
        let is_by_column = walk.columns.1.abs() != 1;
        let mut lines = [&walk.terms[..], &[walk.columns]].map(|axes| offsets(axes).collect::<Vec<_>>());
        lines.rotate_left(is_by_column.into());
        let ([outer, inner], mut sums) = (&lines, lines.each_ref().map(|line| vec![0.0; line.len()]));
        let [outer_sums, inner_sums] = &mut sums;
        for (&start, outer_sum) in outer.iter().zip(outer_sums) {
            for (&offset, inner_sum) in inner.iter().zip(inner_sums.iter_mut()) {
                let square = float_at(dtype, source, (walk.start + start + offset) as usize).powi(2);
                *outer_sum += square;
                *inner_sum += square;
            }
        }
        sums.rotate_left(is_by_column.into());
        sums
    }

    /// Equal for weights that share their source's memory, and so may turn out to be the same.
    pub(crate) fn source(&self) -> (usize, usize) {
        (self.tensor.bytes().as_ptr() as usize, self.tensor.bytes().len())
    }

    /// A quick hash, equal for weights that are stored alike.
    pub(crate) fn sample(&self) -> u64 {
        let (bytes, mut hasher) = (self.tensor.bytes(), DefaultHasher::new());
        (&self.name, bytes.len()).hash(&mut hasher);
        bytes.chunks(bytes.len() / 8 + 8).for_each(|part| part[..part.len().min(32)].hash(&mut hasher));
        hasher.finish()
    }

    /// Whether the two have one name and are stored as the same bytes.
    pub(crate) fn is_stored_like(&self, other: &Weight) -> bool {
        (&self.name, self.tensor.dtype(), &self.layout) == (&other.name, other.tensor.dtype(), &other.layout)
            && (self.source() == other.source() || self.tensor.bytes() == other.tensor.bytes())
    }

    /// Whether the stored bytes are in any other order than the tensor's own.
    pub fn is_packed(&self) -> bool {
        self.layout != Layout::RowMajor
    }

    /// How many bytes [`Weight::write`] writes.
    pub fn stored_bytes(&self) -> u64 {
        let (walk, transforms) = match &self.layout {
            Layout::RowMajor | Layout::Permuted(_) => return self.tensor.bytes().len() as u64,
            Layout::Narrow(DType::U8) => return self.tensor.len() as u64 * self.tensor.dtype().bits() as u64 / 8,
            Layout::Narrow(stored) => return (self.tensor.len() * stored.size()) as u64,
            Layout::Codes(matrix) => return (matrix.columns().div_ceil(PANEL) * matrix.panel_bytes()) as u64,
            Layout::Panels(walk, transforms, _) => (walk, transforms),
            Layout::Words(walk) => {
                return (count(&walk.batch) * walk.columns.0.next_multiple_of(PANEL) * self.word_lines(walk) * 4)
                    as u64;
            }
        };
        let terms = transforms.iter().fold(count(&walk.terms), |terms, axis| terms / axis.taps() * axis.points());
        (count(&walk.batch) * walk.columns.0.next_multiple_of(PANEL) * spaced(terms) * self.stored_type().size()) as u64
    }

    /// Writes the stored bytes.
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let (bytes, size) = (self.tensor.bytes(), self.tensor.dtype().size());
        match &self.layout {
            Layout::RowMajor => out.write_all(bytes),
            Layout::Permuted(axes) => {
                let mut out = io::BufWriter::new(out);
                offsets(axes).try_for_each(|at| out.write_all(&bytes[at as usize * size..][..size]))?;
                out.flush()
            }
            Layout::Panels(walk, transforms, dtype) => write_panels(&self.tensor, walk, transforms, *dtype, out),
            Layout::Codes(matrix) => matrix.write(out),
            Layout::Narrow(stored) => write_narrow(&self.tensor, *stored, out),
            Layout::Words(walk) => self.write_words(walk, out),
        }
    }
}

/// The lines that a panel of `terms` takes.
fn spaced(terms: usize) -> usize {
    odd_lines(((terms * PANEL) as i64).into()).constant_term() as usize / PANEL
}

fn count(axes: &[Axis]) -> usize {
    axes.iter().map(|&(extent, _)| extent).product()
}

/// The offset of each position of `axes`, in row-major order.
fn offsets(axes: &[Axis]) -> impl Iterator<Item = isize> + '_ {
    (0..count(axes)).map(move |mut flat| {
        axes.iter().rev().fold(0, |offset, &(extent, stride)| {
            let position = flat % extent;
            flat /= extent;
            offset + position as isize * stride
        })
    })
}

fn write_narrow(source: &Tensor, stored: DType, out: &mut dyn Write) -> io::Result<()> {
    let (bits, mut bytes) = (source.dtype().bits(), Vec::new());
    source.bytes().chunks(1 << 16).try_for_each(|piece| {
        bytes.clear();
        if stored.is_float() {
            push_as(stored, piece.as_chunks().0.iter().map(|&x| f32::from_le_bytes(x)), &mut bytes);
        } else {
            let byte = |codes: &[u8]| codes.iter().rev().fold(0, |byte, code| byte << bits | code & ((1 << bits) - 1));
            bytes.extend(piece.chunks(8 / bits).map(byte));
        }
        out.write_all(&bytes)
    })
}

type Line = [f32; PANEL];

fn write_panels(
    source: &Tensor,
    walk: &Walk,
    transforms: &[Transform],
    stored: DType,
    out: &mut dyn Write,
) -> io::Result<()> {
    let (dtype, source, mut bytes): (_, &[u8], _) = (source.dtype(), source.bytes(), Vec::new());
    let (terms, (columns, stride)) = (offsets(&walk.terms).collect::<Vec<_>>(), walk.columns);
    for batch in offsets(&walk.batch) {
        for first in (0..columns).step_by(PANEL) {
            let element = |term: isize, column: usize| match column < columns {
                true => float_at(dtype, source, (walk.start + batch + term + column as isize * stride) as usize),
                false => 0.0,
            };
            let mut panel: Vec<Line> =
                terms.iter().map(|&term| std::array::from_fn(|lane| element(term, first + lane))).collect();
            if !transforms.is_empty() {
                panel = transform_filters(&panel, transforms);
            }
            panel.resize(spaced(panel.len()), [0.0; PANEL]);
            bytes.clear();
            push_as(stored, panel.as_flattened().iter().copied(), &mut bytes);
            out.write_all(&bytes)?;
        }
    }
    Ok(())
}

/// Takes a panel of `[tap]...[channel]` lines to `[point]...[channel]`, rounding once.
fn transform_filters(panel: &[Line], transforms: &[Transform]) -> Vec<Line> {
    let (mut values, mut step): (Vec<f64>, _) =
        (panel.as_flattened().iter().map(|&x| x.into()).collect(), panel.len() * PANEL);
    for transform in transforms {
        step /= transform.taps();
        let mut points = vec![0.0; values.len() / transform.taps() * transform.points()];
        for (taps, points) in values.chunks(step * transform.taps()).zip(points.chunks_mut(step * transform.points())) {
            for (row, point) in transform.filter.iter().zip(points.chunks_mut(step)) {
                for (&factor, tap) in row.iter().zip(taps.chunks(step)).filter(|&(&factor, _)| factor != 0.0) {
                    point.iter_mut().zip(tap).for_each(|(sum, weight)| *sum += factor * weight);
                }
            }
        }
        values = points;
    }
    values.as_chunks::<PANEL>().0.iter().map(|line| line.map(|value| value as f32)).collect()
}
