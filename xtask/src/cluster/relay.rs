//! A link between a node and a server on loopback, which can go silent as a broken network does.

use std::{
    io::{self, Read, Write},
    net::{Ipv4Addr, Shutdown, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

/// It serves until the process ends.
pub(super) struct Relay {
    pub(super) port: u16,
    is_cut: Arc<AtomicBool>,
}

impl Relay {
    pub(super) fn start(upstream: u16) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let relay = Self { port: listener.local_addr()?.port(), is_cut: Arc::default() };
        let is_cut = relay.is_cut.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                // If the server is down, the client finds its connection closed.
                let _ = join(client, upstream, &is_cut);
            }
        });
        Ok(relay)
    }

    /// While it is cut, no connection is closed and all bytes are held back. They arrive late once it is mended.
    pub(super) fn set_cut(&self, is_cut: bool) {
        self.is_cut.store(is_cut, SeqCst);
    }
}

fn join(client: TcpStream, upstream: u16, is_cut: &Arc<AtomicBool>) -> io::Result<()> {
    let server = TcpStream::connect((Ipv4Addr::LOCALHOST, upstream))?;
    for (from, to) in [(client.try_clone()?, server.try_clone()?), (server, client)] {
        to.set_nodelay(true)?;
        let is_cut = is_cut.clone();
        thread::spawn(move || pass_on(from, to, &is_cut));
    }
    Ok(())
}

fn pass_on(mut from: TcpStream, mut to: TcpStream, is_cut: &AtomicBool) {
    let mut bytes = [0; 16 * 1024];
    loop {
        let count = from.read(&mut bytes).unwrap_or(0);
        while is_cut.load(SeqCst) {
            thread::sleep(Duration::from_millis(20));
        }
        if count == 0 || to.write_all(&bytes[..count]).is_err() {
            let _ = to.shutdown(Shutdown::Both);
            return;
        }
    }
}
