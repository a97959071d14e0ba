use tokio::sync::watch;

/// Counts the runs and copies that wait for Redis, or for room in a queue.
#[derive(Clone, Default)]
pub(crate) struct Waits(watch::Sender<usize>);

/// One such wait, until it is dropped.
pub(crate) struct Wait<'a>(&'a Waits);

impl Waits {
    pub fn begin(&self) -> Wait<'_> {
        self.0.send_modify(|count| *count += 1);
        Wait(self)
    }

    pub fn changes(&self) -> watch::Receiver<usize> {
        self.0.subscribe()
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        self.0.0.send_modify(|count| *count -= 1);
    }
}
