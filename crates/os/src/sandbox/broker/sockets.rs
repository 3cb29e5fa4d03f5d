//! Lets a program reach the Unix sockets that it made itself, and none of the host's.
//!
//! A network namespace does not close a socket that has a path, such as Docker's, D-Bus's or the SSH agent's.

use std::{
    collections::HashSet,
    os::{
        fd::{AsFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::PathBuf,
};

use rustix::io::Errno;

use super::{
    call::GivenPath,
    checks::check_new,
    lookup::{Lookup, path_to},
    reply::Reply,
};
use crate::{
    sandbox::{EntryKind, Guard},
    sys,
};

const UNIX_FAMILY: [u8; 2] = (libc::AF_UNIX as u16).to_ne_bytes();

/// The addresses that one program has bound.
pub(super) struct Sockets {
    /// Abstract names belong to a network namespace, so only with the host's network are some of them the host's.
    shares_network: bool,
    paths: HashSet<PathBuf>,
    abstract_addresses: HashSet<Vec<u8>>,
}

enum Address {
    Path(GivenPath),
    Abstract,
    /// Of another family, or without a name.
    Other,
}

impl Sockets {
    pub(super) fn new(shares_network: bool) -> Self {
        Self { shares_network, paths: HashSet::new(), abstract_addresses: HashSet::new() }
    }

    pub(super) fn bind(
        &mut self,
        lookup: &Lookup<'_>,
        guard: &mut dyn Guard,
        socket: i32,
        address: Vec<u8>,
    ) -> Result<Reply, Errno> {
        match Address::of(&address) {
            Address::Path(path) => {
                let name = lookup.name(&path)?;
                if name.present()?.is_some() {
                    return Err(Errno::ADDRINUSE);
                }
                self.paths.insert(check_new(guard, &name, EntryKind::File)?);
                // A socket remembers its path as it was spelled, so the program must bind it itself. If it changes the
                // address meanwhile, all that it gains is a socket which it cannot connect to.
                Ok(Reply::Proceed)
            }
            Address::Abstract => {
                sys::bind(lookup.caller.descriptor(socket)?.as_fd(), &address)?;
                self.abstract_addresses.insert(address);
                Ok(Reply::Done)
            }
            Address::Other => Ok(Reply::Proceed),
        }
    }

    /// Connects in the caller's place whatever the family, since it could swap both socket and address after a check.
    pub(super) fn connect(&self, lookup: &Lookup<'_>, socket: i32, address: Vec<u8>) -> Result<Reply, Errno> {
        let socket = lookup.caller.descriptor(socket)?;
        match Address::of(&address) {
            Address::Path(path) => {
                let found = lookup.existing(&path, true)?;
                if !self.paths.contains(&found.path()?) {
                    return Err(Errno::PERM);
                }
                let by_handle = [&UNIX_FAMILY, path_to(&found.handle).as_os_str().as_bytes()].concat();
                Ok(connect_later(socket, by_handle, Some(found.handle)))
            }
            Address::Abstract if self.shares_network && !self.abstract_addresses.contains(&address) => Err(Errno::PERM),
            Address::Abstract | Address::Other => Ok(connect_later(socket, address, None)),
        }
    }
}

/// `handle` is what the address names, and is kept open for that.
fn connect_later(socket: OwnedFd, address: Vec<u8>, handle: Option<OwnedFd>) -> Reply {
    let work = move || {
        let connected = sys::connect(socket.as_fd(), &address);
        drop(handle);
        connected.map(|()| Reply::Done)
    };
    Reply::Later { work: Box::new(work), fifo: None }
}

impl Address {
    fn of(bytes: &[u8]) -> Self {
        match bytes.strip_prefix(&UNIX_FAMILY) {
            None | Some([]) => Self::Other,
            Some([0, ..]) => Self::Abstract,
            Some(padded) => {
                let path = padded.iter().copied().take_while(|&byte| byte != 0);
                Self::Path(GivenPath { start: libc::AT_FDCWD, bytes: path.collect() })
            }
        }
    }
}
