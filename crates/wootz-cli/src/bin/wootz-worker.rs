//! `wootz-worker`: runs a model for the driver that started it. It uses the runtime alone, and no compiler code.

fn main() {
    wootz_runtime::worker_main()
}
