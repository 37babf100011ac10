//! Crashes, outages, bad disks and power cuts.

mod adoption;
mod disk;
mod mid_start;
mod mid_stop;
mod power;
mod rivals;
mod runtime;
mod runtime_outage;
