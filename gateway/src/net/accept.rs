//! Takes the next connection from a listener.

use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};

/// Running out of descriptors must neither end a listener nor make it spin.
pub async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((socket, _)) => return socket,
            Err(error) => tracing::warn!("cannot accept a connection: {error}"),
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
