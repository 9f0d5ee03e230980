//! One allocation for the many copies of a value.

use std::collections::HashSet;
use std::hash::Hash;
use std::sync::Arc;

const FIRST_SWEEP: usize = 256;

/// Forgets the values that nobody else holds each time it doubles, so its size follows what is in use.
pub struct Interner<T: ?Sized> {
    values: HashSet<Arc<T>>,
    sweep_at: usize,
}

impl<T: ?Sized> Default for Interner<T> {
    fn default() -> Self {
        Self { values: HashSet::new(), sweep_at: FIRST_SWEEP }
    }
}

impl<T: ?Sized + Eq + Hash + ToOwned<Owned: Into<Arc<T>>>> Interner<T> {
    pub fn share(&mut self, value: &T) -> Arc<T> {
        if let Some(shared) = self.values.get(value) {
            return shared.clone();
        }
        if self.values.len() >= self.sweep_at {
            self.values.retain(|value| Arc::strong_count(value) > 1);
            self.sweep_at = FIRST_SWEEP.max(2 * self.values.len());
            self.values.shrink_to(self.sweep_at);
        }
        let shared: Arc<T> = value.to_owned().into();
        self.values.insert(shared.clone());
        shared
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_what_is_held_and_forgets_the_rest() {
        let mut names = Interner::<str>::default();
        let held = names.share("node-a");
        for number in 0..10_000 {
            names.share(&format!("node-{number}"));
        }
        assert!(Arc::ptr_eq(&held, &names.share("node-a")));
        assert!(names.values.len() <= FIRST_SWEEP);
    }
}
