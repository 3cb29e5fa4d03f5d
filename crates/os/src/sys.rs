//! The system calls that rustix lacks, each behind a safe function. None allocates, so a child may call them.

#![allow(unsafe_code, reason = "these calls have no safe wrapper")]

use std::{
    ffi::{CStr, CString, c_char, c_int, c_long},
    io, mem,
    os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
    ptr,
};

use rustix::{
    io::Errno,
    net::{AddressFamily, SocketFlags, SocketType, socket_with},
    thread::{UnshareFlags, unshare_unsafe},
};

pub(crate) fn last_errno() -> Errno {
    errno_of(io::Error::last_os_error())
}

pub(crate) fn errno_of(error: io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}

fn checked(result: impl Into<c_long>) -> Result<c_long, Errno> {
    match result.into() {
        ..0 => Err(last_errno()),
        value => Ok(value),
    }
}

/// Makes the mount at `path` read-only, with all below it if `recursive`. An empty path means `start` itself.
pub(crate) fn make_read_only(start: BorrowedFd<'_>, path: &CStr, recursive: bool) -> Result<(), Errno> {
    // A `struct mount_attr` whose first field, the attributes to set, is `MOUNT_ATTR_RDONLY`.
    let attributes: [u64; 4] = [1, 0, 0, 0];
    let flags = libc::AT_EMPTY_PATH | if recursive { libc::AT_RECURSIVE } else { 0 };
    let start = start.as_raw_fd();
    let size = size_of_val(&attributes);
    // SAFETY: the kernel only reads the path, and `size` bytes of the attributes.
    checked(unsafe { libc::syscall(libc::SYS_mount_setattr, start, path.as_ptr(), flags, &attributes, size) }).map(drop)
}

/// Switches on the loopback interface of a new network namespace.
pub(crate) fn raise_loopback() -> Result<(), Errno> {
    let socket = socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    // SAFETY: zeros are a valid `ifreq`, which is the structure that this request takes.
    unsafe {
        let mut request: libc::ifreq = mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as c_char, b'o' as c_char]);
        request.ifr_ifru.ifru_flags = libc::IFF_UP as i16;
        checked(libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request)).map(drop)
    }
}

/// Gives this thread a umask of its own.
pub(crate) fn own_umask() -> Result<(), Errno> {
    // SAFETY: only `FILES` can hide a descriptor from another thread.
    unsafe { unshare_unsafe(UnshareFlags::FS) }
}

/// Arguments or variables for `execve`: the strings, and the list of pointers to them.
pub(crate) struct ExecStrings {
    _strings: Vec<CString>,
    pointers: Vec<*const c_char>,
}

impl ExecStrings {
    pub(crate) fn new(strings: Vec<CString>) -> Self {
        let pointers = strings.iter().map(|string| string.as_ptr()).chain([ptr::null()]).collect();
        Self { _strings: strings, pointers }
    }
}

/// Gives every signal its default action. A Rust host ignores `SIGPIPE`, for one, and programs would inherit that.
///
/// # Safety
/// Only a child from [`crate::child::start`] may call it.
pub(crate) unsafe fn reset_signals() {
    for signal in 1..=libc::SIGRTMAX() {
        // SAFETY: the child has handlers of its own, so the host's stay as they are.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
}

/// Runs a program with these three standard streams, no other descriptor, and no signal blocked. It makes no call that
/// the filter would put to the broker, who cannot answer yet. It returns only if that fails.
///
/// # Safety
/// Only a child from [`crate::child::start`] may call it, and must then use no descriptor that it opens.
pub(crate) unsafe fn execute(
    path: &CStr,
    arguments: &ExecStrings,
    variables: &ExecStrings,
    streams: [BorrowedFd<'_>; 3],
) -> Errno {
    // SAFETY: after `unshare` the child has descriptors of its own, so the host's stay as they are.
    // Both lists end with a null pointer, and `ExecStrings` keeps their strings alive.
    let attempt = || unsafe {
        unshare_unsafe(UnshareFlags::FILES)?;
        for (number, stream) in (0..).zip(streams) {
            checked(libc::dup2(stream.as_raw_fd(), number))?;
        }
        checked(libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0))?;
        libc::sigprocmask(libc::SIG_SETMASK, &mem::zeroed(), ptr::null_mut());
        let arguments = arguments.pointers.as_ptr();
        let variables = variables.pointers.as_ptr();
        checked(libc::syscall(libc::SYS_execveat, libc::AT_FDCWD, path.as_ptr(), arguments, variables, 0))
    };
    attempt().err().unwrap_or(Errno::IO)
}

/// Installs a system call filter on this thread, and returns the descriptor on which its questions arrive.
pub(crate) fn install_filter(program: &[libc::sock_filter]) -> Result<OwnedFd, Errno> {
    let program = libc::sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut() };
    // Without the second flag a signal could restart a call that has already been carried out.
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    // SAFETY: the kernel only reads the program. What it returns is a new descriptor that nothing else owns.
    unsafe {
        let listener = checked(libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program))?;
        Ok(OwnedFd::from_raw_fd(listener as c_int))
    }
}

