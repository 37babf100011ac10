//! The commands.

mod changes;
mod clients;
mod error_messages;
mod examples;
mod log_levels;
mod offline;
mod run;
mod streams;
mod views;
mod why;
