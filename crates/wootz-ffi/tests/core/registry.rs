//! Global functions and `EnvFunc`.

use crate::failure;
use wootz_ffi::*;

fn length(text: &str) -> usize {
    text.len()
}

register_function!("start.length", length);
register_function!("start.count", packed | args | Ok(args.len().into()));
register_function!("start.twice", || 1);
register_function!("start.twice", || 2);

fn constant(value: i64) -> Function {
    Function::new(move || value)
}

fn result_of(name: &str) -> Result<i64> {
    call_packed!(registry::get(name)?)?.get()
}

#[test]
fn start_up_registrations_are_found_unless_they_clash() {
    assert_eq!(TypedEnvFunc::<fn(&'static str) -> u8>::get("start.length").unwrap().call("four").unwrap(), 4);
    assert_eq!(result_of("start.count").unwrap(), 0);
    assert!(registry::register("start.count", constant(1)).is_err());
    assert_eq!(failure(result_of("start.twice")), "ValueError: two functions are registered as \"start.twice\"");
}

#[test]
fn a_name_is_replaced_only_on_request() {
    registry::register("life.cycle", constant(1)).unwrap();
    assert_eq!(
        failure(registry::register("life.cycle", constant(2))),
        "ValueError: a function named \"life.cycle\" is already registered"
    );
    assert_eq!(result_of("life.cycle").unwrap(), 1);
    registry::replace("life.cycle", constant(3));
    assert_eq!(result_of("life.cycle").unwrap(), 3);
    assert!(registry::names().contains(&"life.cycle".into()));
    registry::remove("life.cycle").unwrap();
    assert!(!registry::contains("life.cycle"));
    assert_eq!(failure(registry::remove("life.cycle")), "ValueError: no function is registered as \"life.cycle\"");
}

#[test]
fn a_missing_name_lists_near_matches() {
    for name in ["start.lenght", "Start.Length", "length"] {
        let expected = format!("ValueError: no function is registered as {name:?}; did you mean \"start.length\"?");
        assert_eq!(failure(EnvFunc::get(name)), expected);
    }
}

#[test]
fn one_thread_wins_a_name_and_destructors_may_use_the_registry() {
    struct Reenters;
    impl Drop for Reenters {
        fn drop(&mut self) {
            assert!(registry::contains("start.count"));
        }
    }
    let function = || {
        let reenters = Reenters;
        Function::new(move || size_of_val(&reenters))
    };
    let threads = [(); 8].map(|()| std::thread::spawn(move || registry::register("race.winner", function()).is_ok()));
    assert_eq!(threads.map(|thread| u32::from(thread.join().unwrap())).iter().sum::<u32>(), 1);
    registry::replace("race.winner", function());
    registry::remove("race.winner").unwrap();
}

#[test]
fn an_env_func_is_saved_as_its_name_and_found_again() {
    registry::register("saved.hook", constant(1)).unwrap();
    let original = TypedEnvFunc::<fn() -> i64>::get("saved.hook").unwrap();
    let text = to_json(&original).unwrap();

    registry::replace("saved.hook", constant(2));
    let loaded = from_json(&text).unwrap();
    assert_eq!(loaded.get::<EnvFunc>().unwrap().name(), "saved.hook");
    assert_eq!((original.call().unwrap(), loaded.get::<TypedFunction<fn() -> i64>>().unwrap().call().unwrap()), (1, 2));

    registry::remove("saved.hook").unwrap();
    assert_eq!(failure(from_json(&text)), "ValueError: node 0: EnvFunc: no function is registered as \"saved.hook\"");
}
