//! Bounds the connections whose callers are not cleared yet, so that they take neither the pods' descriptors nor,
//! from one address, the port.

use std::collections::HashMap;
use std::net::IpAddr;
use std::rc::{Rc, Weak};

const MAX_IN_ALL: usize = 512;
const MAX_OF_ONE_ADDRESS: usize = 64;

/// Is given back by being dropped.
pub type Place = Rc<()>;

#[derive(Default)]
pub struct Unauthenticated(HashMap<IpAddr, Weak<()>>);

impl Unauthenticated {
    pub fn admit(&mut self, address: IpAddr) -> Option<Place> {
        self.0.retain(|_, places| places.strong_count() > 0);
        let all: usize = self.0.values().map(Weak::strong_count).sum();
        let place = self.0.get(&address).and_then(Weak::upgrade).unwrap_or_default();
        self.0.insert(address, Rc::downgrade(&place));
        (all < MAX_IN_ALL && Rc::strong_count(&place) <= MAX_OF_ONE_ADDRESS).then_some(place)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_address_cannot_shut_out_another_and_all_together_are_bounded() {
        let (mut unauthenticated, mut held) = (Unauthenticated::default(), Vec::new());
        let mut flood = |last: u8, held: &mut Vec<Place>| {
            held.extend((0..100).filter_map(|_| unauthenticated.admit([10, 0, 0, last].into())));
            held.len()
        };
        assert_eq!([1, 1, 2].map(|last| flood(last, &mut held)), [64, 64, 128]);
        assert_eq!((3..20).map(|last| flood(last, &mut held)).last(), Some(512));
        held.truncate(500);
        assert_eq!(flood(99, &mut held), 512);
    }
}
