//! The `oarlock` command.

fn main() -> std::process::ExitCode {
    oarlock::host::run_command(std::env::args_os(), None).into()
}
