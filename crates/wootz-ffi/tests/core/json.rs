//! Saving and loading graphs.

use crate::{
    c_boundary::Foreign,
    failure,
    objects::{Holder, Sum, number},
};
use std::cell::Cell;
use wootz_ffi::*;

const SAVED: &str = r#"{"format":"wootz-objects","version":1,"nodes":[
{"type":"test.Number","fields":{"label":null,"value":7}},
{"tensor":{"data":"0100feff","dtype":"i16","shape":[2,1]}},
{"map":[[{"node":0},{"node":1}],["a \"name\"",{"node":1}]]},
{"array":[{"node":0},{"node":2},true,18446744073709551615,{"float":"-0.0"},{"bytes":"00ff"},{"dtype":[4,16,1]},{"device":[1,0]}]}
],"root":{"node":3}}
"#;

fn load_nodes(nodes: &str) -> Result<Value> {
    from_json(&format!(r#"{{"format":"wootz-objects","version":1,"nodes":[{nodes}],"root":null}}"#))
}

#[test]
fn version_1_keeps_its_text_and_its_sharing() {
    let (seven, tensor) = (Value::from(number(7)), Tensor::from_vec(vec![1i16, -2], &[2, 1]).unwrap());
    let map = Map::new([(seven.clone(), tensor.clone()), ("a \"name\"".into(), tensor)]).unwrap();
    let plain =
        [true.into(), u64::MAX.into(), (-0.0).into(), [0, 255][..].into(), DType::BF16.into(), DLDevice::CPU.into()];
    assert_eq!(to_json(&[seven, map.into()].into_iter().chain(plain).collect::<Array<Value>>()).unwrap(), SAVED);

    let as_an_editor_saves_it = format!("\u{feff}{}", SAVED.replace('\n', "\r\n"));
    let loaded: Array<Value> = from_json(&as_an_editor_saves_it).unwrap().get().unwrap();
    assert_eq!(to_json(&loaded).unwrap(), SAVED);
    let map: Map<Value, Tensor> = loaded.values()[1].get().unwrap();
    map.get(&loaded.values()[0]).unwrap().view().set(&[0, 0], 9i16).unwrap();
    assert_eq!(map.get("a \"name\"").unwrap().to_vec::<i16>().unwrap(), [9, -2]);
}

#[test]
fn floats_load_bit_for_bit() {
    let scattered = (1..2000u64).map(|seed| seed.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    for bits in scattered.chain([1, f64::NEG_INFINITY.to_bits(), 0xfff0_0000_0000_0001]) {
        assert_eq!(from_json(&to_json(&f64::from_bits(bits)).unwrap()).unwrap().get::<f64>().unwrap().to_bits(), bits);
    }
}

#[test]
fn the_longest_chain_loads_and_a_longer_one_is_refused_both_ways() {
    // Unshared, this would be 2^2048 nodes.
    let longest = (1..2048).fold(number(1), |half, _| Sum::of(&half, &half));
    let text = to_json(&longest).unwrap();
    let loaded: Ref<Sum> = from_json(&text).unwrap().get().unwrap();
    assert_eq!(loaded.left, loaded.right);

    let half = longest.downcast::<Sum>().unwrap().left.clone();
    for longer in [Array::from([longest.clone()]), Array::from([half, longest])] {
        assert!(failure(to_json(&longer)).ends_with(": objects are nested more than 2048 deep"));
    }
    let longer = text.replace("\n],", r#",{"array":[{"node":2047}]}],"#);
    assert_eq!(failure(from_json(&longer)), "ValueError: node 2048: objects are nested more than 2048 deep");
    assert!(failure(from_json(&"[".repeat(1 << 20))).contains("recursion limit"));
}

#[test]
fn what_cannot_be_saved_is_named_with_its_place() {
    let hooks = Map::new([("hook".to_string(), Array::from([Function::new(|| ())]))]).unwrap();
    assert_eq!(
        failure(to_json(&Ref::new(Holder { held: hooks.into() }))),
        r#"TypeError: root.held["hook"][0]: a Function cannot be saved; register it and save an EnvFunc"#
    );
    let handles = Array::from([std::ptr::dangling::<std::ffi::c_void>()]);
    assert_eq!(failure(to_json(&handles)), "TypeError: root[0]: a handle cannot be saved");

    // Only another runtime's list can be changed to hold itself.
    let item = Cell::new(RawValue::default());
    let list = Foreign::new(75, [item.as_ptr().expose_provenance(), 1, 1, 0]);
    let cyclic = list.value();
    item.set(*cyclic.as_raw());
    assert_eq!(failure(to_json(&cyclic)), "ValueError: root[0]: objects that form a cycle cannot be saved");
}

#[test]
fn bad_files_are_refused_with_the_cause() {
    let cases = [
        (r#"{"array":[{"node":0}]}"#, "it refers to node 0, which is not an earlier one: cycles are refused"),
        (r#"{"array":[{"node":1}]}"#, "it refers to node 1, which is missing"),
        (r#"{"array":[2.5]}"#, "expected a value, but found 2.5"),
        (r#"{"array":[{"bytes":"é"}]}"#, r#"expected a value, but found {"bytes":"é"}"#),
        (r#"{"map":[["a",1],["a",2]]}"#, "the map repeats a key"),
        (r#"{"type":"unheard.Of","fields":{}}"#, r#"no object type has the key "unheard.Of""#),
        (r#"{"type":"test.Even","fields":{"label":null,"value":1}}"#, "test.Even: the value is odd"),
        (
            r#"{"tensor":{"data":"00","dtype":"u8","shape":[99999999999]}}"#,
            "u8[99999999999] needs 99999999999 bytes, but 1 were given",
        ),
        ("7", "expected an array, a map, a tensor, or a type with fields, but found 7"),
    ];
    for (node, cause) in cases {
        assert_eq!(failure(load_nodes(node)), format!("ValueError: node 0: {cause}"));
    }
    let newer = SAVED.replace("\"version\":1", "\"version\":2");
    assert_eq!(
        failure(from_json(&newer)),
        "ValueError: the objects have format version 2, but this wootz reads up to version 1; upgrade wootz"
    );
    assert!(failure(from_json("[]")).contains("holds no saved objects"));
}

#[test]
fn a_damaged_file_is_refused_or_loads_as_something_that_saves() {
    for position in 0..SAVED.len() {
        for replacement in ["", "9", "-", "[]", "\""] {
            let damaged = [&SAVED[..position], replacement, &SAVED[position + 1..]].concat();
            if let Ok(loaded) = from_json(&damaged) {
                let text = to_json(&loaded).unwrap();
                assert_eq!(to_json(&from_json(&text).unwrap()).unwrap(), text);
            }
        }
    }
}
