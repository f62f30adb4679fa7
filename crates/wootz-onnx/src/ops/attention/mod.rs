//! Attention in its many spellings, and the rotary embeddings that go with it.

mod flex;
mod group_query;
mod heads;
mod linear;
mod multi_head;
mod product;
mod rotary;
mod standard;

pub use flex::flex_attention;
pub use group_query::group_query_attention;
pub use linear::linear_attention;
pub use multi_head::{multi_head_attention, projected_attention, quantized_attention};
pub use rotary::{microsoft_rotary_embedding, rotary_embedding};
pub use standard::attention;
