//! Services and names on one machine. A second process, the *network helper*, keeps the packet rules and answers DNS,
//! so that both go on without the agent. The agent tells it what the controller has decided, through a [`Link`].

mod dns;
mod helper;
mod kernel;
mod link;
mod protocol;

pub use helper::serve;
pub use kernel::{claim_range, closed_input, is_own_address_label, try_out};
pub use link::{HELPER_COMMAND, Link, Requests};
pub use protocol::{PodNetwork, Report, Settings, Update};
