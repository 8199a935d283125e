//! The real binary, against servers on loopback.

mod crashes;
mod destination;
mod explain;
mod export;
mod files;
mod harness;
mod import;
mod invented;
mod outcomes;
mod proxy;
mod resume;
mod sandbox;
mod send;
mod sharing;
mod stored;
mod verify;
mod webhooks;
