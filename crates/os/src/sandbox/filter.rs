//! The system call filter: which calls go to the broker, and which are refused outright.
//!
//! It is classic BPF. seccompiler, the usual builder, has neither the action that asks a listener nor a test for a range
//! of numbers.

use std::{ffi::c_long, io, mem::offset_of};

use libc::{seccomp_data, sock_filter};

/// The processor's `AUDIT_ARCH_` value. Another one's calls, such as a 32-bit program's, have other numbers.
const ARCHITECTURE: Option<u32> = cfg_select! {
    target_arch = "x86_64" => { Some(0xc000_003e) }
    target_arch = "aarch64" => { Some(0xc000_00b7) }
    _ => { None }
};

/// `fchmodat2`, which the libc crate names on only some processors. Calls this new have one number on all.
pub(super) const FCHMODAT2: c_long = 452;

/// `setxattrat`. From here on the calls are newer than this filter, so they look absent, and programs use older ones.
const FIRST_UNKNOWN: u32 = 463;

const BROKERED: &[c_long] = &[
    libc::SYS_mkdirat,
    libc::SYS_mknodat,
    libc::SYS_symlinkat,
    libc::SYS_linkat,
    libc::SYS_renameat,
    libc::SYS_renameat2,
    libc::SYS_unlinkat,
    libc::SYS_truncate,
    // Not `execveat`, by which the program itself is started before anyone can answer.
    libc::SYS_execve,
    libc::SYS_fchmod,
    libc::SYS_fchmodat,
    FCHMODAT2,
];

/// The older forms of those calls, which only x86-64 has.
const BROKERED_OLD: &[c_long] = cfg_select! {
    target_arch = "x86_64" => {
        &[
            libc::SYS_creat,
            libc::SYS_mkdir,
            libc::SYS_mknod,
            libc::SYS_symlink,
            libc::SYS_link,
            libc::SYS_rename,
            libc::SYS_unlink,
            libc::SYS_rmdir,
            libc::SYS_chmod,
        ]
    }
    _ => { &[] }
};

/// Each call that opens a file, with the place of its flags among its arguments.
const OPENS: &[(c_long, usize)] = cfg_select! {
    target_arch = "x86_64" => { &[(libc::SYS_openat, 2), (libc::SYS_open, 1)] }
    _ => { &[(libc::SYS_openat, 2)] }
};

/// Other ways to open a file. Programs fall back from them, since older kernels lack them.
const ABSENT: &[c_long] = &[libc::SYS_openat2, libc::SYS_io_uring_setup, libc::SYS_open_by_handle_at];

/// An access list is an extended attribute, and would change a file's mode behind the guard's back.
const UNSUPPORTED: &[c_long] = &[
    libc::SYS_setxattr,
    libc::SYS_lsetxattr,
    libc::SYS_fsetxattr,
    libc::SYS_removexattr,
    libc::SYS_lremovexattr,
    libc::SYS_fremovexattr,
];

const FORBIDDEN: &[c_long] = &[
    // In a user namespace of its own, a program could use these to give a file another path.
    libc::SYS_mount,
    libc::SYS_umount2,
    libc::SYS_pivot_root,
    libc::SYS_chroot,
    libc::SYS_open_tree,
    libc::SYS_move_mount,
    libc::SYS_fsopen,
    libc::SYS_fspick,
    libc::SYS_mount_setattr,
    // The kernel's key rings hold the user's credentials.
    libc::SYS_keyctl,
    libc::SYS_add_key,
    libc::SYS_request_key,
];

/// The signals whose handlers are made to restart a call: see `broker::signals`.
const STATUS_SIGNALS: &[c_long] =
    &[libc::SIGCHLD as c_long, libc::SIGPROF as c_long, libc::SIGVTALRM as c_long, libc::SIGWINCH as c_long];

const ALLOW: sock_filter = answer(libc::SECCOMP_RET_ALLOW);
const ASK: sock_filter = answer(libc::SECCOMP_RET_USER_NOTIF);

