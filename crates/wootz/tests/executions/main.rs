//! Executions and memory pools, on small compiled models.

mod absent;
mod binding;
mod caches;
mod guarded;
mod models;
mod pools;
mod running;
