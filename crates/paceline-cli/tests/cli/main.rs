//! The real binary, against servers on loopback.

mod changes;
mod children;
mod crashes;
mod credentials;
mod destination;
mod explain;
mod export;
mod files;
mod harness;
mod import;
mod invented;
mod outcomes;
mod outputs;
mod proxy;
mod resume;
mod sandbox;
mod send;
mod settling;
mod sharing;
mod stored;
mod verify;
mod webhooks;
