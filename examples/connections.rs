//! A connection pool for async tasks: a semaphore counts the connections, and each one that
//! is idle waits in a list.
//!
//! `cargo run --example connections`

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use breakstep::Mutex;
use breakstep::future::Semaphore;
use smol::io::{AsyncReadExt, AsyncWriteExt};
use smol::net::{TcpListener, TcpStream};

struct Pool {
    server: SocketAddr,
    /// One for each connection that may be open.
    permits: Semaphore,
    /// No task awaits while it holds this, so the plain mutex will do.
    idle: Mutex<Vec<TcpStream>>,
}

impl Pool {
    fn new(server: SocketAddr, connections: usize) -> Self {
        Self { server, permits: Semaphore::new(connections), idle: Mutex::default() }
    }

    /// Sends a request and returns the reply. If this fails or is cancelled, the connection
    /// is closed, as it may be in the middle of a reply. Its permit goes back either way.
    async fn call(&self, request: u64) -> io::Result<u64> {
        let _permit = self.permits.acquire().await.map_err(io::Error::other)?;
        let idle = self.idle.lock().pop();
        let mut connection = match idle {
            Some(connection) => connection,
            None => TcpStream::connect(self.server).await?,
        };
        let mut reply = [0; 8];
        connection.write_all(&request.to_be_bytes()).await?;
        connection.read_exact(&mut reply).await?;
        self.idle.lock().push(connection);
        Ok(u64::from_be_bytes(reply))
    }

    /// Fails the calls that are waiting for a connection, and all later ones.
    fn shut_down(&self) {
        self.permits.close();
    }
}

/// Starts a server that sends back whatever it gets.
async fn echo_server() -> io::Result<SocketAddr> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let address = listener.local_addr()?;
    let accept = async move {
        while let Ok((client, _)) = listener.accept().await {
            smol::spawn(smol::io::copy(client.clone(), client)).detach();
        }
    };
    smol::spawn(accept).detach();
    Ok(address)
}

/// Makes each of `calls` from a task of its own, and returns how many connections that took.
async fn run(calls: u64, connections: usize) -> io::Result<usize> {
    let pool = Arc::new(Pool::new(echo_server().await?, connections));
    let tasks = Vec::from_iter((0..calls).map(|request| {
        let pool = pool.clone();
        (request, smol::spawn(async move { pool.call(request).await }))
    }));
    for (request, task) in tasks {
        assert_eq!(task.await?, request);
    }
    pool.shut_down();
    assert!(pool.call(0).await.is_err());
    Ok(pool.idle.lock().len())
}

fn main() -> io::Result<()> {
    let used = smol::block_on(run(10_000, 8))?;
    println!("10000 tasks shared {used} connections.");
    Ok(())
}

#[test]
fn a_crowd_shares_no_more_connections_than_the_pool_allows() {
    assert!((1..=3).contains(&smol::block_on(run(500, 3)).unwrap()));
}
