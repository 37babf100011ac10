//! podward as a Node. Each test has a control plane of its own.

mod data;
mod monitoring;
mod node;
mod outage;
mod pods;
mod port;
mod scenarios;
mod switching;
