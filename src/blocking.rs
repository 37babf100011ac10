//! Runs file work off the main thread.

use std::time::Duration;

use tokio::sync::Semaphore;

/// A burst of quick work shares this many threads.
static PLACES: Semaphore = Semaphore::const_new(12);
/// Work that takes longer is waiting for something. It keeps its thread, and gives its place to the next.
const MAX_TURN: Duration = Duration::from_millis(20);

pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match in_turn(&PLACES, MAX_TURN, async { tokio::task::spawn_blocking(work).await }).await {
        Ok(result) => result,
        // The runtime is shutting down. A panic would have ended the process already.
        Err(_) => std::future::pending().await,
    }
}

/// Waits for a place, and holds it until the work ends or `max_turn` has passed.
pub async fn in_turn<T>(places: &Semaphore, max_turn: Duration, work: impl Future<Output = T>) -> T {
    let place = places.acquire().await;
    let give_way = async {
        tokio::time::sleep(max_turn).await;
        drop(place);
        std::future::pending().await
    };
    tokio::select! { biased; done = work => done, never = give_way => never }
}
