//! Proxies that pace programs in any language: a reverse one, for a program whose base URL can be
//! changed, and a forward one for any other. Both run Paceline's driver straight over hyper.

mod forward;
mod guard;
mod headers;
mod lenient;
mod links;
mod listener;
mod metrics;
mod peer;
mod quick_ack;
mod refusal;
mod reply;
mod reverse;
mod server;
mod signature;
mod tls;
mod upstream;

pub use forward::{ForwardProxy, HostPattern, Usage, gather_roots};
pub use metrics::Metrics;
pub use reverse::Proxy;
pub use server::Server;
pub use tls::Tls;
pub use upstream::Upstream;
