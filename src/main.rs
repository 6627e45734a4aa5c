fn main() -> std::process::ExitCode {
    tideline::main()
}
