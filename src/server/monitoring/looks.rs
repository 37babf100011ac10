//! Looks at disks, which may be slow or hang. Whatever clients ask, each subject has at most one look under way.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::sync::{Mutex, Semaphore};
use tokio::time::timeout;

use crate::blocking::{blocking, in_turn};
use crate::host::Folders;

/// After this, an answer goes without the figures that have not come.
const TIMEOUT: Duration = Duration::from_secs(3);
/// A look that takes longer gives its place to the next.
const MAX_TURN: Duration = Duration::from_secs(1);
/// A figure is used for this many times as long as it took to get.
const REST: u32 = 100;
const MAX_AGE: Duration = Duration::from_secs(60);

pub type Look = Box<dyn FnOnce() -> Folders + Send>;
/// The last figures, and when they are too old. A look holds the lock until it ends, however long that is.
type Slot = Arc<Mutex<Option<(Arc<Folders>, Instant)>>>;

#[derive(Default)]
pub struct Looks(RefCell<BTreeMap<String, Slot>>);

impl Looks {
    /// The figures of each subject, in order. Other subjects are forgotten.
    pub async fn take(&self, subjects: Vec<(String, Look)>) -> Vec<Option<Arc<Folders>>> {
        let mut earlier = self.0.take();
        // A look that hangs must not be begun again.
        earlier.iter().filter(|(_, slot)| slot.try_lock().is_err()).for_each(|(key, slot)| {
            self.0.borrow_mut().insert(key.clone(), slot.clone());
        });
        let looks = subjects.into_iter().map(|(key, look)| {
            let slot = earlier.remove(&key).unwrap_or_default();
            self.0.borrow_mut().insert(key, slot.clone());
            async { timeout(TIMEOUT, take_one(slot, look)).await.ok() }
        });
        join_all(looks).await
    }
}

async fn take_one(slot: Slot, look: Look) -> Arc<Folders> {
    static PLACES: Semaphore = Semaphore::const_new(2);
    let mut slot = slot.lock_owned().await;
    if let Some((found, _)) = slot.as_ref().filter(|(_, until)| Instant::now() < *until) {
        return found.clone();
    }
    let work = move || {
        let (began, found) = (Instant::now(), Arc::new(look()));
        *slot = Some((found.clone(), Instant::now() + (began.elapsed() * REST).min(MAX_AGE)));
        found
    };
    in_turn(&PLACES, MAX_TURN, blocking(work)).await
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::channel;

    use super::*;

    fn subject(key: &str, work: impl FnOnce() + Send + 'static) -> (String, Look) {
        (key.into(), Box::new(|| (work(), Folders::default()).1))
    }

    #[tokio::test]
    async fn a_look_that_hangs_holds_up_no_other_and_is_not_begun_again() {
        let (looks, (release, released)) = (Looks::default(), channel::<()>());
        let found = looks.take(vec![subject("hangs", move || _ = released.recv()), subject("quick", || ())]).await;
        assert!(found[0].is_none() && found[1].is_some());
        looks.take(Vec::new()).await;
        drop(release);
        let (begun, were_begun) = channel();
        assert!(looks.take(vec![subject("hangs", move || _ = begun.send(()))]).await[0].is_some());
        assert!(were_begun.try_recv().is_err());
    }
}
