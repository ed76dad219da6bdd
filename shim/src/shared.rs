//! State that threads share off the hot path.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// A lock that is only held for a moment, and never across a call of the driver.
#[derive(Default)]
pub struct Shared<T>(Mutex<T>);

impl<T> Shared<T> {
    pub fn new(value: T) -> Shared<T> {
        Shared(Mutex::new(value))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        // A panic has turned tracing off, so what it left behind no longer matters.
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<K: Eq + Hash, V: Clone, S: BuildHasher> Shared<HashMap<K, V, S>> {
    pub fn get(&self, key: &K) -> Option<V> {
        self.lock().get(key).cloned()
    }
}
