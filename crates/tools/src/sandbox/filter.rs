//! Closes the sockets that a network namespace leaves open, such as Docker's, D-Bus's and the SSH agent's.

use std::{io, sync::mpsc, thread};

use tokio::{process::Command, runtime::Handle};

use crate::ProcessTree;

/// Keeps alive the thread that started a command: the kernel tells a launcher to die when that thread ends.
#[derive(Debug)]
pub(super) struct Filtered {
    _release: mpsc::Sender<()>,
}

/// Starts `command` from a thread of its own, whose filter it inherits. No other thread is affected.
pub(super) fn spawn(command: Command, unix_sockets: bool) -> io::Result<(ProcessTree, Filtered)> {
    let ((report, started), (release, released)) = (mpsc::channel(), mpsc::channel());
    let runtime = Handle::current();
    thread::Builder::new().name("depute-sandbox".into()).spawn(move || {
        let _runtime = runtime.enter();
        let filtered = filter_this_thread(unix_sockets).map_err(io::Error::other);
        let _ = report.send(filtered.and_then(|()| ProcessTree::spawn(command)));
        let _ = released.recv();
    })?;
    Ok((started.recv().map_err(io::Error::other)??, Filtered { _release: release }))
}

#[cfg(target_os = "linux")]
fn filter_this_thread(unix_sockets: bool) -> Result<(), seccompiler::Error> {
    use seccompiler::{
        BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
    };

    /// On x86-64, each call has a second number with this bit set.
    const X32: i64 = 0x4000_0000;
    const TYPE_BITS: u64 = 0xf;

    let argument = |index, test, value: i32| {
        SeccompCondition::new(index, SeccompCmpArgLen::Dword, test, value.cast_unsigned().into())
    };
    let families = [libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK].into_iter();
    let families = families.chain(unix_sockets.then_some(libc::AF_UNIX)).map(|it| argument(0, SeccompCmpOp::Ne, it));
    let other_family = SeccompRule::new(families.collect::<Result<_, _>>()?)?;
    // One of a pair of datagram sockets can still send to any address.
    let of_type = |kind| SeccompRule::new(vec![argument(1, SeccompCmpOp::MaskedEq(TYPE_BITS), kind)?]);
    let pairs = (libc::SYS_socketpair, vec![of_type(libc::SOCK_DGRAM)?, of_type(libc::SOCK_RAW)?]);
    let refused = [
        (libc::SYS_socket, vec![other_family]),
        // A ring can make sockets without these calls.
        (libc::SYS_io_uring_setup, Vec::new()),
        (libc::SYS_keyctl, Vec::new()),
    ];
    let refused = refused.into_iter().chain((!unix_sockets).then_some(pairs));
    #[allow(clippy::useless_conversion, reason = "the numbers are narrower on 32-bit targets")]
    let rules = refused.flat_map(|(call, rules)| [0, X32].map(|bit| (i64::from(call) | bit, rules.clone())));
    let refusal = SeccompAction::Errno(libc::EPERM.cast_unsigned());
    let filter =
        SeccompFilter::new(rules.collect(), SeccompAction::Allow, refusal, std::env::consts::ARCH.try_into()?)?;
    seccompiler::apply_filter(&BpfProgram::try_from(filter)?)
}

#[cfg(not(target_os = "linux"))]
fn filter_this_thread(_unix_sockets: bool) -> Result<(), &'static str> {
    Err("the sandbox needs Linux")
}
