//! Bounds what one server's clients cost: their number, the bytes that wait for them, and the time spent on them.
//!
//! A newcomer never waits. Whoever has been silent or has not read for longest makes room.

use std::cell::{Cell, OnceCell, RefCell};
use std::cmp::Reverse;
use std::collections::HashMap;
use std::net::IpAddr;
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use axum::extract::Request;
use bytes::Bytes;
use send_wrapper::SendWrapper;
use tokio::sync::Mutex;
use tokio::task::{AbortHandle, spawn_local};

/// Work that is owed less rest than this goes on at once.
const MIN_REST: Duration = Duration::from_millis(5);
const MAX_REST: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct Limits {
    /// Connections that are not [lasting](Place::make_lasting).
    pub passing: usize,
    pub lasting: usize,
    pub held_bytes: usize,
}

pub struct Clients {
    limits: Limits,
    /// Oldest first.
    open: RefCell<Vec<Weak<Client>>>,
    /// When the work so far has been matched by as much rest.
    rested_at: Mutex<Instant>,
}

struct Client {
    all: Rc<Clients>,
    address: Option<IpAddr>,
    stage: Cell<Stage>,
    held_bytes: Cell<usize>,
    held_since: Cell<Instant>,
    task: OnceCell<AbortHandle>,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Silent,
    Asking,
    Lasting,
}

/// One connection's place, which is given back with the last clone. Each request has it among its extensions.
#[derive(Clone)]
pub struct Place(SendWrapper<Rc<Client>>);

/// Bytes that count against a client until this is dropped.
pub struct Held {
    place: Place,
    bytes: Vec<u8>,
}

impl Clients {
    pub fn new(limits: Limits) -> Rc<Self> {
        Rc::new(Self { limits, open: RefCell::default(), rested_at: Mutex::new(Instant::now()) })
    }

    /// Serves a client in a task of its own, so a slow one stalls no other.
    pub fn admit<F: Future<Output = ()> + 'static>(
        self: &Rc<Self>,
        address: Option<IpAddr>,
        serve: impl FnOnce(Place) -> F,
    ) {
        let passing = self.those(|client| client.stage.get() != Stage::Lasting);
        if passing.len() >= self.limits.passing {
            let mut counts = HashMap::<_, usize>::new();
            passing.iter().for_each(|client| *counts.entry(client.address).or_default() += 1);
            // An address that floods the port pushes out only its own.
            let rank = |client: &&Rc<Client>| Reverse((counts[&client.address], client.stage.get() == Stage::Silent));
            passing.iter().min_by_key(rank).inspect(|client| self.close(client));
        }
        let client = Rc::new(Client {
            all: self.clone(),
            address,
            stage: Cell::new(Stage::Silent),
            held_bytes: Cell::new(0),
            held_since: Cell::new(Instant::now()),
            task: OnceCell::new(),
        });
        self.open.borrow_mut().push(Rc::downgrade(&client));
        let _ = client.task.set(spawn_local(serve(Place(SendWrapper::new(client.clone())))).abort_handle());
    }

    fn those(&self, is_meant: impl Fn(&Rc<Client>) -> bool) -> Vec<Rc<Client>> {
        let mut open = self.open.borrow_mut();
        open.retain(|client| client.strong_count() > 0);
        open.iter().filter_map(Weak::upgrade).filter(is_meant).collect()
    }

    fn close(&self, client: &Rc<Client>) {
        self.open.borrow_mut().retain(|other| other.as_ptr() != Rc::as_ptr(client));
        client.task.get().inspect(|task| task.abort());
    }
}

impl Place {
    pub fn of(request: &Request) -> Self {
        request.extensions().get::<Self>().expect("the connection gives each request its place").clone()
    }

    pub fn note_request(&self) {
        if self.0.stage.get() == Stage::Silent {
            self.0.stage.set(Stage::Asking);
        }
    }

    /// From now on no newcomer takes this place. The error is how many such places there are, all taken.
    pub fn make_lasting(&self) -> Result<(), usize> {
        let Client { all, stage, .. } = &**self.0;
        if stage.get() != Stage::Lasting && all.those(|it| it.stage.get() == Stage::Lasting).len() >= all.limits.lasting
        {
            return Err(all.limits.lasting);
        }
        stage.set(Stage::Lasting);
        Ok(())
    }

