//! Whether containerd answers, and when it is next listed.

use std::time::Duration;

use crate::pod::{Input, Moment};

/// CRI lags behind an exit, so one from just before the subscription shows only in a later listing.
const RELISTS_AFTER_RETURN: [Duration; 3] =
    [Duration::from_millis(300), Duration::from_millis(700), Duration::from_secs(3)];
const RELIST_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct RuntimeState {
    state: State,
    is_listing: bool,
    /// `None` while a listing is under way, unless another was asked for.
    next_listing: Option<Moment>,
    /// Since containerd last came back.
    listings: usize,
}

#[derive(Default, Clone, Copy, PartialEq)]
enum State {
    #[default]
    Untried,
    Up,
    Down {
        since: Moment,
    },
}

impl RuntimeState {
    pub fn set_up(&mut self) {
        (self.state, self.listings) = (State::Up, 0);
        self.list_now();
    }

    pub fn set_down(&mut self, since: Moment) {
        self.state = State::Down { since };
    }

    pub fn is_up(&self) -> bool {
        self.state == State::Up
    }

    pub fn down_since(&self) -> Option<Moment> {
        if let State::Down { since } = self.state { Some(since) } else { None }
    }

    pub fn as_input(&self, now: Moment) -> Input {
        match self.state {
            State::Untried => Input::Tick,
            State::Up => Input::RuntimeBack,
            State::Down { since } => Input::RuntimeLost { silent_for: now.since(since) },
        }
    }

    pub fn was_listed(&self) -> bool {
        self.listings > 0
    }

    pub fn is_just_back(&self) -> bool {
        self.listings <= RELISTS_AFTER_RETURN.len()
    }

    pub fn list_now(&mut self) {
        self.next_listing = Some(Moment::default());
    }

    /// Whether a listing that was asked for has yet to end. None will while containerd is away.
    pub fn owes_listing(&self) -> bool {
        self.down_since().is_none() && (self.is_listing || self.next_listing == Some(Moment::default()))
    }

    pub fn deadline(&self) -> Option<Moment> {
        self.next_listing.filter(|_| self.is_up() && !self.is_listing)
    }

    pub fn start_listing(&mut self, now: Moment) -> bool {
        let is_due = self.deadline().is_some_and(|at| at <= now);
        if is_due {
            (self.is_listing, self.next_listing) = (true, None);
        }
        is_due
    }

    pub fn listing_ended(&mut self, now: Moment) {
        self.next_listing.get_or_insert(now + *RELISTS_AFTER_RETURN.get(self.listings).unwrap_or(&RELIST_INTERVAL));
        (self.is_listing, self.listings) = (false, self.listings.saturating_add(1));
    }
}
