//! podward's decisions against models of the runtime and the disk, on a simulated clock.

pub mod pod;