/// Asks the kernel to switch straight between a caller and the listener. Before Linux 6.6 it cannot.
pub(crate) fn prefer_direct_wake_ups(listener: BorrowedFd<'_>) {
    const SYNC_WAKE_UP: u64 = 1;
    // SAFETY: the request takes its flags by value.
    unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
}

/// Takes the next call that waits for an answer.
pub(crate) fn receive_call(listener: BorrowedFd<'_>) -> Result<libc::seccomp_notif, Errno> {
    // SAFETY: the request fills this structure, which it wants zeroed.
    unsafe {
        let mut call: libc::seccomp_notif = mem::zeroed();
        checked(libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call))?;
        Ok(call)
    }
}

/// Whether the caller still waits. If it does, its id has meant no other thread since the call was received.
pub(crate) fn is_awaited(listener: BorrowedFd<'_>, call: u64) -> bool {
    // SAFETY: the request only reads the number.
    unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &call) == 0 }
}

pub(crate) fn answer_call(listener: BorrowedFd<'_>, answer: &libc::seccomp_notif_resp) -> Result<(), Errno> {
    // SAFETY: the request only reads this structure.
    checked(unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, answer) }).map(drop)
}

/// Gives a waiting caller a duplicate of a descriptor, and returns the number that it has there.
pub(crate) fn give_file(listener: BorrowedFd<'_>, request: &libc::seccomp_notif_addfd) -> Result<c_long, Errno> {
    // SAFETY: the request only reads this structure.
    checked(unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, request) })
}

/// Copies from another process's memory, up to the first page that it lacks. Returns how many bytes there were.
pub(crate) fn read_memory(process: c_int, address: u64, buffer: &mut [u8]) -> Result<usize, Errno> {
    let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let remote = libc::iovec { iov_base: ptr::without_provenance_mut(address as usize), iov_len: buffer.len() };
    // SAFETY: the kernel writes at most the buffer's length. The other address is never read in this process.
    checked(unsafe { libc::process_vm_readv(process, &local, 1, &remote, 1, 0) } as c_long).map(|count| count as usize)
}

/// Copies into another process's memory.
pub(crate) fn write_memory(process: c_int, address: u64, bytes: &[u8]) -> Result<(), Errno> {
    let local = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
    let remote = libc::iovec { iov_base: ptr::without_provenance_mut(address as usize), iov_len: bytes.len() };
    // SAFETY: the kernel only reads the bytes. The other address is that of a program which has left this memory.
    checked(unsafe { libc::process_vm_writev(process, &local, 1, &remote, 1, 0) } as c_long).map(drop)
}

/// `connect`, with an address of any family as its caller wrote it.
pub(crate) fn connect(socket: BorrowedFd<'_>, address: &[u8]) -> Result<(), Errno> {
    // SAFETY: the kernel only reads the address, up to its length.
    checked(unsafe { libc::connect(socket.as_raw_fd(), address.as_ptr().cast(), address.len() as u32) }).map(drop)
}

/// `bind`, likewise.
pub(crate) fn bind(socket: BorrowedFd<'_>, address: &[u8]) -> Result<(), Errno> {
    // SAFETY: as for `connect`.
    checked(unsafe { libc::bind(socket.as_raw_fd(), address.as_ptr().cast(), address.len() as u32) }).map(drop)
}
