//! Crashes, outages, bad disks and power cuts.

mod adoption;
mod cut_off_starts;
mod disk;
mod exit_codes;
mod mid_delete;
mod mid_hook;
mod mid_start;
mod mid_stop;
mod power;
mod rivals;
mod run_once;
mod runtime;
mod runtime_outage;
