//! A pacer as middleware for `reqwest-middleware`.

use http::{Extensions, HeaderMap};
use reqwest::{Request, Response, ResponseBuilderExt, Url};
use reqwest_middleware::{Error as MiddlewareError, Middleware, Next};

use crate::driver::{Call, Failure, Reach, Transport, drive};
use crate::layer::replayable;
use crate::response::ReadMode;
use crate::target::Target;
use crate::{Body, Options, Pacer};

/// Takes the place of retry middleware. Responses come back as from [`PaceLayer`](crate::PaceLayer),
/// and a [`paceline::Error`](crate::Error) inside `reqwest_middleware::Error::Middleware`.
///
/// Build the inner client with `retry::never()` and `redirect::Policy::none()`: reqwest's own
/// retries and redirects take no permit, and its redirects pass custom key headers to other hosts.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), paceline::BoxError> {
/// # use paceline_sandbox::{Api, Config, Sandbox};
/// # let sandbox = Sandbox::start("127.0.0.1:0".parse()?, Config::new(Api::NovaVms)).await?;
/// # let api = sandbox.url();
/// let inner = reqwest::Client::builder()
///     .retry(reqwest::retry::never())
///     .redirect(reqwest::redirect::Policy::none())
///     .build()?;
/// let client = reqwest_middleware::ClientBuilder::new(inner).with(paceline::Pacer::new()).build();
///
/// let response = client.get(format!("{api}/events")).bearer_auth("sk_test").send().await?;
/// assert_eq!(response.status(), 200);
/// # Ok(()) }
/// ```
#[async_trait::async_trait]
impl Middleware for Pacer {
    async fn handle(
        &self,
        mut request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> reqwest_middleware::Result<Response> {
        let options: Options = extensions.get().cloned().unwrap_or_default();
        let mut body = match request.body_mut().take() {
            Some(body) => replayable(body, &options).await.map_err(MiddlewareError::middleware)?,
            None => Body::default(),
        };
        let headers = std::mem::take(request.headers_mut());
        let call = Call {
            method: request.method(),
            target: Target::of_url(request.url()),
            headers,
            body: &mut body,
            options: &options,
            reading: ReadMode::Enough,
            strict: false,
            judge: None,
        };
        let rest = Rest { template: &request, extensions, next };
        let (response, report) =
            drive(self, Box::new(call), rest).await.map_err(MiddlewareError::middleware)?;

        // A response's URL can only be set through the builder.
        let (mut head, body) = response.into_parts();
        let url = head.extensions.remove().unwrap_or_else(|| request.url().clone());
        let mut located = http::Response::builder().url(url);
        head.extensions.extend(located.extensions_mut().map(std::mem::take).unwrap_or_default());
        head.extensions.insert(report);
        Ok(http::Response::from_parts(head, reqwest::Body::wrap(body)).into())
    }
}

/// The middleware after this one, and the client.
struct Rest<'a, 'b> {
    /// The request without its headers and body.
    template: &'a Request,
    extensions: &'a mut Extensions,
    next: Next<'b>,
}

impl Transport for Rest<'_, '_> {
    type Body = reqwest::Body;

    async fn send(
        &mut self,
        headers: HeaderMap,
        body: Body,
    ) -> Result<http::Response<reqwest::Body>, Failure> {
        let mut request = self.template.try_clone().expect("a request with no body can be cloned");
        (*request.headers_mut(), *request.body_mut()) = (headers, body.into_reqwest());
        let response = self.next.clone().run(request, self.extensions).await;
        let response = response.map_err(|error| match error {
            MiddlewareError::Reqwest(error) if error.is_connect() || error.is_builder() => {
                Failure { reach: Reach::NeverLeft, cause: error.without_url().into() }
            }
            MiddlewareError::Reqwest(error) => Failure::of(error.without_url().into()),
            MiddlewareError::Middleware(error) => Failure::of(error.into()),
        })?;
        let url: Url = response.url().clone();
        let mut response = http::Response::from(response);
        response.extensions_mut().insert(url);
        Ok(response)
    }
}
