//! podward's decisions against models of the runtime and the disk, on a simulated clock.

#[cfg(test)]
pub mod agent;
#[cfg(test)]
mod csi;
pub mod pod;
#[cfg(test)]
mod purity;
#[cfg(test)]
pub mod seeds;
