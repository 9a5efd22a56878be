//! A local server that goes through each kind of trouble once.

use std::error::Error;
use std::thread;

use tiny_http::{Header, Response, Server};

/// Starts the server, and returns its address. It runs until the process ends.
pub fn start() -> Result<String, Box<dyn Error + Send + Sync>> {
    let server = Server::http("127.0.0.1:0")?;
    let address = format!("http://{}", server.server_addr());
    let retry_after: Header = "Retry-After: 1".parse().map_err(|()| "a bad header")?;
    thread::spawn(move || {
        let mut unanswered = Vec::new();
        for (arrival, request) in server.incoming_requests().enumerate() {
            let response = match arrival {
                10..13 => Response::empty(500),
                20..22 => Response::empty(429).with_header(retry_after.clone()),
                40..48 => {
                    unanswered.push(request);
                    continue;
                }
                _ => Response::empty(200),
            };
            // It fails only if the client has hung up.
            let _ = request.respond(response);
        }
    });
    Ok(address)
}
