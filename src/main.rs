//! The `tideline` binary. Everything is in the library, which the benchmarks link too.

fn main() -> std::process::ExitCode {
    tideline::main()
}
