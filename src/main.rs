use std::process::ExitCode;

fn main() -> ExitCode {
    cli_bridge::main()
}
