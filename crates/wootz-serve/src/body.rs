//! Request and response bodies. A request's is never read beyond its limit or deadline, and a response's is never joined.

use std::{
    collections::VecDeque,
    convert::Infallible,
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use axum::{
    body::{Body, Bytes, HttpBody},
    http::{HeaderMap, StatusCode, header},
};
use hyper::body::{Frame, SizeHint};
use tokio::time::{Instant, timeout_at};

use crate::{
    connection::PATIENCE,
    failure::{Failure, Result, refuse},
};

/// The header that says where the JSON ends and the binary tensors begin.
pub const JSON_LENGTH: &str = "inference-header-content-length";

/// The largest element's size.
const ALIGNMENT: usize = 8;

/// The bytes per second that a body must keep up, so that a slow one cannot hold its place, or a shutdown, for ever.
const MINIMUM_RATE: f64 = (256 << 10) as f64;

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

pub async fn receive(headers: &HeaderMap, body: Body, limit: usize) -> Result<Received> {
    receive_within(PATIENCE, headers, body, limit).await
}

/// The whole body has `patience`, plus the time that its bytes take at [`MINIMUM_RATE`]. Only those that have come count,
/// so announcing a long body buys no time.
async fn receive_within(patience: Duration, headers: &HeaderMap, mut body: Body, limit: usize) -> Result<Received> {
    let started = Instant::now();
    let deadline = |received: usize| started + patience + Duration::from_secs_f64(received as f64 / MINIMUM_RATE);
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
    loop {
        let received = bytes.len() - padding;
        let chunk = timeout_at(deadline(received), next_chunk(&mut body)).await.map_err(|_| {
            let message = format!("the body is too slow: {received} bytes came in {:.1?}", started.elapsed());
            Failure::new(StatusCode::REQUEST_TIMEOUT, message)
        })?;
        let Some(chunk) = chunk? else { break };
        check_length((received + chunk.len()) as u64, limit)?;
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
    match poll_fn(|context| Pin::new(&mut *body).poll_frame(context)).await {
        Some(Ok(frame)) => Ok(Some(frame.into_data().unwrap_or_default())),
        Some(Err(error)) => refuse!("cannot read the body: {error}"),
        None => Ok(None),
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

#[cfg(test)]
mod tests {
    use std::task::ready;

    use tokio::time::{Sleep, sleep};

    use super::*;

    const PAUSE: Duration = Duration::from_millis(5);

    /// Pauses after each of its pieces.
    struct Dripping(Pieces, Option<Pin<Box<Sleep>>>);

    impl HttpBody for Dripping {
        type Data = Bytes;
        type Error = Infallible;

        fn poll_frame(
            mut self: Pin<&mut Self>,
            context: &mut Context<'_>,
        ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
            if let Some(pause) = &mut self.1 {
                ready!(pause.as_mut().poll(context));
            }
            self.1 = Some(Box::pin(sleep(PAUSE)));
            Pin::new(&mut self.0).poll_frame(context)
        }
    }

    /// Receives `first` bytes at once and then `drops` single ones, with the patience for ten pauses.
    fn drip(first: usize, drops: usize) -> Result<usize> {
        let pieces = [first].into_iter().chain(vec![1; drops]).map(|length| vec![0; length].into()).collect();
        let (headers, body) = (HeaderMap::new(), Body::new(Dripping(Pieces(pieces), None)));
        let network = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        network.block_on(receive_within(10 * PAUSE, &headers, body, usize::MAX)).map(|received| received.json.len())
    }

    #[test]
    fn a_slow_body_gets_408_though_it_never_stalls() {
        let failure = drip(1, 1000).unwrap_err();
        assert_eq!(failure.status, StatusCode::REQUEST_TIMEOUT);
        assert!(failure.message.starts_with("the body is too slow"), "{}", failure.message);
    }

    #[test]
    fn a_long_body_has_more_time() {
        assert_eq!(drip(16 << 20, 30).unwrap(), (16 << 20) + 30);
    }
}
