//! A pseudo-terminal with an emulated screen, on which tests type and look.

use std::{
    io::{Read, Write},
    num::NonZero,
    process::Command,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use portable_pty::{Child, CommandBuilder, MasterPty, PtySize, native_pty_system};
use vt100::{Callbacks, Color, Parser, Screen};

const ROWS: u16 = 40;
const COLUMNS: u16 = 100;

/// Dropping it hangs up.
pub(crate) struct Terminal {
    emulator: Arc<Mutex<Parser<Keyboard>>>,
    child: Box<dyn Child + Send + Sync>,
    _master: Box<dyn MasterPty + Send>,
}

/// The terminal's input. A line editor also gets the cursor's position through it.
struct Keyboard(Box<dyn Write + Send>);

impl Callbacks for Keyboard {
    fn unhandled_csi(&mut self, screen: &mut Screen, _: Option<u8>, _: Option<u8>, params: &[&[u16]], c: char) {
        if c == 'n' && params == [[6]] {
            let (row, column) = screen.cursor_position();
            let _ = self.0.write_all(format!("\x1b[{};{}R", row + 1, column + 1).as_bytes());
        }
    }
}

impl Terminal {
    /// Runs `command`, with only the variables that it sets.
    pub(crate) fn open(command: &Command) -> Self {
        let mut builder = CommandBuilder::new(command.get_program());
        builder.args(command.get_args());
        builder.cwd(command.get_current_dir().unwrap());
        builder.env_clear();
        builder.env("TERM", "xterm");
        command.get_envs().for_each(|(name, value)| builder.env(name, value.unwrap()));

        let pty = native_pty_system().openpty(PtySize { rows: ROWS, cols: COLUMNS, ..PtySize::default() }).unwrap();
        let [rows, columns] = [ROWS, COLUMNS].map(|size| NonZero::new(size).unwrap());
        let keyboard = Keyboard(pty.master.take_writer().unwrap());
        let emulator = Arc::new(Mutex::new(Parser::new_with_callbacks(rows, columns, 10_000, keyboard)));
        let (mut output, shown) = (pty.master.try_clone_reader().unwrap(), emulator.clone());
        thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(count @ 1..) = output.read(&mut bytes) {
                shown.lock().process(&bytes[..count]);
            }
        });
        Self { emulator, child: pty.slave.spawn_command(builder).unwrap(), _master: pty.master }
    }

    /// Presses `Enter`, `Up`, `C-c` and `C-d`; any other word is typed as it is.
    pub(crate) fn press(&self, keys: &[&str]) {
        let bytes = keys.iter().map(|&key| match key {
            "Enter" => "\r",
            "Up" => "\x1b[A",
            "C-c" => "\x03",
            "C-d" => "\x04",
            text => text,
        });
        self.emulator.lock().callbacks_mut().0.write_all(bytes.collect::<String>().as_bytes()).unwrap();
    }

    /// All that the terminal has shown, once `text` is part of it.
    #[track_caller]
    pub(crate) fn sees(&self, text: &str) -> String {
        let deadline = Instant::now() + Duration::from_secs(60);
        loop {
            let screen = self.transcript();
            if screen.contains(text) {
                return screen;
            }
            assert!(Instant::now() < deadline, "no {text:?} on this screen:\n{screen}");
            thread::sleep(Duration::from_millis(20));
        }
    }

    /// Whether anything on the present screen is coloured, bold or dim.
    pub(crate) fn is_styled(&self) -> bool {
        let emulator = self.emulator.lock();
        let mut cells = (0..ROWS).flat_map(|row| (0..COLUMNS).map(move |column| (row, column)));
        let is_styled = |cell: &vt100::Cell| cell.fgcolor() != Color::Default || cell.bold() || cell.dim();
        cells.any(|(row, column)| emulator.screen().cell(row, column).is_some_and(is_styled))
    }

    /// The rows that have scrolled away, and then the screen.
    fn transcript(&self) -> String {
        let mut emulator = self.emulator.lock();
        let screen = emulator.screen_mut();
        let mut rows = Vec::new();
        for back in (0..=screen.scrollback_len()).rev() {
            screen.set_scrollback(back);
            rows.extend(screen.rows(0, COLUMNS).take(if back == 0 { ROWS.into() } else { 1 }));
        }
        rows.iter().map(|row| format!("{}\n", row.trim_end())).collect()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
    }
}
