//! podward as a Node. Each test has a control plane of its own.

mod back_off;
mod certificates;
mod csi;
mod data;
mod like_a_kubelet;
mod monitoring;
mod node;
mod outage;
mod pods;
mod port;
mod scenarios;
mod switching;
