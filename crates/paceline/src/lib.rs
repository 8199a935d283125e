//! Sends HTTP requests as fast as a rate-limited API allows, without being refused, and without
//! losing or repeating any. It needs no configuration: it learns the limit from the responses.
//!
//! There are three ways in, and all go through one [`Pacer`]:
//!
//! - [`Client`], a ready HTTP client;
//! - [`PaceLayer`], for any tower service;
//! - `Pacer` as middleware for `reqwest-middleware`, with the `middleware` feature.
//!
//! ```
//! # #[cfg(feature = "client")] #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # use paceline_sandbox::{Api, Config, Sandbox};
//! # let sandbox = Sandbox::start("127.0.0.1:0".parse()?, Config::new(Api::Norbelys)).await?;
//! # let api = sandbox.url();
//! use paceline::{Client, ErrorKind, Pacer};
//! use serde_json::json;
//!
//! let client = Client::with_pacer(Pacer::builder().bearer(&api, "ak_test").build()?)?;
//! let create = |email| client.post(format!("{api}/v1/people")).json(&json!({"email": email}));
//!
//! assert_eq!(create("ada@example.com").send().await?.status(), 201);
//! let error = create("not an address").send().await.unwrap_err();
//! assert_eq!(error.kind(), ErrorKind::Validation);
//! assert_eq!(error.api().code.as_deref(), Some("invalid_param"));
//! # Ok(()) }
//! # #[cfg(not(feature = "client"))] fn main() {}
//! ```

mod account;
mod auth;
mod body;
mod builder;
mod caller_retry;
#[cfg(feature = "client")]
mod client;
mod coding;
mod config;
mod delegate;
mod driver;
mod error;
mod hook;
mod hosts;
mod layer;
#[cfg(feature = "middleware")]
mod middleware;
mod options;
mod pacer;
#[cfg(feature = "client")]
mod pager;
mod queue;
mod redact;
mod response;
mod settings;
mod silence;
mod store;
mod target;
pub mod traffic;
pub mod webhook;

pub use account::Owner;
#[cfg(feature = "client")]
pub use auth::OAuth;
pub use auth::{Auth, Bearer, Outgoing, Readiness, Token};
pub use body::Body;
pub use builder::Builder;
#[cfg(feature = "client")]
pub use client::{Client, Connections, ProxyRules, RawTarget, Request, Response, Sending};
pub use delegate::{ClientTraits, Delegated, LongWait, SendFailure, Step};
pub use error::{Attempt, Error, ErrorKind};
pub use hook::AttemptHook;
pub use hosts::HostPattern;
pub use layer::{Pace, PaceLayer};
pub use options::Options;
pub use paceline_core::judge;
pub use paceline_core::sync::Overview;
pub use paceline_core::{
    ApiError, BearerHeader, ClientAuth, FieldError, Limit, LimitStatus, Limiter, Preset, Priority,
    Profile, Reason, Reserve, Verdict,
};
pub use paceline_json::RawJson;
#[cfg(feature = "client")]
pub use paceline_pages::{Doubt, End, Page, Paging, Plan, Position, Style};
pub use pacer::Pacer;
#[cfg(feature = "client")]
pub use pager::{PageError, Pager, Pagers};
pub use queue::QuotaStatus;
pub use redact::Secrets;
pub use response::{Report, ResponseBody};
pub use settings::Settings;
pub use store::{Store, StoreError};

/// Any error from a service, a body or a token provider.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
