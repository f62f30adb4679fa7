//! Request and response bodies. A request's is never read beyond the limit, and a response's is never joined.

use std::{
    collections::VecDeque,
    convert::Infallible,
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll},
};

use axum::{
    body::{Body, Bytes, HttpBody},
    http::{HeaderMap, StatusCode, header},
};
use hyper::body::{Frame, SizeHint};

use crate::{
    connection::PATIENCE,
    failure::{Failure, Result, refuse},
};

/// The header that says where the JSON ends and the binary tensors begin.
pub const JSON_LENGTH: &str = "inference-header-content-length";

/// The largest element's size.
const ALIGNMENT: usize = 8;

pub struct Received {
    pub json: Bytes,
    pub binary: Bytes,
}

/// Refuses a body by what its headers announce, before any of it is read.
pub fn check_announced(headers: &HeaderMap, body: &Body, limit: usize) -> Result<()> {
    if let Some(encoding) = headers.get(header::CONTENT_ENCODING).filter(|&encoding| encoding != "identity") {
        let message = format!("the content encoding {encoding:?} is not supported: send the body uncompressed");
        return Err(Failure::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message));
    }
    check_length(body.size_hint().lower(), limit)
}

fn check_length(length: u64, limit: usize) -> Result<()> {
    if length > limit as u64 {
        let message = format!("the body has at least {length} bytes, but the limit is {limit}");
        return Err(Failure::new(StatusCode::PAYLOAD_TOO_LARGE, message));
    }
    Ok(())
}

pub async fn receive(headers: &HeaderMap, mut body: Body, limit: usize) -> Result<Received> {
    let json_length = headers.get(JSON_LENGTH).map(|value| {
        let length = value.to_str().ok().and_then(|text| text.parse::<usize>().ok());
        length.ok_or_else(|| Failure::bad_request(format!("Inference-Header-Content-Length is {value:?}, not a size")))
    });
    let json_length = json_length.transpose()?;
    let mut bytes = Vec::<u8>::new();
    reserve(&mut bytes, limit.min(body.size_hint().lower() as usize).saturating_add(ALIGNMENT))?;
    // Padding in front aligns the binary tensors, so that the model can read them where they lie.
    let padding = bytes.as_ptr().wrapping_add(json_length.unwrap_or(0)).align_offset(ALIGNMENT);
    bytes.resize(padding, 0);
    while let Some(chunk) = next_chunk(&mut body).await? {
        check_length((bytes.len() - padding + chunk.len()) as u64, limit)?;
        reserve(&mut bytes, chunk.len())?;
        bytes.extend_from_slice(&chunk);
    }
    let mut binary = Bytes::from(bytes).split_off(padding);
    let json_length = json_length.unwrap_or(binary.len());
    if json_length > binary.len() {
        refuse!("Inference-Header-Content-Length is {json_length}, but the body has {} bytes", binary.len());
    }
    Ok(Received { json: binary.split_to(json_length), binary })
}

async fn next_chunk(body: &mut Body) -> Result<Option<Bytes>> {
    match tokio::time::timeout(PATIENCE, poll_fn(|context| Pin::new(&mut *body).poll_frame(context))).await {
        Ok(Some(Ok(frame))) => Ok(Some(frame.into_data().unwrap_or_default())),
        Ok(Some(Err(error))) => refuse!("cannot read the body: {error}"),
        Ok(None) => Ok(None),
        Err(_) => Err(Failure::new(StatusCode::REQUEST_TIMEOUT, format!("the body stalled for {PATIENCE:?}"))),
    }
}

/// Running out of memory fails the request, where growing a vector would end the server.
pub fn reserve(bytes: &mut Vec<u8>, more: usize) -> Result<()> {
    bytes.try_reserve(more).map_err(|_| Failure::internal(format!("out of memory: cannot allocate {more} bytes")))
}

/// The same bytes at a multiple of `size`, copied only if they must be.
pub fn aligned(bytes: Bytes, size: usize) -> Result<Bytes> {
    if bytes.as_ptr().addr().is_multiple_of(size) {
        return Ok(bytes);
    }
    let mut copy = Vec::<u8>::new();
    reserve(&mut copy, bytes.len() + size)?;
    let padding = copy.as_ptr().align_offset(size);
    copy.resize(padding, 0);
    copy.extend_from_slice(&bytes);
    Ok(Bytes::from(copy).split_off(padding))
}

/// A response that goes to the socket from where its pieces lie.
pub struct Pieces(pub VecDeque<Bytes>);

impl HttpBody for Pieces {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        Poll::Ready(self.0.pop_front().map(|piece| Ok(Frame::data(piece))))
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.0.iter().map(|piece| piece.len() as u64).sum())
    }
}
