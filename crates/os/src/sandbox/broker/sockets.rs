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
    lookup::{Found, Lookup, is_read_only, path_to},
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
    /// The device and inode of those that may have been given another name since.
    identities: HashSet<(u64, u64)>,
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
        Self { shares_network, paths: HashSet::new(), identities: HashSet::new(), abstract_addresses: HashSet::new() }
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

    /// Looks up the sockets that have been bound, before one is moved.
    pub(super) fn note_identities(&mut self, lookup: &Lookup<'_>) {
        let find = |path: &PathBuf| {
            let path = GivenPath { start: libc::AT_FDCWD, bytes: path.as_os_str().as_bytes().into() };
            lookup.existing(&path, false).ok().map(|found| identity(&found))
        };
        // One whose `bind` is still under way is not there yet, and stays known by its path.
        self.paths.retain(|path| {
            let Some(identity) = find(path) else { return true };
            self.identities.insert(identity);
            false
        });
    }

    /// Connects in the caller's place whatever the family, since it could swap both socket and address after a check.
    pub(super) fn connect(&self, lookup: &Lookup<'_>, socket: i32, address: Vec<u8>) -> Result<Reply, Errno> {
        let socket = lookup.caller.descriptor(socket)?;
        match Address::of(&address) {
            Address::Path(path) => {
                let found = lookup.existing(&path, true)?;
                if !self.identities.contains(&identity(&found)) && !self.paths.contains(&found.path()?) {
                    // Where the program can write, it is most often an earlier command's, which a server will replace.
                    return Err(if is_read_only(&found.handle)? { Errno::PERM } else { Errno::CONNREFUSED });
                }
                let by_handle = [&UNIX_FAMILY, path_to(&found.handle).as_os_str().as_bytes()].concat();
                Ok(connect_later(socket, by_handle, Some(found.handle)))
            }
            Address::Abstract if self.shares_network && !self.abstract_addresses.contains(&address) => Err(Errno::PERM),
            Address::Abstract | Address::Other => Ok(connect_later(socket, address, None)),
        }
    }
}

fn identity(socket: &Found) -> (u64, u64) {
    (socket.stat.st_dev, socket.stat.st_ino)
}

/// A connection may wait for the program's own `accept`, so it is made on another thread. If `address` is the path of a
/// descriptor, that is `handle`, which must stay open until then.
fn connect_later(socket: OwnedFd, address: Vec<u8>, handle: Option<OwnedFd>) -> Reply {
    Reply::Later(Box::new(move |_| {
        let connected = sys::connect(socket.as_fd(), &address);
        drop(handle);
        connected.map(|()| Reply::Done)
    }))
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
