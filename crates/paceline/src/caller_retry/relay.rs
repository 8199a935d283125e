//! A proxy's call, which outlives a caller that hangs up.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::request::Parts;
use http::{Request, Response};
use tokio::task::JoinHandle;
use tower::Service;

use super::{Fingerprint, KEEP_READ, KEEP_WRITE, Tracker};
use crate::driver::Delivery;
use crate::layer::replayable;
use crate::target::Target;
use crate::{Body, BoxError, Error, ErrorKind, Options, Pacer};

type Ending<B> = Result<Delivery<B>, Error>;

/// A call with a caller. If it is dropped in flight, it goes on as a task.
struct Attended<'a, B: Send + 'static> {
    pacer: &'a Pacer,
    tracker: Arc<Tracker>,
    call: Option<BoxFuture<'static, Ending<B>>>,
}

/// That task. Once no retry can come for it, it is cancelled, unless it is a write in flight.
struct Unattended<B> {
    task: JoinHandle<Ending<B>>,
    tracker: Arc<Tracker>,
}

impl Pacer {
    /// As [`call`](Self::call), for a caller that has timeouts and retries of its own.
    #[doc(hidden)]
    pub fn relay<S, In, Out>(
        &self,
        service: S,
        request: Request<In>,
        options: Options,
    ) -> impl Future<Output = Ending<Out>>
    where
        S: Service<Request<Body>, Response = Response<Out>, Error: Into<BoxError>, Future: Send>,
        S: Send + 'static,
        In: http_body::Body<Data: Send, Error: Into<BoxError> + Send> + Send + 'static,
        Out: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let (head, body) = request.into_parts();
        // Boxed, so that a request which waits keeps one copy of these.
        let parts = Box::new((head, options));
        async move {
            let body = replayable(body, &parts.1).await?;
            if let Some(mut earlier) = self.abandoned_call(&parts.0, &body)
                && let Ok(delivery) = earlier.finish().await
            {
                return Ok(delivery);
            }
            let tracker = Arc::<Tracker>::default();
            let call = self.clone().tracked(service, parts, body, tracker.clone());
            Attended { pacer: self, tracker, call: Some(Box::pin(call)) }.finish().await
        }
    }

    async fn tracked<S, Out>(
        self,
        service: S,
        mut parts: Box<(Parts, Options)>,
        mut body: Body,
        tracker: Arc<Tracker>,
    ) -> Ending<Out>
    where
        S: Service<Request<Body>, Response = Response<Out>, Error: Into<BoxError>, Future: Send>
            + Send,
        Out: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send,
    {
        let (head, options) = &mut *parts;
        options.tracker = Some(tracker);
        self.send_through(service, head, &mut body, options).await
    }

    fn abandoned_call<B: Send>(&self, head: &Parts, body: &Body) -> Option<Attended<'_, B>> {
        let memory = &self.0.retries;
        if !memory.has_abandoned() {
            return None;
        }
        let target = Target::of_uri(&head.uri);
        let request = Fingerprint::of(self, &head.method, &target, &head.headers, body)?;
        let (tracker, earlier) = memory.take_over::<Unattended<B>>(request)?;
        Some(Attended { pacer: self, tracker, call: Some(Box::pin(earlier.join())) })
    }
}

impl<B: Send> Attended<'_, B> {
    async fn finish(&mut self) -> Ending<B> {
        let ending = self.call.as_mut().expect("it is finished once").await;
        self.call = None;
        ending
    }
}

impl<B: Send> Drop for Attended<'_, B> {
    fn drop(&mut self) {
        let Some(call) = self.call.take() else { return };
        let Some(unfinished) = self.tracker.abandon() else { return };
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let memory = &self.pacer.0.retries;
        let hold = unfinished.is_write.then(|| memory.finishing.clone().try_read_owned());
        let task = runtime.spawn(async move {
            let mut ending = call.await;
            // The answer may never be read, so it must not keep another request from leaving.
            if let Ok((response, _)) = &mut ending {
                response.body_mut().slot = None;
            }
            drop(hold);
            ending
        });
        let time = if unfinished.is_write { KEEP_WRITE } else { KEEP_READ };
        let work = Unattended { task, tracker: self.tracker.clone() };
        memory.keep(unfinished.request, self.tracker.clone(), work, time);
        let pacer = self.pacer.clone();
        runtime.spawn(async move {
            tokio::time::sleep(time).await;
            pacer.0.retries.abandoned.drop_expired();
        });
    }
}

impl<B> Unattended<B> {
    async fn join(mut self) -> Ending<B> {
        let joined = (&mut self.task).await;
        joined.unwrap_or_else(|_| Err(Error::new(ErrorKind::Stopped, "it was cancelled")))
    }
}

impl<B> Drop for Unattended<B> {
    fn drop(&mut self) {
        if !self.tracker.abandon().is_some_and(|it| it.is_write) {
            self.task.abort();
        }
    }
}
