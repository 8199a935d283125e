//! Ways in which other clients fail, each as a small case against a scripted server.
//!
//! Most run in virtual time through the tower layer. Those about sockets use the ready client.

mod caller_retries;
mod cancellation;
mod classes;
mod costs;
mod mock;
mod priorities;
mod profiles;
mod reading;
mod scopes;
mod storms;
mod strays;
#[cfg(feature = "client")]
mod wire;
mod writes;
