//! The depute command.