    /// For whoever may outlive the connection, and must not keep its place taken.
    pub fn weak(&self) -> impl Fn() -> Option<Self> + use<> {
        let client = Rc::downgrade(&*self.0);
        move || client.upgrade().map(|client| Self(SendWrapper::new(client)))
    }

    pub fn hold(&self, bytes: Vec<u8>) -> Held {
        self.add(bytes.len());
        Held { place: self.clone(), bytes }
    }

    fn add(&self, bytes: usize) {
        let Client { all, held_bytes, held_since, .. } = &**self.0;
        if held_bytes.replace(held_bytes.get() + bytes) == 0 {
            held_since.set(Instant::now());
        }
        let mut holders = all.those(|client| client.held_bytes.get() > 0);
        let mut total: usize = holders.iter().map(|client| client.held_bytes.get()).sum();
        if total > all.limits.held_bytes {
            holders.retain(|client| !Rc::ptr_eq(client, &self.0));
            holders.sort_by_key(|client| Reverse(client.held_since.get()));
            while let Some(longest) = holders.pop().filter(|_| total > all.limits.held_bytes) {
                total -= longest.held_bytes.get();
                all.close(&longest);
            }
        }
    }

    /// For an answer whose cost grows with the pods. However many ask, they get half of the main thread at most.
    pub async fn paced<T>(&self, build: impl FnOnce() -> T) -> T {
        let mut rested_at = self.0.all.rested_at.lock().await;
        if *rested_at > Instant::now() + MIN_REST {
            tokio::time::sleep_until((*rested_at).into()).await;
        }
        let (began, built) = (Instant::now(), build());
        let took = began.elapsed();
        *rested_at = began.max(*rested_at) + took + took.min(MAX_REST);
        built
    }
}

impl Held {
    pub fn append(&mut self, more: &[u8]) {
        self.place.add(more.len());
        self.bytes.extend_from_slice(more);
    }
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// hyper drops them once they are written.
impl From<Held> for Bytes {
    fn from(held: Held) -> Self {
        Self::from_owner(held)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.place.0.held_bytes.update(|bytes| bytes - self.bytes.len());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Server(Rc<Clients>, Vec<Place>);

    impl Server {
        fn new() -> Self {
            Self(Clients::new(Limits { passing: 4, lasting: 2, held_bytes: 100 }), Vec::new())
        }

        fn connect(&mut self, addresses: &[u8]) {
            for &last in addresses {
                self.0.admit(Some([10, 0, 0, last].into()), |place| {
                    self.1.push(place);
                    std::future::pending()
                });
            }
        }

        /// The numbers of those that were hung up on.
        async fn closed(&self) -> Vec<usize> {
            tokio::task::yield_now().await;
            (0..self.1.len()).filter(|&it| self.1[it].0.task.get().unwrap().is_finished()).collect()
        }
    }

    #[tokio::test]
    async fn a_newcomer_takes_the_place_of_the_oldest_silent_client_of_the_busiest_address() {
        let test = async {
            let mut server = Server::new();
            server.connect(&[1, 2, 2, 2]);
            server.1[1].note_request();
            server.connect(&[2, 2]);
            assert_eq!(server.closed().await, [2, 3]);
            assert_eq!([4, 5, 5, 0].map(|it| server.1[it].make_lasting()), [Ok(()), Ok(()), Ok(()), Err(2)]);
            server.connect(&[2; 5]);
            assert_eq!(server.closed().await, [2, 3, 6, 7, 8]);
        };
        tokio::task::LocalSet::new().run_until(test).await;
    }

    #[tokio::test]
    async fn whoever_has_not_read_for_longest_makes_room_for_a_new_answer() {
        let test = async {
            let mut server = Server::new();
            server.connect(&[1; 4]);
            drop(server.1[0].hold(vec![0; 90]));
            let _unread = [2, 1, 0].map(|it| server.1[it].hold(vec![0; 30]));
            assert_eq!(server.closed().await, [0; 0]);
            let mut growing = server.1[3].hold(vec![0; 30]);
            assert_eq!(server.closed().await, [2]);
            growing.append(&[0; 200]);
            assert_eq!(server.closed().await, [0, 1, 2]);
        };
        tokio::task::LocalSet::new().run_until(test).await;
    }
}
