//! Small crates, and the cycles that they hold.

use std::path::Path;

fn found(files: &[(&str, &str)]) -> Vec<String> {
    let read_file = |path: &Path| {
        let (_, text) = files.iter().find(|(name, _)| Path::new(name) == path)?;
        Some((*text).to_owned())
    };
    super::cycles(Path::new("lib.rs"), &read_file).unwrap()
}

/// `expected` has the first line of each cycle in a crate of one file.
#[track_caller]
fn check(source: &str, expected: &[&str]) {
    let cycles = found(&[("lib.rs", source)]);
    let first_lines: Vec<_> = cycles.iter().filter_map(|cycle| cycle.lines().next()).collect();
    assert_eq!(first_lines, expected, "{source}");
}

/// A crate in which `b` uses `a`, with more in its root and in `a`.
fn crate_with(root: &str, a: &str) -> String {
    format!("{root} mod a {{ pub struct A; {a} }} mod b {{ use crate::a::A; pub struct B; pub fn b() {{}} }}")
}

#[test]
fn every_way_to_name_a_sibling_closes_a_cycle() {
    for (root, a) in [
        ("", "use crate::b::B;"),
        ("", "use super::b::{self as other};"),
        ("", "use crate::{b::*};"),
        ("", "use self::super::b::B as C;"),
        ("", "fn f() { use crate::b::B; }"),
        ("", "fn f() -> Vec<crate::b::B> {}"),
        ("", "impl crate::b::B {}"),
        ("", "fn f() { println!(\"{}\", (crate::b::b())); }"),
        ("", "macro_rules! m { () => { $crate::b::b() } }"),
        ("", "struct S(#[serde(with = \"crate::b\")] u8);"),
        ("", "mod inner { use super::super::b::B; }"),
        ("", "#[cfg(not(test))] use crate::b::B;"),
        ("", "#[cfg(any(test, unix))] use crate::b::B;"),
        ("pub use b::B;", "use crate::B;"),
        ("pub use self::b::B as C;", "fn f() { crate::C::new(); }"),
        ("pub use b::*;", "use crate::B;"),
        ("pub use b::b;", "use crate::b;"),
        ("pub use b::MadeByMacro;", "use crate::MadeByMacro;"),
        ("use b::B;", "use super::*; fn f(_: B) {}"),
        ("use b as c;", "use crate::c::B;"),
    ] {
        check(&crate_with(root, a), &["a -> b -> a"]);
    }
}

#[test]
fn tests_comments_and_namesakes_close_none() {
    for (root, a) in [
        ("", ""),
        ("", "#[cfg(test)] use crate::b::B;"),
        ("", "#[cfg(all(unix, test))] mod tests { use crate::b::B; }"),
        ("", "#[cfg(test)] mod in_a_file;"),
        ("", "impl A { #[cfg(test)] fn f(_: crate::b::B) {} }"),
        ("", "/** See [`crate::b::B`]. */ fn f() { \"crate::b::B\"; }"),
        ("", "use other::b::B;"),
        ("", "use super::*; fn f(b: u8) -> u8 { b }"),
        ("use b::B;", "use super::*; struct B; fn f(_: B) {}"),
        ("use b::B;", "use super::*; use other::B; fn f(_: B) {}"),
        ("pub use a::*; pub use b::*;", "use super::*; fn f(_: Unknown) {}"),
        ("pub struct Root(a::A, b::B);", "use crate::Root;"),
    ] {
        check(&crate_with(root, a), &[]);
    }
}

#[test]
fn siblings_are_compared_at_every_level() {
    let nested = "mod p { pub use y::Y; mod x { use super::Y; pub struct X; } mod y { use super::x::X; struct Y; } }";
    check(nested, &["p::x -> p::y -> p::x"]);
    let cousins = "mod p { mod x { use crate::q::Q; } pub struct P; } mod q { mod y { use crate::p::P; } struct Q; }";
    check(cousins, &["p -> q -> p"]);
}

#[test]
fn each_module_that_is_in_a_cycle_is_shown_and_short_cycles_come_first() {
    let source = "mod a { use crate::b; } mod b { use crate::c; } mod c { use crate::{a, b}; } mod d { use crate::a; }";
    check(source, &["b -> c -> b", "a -> b -> c -> a"]);
}

#[test]
fn a_cycle_has_a_line_for_each_edge_wherever_the_files_lie() {
    let files = [
        ("lib.rs", "mod a; mod b; #[path = \"third.rs\"] mod c; pub use c::C;"),
        ("a.rs", "mod inner; pub struct A;"),
        ("a/inner.rs", "\nuse crate::b::B;"),
        ("b/mod.rs", "use crate::C; pub struct B;"),
        ("third.rs", "\n\npub struct C(super::a::A);"),
    ];
    let expected = "a -> b -> c -> a
    a/inner.rs:2: a uses `crate::b::B`
    b/mod.rs:1: b uses `crate::C`
    third.rs:3: c uses `super::a::A`";
    assert_eq!(found(&files), [expected]);
}
