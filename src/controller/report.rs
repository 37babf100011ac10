//! How an object with pods is doing, for the commands. It is worked out with each plan, and never stored.

use serde::{Deserialize, Serialize};

use crate::pod::Wall;
use crate::spec::PodKey;
use crate::store::JobSummary;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Report {
    /// Of a workload, or of a Pod that is yet to be replaced.
    Rollout(Rollout),
    Job(JobSummary),
    CronJob(CronReport),
}

/// Pods that are deleted count nowhere.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Rollout {
    pub stage: RolloutStage,
    pub desired: u32,
    pub pods: u32,
    pub updated: u32,
    pub ready: u32,
    pub available: u32,
    /// The replicas that have a pod which is yet to be replaced.
    pub outdated: Vec<u32>,
    pub obstacle: Option<Obstacle>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum RolloutStage {
    #[default]
    Progressing,
    /// Its progress deadline has passed. It goes on all the same.
    Stalled,
    Paused,
    Complete,
}

/// What a rollout waits for.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Obstacle {
    /// To become available, or to go.
    Pod(PodKey),
    Other(String),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct CronReport {
    pub active: Vec<String>,
    pub last_schedule_time: Option<Wall>,
    pub last_successful_time: Option<Wall>,
    /// As its time zone has it.
    pub next_run: Option<(Wall, String)>,
    /// Why a tick that is due has not run yet.
    pub delay: Option<String>,
}
