//! Standing between a node and its PostgreSQL server.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

/// Points `address` at a new listener, and returns that and the server that it named.
pub fn intercept(address: &mut String) -> (TcpListener, String) {
    let server = address.split(['@', '/']).nth(3).unwrap().to_owned();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    *address = address.replace(&server, &listener.local_addr().unwrap().to_string());
    (listener, server)
}

/// Joins a `client` to the `server`, and drops the connection before the first answer that does not pass.
pub fn relay(client: TcpStream, server: &str, passes: impl FnMut(&[u8]) -> bool + Send + 'static) {
    let ends = Arc::new((client, TcpStream::connect(server).unwrap()));
    let requests = Arc::clone(&ends);
    thread::spawn(move || copy(&requests.0, &requests.1, |_| true));
    thread::spawn(move || copy(&ends.1, &ends.0, passes));
}

fn copy(mut from: &TcpStream, mut to: &TcpStream, mut passes: impl FnMut(&[u8]) -> bool) {
    let mut buffer = vec![0; 1 << 16];
    to.set_nodelay(true).unwrap();
    while let Ok(len @ 1..) = from.read(&mut buffer) {
        if !passes(&buffer[..len]) || to.write_all(&buffer[..len]).is_err() {
            break;
        }
    }
    _ = to.shutdown(Shutdown::Both);
}
