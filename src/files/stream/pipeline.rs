//! The pipeline: tensors are cut into slabs, and a few threads each take one from start to end.
//!
//! While one thread reads, another converts and a third writes. A slab stays in its core's cache
//! on the way, and memory does not depend on the size of a tensor.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::thread;

use super::slabs::{Cut, Slab};
use super::worker::Worker;
use crate::files::checkpoint::Checkpoint;
use crate::files::error::{Error, Result};
use crate::files::tensor::Tensor;
use crate::run::Device;
use crate::spec::Block;

/// Watches a long call, from any thread. `()` watches nothing.
pub trait Progress: Sync {
    /// The call has `total` elements to go through.
    fn begin(&self, total: u64) {
        let _ = total;
    }

    /// It has gone through `elements` more.
    fn advance(&self, elements: u64) {
        let _ = elements;
    }

    /// The call asks this often. On true, it cleans up and fails with [`Error::Interrupted`].
    fn should_stop(&self) -> bool {
        false
    }
}

impl Progress for () {}

/// What every pass over a checkpoint needs.
#[derive(Clone, Copy)]
pub struct Pipeline<'a> {
    pub input: &'a Checkpoint,
    pub device: &'a Device,
    pub progress: &'a dyn Progress,
    /// The usual number of elements in a slab.
    slab: u64,
    threads: usize,
}

impl<'a> Pipeline<'a> {
    pub fn new(input: &'a Checkpoint, device: &'a Device, progress: &'a dyn Progress) -> Self {
        // Eight threads outrun any disk, and the limit bounds memory. A GPU wants larger slabs.
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let on_cpu = !device.is_gpu();
        let (slab, threads) = if on_cpu { (1 << 17, cores.clamp(2, 8)) } else { (1 << 22, 3) };
        let gathers = input.tensors.iter().any(Tensor::is_transposed);
        Self {
            input,
            device,
            progress,
            slab,
            threads: if gathers { threads.min(4) } else { threads },
        }
    }

    /// How to cut `tensor`, so that no slab holds parts of two blocks.
    pub fn cut(&self, tensor: &Tensor, block: Block) -> Cut {
        // The more rows a transposed slab has, the longer are the runs that it gathers.
        let gathered = (4 << 20) / tensor.format().bytes_for(1).max(4);
        let slab = if tensor.is_transposed() { gathered } else { self.slab };
        Cut::new(tensor.shape(), block, slab)
    }

    /// Puts small slabs together, so that a thread takes a run of neighbours at a time.
    pub fn batches<T>(
        &self,
        mut slabs: impl Iterator<Item = (T, Slab)>,
    ) -> impl Iterator<Item = Vec<(T, Slab)>> {
        const MOST: usize = 256;
        let enough = self.slab / 2;
        std::iter::from_fn(move || {
            let (mut batch, mut elements) = (Vec::new(), 0);
            while elements < enough && batch.len() < MOST {
                let Some((item, slab)) = slabs.next() else { break };
                elements += slab.len();
                batch.push((item, slab));
            }
            (!batch.is_empty()).then_some(batch)
        })
    }

    /// As [`run`](Self::run), for work on one slab at a time.
    pub fn each<T, State, Done: Send>(
        &self,
        slabs: impl Iterator<Item = (T, Slab)> + Send,
        state: impl Fn() -> State + Sync,
        work: impl Fn(&mut State, T, Slab) -> Result<Done> + Sync,
        mut collect: impl FnMut(Done) + Send,
    ) -> Result<()> {
        let on_batch = |state: &mut State, batch: Vec<_>| {
            batch.into_iter().map(|(item, slab)| work(state, item, slab)).collect()
        };
        let collect = |batch: Vec<Done>| batch.into_iter().for_each(&mut collect);
        self.run(self.batches(slabs), || Ok(state()), on_batch, collect)
    }

    pub fn worker(&self) -> Worker<'a> {
        Worker::new(self.input, self.device)
    }

    /// Does `work` on every item, each thread with a state of its own, and gives the results to
    /// `collect` in the items' order. So sums, and the first error, are the same in every run.
    pub fn run<Item, State, Done: Send>(
        &self,
        items: impl Iterator<Item = Item> + Send,
        state: impl Fn() -> Result<State> + Sync,
        work: impl Fn(&mut State, Item) -> Result<Done> + Sync,
        collect: impl FnMut(Done) + Send,
    ) -> Result<()> {
        let queue =
            Queue { items, taken: 0, early: BTreeMap::new(), collected: 0, collect, error: None };
        let queue = Mutex::new(queue);
        let lock = || queue.lock().unwrap_or_else(PoisonError::into_inner);
        let take_turns = || {
            let mut next = lock().take();
            let mut own = None;
            while let Some((number, item)) = next {
                let result = match own.take().map_or_else(&state, Ok) {
                    _ if self.progress.should_stop() => Err(Error::Interrupted),
                    Ok(state) => work(own.insert(state), item),
                    Err(error) => Err(error),
                };
                let mut queue = lock();
                queue.finish(number, result);
                next = queue.take();
            }
        };
        thread::scope(|scope| {
            // If the system starts no thread, this one does all the work.
            for _ in 1..self.threads {
                let _ = thread::Builder::new().spawn_scoped(scope, take_turns);
            }
            take_turns();
        });
        lock().error.take().map_or(Ok(()), |(_, error)| Err(error))
    }
}

struct Queue<Items, Done, Collect> {
    items: Items,
    taken: u64,
    /// Results that wait for earlier ones.
    early: BTreeMap<u64, Done>,
    collected: u64,
    collect: Collect,
    error: Option<(u64, Error)>,
}

impl<Items: Iterator, Done, Collect: FnMut(Done)> Queue<Items, Done, Collect> {
    fn take(&mut self) -> Option<(u64, Items::Item)> {
        let item = self.error.is_none().then(|| self.items.next())??;
        self.taken += 1;
        Some((self.taken - 1, item))
    }

    fn finish(&mut self, number: u64, result: Result<Done>) {
        match result {
            Ok(done) => drop(self.early.insert(number, done)),
            Err(_) if self.error.as_ref().is_some_and(|(first, _)| *first < number) => {}
            Err(error) => self.error = Some((number, error)),
        }
        while let Some(done) = self.early.remove(&self.collected) {
            (self.collect)(done);
            self.collected += 1;
        }
    }
}
