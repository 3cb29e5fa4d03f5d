//! One value for each path in this process, for as long as anyone holds it.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::{Arc, Weak},
};

use parking_lot::Mutex;

pub(crate) struct SharedByPath<T>(Mutex<BTreeMap<PathBuf, Weak<T>>>);

impl<T: Default> SharedByPath<T> {
    pub(crate) const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    /// The value that others hold for `path`, or else a new one.
    pub(crate) fn get(&self, path: &Path) -> Arc<T> {
        let mut values = self.0.lock();
        if let Some(held) = values.get(path).and_then(Weak::upgrade) {
            return held;
        }
        values.retain(|_, value| value.strong_count() > 0);
        let new = Arc::default();
        values.insert(path.into(), Arc::downgrade(&new));
        new
    }
}
