//! The hasher of maps whose keys are agents' ids. Every record and every step looks its agent up several times.

use std::hash::{BuildHasherDefault, Hasher};

pub(crate) type ById = BuildHasherDefault<IdHasher>;

/// An id is 64 random bits that Depute chose, so it is its own hash.
#[derive(Default)]
pub(crate) struct IdHasher(u64);

impl Hasher for IdHasher {
    fn write_u64(&mut self, id: u64) {
        self.0 = id;
    }

    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.iter().fold(self.0, |hash, &byte| hash.rotate_left(8) ^ u64::from(byte));
    }

    fn finish(&self) -> u64 {
        self.0
    }
}
