//! Global functions by name.
//!
//! No user code runs while the registry is locked, not even a destructor, so any function may use it from any thread.
//! Each program or shared library that links this crate has a registry of its own.

use crate::{Error, Function, Result, lock::Lock, start_up::List};
use alloc::{collections::BTreeMap, format, string::String, vec::Vec};

/// Registers functions at start-up, from any crate that is linked in.
///
/// Each is a closure or function that [`Function::new`] accepts, or after `packed` one for
/// [`Function::from_packed`]. If two share a name, getting that name is an error.
///
/// ```
/// wootz_ffi::register_function!("demo.negate", |x: f64| -x);
/// wootz_ffi::register_function!("demo.count", packed |args| Ok(args.len().into()));
///
/// assert!(wootz_ffi::registry::contains("demo.negate"));
/// ```
#[macro_export]
macro_rules! register_function {
    (@make $name:expr, $make:expr) => {
        $crate::__at_start_up! {
            FUNCTIONS: $crate::__private::Registration = $crate::__private::Registration { name: $name, make: $make }
        }
    };
    ($name:expr, packed $($closure:tt)+) => {
        $crate::register_function!(@make $name, || $crate::Function::from_packed($($closure)+));
    };
    ($name:expr, $closure:expr $(,)?) => {
        $crate::register_function!(@make $name, || $crate::Function::new($closure));
    };
}

#[doc(hidden)]
pub struct Registration {
    pub name: &'static str,
    pub make: fn() -> Function,
}

#[doc(hidden)]
pub static FUNCTIONS: List<Registration> = List::new();

#[derive(Clone)]
enum Entry {
    Ready(Function),
    /// Registered at start-up, and not asked for yet.
    Unmade(fn() -> Function),
    /// Registered twice at start-up, where no error could be returned.
    Ambiguous,
}

fn with_entries<R>(section: impl FnOnce(&mut BTreeMap<String, Entry>) -> R) -> R {
    static ENTRIES: Lock<Option<BTreeMap<String, Entry>>> = Lock::new(None);
    ENTRIES.with(|entries| section(entries.get_or_insert_with(start_up_entries)))
}

fn start_up_entries() -> BTreeMap<String, Entry> {
    let mut entries = BTreeMap::new();
    for Registration { name, make } in FUNCTIONS.iter() {
        entries.entry((*name).into()).and_modify(|entry| *entry = Entry::Ambiguous).or_insert(Entry::Unmade(*make));
    }
    entries
}

/// Registers `function`. A name that is taken is an error: see [`replace`].
pub fn register(name: &str, function: Function) -> Result<()> {
    with_entries(|entries| {
        if entries.contains_key(name) {
            return Err(Error::value_error(format_args!("a function named {name:?} is already registered")));
        }
        entries.insert(name.into(), Entry::Ready(function.clone()));
        Ok(())
    })
}

/// Registers `function`, in place of any other of that name.
pub fn replace(name: &str, function: Function) {
    drop(with_entries(|entries| entries.insert(name.into(), Entry::Ready(function))));
}

/// The function of that name. The error for a missing one lists near matches.
pub fn get(name: &str) -> Result<Function> {
    match with_entries(|entries| entries.get(name).cloned()).ok_or_else(|| missing(name))? {
        Entry::Ready(function) => Ok(function),
        Entry::Ambiguous => Err(Error::value_error(format_args!("two functions are registered as {name:?}"))),
        Entry::Unmade(make) => {
            let made = make();
            with_entries(|entries| {
                if let Some(entry @ Entry::Unmade(_)) = entries.get_mut(name) {
                    *entry = Entry::Ready(made.clone());
                }
            });
            // Another thread may have been first.
            get(name)
        }
    }
}

/// Whether a function has that name.
pub fn contains(name: &str) -> bool {
    with_entries(|entries| entries.contains_key(name))
}

/// Every registered name, sorted.
pub fn names() -> Vec<String> {
    with_entries(|entries| entries.keys().cloned().collect())
}

/// Removes the function of that name. Clones of it keep working. A missing name is an error.
pub fn remove(name: &str) -> Result<()> {
    with_entries(|entries| entries.remove(name)).map(drop).ok_or_else(|| missing(name))
}

fn missing(name: &str) -> Error {
    let hint = near_matches(name, names().iter().map(String::as_str));
    Error::value_error(format_args!("no function is registered as {name:?}{hint}"))
}

/// The end of a message that suggests up to three of `known`, or nothing if none is like `name`.
pub(crate) fn near_matches<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> String {
    // Comparing costs the product of the lengths.
    const LONGEST: usize = 256;
    let tolerance = (name.len() / 4).clamp(1, 3);
    let mut near: Vec<(usize, &str)> = known
        .filter(|other| name.len().max(other.len()) <= LONGEST)
        .map(|other| (edit_distance(name, other), other))
        .filter(|&(distance, other)| distance <= tolerance || other.rsplit('.').next() == Some(name))
        .collect();
    near.sort_unstable();
    let quoted: Vec<String> = near.iter().take(3).map(|(_, other)| format!("{other:?}")).collect();
    if quoted.is_empty() { String::new() } else { format!("; did you mean {}?", quoted.join(" or ")) }
}

/// Levenshtein's distance in bytes, ignoring case.
fn edit_distance(from: &str, to: &str) -> usize {
    let mut row: Vec<usize> = (0..=to.len()).collect();
    for (done, letter) in from.bytes().enumerate() {
        let mut diagonal = core::mem::replace(&mut row[0], done + 1);
        for (column, other) in to.bytes().enumerate() {
            let substituted = diagonal + usize::from(!letter.eq_ignore_ascii_case(&other));
            diagonal = row[column + 1];
            row[column + 1] = substituted.min(diagonal + 1).min(row[column] + 1);
        }
    }
    row[to.len()]
}
