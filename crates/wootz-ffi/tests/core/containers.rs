//! Arrays and maps, checked as they cross a call.

use crate::{
    failure,
    objects::{Node, Number, Sum, number},
};
use wootz_ffi::*;

fn map_of(key: &str, value: impl Into<Value>) -> Map<String, Value> {
    Map::new([(key.to_string(), value.into())]).unwrap()
}

#[test]
fn an_error_gives_the_whole_type_and_the_place() {
    let count = Function::new(|_: i64, layers: Array<Map<String, Tensor>>| layers.len());
    let good = map_of("w", Tensor::zeros(DType::F32, &[2]).unwrap());
    assert_eq!(call_packed!(count, 0, Array::from([good.clone()])).unwrap().get::<usize>().unwrap(), 1);
    assert_eq!(
        failure(call_packed!(count, 0, Array::from([good.clone(), good, map_of("w", 1)]))),
        r#"TypeError: argument 1: expected array<map<string,Tensor>>, but [2]["w"] is an int"#
    );

    let by_object = Value::from(Map::new([(number(1), Array::from([1, 300]))]).unwrap());
    assert_eq!(
        failure(by_object.get::<Map<String, Value>>()),
        "TypeError: expected map<string,any>, but .keys[0] is a test.Number"
    );
    assert_eq!(
        failure(by_object.get::<Map<Object, Vec<u8>>>()),
        "OverflowError: expected map<Object,array<u8>>, but .values[0][1] is the int 300, which is out of range"
    );
}

#[test]
fn subtypes_pass_and_null_passes_where_it_is_allowed() {
    let one = number(1);
    let nodes = Value::from(Array::from([Some(one.clone()), None, Some(Sum::of(&one, &one))]));
    let checked: Array<Option<Ref<Node>>> = nodes.get().unwrap();
    assert_eq!((checked.get(0), checked.get(1), checked.get(3)), (Some(Some(one)), Some(None), None));
    assert_eq!(failure(nodes.get::<Array<Ref<Node>>>()), "TypeError: expected array<test.Node>, but [1] is None");
    assert_eq!(
        failure(nodes.get::<Vec<Option<Ref<Number>>>>()),
        "TypeError: expected array<optional<test.Number>>, but [2] is a test.Sum"
    );
}

#[test]
fn vectors_convert_in_both_directions() {
    let split =
        Function::new(|words: Vec<String>| words.iter().map(|word| word.bytes().collect()).collect::<Vec<Vec<u8>>>());
    let bytes: Vec<Vec<i64>> =
        call_packed!(split, Array::from(["ab".to_string(), String::new()])).unwrap().get().unwrap();
    assert_eq!(bytes, [vec![97, 98], vec![]]);
}

#[test]
fn maps_keep_their_order_and_compare_strings_by_content_and_objects_by_identity() {
    let keys = ["zebra", "a rather long key", "mouse", "a rather long key"];
    let map = Map::new(keys.map(String::from).into_iter().zip(0..)).unwrap();
    assert_eq!(
        format!("{:?}", map.iter().collect::<Vec<_>>()),
        r#"[("zebra", 0), ("a rather long key", 3), ("mouse", 2)]"#
    );
    assert_eq!(keys.map(|key| map.get(key)), [Some(0), Some(3), Some(2), Some(3)]);
    assert_eq!((map.get("cat"), map.get(&1)), (None, None));

    let nodes: Vec<_> = (0..20).map(|_| number(7)).collect();
    let map = Map::new(nodes.iter().cloned().zip(0..20usize).rev()).unwrap();
    assert!(nodes.iter().enumerate().all(|(index, node)| map.get(node) == Some(index)));
    assert_eq!(map.get(&number(7)), None);

    assert_eq!(failure(Map::new([(1.5, 1)])), "TypeError: a map's key must be a string or an object, not a float");
}
