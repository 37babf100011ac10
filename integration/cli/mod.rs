//! The commands.

mod changes;
mod clients;
mod cp;
mod error_messages;
mod examples;
mod log_levels;
mod offline;
mod port_forward;
mod releases;
mod run;
mod streams;
mod top;
mod views;
mod why;
