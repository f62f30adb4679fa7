//! Links small hand-written graphs with the support code, and uses the libraries as hosts do.

mod aarch64;
mod c_host;
mod context;
mod files;
mod models;
mod packed;
mod runtime;
mod threads;
