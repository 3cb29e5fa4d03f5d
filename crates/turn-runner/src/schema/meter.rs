//! Bounds the time, memory and stack that one use of the schema validator can take.
//!
//! The validator has no limits of its own, and no way to be told to stop. So it runs on a thread of its own, whose
//! meter is charged whenever it looks at the answer. When the meter runs out, the thread unwinds.

use std::{
    cell::Cell,
    panic,
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

const MAX_STEPS: usize = 5_000_000;
/// For the work that steps do not count, such as that of a regular expression.
const MAX_TIME: Duration = Duration::from_secs(5);
const STEPS_BETWEEN_CLOCK_READINGS: usize = 256;
/// Pages that are never touched cost nothing.
const STACK_BYTES: usize = 64 << 20;
/// The rest of the stack is for what the validator does between two looks at the answer.
const MAX_STACK_USE: usize = STACK_BYTES / 8;

/// The work was given up.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct TooCostly;

#[derive(Clone, Copy)]
struct Meter {
    steps: usize,
    faults_left: usize,
    deadline: Instant,
    stack_start: usize,
}

thread_local! {
    static METER: Cell<Option<Meter>> = const { Cell::new(None) };
}

/// Runs `work`, which may find at most `max_faults`. The caller is blocked for [`MAX_TIME`] at most.
pub(super) fn within_limits<T: Send + 'static>(
    max_faults: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, TooCostly> {
    let deadline = Instant::now() + MAX_TIME;
    let (sender, receiver) = mpsc::channel();
    let metered = move || {
        METER.set(Some(Meter { steps: 0, faults_left: max_faults, deadline, stack_start: stack_position() }));
        // Nobody waits any more if the deadline has passed.
        let _ = sender.send(work());
    };
    let builder = thread::Builder::new().name("result-schema".into()).stack_size(STACK_BYTES);
    builder.spawn(metered).map_err(|_| TooCostly)?;
    receiver.recv_timeout(MAX_TIME).map_err(|_| TooCostly)
}

pub(super) fn charge_steps(count: usize) {
    let Some(mut meter) = METER.get() else { return };
    let readings_before = meter.steps / STEPS_BETWEEN_CLOCK_READINGS;
    meter.steps += count;
    let is_late = meter.steps / STEPS_BETWEEN_CLOCK_READINGS > readings_before && Instant::now() > meter.deadline;
    let is_too_deep = stack_position().abs_diff(meter.stack_start) > MAX_STACK_USE;
    if meter.steps > MAX_STEPS || is_late || is_too_deep {
        give_up();
    }
    METER.set(Some(meter));
}

pub(super) fn charge_fault() {
    let Some(mut meter) = METER.get() else { return };
    meter.faults_left = meter.faults_left.checked_sub(1).unwrap_or_else(|| give_up());
    METER.set(Some(meter));
}

fn give_up() -> ! {
    // A destructor that looked at the answer must not unwind a second time.
    METER.set(None);
    // Unlike `panic!`, this prints nothing.
    panic::resume_unwind(Box::new(TooCostly))
}

fn stack_position() -> usize {
    let local = 0_u8;
    std::ptr::from_ref(std::hint::black_box(&local)).addr()
}
