//! A Rust file says what its one job is, and is short enough to have just one. Only one crate has unsafe code.

const MAX_LINES: usize = 500;

pub(super) fn check(text: &str, may_be_unsafe: bool) -> Vec<String> {
    let mut faults = Vec::new();
    let job = text.lines().next().and_then(|line| line.strip_prefix("//!"));
    if job.is_none_or(|job| job.trim().is_empty()) {
        faults.push("its first line must be a `//!` that states its job".to_owned());
    }
    let lines = text.lines().count();
    if lines > MAX_LINES {
        faults.push(format!("it has {lines} lines, and may have {MAX_LINES}"));
    }
    // In two parts, so that this file does not name it.
    if !may_be_unsafe && text.contains(concat!("unsafe", "_code")) {
        faults.push("only crates/os may lift the ban on `unsafe`".to_owned());
    }
    faults
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_starts_with_its_job() {
        assert_eq!(check("//! A job.\nfn f() {}\n", false), [""; 0]);
        for text in ["", "//!\n//! Late.\n", "/// An item.\n", "#![cfg(test)]\n//! Late.\n"] {
            assert_eq!(check(text, false), ["its first line must be a `//!` that states its job"], "{text:?}");
        }
    }

    #[test]
    fn a_file_has_at_most_500_lines() {
        assert_eq!(check(&"//! A job.\n".repeat(500), false), [""; 0]);
        assert_eq!(check(&"//! A job.\n".repeat(501), false), ["it has 501 lines, and may have 500"]);
    }

    #[test]
    fn unsafe_is_allowed_in_one_crate() {
        let text = concat!("//! A job.\n#![allow(unsafe", "_code)]\n");
        assert_eq!((check(text, true).len(), check(text, false).len()), (0, 1));
    }
}
