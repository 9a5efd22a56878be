use std::io;
use std::process::ExitCode;

/// How a program that prints a report ends. A reader that has closed the pipe, as
/// `head` does, has all that it wants. Any other error is printed in words.
pub fn exit_code(printed: io::Result<()>) -> ExitCode {
    match printed {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}
