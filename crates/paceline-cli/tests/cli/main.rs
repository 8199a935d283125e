//! The real binary, against servers on loopback.

mod explain;
mod harness;
mod sandbox;
mod send;
