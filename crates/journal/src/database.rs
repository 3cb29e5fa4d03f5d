//! Makes the database, and opens it if it is a journal of our format.

use std::{fs, path::Path};

use rusqlite::{Connection, OpenFlags};

use crate::{
    fault::Fault,
    files::{Files, PATIENCE, open_private, remove_if_present},
};

/// The version of the schema and of the entries' JSON, kept as SQLite's `user_version`.
pub(crate) const FORMAT: i32 = 1;

const APPLICATION_ID: i32 = i32::from_be_bytes(*b"Dept");

/// Connects to an existing journal. Nothing is written to a file that is not one, or is a newer one.
pub(crate) fn open(path: &Path) -> Result<Connection, Fault> {
    let db = connect(path)?;
    let header = |name| db.pragma_query_value(None, name, |row| row.get::<_, i32>(0));
    match (header("application_id")?, header("user_version")?) {
        (APPLICATION_ID, FORMAT) => {}
        (APPLICATION_ID, format) if format > FORMAT => return Err(Fault::Newer(format)),
        _ => return Err(Fault::Damaged("it is not a journal of Depute's".into())),
    }
    // Without `fullfsync`, a sync on macOS stops at the drive's cache. The limit gives back what a burst made the
    // write-ahead log take.
    db.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA fullfsync = ON; PRAGMA journal_size_limit = 16777216")?;
    Ok(db)
}

/// Makes an empty journal unless there is one. It is built under another name, so nobody ever sees half of it.
pub(crate) fn create(files: &Files) -> Result<(), Fault> {
    let _guard = files.guard(PATIENCE)?;
    if files.database.try_exists()? {
        return Ok(());
    }
    // SQLite would take the log of a journal that was moved away for the new one's.
    for leftover in ["db.new", "db-wal", "db-shm"] {
        remove_if_present(files.database.with_extension(leftover))?;
    }
    // SQLite gives the log and its index the mode of the database.
    let draft = files.database.with_extension("db.new");
    let file = open_private(&draft)?;
    connect(&draft)?.execute_batch(&format!(
        "PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY;
         BEGIN; PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT}; {} COMMIT;
         PRAGMA journal_mode = WAL;",
        include_str!("schema.sql")
    ))?;
    file.sync_all()?;
    // Closing a descriptor ends every POSIX lock that the process has on its file, SQLite's included.
    drop(file);
    Ok(fs::rename(draft, &files.database)?)
}

fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let db = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    db.busy_timeout(PATIENCE)?;
    Ok(db)
}

/// Runs `work` in a transaction that holds the write lock from its start, so that it never has to give way midway.
pub(crate) fn write<T>(db: &Connection, work: impl FnOnce() -> rusqlite::Result<T>) -> rusqlite::Result<T> {
    // rusqlite's own transactions compile these statements every time.
    let run = |sql| db.prepare_cached(sql)?.execute([]);
    run("BEGIN IMMEDIATE")?;
    work().and_then(|value| run("COMMIT").map(|_| value)).inspect_err(|_| {
        // This fails if the error has already rolled the transaction back.
        let _ = run("ROLLBACK");
    })
}

/// A folder as the `workspace` column has it: paths that are equal get the same text.
pub(crate) fn workspace_key(folder: &Path) -> String {
    folder.components().collect::<std::path::PathBuf>().to_string_lossy().into_owned()
}
