//! A reverse proxy that paces whatever is sent to it, so that programs in any language share one
//! quota by changing one base URL. It runs Paceline's driver straight over hyper.

mod forward;
mod guard;
mod headers;
mod links;
mod metrics;
mod refusal;
mod server;
mod tls;
mod upstream;

pub use forward::Proxy;
pub use metrics::Metrics;
pub use server::Server;
pub use tls::Tls;
pub use upstream::Upstream;
