//! Takes an inference request from its headers to its answer.
//!
//! The network thread does nothing slow. A request that misses its deadline, or whose client has gone, gives up its
//! place or its cores. No answer is sent while its run can still touch shared memory.

use std::{sync::Arc, time::Instant};

use axum::{
    body::Body,
    http::{HeaderMap, StatusCode},
    response::Response,
};
use tokio::{sync::oneshot, task::spawn_blocking, time::timeout_at};

use crate::{
    answer, body,
    failure::{Failure, Result},
    metrics::Span,
    model::{Cancellation, Model},
    request::Request,
    routes::Service,
    scheduler::{Scheduler, Ticket},
};

/// Longer JSON is read on another thread, so that health checks and refusals do not wait for it.
const SHORT_JSON_BYTES: usize = 16 << 10;

pub async fn answer(service: &Arc<Service>, model: &Arc<Model>, headers: &HeaderMap, body: Body) -> Result<Response> {
    let (arrival, settings) = (Instant::now(), &service.settings);
    body::check_announced(headers, &body, settings.max_body_bytes)?;
    let place = service.places.clone().try_acquire_owned().map_err(|_| {
        let message = format!("the queue is full: its limit is {} requests", settings.max_queue);
        Failure::new(StatusCode::SERVICE_UNAVAILABLE, message)
    })?;
    let received = body::receive(headers, body, settings.max_body_bytes).await?;
    let is_short = received.json.len() <= SHORT_JSON_BYTES;
    let read = {
        let (service, model) = (service.clone(), model.clone());
        // The place goes along, since the reading outlasts a client that hangs up.
        move || Request::read(received, model.descriptor(), &service.regions).map(|request| (request, place))
    };
    let (request, place) = if is_short { read() } else { spawn_blocking(read).await.map_err(|_| bug())? }?;

    let (timeout, uses_shared_memory) = (request.timeout, request.windows().next().is_some());
    let (reply, mut replied) = oneshot::channel();
    let cancellation = Arc::new(Cancellation::default());
    let job = {
        let (model, cancellation, queued) = (model.clone(), cancellation.clone(), Instant::now());
        move |threads| {
            drop(place);
            let started = Instant::now();
            model.metrics.time(Span::Queue, started - queued);
            let produced = model.run(&request, threads, &cancellation);
            model.metrics.time(Span::Run, started.elapsed());
            let write = |produced| answer::write(&model.name, model.descriptor(), &request, produced);
            let _ = reply.send(produced.and_then(write));
        }
    };
    let deadline = timeout.and_then(|timeout| arrival.checked_add(timeout));
    let late = || {
        let message = format!("the timeout of {} microseconds has passed", timeout.unwrap_or_default().as_micros());
        Failure::new(StatusCode::GATEWAY_TIMEOUT, message)
    };
    if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
        return Err(late());
    }
    let submitted = Submitted { ticket: service.scheduler.submit(job), scheduler: &service.scheduler, cancellation };
    let outcome = match deadline {
        Some(deadline) => timeout_at(deadline.into(), &mut replied).await,
        None => Ok((&mut replied).await),
    };
    drop(submitted);
    let response = match outcome {
        Ok(reply) => reply.map_err(|_| bug())??,
        Err(_) if !uses_shared_memory => return Err(late()),
        Err(_) => match replied.await {
            // The run had a fault of its own, which says more than the timeout does.
            Ok(Err(failure)) if failure.status.is_client_error() => return Err(failure),
            _ => return Err(late()),
        },
    };
    model.metrics.time(Span::Request, arrival.elapsed());
    Ok(response)
}

fn bug() -> Failure {
    Failure::internal("a bug in wootz ended this request; the server's standard error has more")
}

/// A job that someone waits for. Dropping this stops it, wherever it has got to.
struct Submitted<'a> {
    ticket: Ticket,
    scheduler: &'a Scheduler,
    cancellation: Arc<Cancellation>,
}

impl Drop for Submitted<'_> {
    fn drop(&mut self) {
        self.scheduler.withdraw(self.ticket);
        self.cancellation.cancel();
    }
}
