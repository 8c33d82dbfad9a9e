//! A reference count or lock that several threads touch for every message costs more than decoding the message, since
//! its cache line travels between cores. So each thread gets one of its own.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

const STRIPES: usize = 8;

/// Has its cache lines to itself.
#[repr(align(128))]
struct Padded<T>(T);

/// One value for each thread, or for a few threads where there are many.
pub(crate) struct Striped<T>(Box<[Padded<T>; STRIPES]>);

impl<T> Striped<T> {
    pub(crate) fn new(make: impl Fn() -> T) -> Self {
        Self(Box::new(std::array::from_fn(|_| Padded(make()))))
    }

    pub(crate) fn get(&self) -> &T {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static THREAD: usize = THREADS.fetch_add(1, Ordering::Relaxed));
        &self.0[THREAD.try_with(|thread| *thread).unwrap_or(0) % STRIPES].0
    }
}

/// A shared value behind a second reference count, which its clones use in place of the first.
pub(crate) struct Local<T>(Arc<Padded<Arc<T>>>);

impl<T> Local<T> {
    pub(crate) fn new(shared: &Arc<T>) -> Self {
        Self(Arc::new(Padded(shared.clone())))
    }

    pub(crate) fn striped(shared: &Arc<T>) -> Striped<Self> {
        Striped::new(|| Self::new(shared))
    }
}

impl<T> Clone for Local<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Deref for Local<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.0
    }
}
