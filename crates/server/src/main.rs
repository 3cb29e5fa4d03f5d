//! The `depute-server` command.

fn main() {}
