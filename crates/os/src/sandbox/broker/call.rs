//! A system call's number and registers, as one of a few kinds of call.

use std::ffi::c_long;

use bitflags::Flags;
use rustix::{
    fs::{AtFlags, FileType, Mode, OFlags, RenameFlags},
    io::Errno,
};

use super::caller::Caller;
use crate::sandbox::filter::FCHMODAT2;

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
    HandleSignal { action: u64 },
    Bind { socket: i32, address: Vec<u8> },
    Connect { socket: i32, address: Vec<u8> },
}

/// A call's registers, taken from first to last, so that each line below reads like the call's signature.
struct Arguments<'a> {
    caller: &'a Caller,
    registers: std::array::IntoIter<u64, 6>,
}

impl Call {
    pub(super) fn read(caller: &Caller, data: &libc::seccomp_data) -> Result<Self, Errno> {
        let mut next = Arguments { caller, registers: data.args.into_iter() };
        let call = match data.nr.into() {
            libc::SYS_openat => Self::Open { path: next.path_at()?, flags: next.flags(), mode: next.mode() },
            libc::SYS_execve => Self::Execute { path: next.path()? },
            libc::SYS_truncate => Self::Truncate { path: next.path()?, length: next.number() },
            libc::SYS_fchmod => Self::SetMode { path: next.descriptor_itself(), mode: next.mode(), follow: true },
            libc::SYS_fchmodat => Self::SetMode { path: next.path_at()?, mode: next.mode(), follow: true },
            FCHMODAT2 => {
                let path = next.path_at_or_empty()?;
                let mode = next.mode();
                let flags = next.flags::<AtFlags>();
                Self::SetMode { path: path.checked(flags)?, mode, follow: !flags.contains(AtFlags::SYMLINK_NOFOLLOW) }
            }
            libc::SYS_mkdirat => Self::Make { path: next.path_at()?, what: Creation::Folder(next.mode()) },
            libc::SYS_mknodat => Self::Make { path: next.path_at()?, what: next.node() },
            libc::SYS_symlinkat => Self::Make { what: Creation::Symlink(next.string()?), path: next.path_at()? },
            libc::SYS_unlinkat => Self::Remove { path: next.path_at()?, flags: next.flags() },
            libc::SYS_linkat => {
                let from = next.path_at_or_empty()?;
                let to = next.path_at()?;
                let flags = next.flags::<AtFlags>();
                Self::Link { from: from.checked(flags)?, to, follow: flags.contains(AtFlags::SYMLINK_FOLLOW) }
            }
            libc::SYS_renameat => {
                Self::Rename { from: next.path_at()?, to: next.path_at()?, flags: RenameFlags::empty() }
            }
            libc::SYS_renameat2 => Self::Rename { from: next.path_at()?, to: next.path_at()?, flags: next.flags() },
            libc::SYS_rt_sigaction => Self::HandleSignal { action: data.args[1] },
            libc::SYS_bind => Self::Bind { socket: next.descriptor(), address: next.socket_address()? },
            libc::SYS_connect => Self::Connect { socket: next.descriptor(), address: next.socket_address()? },
            other => return Self::read_old_form(other, next),
        };
        Ok(call)
    }

    /// The forms without a folder to start from, which only x86-64 has.
    #[cfg(target_arch = "x86_64")]
    fn read_old_form(number: c_long, mut next: Arguments<'_>) -> Result<Self, Errno> {
        let replacing = OFlags::CREATE | OFlags::WRONLY | OFlags::TRUNC;
        Ok(match number {
            libc::SYS_open => Self::Open { path: next.path()?, flags: next.flags(), mode: next.mode() },
            libc::SYS_creat => Self::Open { path: next.path()?, flags: replacing, mode: next.mode() },
            libc::SYS_chmod => Self::SetMode { path: next.path()?, mode: next.mode(), follow: true },
            libc::SYS_mkdir => Self::Make { path: next.path()?, what: Creation::Folder(next.mode()) },
            libc::SYS_mknod => Self::Make { path: next.path()?, what: next.node() },
            libc::SYS_symlink => Self::Make { what: Creation::Symlink(next.string()?), path: next.path()? },
            libc::SYS_unlink => Self::Remove { path: next.path()?, flags: AtFlags::empty() },
            libc::SYS_rmdir => Self::Remove { path: next.path()?, flags: AtFlags::REMOVEDIR },
            libc::SYS_link => Self::Link { from: next.path()?, to: next.path()?, follow: false },
            libc::SYS_rename => Self::Rename { from: next.path()?, to: next.path()?, flags: RenameFlags::empty() },
            _ => return Err(Errno::NOSYS),
        })
    }

    #[cfg(not(target_arch = "x86_64"))]
    fn read_old_form(_: c_long, _: Arguments<'_>) -> Result<Self, Errno> {
        Err(Errno::NOSYS)
    }
}

impl Arguments<'_> {
    fn number(&mut self) -> u64 {
        self.registers.next().unwrap_or_default()
    }

    fn descriptor(&mut self) -> i32 {
        self.number() as i32
    }

    fn flags<F: Flags<Bits = u32>>(&mut self) -> F {
        F::from_bits_retain(self.number() as u32)
    }

    fn mode(&mut self) -> Mode {
        Mode::from_raw_mode(self.number() as u32 & 0o7777)
    }

    /// The mode of `mknod`, which also says what to make.
    fn node(&mut self) -> Creation {
        let bits = self.number() as u32;
        let file_type = if bits & libc::S_IFMT == 0 { FileType::RegularFile } else { FileType::from_raw_mode(bits) };
        Creation::Node(file_type, Mode::from_raw_mode(bits & 0o7777))
    }

    fn string(&mut self) -> Result<Vec<u8>, Errno> {
        self.caller.string(self.number())
    }

    /// An address and its length.
    fn socket_address(&mut self) -> Result<Vec<u8>, Errno> {
        self.caller.socket_address(self.number(), self.number() as u32)
    }

    /// A path from the current folder.
    fn path(&mut self) -> Result<GivenPath, Errno> {
        GivenPath { start: libc::AT_FDCWD, bytes: self.string()? }.checked(AtFlags::empty())
    }

    /// A folder's descriptor, and a path from there.
    fn path_at(&mut self) -> Result<GivenPath, Errno> {
        self.path_at_or_empty()?.checked(AtFlags::empty())
    }

    fn path_at_or_empty(&mut self) -> Result<GivenPath, Errno> {
        Ok(GivenPath { start: self.descriptor(), bytes: self.string()? })
    }

    fn descriptor_itself(&mut self) -> GivenPath {
        GivenPath { start: self.descriptor(), bytes: Vec::new() }
    }
}

impl GivenPath {
    /// An empty path names nothing, unless the call's flags say that it means the descriptor.
    fn checked(self, flags: AtFlags) -> Result<Self, Errno> {
        if self.bytes.is_empty() && !flags.contains(AtFlags::EMPTY_PATH) { Err(Errno::NOENT) } else { Ok(self) }
    }
}
