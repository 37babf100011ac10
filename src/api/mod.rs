//! What the agent serves: the local socket for commands, and the read-only port.

mod read_only;
mod view;

pub use read_only::serve_read_only;
pub use view::PodView;
