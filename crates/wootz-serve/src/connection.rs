//! Accepts connections and closes them. A request that has begun is answered before the server stops.

use std::{
    future::poll_fn,
    io::ErrorKind,
    pin::{Pin, pin},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::Duration,
};

use axum::Router;
use hyper::{
    Request,
    body::{Body, Bytes, Frame, Incoming, SizeHint},
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    time::{sleep, timeout},
};

/// How long a client may take over a request's headers, stay idle, pause within an answer, or lag with a body.
pub const PATIENCE: Duration = Duration::from_secs(60);
const ACCEPT_RETRY: Duration = Duration::from_millis(50);
const LINGER_PAUSE: Duration = Duration::from_millis(250);
const LINGER_TOTAL: Duration = Duration::from_secs(5);

/// Serves until `stop` ends, and then until every connection has closed.
pub async fn serve(listener: TcpListener, routes: Router, stop: impl Future<Output = ()>) {
    let (stopping, mut stop) = (watch::Sender::new(()), pin!(stop));
    while let Some(accepted) = unless(stop.as_mut(), listener.accept()).await {
        match accepted {
            Ok((stream, _)) => drop(tokio::spawn(converse(stream, routes.clone(), stopping.subscribe()))),
            // Running out of descriptors passes when other connections close.
            Err(_) => sleep(ACCEPT_RETRY).await,
        }
    }
    drop(listener);
    stopping.send_replace(());
    stopping.closed().await;
}

/// The result of `work`, or `None` if `interruption` comes first.
pub async fn unless<T>(interruption: impl Future, work: impl Future<Output = T>) -> Option<T> {
    let (mut interruption, mut work) = (pin!(interruption), pin!(work));
    poll_fn(|context| match work.as_mut().poll(context) {
        Poll::Ready(result) => Poll::Ready(Some(result)),
        Poll::Pending => interruption.as_mut().poll(context).map(|_| None),
    })
    .await
}

/// An error here is one client's broken connection, and there is nobody to tell.
async fn converse(mut stream: TcpStream, routes: Router, mut stopping: watch::Receiver<()>) {
    let _ = stream.set_nodelay(true);
    // Otherwise a client that stops reading would hold its answer's memory, and a shutdown, for ever.
    let _ = socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(PATIENCE));
    let is_unread = Arc::new(AtomicBool::new(false));
    {
        let routes = TowerToHyperService::new(routes);
        let service = service_fn(|request: Request<Incoming>| {
            is_unread.store(!request.body().is_end_stream(), Relaxed);
            routes.call(request.map(|body| Watched { body, is_unread: is_unread.clone() }))
        });
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(PATIENCE);
        let mut exchanges = pin!(builder.serve_connection(TokioIo::new(&mut stream), service));
        if unless(stopping.changed(), exchanges.as_mut()).await.is_none() {
            exchanges.as_mut().graceful_shutdown();
            let _ = exchanges.await;
        }
    }
    // A client that owes some of a body may pause for long. Any other is likely idle, and should not delay a shutdown.
    let pause = if is_unread.load(Relaxed) { LINGER_TOTAL } else { LINGER_PAUSE };
    let _ = timeout(LINGER_TOTAL, discard_input(&stream, pause)).await;
}

/// A request's body, which tells its connection when it has been read to the end.
struct Watched {
    body: Incoming,
    is_unread: Arc<AtomicBool>,
}

impl Body for Watched {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let frame = Pin::new(&mut self.body).poll_frame(context);
        if matches!(frame, Poll::Ready(None)) {
            self.is_unread.store(false, Relaxed);
        }
        frame
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// Closing with input unread resets the connection, and a client still sending its body would never see the refusal.
async fn discard_input(stream: &TcpStream, pause: Duration) {
    let mut scrap = vec![0; 64 << 10];
    while let Ok(Ok(())) = timeout(pause, stream.readable()).await {
        match stream.try_read(&mut scrap) {
            Ok(1..) => tokio::task::yield_now().await,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            _ => return,
        }
    }
}
