//! Holds generated code against the interpreter, on seeded random shapes and at every vector width.

mod aarch64;
mod attention;
mod bands;
mod codes;
mod control;
mod decoding;
mod elements;
mod graphs;
mod harness;
mod large_products;
mod long_models;
mod long_sums;
mod patches;
mod products;
mod reshapes;
mod small_weights;
mod versions;
mod winograd;
mod words;
