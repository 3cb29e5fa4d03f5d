//! Depute's SQLite journal.
