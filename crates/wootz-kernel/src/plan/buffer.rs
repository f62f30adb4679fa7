//! Stored tensors, and the ways in which stages address them.

use wootz_graph::index::{axes, compose};
use wootz_graph::{DType, Dim};

use super::cache::Cached;
use super::{PANEL, Plan, odd_lines};
use crate::Weight;

/// A position in [`Plan::buffers`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BufferId(pub(super) usize);

/// A tensor that is stored.
pub struct Buffer {
    pub dtype: DType,
    pub shape: Vec<Dim>,
    /// In elements. `None` until the layout is chosen.
    pub strides: Option<Vec<Dim>>,
    pub place: Place,
    /// Present for the input and the output of a cache.
    pub cached: Option<Cached>,
    /// The number of the sample that each element belongs to, if that is known.
    pub(super) sample: Option<Dim>,
    /// The axes that have strides, outermost first.
    pub(super) order: Vec<usize>,
    /// An axis whose stride is rounded up to an odd number of cache lines.
    pub(super) spaced_axis: Option<usize>,
    /// In scratch memory, the axis of which only the current block is held, and where that starts.
    pub(super) blocked_axis: Option<(usize, Dim)>,
    /// The room that the layout takes.
    pub(super) elements: Dim,
}

/// Who provides a buffer's memory.
pub enum Place {
    Input(usize),
    Output(usize),
    Weight(Weight),
    Workspace,
    /// A value that a loop carries, in memory of its own that the loop takes over.
    Carried,
    /// A result of a branch or a loop, which is wherever that left it.
    Returned,
    /// Private to a thread, and alive for one item of one kernel.
    Scratch,
}

/// One element of a buffer.
#[derive(Clone, Debug)]
pub struct Element {
    pub buffer: BufferId,
    pub index: Vec<Dim>,
    /// Pairs of a position and an extent. The element exists only where each position is within its extent.
    pub guards: Vec<(Dim, Dim)>,
}

/// A buffer seen as a tensor of another shape.
#[derive(Clone, Debug)]
pub struct View {
    pub buffer: BufferId,
    pub shape: Vec<Dim>,
    pub index: Vec<Dim>,
}

impl Plan {
    /// Adds a buffer. What other code sees is row-major; the layout of the rest is chosen later.
    pub(super) fn add_buffer(&mut self, dtype: DType, shape: &[Dim], place: Place) -> BufferId {
        let is_fixed = matches!(place, Place::Input(_) | Place::Output(_) | Place::Carried | Place::Returned);
        let mut buffer = Buffer {
            dtype,
            shape: shape.into(),
            strides: None,
            place,
            cached: None,
            sample: None,
            order: vec![],
            spaced_axis: None,
            blocked_axis: None,
            elements: Dim::ZERO,
        };
        if is_fixed {
            buffer.set_row_major();
        }
        self.buffers.push(buffer);
        BufferId(self.buffers.len() - 1)
    }

    /// The position of `element` in its buffer's memory, in elements.
    pub fn address(&self, element: &Element) -> Dim {
        element.index.iter().zip(self[element.buffer].strides()).map(|(&position, &stride)| position * stride).sum()
    }
}

impl std::ops::Index<BufferId> for Plan {
    type Output = Buffer;
    fn index(&self, id: BufferId) -> &Buffer {
        &self.buffers[id.0]
    }
}

impl std::ops::IndexMut<BufferId> for Plan {
    fn index_mut(&mut self, id: BufferId) -> &mut Buffer {
        &mut self.buffers[id.0]
    }
}

impl Buffer {
    pub fn strides(&self) -> &[Dim] {
        self.strides.as_ref().expect("a buffer is laid out before it is addressed")
    }

    pub fn bytes(&self) -> Dim {
        self.elements * self.dtype.size() as i64
    }

    pub(super) fn set_row_major(&mut self) {
        self.set_order(&(0..self.shape.len()).collect::<Vec<_>>());
    }

    /// Stores the axes in `order`, outermost first. Axes that it omits get no stride, and no room.
    pub(super) fn set_order(&mut self, order: &[usize]) {
        let mut strides = vec![Dim::ZERO; self.shape.len()];
        self.elements = Dim::ONE;
        for &axis in order.iter().rev() {
            let is_spaced = self.spaced_axis == Some(axis);
            strides[axis] =
                if is_spaced { odd_lines(self.elements.ceil_div(PANEL as i64) * PANEL as i64) } else { self.elements };
            self.elements = strides[axis] * self.shape[axis];
        }
        (self.strides, self.order) = (Some(strides), order.into());
        if let Place::Weight(weight) = &mut self.place {
            weight.set_order(order);
        }
    }
}

impl View {
    pub(super) fn whole(buffer: BufferId, shape: &[Dim]) -> View {
        View { buffer, shape: shape.into(), index: axes(shape) }
    }

    /// The element at `position`, guarded against the view's edges if it may lie beyond them.
    pub(super) fn at(&self, position: &[Dim], may_lie_outside: bool) -> Element {
        let limits = position.iter().copied().zip(self.shape.iter().copied());
        let guards = limits.filter(|&(at, extent)| may_lie_outside && !at.provably_within(extent)).collect();
        Element { buffer: self.buffer, index: compose(&self.index, position), guards }
    }
}
