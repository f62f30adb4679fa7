//! Remembers which `DLTensor*` are read-only while C has them, since the C layout has no place to say so.
//!
//! Invariant: a pointer that C passes back during the call, on any thread, is read-only again. While no read-only
//! tensor is lent, nothing here takes a lock.

use super::TensorView;
use crate::{DLTensor, lock::Lock};
use alloc::vec::Vec;
use core::{
    ptr,
    sync::atomic::{AtomicBool, Ordering},
};

/// Up to this many tensors are lent at once with no allocation.
const FEW: usize = 64;

/// The address of each description, once for each call that has it.
struct Lent {
    few: [usize; FEW],
    count: usize,
    more: Vec<usize>,
}

impl Lent {
    fn add(&mut self, address: usize) {
        match self.few.get_mut(self.count) {
            Some(place) => *place = address,
            None => self.more.push(address),
        }
        self.count += 1;
    }

    fn remove(&mut self, address: usize) {
        let last = self.more.pop().unwrap_or_else(|| self.few[self.count - 1]);
        self.count -= 1;
        if let Some(place) = self.find(address).filter(|_| last != address) {
            *place = last;
        }
    }

    fn find(&mut self, address: usize) -> Option<&mut usize> {
        self.few.iter_mut().take(self.count).chain(&mut self.more).rev().find(|other| **other == address)
    }
}

static LENT: Lock<Lent> = Lock::new(Lent { few: [0; FEW], count: 0, more: Vec::new() });
/// Whether `LENT` has any. Whatever hands a pointer to another thread also orders this.
static ANY_IS_LENT: AtomicBool = AtomicBool::new(false);

/// Keeps some tensors read-only until it is dropped.
pub struct Loan<'a, Views: Iterator<Item = TensorView<'a>> + Clone>(Views);

impl<'a, Views: Iterator<Item = TensorView<'a>> + Clone> Loan<'a, Views> {
    /// Records those of `views` that are read-only.
    pub fn new(views: Views) -> Self {
        let loan = Self(views);
        loan.update(Lent::add);
        loan
    }

    fn update(&self, change: fn(&mut Lent, usize)) {
        for view in self.0.clone().filter(|view| view.is_read_only()) {
            LENT.with(|lent| {
                change(lent, ptr::from_ref(view.as_raw()).addr());
                ANY_IS_LENT.store(lent.count > 0, Ordering::Relaxed);
            });
        }
    }
}

impl<'a, Views: Iterator<Item = TensorView<'a>> + Clone> Drop for Loan<'a, Views> {
    fn drop(&mut self) {
        self.update(Lent::remove);
    }
}

/// Whether a call in progress lent this very description as read-only.
pub fn is_read_only(tensor: &DLTensor) -> bool {
    ANY_IS_LENT.load(Ordering::Relaxed) && LENT.with(|lent| lent.find(ptr::from_ref(tensor).addr()).is_some())
}
