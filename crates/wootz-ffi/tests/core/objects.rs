//! Declared types: inheritance, reflection and lifetimes.

use crate::{Drops, failure};
use wootz_ffi::*;

object! {
    pub struct Node as "test.Node" { pub label: Option<String> }
    pub struct Number: Node as "test.Number" { pub value: i32 }
    pub struct Even: Number as "test.Even", check Even::check {}
    pub struct Sum: Node as "test.Sum" { pub left: Ref<Node>, pub right: Ref<Node> }
    pub struct Holder as "test.Holder" { pub held: Value }
    #[repr(align(128))]
    struct Aligned: Node as "test.Aligned" { byte: u8 }
    struct Twin as "test.Twin" {}
    struct OtherTwin as "test.Twin" {}
}

impl Even {
    fn check(&self) -> Result<()> {
        if self.value % 2 == 0 { Ok(()) } else { Err(Error::value_error("the value is odd")) }
    }
}

impl Sum {
    pub fn of(left: &Ref<Node>, right: &Ref<Node>) -> Ref<Node> {
        Ref::new(Self { base: Node { label: None }, left: left.clone(), right: right.clone() }).upcast()
    }
}

pub fn number(value: i32) -> Ref<Node> {
    Ref::new(Number { base: Node { label: None }, value }).upcast()
}

fn construct(key: &str, fields: &[(&str, Arg<'_>)]) -> Result<Object> {
    TypeInfo::find(key)?.construct(fields)
}

#[test]
fn downcasts_follow_the_lineage() {
    let even = Ref::new(Even { base: Number { base: Node { label: Some("two".into()) }, value: 2 } });
    let node: Ref<Node> = even.clone().upcast().upcast();
    assert_eq!(node.label.as_deref(), Some("two"));
    assert_eq!(node.downcast::<Even>().unwrap(), even);
    assert_eq!(node.downcast_ref::<Number>().unwrap().value, 2);
    assert!(node.downcast::<Sum>().is_none() && number(2).downcast::<Even>().is_none());
    assert_ne!(number(2), number(2));

    let value_of = Function::new(|number: Option<Ref<Number>>| number.map(|number| number.value));
    assert_eq!(call_packed!(value_of, node).unwrap().get::<i32>().unwrap(), 2);
    assert!(call_packed!(value_of, ()).unwrap().is_none());
    assert_eq!(
        failure(call_packed!(value_of, Sum::of(&node, &node))),
        "TypeError: argument 0: expected optional<test.Number>, but it is a test.Sum"
    );
}

#[test]
fn fields_are_listed_read_and_given_by_name() {
    let info = TypeInfo::find("test.Even").unwrap();
    let fields: Vec<_> = info.fields().iter().map(|field| format!("{}: {}", field.name(), field.type_name())).collect();
    assert_eq!(fields, ["label: optional<string>", "value: i32"]);
    assert_eq!(info.parent().unwrap().key(), "test.Number");

    let object = info.construct(&[("value", Arg::Int(4)), ("label", Arg::Str("four"))]).unwrap();
    assert_eq!(object.downcast_ref::<Even>().unwrap().value, 4);
    assert_eq!(object.field("label").unwrap().get::<&str>().unwrap(), "four");
    assert_eq!(failure(object.field("left")), "AttributeError: test.Even has no field \"left\"");
    assert!(Sum::type_info().fields()[1].get(&object).is_none());
}

#[test]
fn construction_says_what_is_wrong() {
    let (label, one) = (("label", Arg::None), ("value", Arg::Int(1)));
    let results = [
        construct("test.Even", &[label, one]),
        construct("test.Even", &[label]),
        construct("test.Even", &[label, one, one]),
        construct("test.Even", &[label, ("valve", Arg::Int(2))]),
        construct("test.Even", &[label, ("value", Arg::None)]),
        construct("test.Evan", &[]),
        construct("test.Twin", &[]),
    ];
    let expected = [
        "ValueError: test.Even: the value is odd",
        "TypeError: test.Even: field \"value\" is missing",
        "TypeError: test.Even: field \"value\" is given twice",
        "TypeError: test.Even: there is no field \"valve\"; did you mean \"value\"?",
        "TypeError: test.Even: field \"value\": expected i32, but it is None",
        "ValueError: no object type has the key \"test.Evan\"; did you mean \"test.Even\"?",
        "ValueError: two object types have the key \"test.Twin\"",
    ];
    assert_eq!(results.map(failure), expected);
    assert!(Ref::new(Twin {}).downcast::<OtherTwin>().is_none());
    assert_eq!(failure(to_json(&Ref::new(Twin {}))), "ValueError: root: two object types have the key \"test.Twin\"");
}

#[test]
fn a_body_keeps_its_alignment() {
    let aligned = Ref::new(Aligned { base: Node { label: Some("wide".into()) }, byte: 9 });
    assert_eq!((std::ptr::from_ref::<Aligned>(&aligned).addr() % 128, aligned.byte), (0, 9));
    assert_eq!(aligned.upcast().label.as_deref(), Some("wide"));
}

#[test]
fn a_long_chain_shared_by_threads_is_dropped_once_on_a_small_stack() {
    let drops = Drops::default();
    let captured = drops.clone();
    let mut chain = Value::from(Function::new(move || captured.count()));
    for _ in 0..50_000 {
        chain = Ref::new(Holder { held: chain }).into();
    }
    let threads = vec![chain; 4].into_iter().map(|chain| {
        let work = move || (0..10_000).for_each(|_| drop(chain.clone()));
        std::thread::Builder::new().stack_size(128 << 10).spawn(work).unwrap()
    });
    threads.collect::<Vec<_>>().into_iter().for_each(|thread| thread.join().unwrap());
    assert_eq!(drops.count(), 1);
}