/// The filter's instructions. With `host_sockets`, the program connects and binds by itself.
pub(super) fn program(host_sockets: bool) -> io::Result<Vec<sock_filter>> {
    let architecture = ARCHITECTURE.ok_or_else(|| io::Error::other("the sandbox needs x86-64 or AArch64"))?;
    let mut program = vec![
        load(offset_of!(seccomp_data, arch)),
        jump(libc::BPF_JEQ, architecture, 1, 0),
        fail(libc::ENOSYS),
        load(offset_of!(seccomp_data, nr)),
        jump(libc::BPF_JGE, FIRST_UNKNOWN, 0, 1),
        fail(libc::ENOSYS),
    ];
    for &(call, flags) in OPENS {
        // `O_PATH` gives a descriptor that can be neither read nor written.
        program.extend(when(&[call], &[argument(flags), jump(libc::BPF_JSET, libc::O_PATH as u32, 0, 1), ALLOW, ASK]));
    }
    program.extend(when(&[BROKERED, BROKERED_OLD].concat(), &[ASK]));
    let mut on_sigaction = vec![argument(0)];
    on_sigaction.extend(when(STATUS_SIGNALS, &[ASK]));
    on_sigaction.push(ALLOW);
    program.extend(when(&[libc::SYS_rt_sigaction], &on_sigaction));
    program.extend(when(ABSENT, &[fail(libc::ENOSYS)]));
    program.extend(when(UNSUPPORTED, &[fail(libc::EOPNOTSUPP)]));
    program.extend(when(FORBIDDEN, &[fail(libc::EPERM)]));
    program.extend(when(&[libc::SYS_socket, libc::SYS_socketpair], &sockets(host_sockets)));
    if !host_sockets {
        program.extend(when(&[libc::SYS_connect, libc::SYS_bind], &[ASK]));
    }
    program.push(ALLOW);
    Ok(program)
}

/// Allows the families that a network namespace confines, and the Unix sockets that the broker can.
fn sockets(host_sockets: bool) -> Vec<sock_filter> {
    const TYPE_BITS: u32 = 0xf;
    let of_type = [argument(1), statement(libc::BPF_ALU | libc::BPF_AND | libc::BPF_K, TYPE_BITS)];
    // A datagram socket can send to any address without connecting, so the broker would never see it.
    let connected = when(&[libc::SOCK_STREAM.into(), libc::SOCK_SEQPACKET.into()], &[ALLOW]);
    let unix = if host_sockets { vec![ALLOW] } else { [&of_type[..], &connected, &[fail(libc::EPERM)]].concat() };

    let mut program = vec![argument(0)];
    program.extend(when(&[libc::AF_INET.into(), libc::AF_INET6.into(), libc::AF_NETLINK.into()], &[ALLOW]));
    program.extend(when(&[libc::AF_UNIX.into()], &unix));
    program.push(fail(libc::EPERM));
    program
}

/// Runs `body`, which must end in an answer, if the loaded value is one of `values`. Otherwise it goes on behind it.
fn when(values: &[c_long], body: &[sock_filter]) -> Vec<sock_filter> {
    // A match skips the remaining tests. If the last test fails too, it skips the body.
    let tests = values.iter().enumerate().map(|(index, &value)| match values.len() - index - 1 {
        0 => jump(libc::BPF_JEQ, value as u32, 0, body.len()),
        tests_left => jump(libc::BPF_JEQ, value as u32, tests_left, 0),
    });
    tests.chain(body.iter().copied()).collect()
}

/// Loads the lower half of an argument, which is all of an `int`. Both processors are little-endian.
const fn argument(index: usize) -> sock_filter {
    load(offset_of!(seccomp_data, args) + index * size_of::<u64>())
}

const fn load(offset: usize) -> sock_filter {
    statement(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset as u32)
}

/// Tests the loaded value, and skips the given number of instructions.
const fn jump(test: u32, value: u32, if_true: usize, if_false: usize) -> sock_filter {
    sock_filter { jt: if_true as u8, jf: if_false as u8, ..statement(libc::BPF_JMP | test | libc::BPF_K, value) }
}

const fn fail(errno: i32) -> sock_filter {
    answer(libc::SECCOMP_RET_ERRNO | errno as u32)
}

const fn answer(action: u32) -> sock_filter {
    statement(libc::BPF_RET | libc::BPF_K, action)
}

const fn statement(code: u32, value: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k: value }
}
