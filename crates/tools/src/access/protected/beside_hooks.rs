//! The names that matter around a hook's script: those that Python would import, and those of logs.

use std::path::Path;

use super::names::fold;
use crate::access::Kind;

/// The modules of Python's library that a file of the same name would take the place of.
const PYTHON_LIBRARY: &str = "abc argparse array ast asyncio base64 bdb binascii bisect bz2 calendar cmath cmd code \
    codecs codeop collections compression concurrent configparser contextlib contextvars copy copyreg csv ctypes \
    dataclasses datetime dbm decimal difflib dis doctest email encodings enum fcntl filecmp fileinput fnmatch \
    fractions functools genericpath getopt getpass gettext glob graphlib grp gzip hashlib heapq hmac html http \
    importlib inspect io ipaddress json keyword linecache locale logging lzma math mimetypes mmap multiprocessing \
    netrc nt ntpath numbers opcode operator optparse org os pathlib pdb pickle pkgutil platform plistlib posixpath \
    pprint pyexpat queue quopri random re reprlib resource runpy sched secrets select selectors shelve shlex shutil \
    signal smtplib socket socketserver sqlite3 sre_compile sre_constants sre_parse ssl stat statistics string \
    stringprep struct subprocess sysconfig syslog tarfile tempfile termios textwrap threading token tokenize tomllib \
    traceback tracemalloc tty types typing unicodedata unittest urllib uuid warnings weakref msvcrt winreg xml \
    zipfile zlib zoneinfo annotationlib __future__";

const LOG_ENDINGS: [&str; 5] = ["csv", "jsonl", "log", "ndjson", "txt"];

/// Whether Python, searching `folder`, would import `path` in place of a part of its library.
pub(super) fn shadows_python_library(folder: &Path, path: &Path, kind: Kind) -> bool {
    let Ok(name) = path.strip_prefix(folder).map(fold) else { return false };
    let parts: Vec<_> = name.iter().filter_map(|part| part.to_str()).collect();
    let module_in = |file: &str| {
        let is_module = [".py", ".pyc", ".so"].iter().any(|ending| file.ends_with(ending));
        file.split('.').next().filter(|_| is_module).map(str::to_owned)
    };
    let module = match parts[..] {
        [link] if kind == Kind::Link => link.split('.').next().map(str::to_owned),
        [file] => module_in(file),
        [package, file] if module_in(file).as_deref() == Some("__init__") => Some(package.to_owned()),
        _ => None,
    };
    // The library's private modules, such as `_json`, differ from one version to the next.
    let is_private = |module: &str| module.starts_with('_') && !module.starts_with("__");
    module.is_some_and(|module| is_private(&module) || PYTHON_LIBRARY.split(' ').any(|known| known == module))
}

/// Whether it is a log, or a folder for logs. Nothing runs those, so a hook may keep them beside its script.
pub(crate) fn is_log(path: &Path, kind: Kind) -> bool {
    match kind {
        Kind::File => path.extension().is_some_and(|ending| LOG_ENDINGS.iter().any(|known| ending == *known)),
        Kind::Folder => path.ends_with("logs"),
        Kind::Link | Kind::Fifo => false,
    }
}
