//! Which of our tools read files, and which write them.

use depute_config::patterns::FileUse;

/// The use that one of our file tools makes of a path.
pub(crate) fn use_of(tool: &str) -> Option<FileUse> {
    FileUse::ALL.into_iter().find(|&file_use| file_use.group() == tool || tools_of(file_use).contains(&tool))
}

/// Our file tools of one use.
pub(crate) fn tools_of(file_use: FileUse) -> &'static [&'static str] {
    match file_use {
        FileUse::Read => &["read_file", "glob", "grep"],
        FileUse::Write => &["write_file", "edit_file"],
    }
}
