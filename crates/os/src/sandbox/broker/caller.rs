//! The thread whose call is being served: its memory, its descriptors and what `/proc` says of it.

use std::{cell::OnceCell, fs, os::fd::OwnedFd};

use rustix::{
    fs::{Mode, OFlags},
    io::Errno,
    process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open, umask},
};

use crate::{sandbox::limits::proc_field, sys};

const MAX_PATH_BYTES: usize = libc::PATH_MAX as usize;
/// Most paths are shorter, and reading less is quicker.
const USUAL_PATH_BYTES: usize = 256;

pub(super) struct Caller {
    /// As the host knows it.
    thread: i32,
    status: OnceCell<String>,
}

impl Caller {
    pub(super) fn new(thread: u32) -> Self {
        Self { thread: thread.cast_signed(), status: OnceCell::new() }
    }

    /// The C string at this address, without its end.
    pub(super) fn string(&self, address: u64) -> Result<Vec<u8>, Errno> {
        for length in [USUAL_PATH_BYTES, MAX_PATH_BYTES] {
            let mut bytes = vec![0; length];
            let count = sys::read_memory(self.thread, address, &mut bytes)?;
            if let Some(end) = bytes[..count].iter().position(|&byte| byte == 0) {
                bytes.truncate(end);
                return Ok(bytes);
            }
        }
        Err(Errno::NAMETOOLONG)
    }

    pub(super) fn word(&self, address: u64) -> Result<u64, Errno> {
        let mut bytes = [0; 8];
        let count = sys::read_memory(self.thread, address, &mut bytes)?;
        if count == bytes.len() { Ok(u64::from_ne_bytes(bytes)) } else { Err(Errno::FAULT) }
    }

    pub(super) fn set_word(&self, address: u64, word: u64) -> Result<(), Errno> {
        sys::write_memory(self.thread, address, &word.to_ne_bytes())
    }

    pub(super) fn socket_address(&self, address: u64, length: u32) -> Result<Vec<u8>, Errno> {
        if length as usize > size_of::<libc::sockaddr_storage>() {
            return Err(Errno::INVAL);
        }
        let mut bytes = vec![0; length as usize];
        let count = sys::read_memory(self.thread, address, &mut bytes)?;
        if count == bytes.len() { Ok(bytes) } else { Err(Errno::FAULT) }
    }

    /// The file behind one of its descriptors, or for `AT_FDCWD` its current folder.
    pub(super) fn handle_of(&self, descriptor: i32) -> Result<OwnedFd, Errno> {
        let open = |link: String| rustix::fs::open(link, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
        if descriptor == libc::AT_FDCWD {
            return open(format!("/proc/{}/cwd", self.thread));
        }
        // The slower way also works on a process that has made its `/proc` folder private, and names a bad descriptor.
        open(format!("/proc/{}/fd/{descriptor}", self.thread)).or_else(|_| self.descriptor(descriptor))
    }

    /// A duplicate of one of its descriptors.
    pub(super) fn descriptor(&self, descriptor: i32) -> Result<OwnedFd, Errno> {
        // A pidfd stands for a whole process, whose id is that of the thread's group.
        let group = self.field("Tgid")?.parse().map_err(|_| Errno::SRCH)?;
        let process = Pid::from_raw(group).ok_or(Errno::SRCH)?;
        pidfd_getfd(pidfd_open(process, PidfdFlags::empty())?, descriptor, PidfdGetfdFlags::empty())
    }

    /// Makes the next file that this thread creates get the mode that it would get from the caller.
    pub(super) fn adopt_umask(&self) -> Result<(), Errno> {
        let bits = u32::from_str_radix(self.field("Umask")?, 8).map_err(|_| Errno::SRCH)?;
        umask(Mode::from_raw_mode(bits));
        Ok(())
    }

    /// What `self` or `thread-self` in the sandbox's `/proc` leads to for the caller. To the host they lead nowhere.
    pub(super) fn own_proc_folder(&self, of_thread: bool) -> Result<String, Errno> {
        // The ids run from the host's namespace inwards, and the sandbox's is the second.
        let id = |name| proc_field(self.status()?, name).nth(1).ok_or(Errno::SRCH);
        let process = id("NStgid")?;
        Ok(if of_thread { format!("{process}/task/{}", id("NSpid")?) } else { process.into() })
    }

    /// The path of its controlling terminal, which can only be one that the program opened itself.
    pub(super) fn terminal(&self) -> Result<String, Errno> {
        let stat = self.proc_file("stat")?;
        // After the name, which may hold anything, come the state, parent, group, session and terminal.
        let after_name = stat.rsplit(')').next().unwrap_or_default();
        let device = after_name.split_whitespace().nth(4).and_then(|field| field.parse().ok());
        let device = device.filter(|&device| device != 0).ok_or(Errno::NXIO)?;
        Ok(format!("/dev/pts/{}", rustix::fs::minor(device)))
    }

    fn field(&self, name: &str) -> Result<&str, Errno> {
        proc_field(self.status()?, name).next().ok_or(Errno::SRCH)
    }

    fn status(&self) -> Result<&str, Errno> {
        if let Some(status) = self.status.get() {
            return Ok(status);
        }
        let status = self.proc_file("status")?;
        Ok(self.status.get_or_init(|| status))
    }

    fn proc_file(&self, name: &str) -> Result<String, Errno> {
        let bytes = fs::read(format!("/proc/{}/{name}", self.thread)).map_err(|_| Errno::SRCH)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}
