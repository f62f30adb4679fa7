//! Constant data, in the layout that its kernel reads.
//!
//! A weight keeps its source tensor and a recipe. The rearranged bytes exist only while they are
//! written, a piece at a time, so compiling never holds a second copy of the model.

use std::io::{self, Write};

use wootz_graph::{DType, Tensor};

use crate::plan::{PANEL, Transform, odd_lines};

/// A smaller weight stays in cache, where widening it would only cost time.
const MIN_NARROWED_BYTES: usize = 64 << 10;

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
    Panels(Walk, Option<&'static Transform>),
    /// Panels of f32 values whose last 16 bits are all zero, and so are left out.
    NarrowPanels(Walk),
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

    /// Stores the axes in `order`, outermost first.
    pub(crate) fn set_order(&mut self, order: &[usize]) {
        let shape = self.tensor.shape();
        let moving = || order.iter().filter(|&&axis| shape[axis] != 1);
        let axis = |&axis: &usize| (shape[axis], shape[axis + 1..].iter().product::<usize>() as isize);
        self.layout =
            if moving().is_sorted() { Layout::RowMajor } else { Layout::Permuted(moving().map(axis).collect()) };
    }

    pub(crate) fn packed(&self, walk: Walk, transform: Option<&'static Transform>) -> Weight {
        let bytes = self.tensor.bytes();
        let is_narrow =
            |chunk: &[u8]| chunk.as_chunks().0.iter().fold(0, |bits, &x| bits | u32::from_le_bytes(x)) as u16 == 0;
        let narrows = transform.is_none() && bytes.len() >= MIN_NARROWED_BYTES && bytes.chunks(4096).all(is_narrow);
        Weight {
            layout: if narrows { Layout::NarrowPanels(walk) } else { Layout::Panels(walk, transform) },
            ..self.clone()
        }
    }

    /// The type of the stored elements.
    pub(crate) fn stored_type(&self) -> DType {
        if matches!(self.layout, Layout::NarrowPanels(_)) { DType::BF16 } else { self.tensor.dtype() }
    }

    /// The sum of the squares of each term's weights, and of each column's, in the first matrix of `walk`.
    pub(crate) fn sums_of_squares(&self, walk: &Walk) -> [Vec<f32>; 2] {
        let source: &[[u8; 4]] = self.tensor.bytes().as_chunks().0;
        // The inner loop follows memory.
        let is_by_column = walk.columns.1.abs() != 1;
        let mut lines = [&walk.terms[..], &[walk.columns]].map(|axes| offsets(axes).collect::<Vec<_>>());
        lines.rotate_left(is_by_column.into());
        let ([outer, inner], mut sums) = (&lines, lines.each_ref().map(|line| vec![0.0; line.len()]));
        let [outer_sums, inner_sums] = &mut sums;
        for (&start, outer_sum) in outer.iter().zip(outer_sums) {
            for (&offset, inner_sum) in inner.iter().zip(inner_sums.iter_mut()) {
                let square = f32::from_le_bytes(source[(walk.start + start + offset) as usize]).powi(2);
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

    /// Whether the two are stored as the same bytes, given that they have one source.
    pub(crate) fn is_stored_like(&self, other: &Weight) -> bool {
        self.layout == other.layout && self.tensor.dtype() == other.tensor.dtype() && self.name == other.name
    }

    /// Whether the stored bytes are in any other order than the tensor's own.
    pub fn is_packed(&self) -> bool {
        self.layout != Layout::RowMajor
    }

    /// How many bytes [`Weight::write`] writes.
    pub fn stored_bytes(&self) -> u64 {
        let (walk, transform) = match &self.layout {
            Layout::RowMajor | Layout::Permuted(_) => return self.tensor.bytes().len() as u64,
            Layout::Panels(walk, transform) => (walk, *transform),
            Layout::NarrowPanels(walk) => (walk, None),
        };
        let terms = transform.map_or(count(&walk.terms), |transform| count(&walk.terms) / 9 * transform.points());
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
            Layout::Panels(walk, transform) => write_panels(bytes.as_chunks().0, walk, *transform, false, out),
            Layout::NarrowPanels(walk) => write_panels(bytes.as_chunks().0, walk, None, true, out),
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

type Line = [f32; PANEL];

fn write_panels(
    source: &[[u8; 4]],
    walk: &Walk,
    transform: Option<&Transform>,
    is_narrow: bool,
    out: &mut dyn Write,
) -> io::Result<()> {
    let (terms, (columns, stride)) = (offsets(&walk.terms).collect::<Vec<_>>(), walk.columns);
    for batch in offsets(&walk.batch) {
        for first in (0..columns).step_by(PANEL) {
            let element = |term: isize, column: usize| match column < columns {
                true => f32::from_le_bytes(source[(walk.start + batch + term + column as isize * stride) as usize]),
                false => 0.0,
            };
            let mut panel: Vec<Line> =
                terms.iter().map(|&term| std::array::from_fn(|lane| element(term, first + lane))).collect();
            if let Some(transform) = transform {
                panel = transform_filters(&panel, transform);
            }
            panel.resize(spaced(panel.len()), [0.0; PANEL]);
            let values = panel.as_flattened().iter();
            out.write_all(&match is_narrow {
                true => values.map(|x| ((x.to_bits() >> 16) as u16).to_le_bytes()).collect::<Vec<_>>().into_flattened(),
                false => values.map(|x| x.to_le_bytes()).collect::<Vec<_>>().into_flattened(),
            })?;
        }
    }
    Ok(())
}

/// Takes a panel of `[3][3][channel]` lines to `[point][point][channel]`, rounding once.
fn transform_filters(panel: &[Line], transform: &Transform) -> Vec<Line> {
    let (channels, patch) = (panel.len() / 9, transform.patch());
    let combine = |row: &[f64], lines: [[f64; PANEL]; 3]| -> [f64; PANEL] {
        std::array::from_fn(|lane| row[0] * lines[0][lane] + row[1] * lines[1][lane] + row[2] * lines[2][lane])
    };
    let mut result = vec![[0.0; PANEL]; transform.points() * channels];
    for channel in 0..channels {
        let tap = |y: usize, x: usize| panel[(3 * y + x) * channels + channel].map(f64::from);
        for (y, down) in transform.filter.iter().enumerate() {
            let columns = [0, 1, 2].map(|x| combine(down, [0, 1, 2].map(|y| tap(y, x))));
            for (x, across) in transform.filter.iter().enumerate() {
                result[(y * patch + x) * channels + channel] = combine(across, columns).map(|value| value as f32);
            }
        }
    }
    result
}
