//! A system call's number and registers, as one of a few kinds of call.

use std::ffi::c_long;

use rustix::{
    fs::{AtFlags, FileType, Mode, OFlags, RenameFlags},
    io::Errno,
};

use super::caller::Caller;
use crate::sandbox::filter::FCHMODAT2;

const CURRENT_FOLDER: u64 = libc::AT_FDCWD as u64;

/// A path as a program gives it.
#[derive(Debug)]
pub(super) struct GivenPath {
    /// The program's descriptor that a relative path starts from, or `AT_FDCWD`.
    pub(super) start: i32,
    /// Empty only where the call means the descriptor itself.
    pub(super) bytes: Vec<u8>,
}

/// Something to make under a new name.
#[derive(Debug)]
pub(super) enum Creation {
    Folder(Mode),
    Node(FileType, Mode),
    Symlink(Vec<u8>),
}

#[derive(Debug)]
pub(super) enum Call {
    Open { path: GivenPath, flags: OFlags, mode: Mode },
    Execute { path: GivenPath },
    Truncate { path: GivenPath, length: u64 },
    SetMode { path: GivenPath, mode: Mode, follow: bool },
    Make { path: GivenPath, what: Creation },
    Remove { path: GivenPath, flags: AtFlags },
    Link { from: GivenPath, to: GivenPath, follow: bool },
    Rename { from: GivenPath, to: GivenPath, flags: RenameFlags },
    Bind { socket: i32, address: Vec<u8> },
    Connect { socket: i32, address: Vec<u8> },
}

impl Call {
    pub(super) fn read(caller: &Caller, data: &libc::seccomp_data) -> Result<Self, Errno> {
        let [a, b, c, d, e, _] = data.args;
        let (number, [a, b, c, d, e]) = in_newest_form(data.nr.into(), [a, b, c, d, e]);

        let path_with = |start: u64, address, flags: u64| match caller.string(address)? {
            bytes if bytes.is_empty() && !has(flags, libc::AT_EMPTY_PATH) => Err(Errno::NOENT),
            bytes => Ok(GivenPath { start: start as i32, bytes }),
        };
        let path = |start, address| path_with(start, address, 0);
        let mode = |bits: u64| Mode::from_raw_mode(bits as u32 & 0o7777);
        let node = |bits: u64| match bits as u32 & libc::S_IFMT {
            0 => FileType::RegularFile,
            kind => FileType::from_raw_mode(kind),
        };
        Ok(match number {
            libc::SYS_openat => {
                Self::Open { path: path(a, b)?, flags: OFlags::from_bits_retain(c as u32), mode: mode(d) }
            }
            libc::SYS_execve => Self::Execute { path: path(CURRENT_FOLDER, a)? },
            libc::SYS_truncate => Self::Truncate { path: path(CURRENT_FOLDER, a)?, length: b },
            libc::SYS_fchmod => {
                Self::SetMode { path: GivenPath { start: a as i32, bytes: Vec::new() }, mode: mode(b), follow: true }
            }
            FCHMODAT2 => {
                Self::SetMode { path: path_with(a, b, d)?, mode: mode(c), follow: !has(d, libc::AT_SYMLINK_NOFOLLOW) }
            }
            libc::SYS_mkdirat => Self::Make { path: path(a, b)?, what: Creation::Folder(mode(c)) },
            libc::SYS_mknodat => Self::Make { path: path(a, b)?, what: Creation::Node(node(c), mode(c)) },
            libc::SYS_symlinkat => Self::Make { path: path(b, c)?, what: Creation::Symlink(caller.string(a)?) },
            libc::SYS_unlinkat => Self::Remove { path: path(a, b)?, flags: AtFlags::from_bits_retain(c as u32) },
            libc::SYS_linkat => {
                Self::Link { from: path_with(a, b, e)?, to: path(c, d)?, follow: has(e, libc::AT_SYMLINK_FOLLOW) }
            }
            libc::SYS_renameat2 => {
                Self::Rename { from: path(a, b)?, to: path(c, d)?, flags: RenameFlags::from_bits_retain(e as u32) }
            }
            libc::SYS_bind => Self::Bind { socket: a as i32, address: caller.socket_address(b, c as u32)? },
            libc::SYS_connect => Self::Connect { socket: a as i32, address: caller.socket_address(b, c as u32)? },
            _ => return Err(Errno::NOSYS),
        })
    }
}

fn has(flags: u64, flag: i32) -> bool {
    flags as i32 & flag != 0
}

/// The same call in its most general form, so that each kind is read in one place.
fn in_newest_form(number: c_long, arguments: [u64; 5]) -> (c_long, [u64; 5]) {
    let [a, b, c, d, _] = arguments;
    match number {
        libc::SYS_renameat => (libc::SYS_renameat2, [a, b, c, d, 0]),
        libc::SYS_fchmodat => (FCHMODAT2, [a, b, c, 0, 0]),
        _ => from_old_form(number, arguments).unwrap_or((number, arguments)),
    }
}

#[cfg(target_arch = "x86_64")]
fn from_old_form(number: c_long, [a, b, c, ..]: [u64; 5]) -> Option<(c_long, [u64; 5])> {
    let here = CURRENT_FOLDER;
    Some(match number {
        libc::SYS_open => (libc::SYS_openat, [here, a, b, c, 0]),
        libc::SYS_creat => (libc::SYS_openat, [here, a, (libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC) as u64, b, 0]),
        libc::SYS_mkdir => (libc::SYS_mkdirat, [here, a, b, 0, 0]),
        libc::SYS_mknod => (libc::SYS_mknodat, [here, a, b, c, 0]),
        libc::SYS_symlink => (libc::SYS_symlinkat, [a, here, b, 0, 0]),
        libc::SYS_link => (libc::SYS_linkat, [here, a, here, b, 0]),
        libc::SYS_rename => (libc::SYS_renameat2, [here, a, here, b, 0]),
        libc::SYS_unlink => (libc::SYS_unlinkat, [here, a, 0, 0, 0]),
        libc::SYS_rmdir => (libc::SYS_unlinkat, [here, a, libc::AT_REMOVEDIR as u64, 0, 0]),
        libc::SYS_chmod => (FCHMODAT2, [here, a, b, 0, 0]),
        _ => return None,
    })
}

#[cfg(not(target_arch = "x86_64"))]
fn from_old_form(_: c_long, _: [u64; 5]) -> Option<(c_long, [u64; 5])> {
    None
}
