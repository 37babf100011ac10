//! The per-pod state machine: `(state, input, now) -> actions`, and its next deadline.
//!
//! Every rule of order, restart, probing and phase lives here. Nothing here awaits, reads a clock or does I/O, so
//! the same code runs under the agent, under `explain` and under a simulated clock.
//!
//! ```text
//!  pod        preparing ─▶ sandbox ─▶ inits, sidecars ─▶ apps ─▶ stopping ─▶ finished ─▶ gone
//!                             ▲               ▲                   │    │
//!                             │               └──── restart ──────┘    │
//!                             └─────────────── sandbox lost ───────────┘
//!
//!  container  image ─▶ created ─▶ running: postStart ─▶ started ─▶ preStop ─▶ signalled ─▶ killed
//!               ▲                    │                     │          │           │           │
//!               └── back-off ◀─── exited ◀─────────────────┴──────────┴───────────┴───────────┘
//! ```
//!
//! An input only updates what is known. One pass over the rules then compares what is with what should be, and asks
//! for whatever is missing. So a machine that is rebuilt from its [`State`] after a crash needs no path of its own:
//! it lists the runtime, and the same pass carries on.

mod backoff;
mod calls;
mod edit;
mod event;
mod eviction;
mod exit;
mod hook;
mod launch;
mod leftovers;
mod machine;
mod observe;
mod obstacle;
mod probe;
mod progress;
mod protocol;
mod publish;
mod resize;
mod restart;
mod sandbox;
mod scratch;
mod services;
mod shown;
mod shutdown;
mod stage;
mod state;
mod status;
mod stop;
mod time;
mod values;
mod why;

pub use backoff::doubled;
pub use event::{Event, EventKind, Level};
pub use eviction::{EVICTED, Eviction, EvictionKind};
pub use exit::{ExitReason, SIGKILL_CODE};
pub use machine::{Machine, Settings};
pub use probe::{ProbeAttempt, ProbeReport};
pub use progress::{End, Progress};
pub use protocol::*;
pub use publish::SILENCE_TIMEOUT;
pub use resize::{PendingReason, PendingResize, ResizeStep};
pub use shutdown::SHUTDOWN_REASON;
pub use stage::Stage;
pub use state::{Outcome, State};
pub use status::*;
pub use time::{Moment, Now, Wall, human};
pub use values::Values;
