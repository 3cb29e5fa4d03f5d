//! A prompt, with what is piped to the command and the files of `--attach`.

use std::{
    fmt::{Display, Write},
    fs::File,
    io::{self, IsTerminal, Read},
    path::{Path, PathBuf},
    time::Duration,
};

use depute::{llm::Attachment, tools::Attached};

use crate::{
    exit::{Exit, Failure},
    format,
    keyboard::is_readable,
    output::tell,
    pipeline,
};

/// Programs that start this one often leave it a pipe that they never write to.
const WAIT_FOR_FIRST_BYTE: Duration = Duration::from_secs(5);
/// A program that has begun to write may pause for long.
const WAIT_FOR_MORE: Duration = Duration::from_secs(600);
const MAX_BYTES: u64 = 32 << 20;
const STDIN: &str = "standard input";

/// All that the user gives for one prompt or task.
pub(crate) struct Input {
    pub(crate) text: String,
    pub(crate) attachments: Vec<Attachment>,
    pub(crate) pipe: Pipe,
}

/// What became of standard input.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pipe {
    /// It was read to its end, or is a terminal.
    Done,
    /// It was still open and silent when the run began.
    GivenUp,
}

impl Input {
    /// Reads the prompt, the attached files and whatever is piped in. It blocks while it waits for standard input.
    pub(crate) fn read(prompt: String, files: &[PathBuf]) -> Result<Self, Failure> {
        let is_stdin = |file: &Path| file == Path::new("-");
        let stdin_uses = files.iter().filter(|file| is_stdin(file)).count() + usize::from(prompt == "-");
        if stdin_uses > 1 {
            return Err(Failure::usage("`-` is given twice, and standard input can be read only once"));
        }
        let mut input = Self { text: read_prompt(prompt)?, attachments: Vec::new(), pipe: Pipe::Done };
        for file in files {
            if is_stdin(file) {
                input.add(STDIN, read_whole(io::stdin()))?;
            } else {
                input.add(file.display(), File::open(file).and_then(read_whole))?;
            }
        }
        if stdin_uses == 0 && !io::stdin().is_terminal() {
            let mut piped = PipedInput { has_begun: false, has_told_of_wait: false, pipe: Pipe::Done };
            match read_whole(&mut piped) {
                Ok(bytes) if bytes.is_empty() => {}
                read => input.add(STDIN, read)?,
            }
            input.pipe = piped.pipe;
        }
        Ok(input)
    }

    fn add(&mut self, name: impl Display, bytes: io::Result<Vec<u8>>) -> Result<(), Failure> {
        let attached = bytes.and_then(Attached::of).map_err(|error| Failure::usage(format_args!("{name}: {error}")))?;
        let _ = match attached {
            Attached::Text(text) => {
                let text = text.trim_end_matches(['\r', '\n']);
                write!(self.text, "\n\n<input from=\"{name}\">\n{text}\n</input>")
            }
            Attached::Media(attachment) => {
                self.attachments.push(attachment);
                write!(self.text, "\n\n[Attached: {name}]")
            }
        };
        Ok(())
    }
}

impl Pipe {
    /// The status of a run that ended with `exit`. An answer that was given without its input is no success.
    pub(crate) fn check_unread(self, exit: Exit) -> Exit {
        let has_more =
            || is_readable(Duration::ZERO).unwrap_or(false) && io::stdin().read(&mut [0]).is_ok_and(|count| count > 0);
        if self == Self::Done || !has_more() {
            return exit;
        }
        tell(
            "error: text came on standard input after the run had begun, and no model saw it; `--attach -` waits for it",
        );
        if exit == Exit::Completed { Exit::Failed } else { exit }
    }
}

/// Standard input, which ends for its reader once it has been silent for too long, unless it is a pipeline's.
struct PipedInput {
    has_begun: bool,
    has_told_of_wait: bool,
    pipe: Pipe,
}

impl PipedInput {
    /// Waits until there is something to read, and returns whether there is.
    fn wait(&mut self) -> io::Result<bool> {
        while !is_readable(WAIT_FOR_FIRST_BYTE)? {
            if pipeline::has_writer() {
                self.tell_of_wait();
            } else if self.has_begun {
                self.tell_of_wait();
                return is_readable(WAIT_FOR_MORE);
            } else {
                // A producer may have written and ended during the look for it.
                return is_readable(Duration::ZERO);
            }
        }
        Ok(true)
    }

    fn tell_of_wait(&mut self) {
        if !self.has_told_of_wait {
            tell("waiting for the rest of standard input; where it is not meant for this command, add `</dev/null`");
            self.has_told_of_wait = true;
        }
    }
}

impl Read for PipedInput {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.wait()? {
            self.has_begun = true;
            return read_unbuffered(buffer);
        }
        let silence = format::duration(if self.has_begun { WAIT_FOR_MORE } else { WAIT_FOR_FIRST_BYTE });
        tell(format_args!(
            "warning: standard input was silent for {silence}, so the run begins without waiting for it; \
             `--attach -` waits to its end, and `</dev/null` not at all"
        ));
        self.pipe = Pipe::GivenUp;
        Ok(0)
    }
}

/// The prompt that `argument` is, or all of standard input if it is `-`.
pub(crate) fn read_prompt(argument: String) -> Result<String, Failure> {
    let unreadable = |error| Failure::usage(format_args!("standard input: {error}"));
    let text = if argument == "-" { io::read_to_string(io::stdin()).map_err(unreadable)? } else { argument };
    let text = text.trim_start_matches('\u{feff}');
    if text.trim().is_empty() { Err(Failure::usage("the prompt is empty")) } else { Ok(text.to_owned()) }
}

fn read_whole(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(io::Error::other("it is larger than 32 MiB"));
    }
    Ok(bytes)
}

/// The standard library would keep bytes in a buffer of its own, where [`is_readable`] does not see them.
fn read_unbuffered(buffer: &mut [u8]) -> io::Result<usize> {
    cfg_select! {
        unix => { Ok(rustix::io::read(io::stdin(), buffer)?) }
        _ => { io::stdin().read(buffer) }
    }
}
