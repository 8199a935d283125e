//! The `paceline` command.

use std::process::ExitCode;

/// The system's allocator took a tenth of the proxy's time outside the kernel.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    paceline_cli::main(std::env::args_os().collect()).into()
}
