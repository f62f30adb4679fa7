//! A crate that only registers things. Nothing refers to its items.

#![no_std]

use wootz_ffi::{Array, Ref, ToArg, TypeInfo, object, register_function};

object! {
    struct Point as "plugin.Point" { coordinates: Array<i64> }
}

register_function!("plugin.point", |coordinates: Array<i64>| {
    TypeInfo::find("plugin.Point")?.construct(&[("coordinates", coordinates.to_arg())])
});
register_function!("plugin.total", |point: Ref<Point>| point.coordinates.iter().sum::<i64>());
