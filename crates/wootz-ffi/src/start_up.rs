//! Lists that any crate can add to before `main`, or as its shared library is loaded.
//!
//! Adding takes no lock and no memory, so it needs nothing to be set up yet.

use core::{
    iter, ptr,
    sync::atomic::{AtomicBool, AtomicPtr, Ordering},
};

pub struct List<T: 'static>(AtomicPtr<Node<T>>);

/// One entry of a list, in static memory.
pub struct Node<T: 'static> {
    item: T,
    next: AtomicPtr<Self>,
    listed: AtomicBool,
}

impl<T> Node<T> {
    /// An entry that is in no list yet.
    pub const fn new(item: T) -> Self {
        Self { item, next: AtomicPtr::new(ptr::null_mut()), listed: AtomicBool::new(false) }
    }
}

impl<T: Sync> List<T> {
    pub(crate) const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    pub fn push(&self, node: &'static Node<T>) {
        // A host that runs the constructors twice must not tie the list in a loop.
        if !node.listed.swap(true, Ordering::Relaxed) {
            self.0.update(Ordering::AcqRel, Ordering::Acquire, |first| {
                node.next.store(first, Ordering::Relaxed);
                ptr::from_ref(node).cast_mut()
            });
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &'static T> + use<T> {
        // SAFETY: every link is null or a `&'static Node<T>` that `push` published.
        let follow = |link: &AtomicPtr<Node<T>>| unsafe { link.load(Ordering::Acquire).as_ref::<'static>() };
        iter::successors(follow(&self.0), move |node| follow(&node.next)).map(|node| &node.item)
    }
}

#[doc(hidden)]
#[macro_export]
macro_rules! __at_start_up {
    ($list:ident: $type:ty = $item:expr) => {
        const _: () = {
            static __NODE: $crate::__private::Node<$type> = $crate::__private::Node::new($item);

            extern "C" fn __push() {
                $crate::__private::$list.push(&__NODE);
            }

            #[used]
            #[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func,mod_init_funcs"))]
            #[cfg_attr(windows, unsafe(link_section = ".CRT$XCU"))]
            #[cfg_attr(not(any(target_vendor = "apple", windows)), unsafe(link_section = ".init_array"))]
            static __CONSTRUCTOR: extern "C" fn() = __push;
        };
    };
}
