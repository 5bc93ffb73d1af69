//! Sharing a large job among threads.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use crate::spec::Losses;

/// Fewer elements than this take less time than waking a thread for them.
const PER_THREAD: usize = 1 << 17;

/// How many threads `len` elements are worth. Small inputs never start the pool.
pub(super) fn worth(len: usize) -> usize {
    if len < 2 * PER_THREAD || has_lost_the_pool() {
        1
    } else {
        rayon::current_num_threads().min(len / PER_THREAD)
    }
}

/// Whether this process was forked from one that had used the pool. It would wait for ever for
/// threads that only its parent has.
fn has_lost_the_pool() -> bool {
    static OWNER: AtomicU32 = AtomicU32::new(0);
    cfg!(unix) && {
        let this = std::process::id();
        OWNER.compare_exchange(0, this, Relaxed, Relaxed).is_err_and(|owner| owner != this)
    }
}

/// The elements in a task, a multiple of `unit`. With several each, a late thread delays little.
pub(super) fn task_len(len: usize, threads: usize, unit: usize) -> usize {
    (len / (8 * threads)).clamp(PER_THREAD / 4, 1 << 22).next_multiple_of(unit)
}

/// Does `work` on every task. The calling thread takes part, so it starts at once.
///
/// Each thread begins at its own share of the tasks, and then helps with the others. A repeated
/// call thus gives a core much the same memory as before, which its cache may still hold.
pub(super) fn share<T: Send>(
    threads: usize,
    tasks: impl Iterator<Item = T>,
    work: impl Fn(T) -> Losses + Sync,
) -> Losses {
    let tasks: Vec<_> = tasks.map(|task| Mutex::new(Some(task))).collect();
    let total = Mutex::new(Losses::default());
    on_threads(threads, &|thread| {
        let (before, after) = tasks.split_at(tasks.len() * thread / threads);
        let untaken =
            after.iter().chain(before.iter().rev()).filter_map(|task| locked(task).take());
        let losses = untaken.map(&work).sum();
        *locked(&total) += losses;
    });
    *locked(&total)
}

fn on_threads(threads: usize, work: &(dyn Fn(usize) + Sync)) {
    rayon::in_place_scope(|scope| {
        (1..threads).for_each(|thread| scope.spawn(move |_| work(thread)));
        work(0);
    });
}

/// A panic in another thread reaches the caller through the pool, so poison adds nothing.
pub(super) fn locked<T>(mutex: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
