//! The tower layer.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, Request, Response};
use tower::{Layer, Service};

use crate::body::SpoolError;
use crate::driver::{Call, Delivery, Failure, Reach, Transport, drive};
use crate::response::ReadMode;
use crate::target::Target;
use crate::{Body, BoxError, Error, ErrorKind, Options, Pacer, Report, ResponseBody};

/// Paces and retries the requests to a service. It is one layer, so that every attempt takes a
/// permit. Get one from [`Pacer::layer`].
///
/// A final response comes back as a response whatever its status, with a
/// [`Report`] in its extensions. An [`Error`] means that there is none to give, or
/// that the request stayed refused.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), paceline::BoxError> {
/// use http::{Request, Response};
/// use http_body_util::Full;
/// use tower::{ServiceBuilder, ServiceExt};
///
/// let api = |_: Request<paceline::Body>| async {
///     Ok::<_, std::io::Error>(Response::new(Full::<bytes::Bytes>::from("hello")))
/// };
/// let service = ServiceBuilder::new().layer(paceline::Pacer::new().layer()).service_fn(api);
/// let request = Request::get("https://api.example.com/").body(String::new())?;
/// assert_eq!(service.oneshot(request).await?.status(), 200);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct PaceLayer(pub(crate) Pacer);

/// A service under a [`PaceLayer`]. Clones share their quotas.
#[derive(Clone, Debug)]
pub struct Pace<S> {
    inner: S,
    pacer: Pacer,
}

impl<S> Layer<S> for PaceLayer {
    type Service = Pace<S>;

    fn layer(&self, inner: S) -> Pace<S> {
        Pace { inner, pacer: self.0.clone() }
    }
}

impl<S, In, Out> Service<Request<In>> for Pace<S>
where
    S: Service<Request<Body>, Response = Response<Out>> + Clone + Send + 'static,
    S::Error: Into<BoxError>,
    S::Future: Send,
    In: http_body::Body<Data: Send, Error: Into<BoxError> + Send> + Send + 'static,
    Out: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<ResponseBody<Out>>;
    type Error = Error;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Error>> + Send>>;

    /// Always ready: the wait depends on the request, so it belongs in the response's future.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request<In>) -> Self::Future {
        let Self { inner, pacer } = self.clone();
        let options = request.extensions_mut().remove().unwrap_or_default();
        Box::pin(async move {
            let (mut response, report) = pacer.call(inner, request, &options).await?;
            response.extensions_mut().insert(report);
            Ok(response)
        })
    }
}

impl Pacer {
    /// A tower layer that draws on this pacer's quotas.
    pub fn layer(&self) -> PaceLayer {
        PaceLayer(self.clone())
    }

    /// Sends one request through `service`, as [`PaceLayer`] does but with nothing cloned or boxed.
    pub fn call<S, In, Out>(
        &self,
        service: S,
        request: Request<In>,
        options: &Options,
    ) -> impl Future<Output = Result<(Response<ResponseBody<Out>>, Report), Error>>
    where
        S: Service<Request<Body>, Response = Response<Out>, Error: Into<BoxError>, Future: Send>
            + Send,
        In: http_body::Body<Error: Into<BoxError>> + Send + 'static,
        Out: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send,
    {
        // Taken apart here, since an `async fn` would keep room for the whole beside its parts.
        let (mut head, body) = request.into_parts();
        async move {
            let mut body = replayable(body, options).await?;
            self.send_through(service, &mut head, &mut body, options).await
        }
    }

    pub(crate) fn send_through<'a, S, Out>(
        &'a self,
        service: S,
        head: &'a mut Parts,
        body: &'a mut Body,
        options: &'a Options,
    ) -> impl Future<Output = Result<Delivery<Out>, Error>>
    where
        S: Service<Request<Body>, Response = Response<Out>, Error: Into<BoxError>, Future: Send>
            + Send,
        Out: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send,
    {
        let call = Call {
            headers: std::mem::take(&mut head.headers),
            method: &head.method,
            target: Target::of_uri(&head.uri),
            body,
            options,
            reading: ReadMode::Enough,
            strict: false,
            judge: None,
        };
        drive(self, Box::new(call), Inner(service, head))
    }
}

pub(crate) async fn replayable<B>(body: B, options: &Options) -> Result<Body, Error>
where
    B: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    match () {
        () if body.is_end_stream() => Ok(Body::default()),
        () if options.once => Ok(Body::once(body)),
        () => Box::pin(Body::spool(body)).await.map_err(|cause| match cause.is::<SpoolError>() {
            true => Error::new(ErrorKind::Io, cause.to_string()),
            false => Error::invalid(format!("the body could not be read: {cause}")),
        }),
    }
}

struct Inner<'a, S>(S, &'a Parts);

impl<S, Out> Transport for Inner<'_, S>
where
    S: Service<Request<Body>, Response = Response<Out>, Error: Into<BoxError>, Future: Send> + Send,
    Out: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send,
{
    type Body = Out;

    async fn send(&mut self, headers: HeaderMap, body: Body) -> Result<Response<Out>, Failure> {
        let ready = poll_fn(|cx| self.0.poll_ready(cx).map_err(Into::into)).await;
        ready.map_err(|cause| Failure { cause, reach: Reach::NeverLeft })?;
        let mut head = self.1.clone();
        head.headers = headers;
        let response = self.0.call(Request::from_parts(head, body)).await;
        response.map_err(|cause| Failure::of(cause.into()))
    }
}
