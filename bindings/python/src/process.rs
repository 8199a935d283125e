//! What the calls of one process share. A child of `fork` has none of its parent's threads, and
//! their locks may be held, so it makes all of this afresh and never touches the old.

use std::collections::HashMap;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Mutex, MutexGuard, PoisonError};

use paceline::Pacer;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use tokio::runtime::{Builder, Runtime};

static CURRENT: Mutex<Option<&'static Process>> = Mutex::new(None);

pub(crate) struct Process {
    id: u32,
    /// Runs timers and the store's traffic. Its thread never takes the GIL.
    pub(crate) runtime: Runtime,
    /// One for each set of settings, by their JSON.
    pacers: Mutex<HashMap<String, Pacer>>,
    /// The numbers of the asynchronous calls that are due to be polled.
    pub(crate) due: (Sender<u64>, Mutex<Receiver<u64>>),
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Process {
    /// Needs the GIL, so that no thread forks while the lock is held.
    pub(crate) fn current(_: Python<'_>) -> PyResult<&'static Self> {
        let mut current = lock(&CURRENT);
        if let Some(process) = current.filter(|it| it.is_current()) {
            return Ok(process);
        }
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let (sender, receiver) = channel();
        let (id, due) = (std::process::id(), (sender, Mutex::new(receiver)));
        Ok(*current.insert(Box::leak(Box::new(Self {
            id,
            runtime,
            pacers: Mutex::default(),
            due,
        }))))
    }

    pub(crate) fn is_current(&self) -> bool {
        self.id == std::process::id()
    }

    pub(crate) fn pacer(&self, settings: &str) -> PyResult<Pacer> {
        let mut pacers = lock(&self.pacers);
        if let Some(pacer) = pacers.get(settings) {
            return Ok(pacer.clone());
        }
        let _within = self.runtime.enter();
        let parsed = paceline::Settings::from_json(settings).map_err(mistake)?;
        let pacer = Pacer::for_program(parsed).map_err(mistake)?;
        pacers.insert(settings.into(), pacer.clone());
        Ok(pacer)
    }

    pub(crate) fn pacers(&self) -> Vec<Pacer> {
        lock(&self.pacers).values().cloned().collect()
    }

    pub(crate) fn close(&self) {
        self.pacers().iter().for_each(|pacer| self.runtime.block_on(pacer.close()));
    }
}

pub(crate) fn mistake(cause: impl ToString) -> PyErr {
    PyValueError::new_err(cause.to_string())
}
