//! The `paceline` command.

use std::process::ExitCode;

/// jemalloc does not write to a block that it hands out. So the two 8 KiB buffers that hyper keeps
/// ready for each waiting connection take no real memory.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

fn main() -> ExitCode {
    paceline_cli::main(std::env::args_os().collect()).into()
}
