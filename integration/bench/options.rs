//! The command line.

use std::fmt;
use std::num::NonZeroUsize;

use clap::{Parser, ValueEnum};

const VARIABLES: &str = "Environment:
  PODWARD_TEST_CONTAINERD  1.6, 1.7 or 2 (the default)
  PODWARD_TEST_BINARY      a podward to measure, instead of building the release";

#[derive(Parser)]
#[command(bin_name = "scripts/bench", about = "Measures podward against the kubelet, podman and bare CRI calls")]
#[command(after_help = VARIABLES)]
pub struct Options {
    /// What to measure [default: everything]
    groups: Vec<Group>,
    #[arg(long, value_delimiter = ',', default_value = "floor,podward,kubelet,podman")]
    pub contenders: Vec<Contender>,
    /// Samples of a short figure, after one that is discarded [default: 9, and 5 for the kubelet]
    #[arg(long)]
    repetitions: Option<NonZeroUsize>,
    /// How often a crowd is started
    #[arg(long, default_value = "2")]
    pub rounds: NonZeroUsize,
    /// The size of a crowd
    #[arg(long, default_value = "110")]
    pub pods: NonZeroUsize,
    /// Seconds over which idle CPU is measured; less than 30 can miss podward's periodic listing
    #[arg(long, default_value = "30")]
    pub window: NonZeroUsize,
    /// How many pods the floor starts at once; the fastest counts
    #[arg(long, value_delimiter = ',', default_value = "4,16,110")]
    pub floor_widths: Vec<NonZeroUsize>,
    /// The sizes of `machine`, rising and above 1
    #[arg(long, value_delimiter = ',', default_value = "20,200")]
    pub machine_pods: Vec<NonZeroUsize>,
    /// The sizes of `scale`; the pod network holds 252
    #[arg(long, value_delimiter = ',', default_value = "50,250")]
    pub scale_pods: Vec<NonZeroUsize>,
    /// The sizes of `stand-in`
    #[arg(long, value_delimiter = ',', default_value = "110,1100")]
    pub stand_in_pods: Vec<NonZeroUsize>,
    /// The replicas of `refused`
    #[arg(long, default_value = "10000")]
    pub replicas: NonZeroUsize,
    /// The files of `walk`
    #[arg(long, default_value = "100000")]
    pub files: NonZeroUsize,
    /// The larger size of `edit` and `apply`; the smaller is 100
    #[arg(long, default_value = "10000")]
    pub objects: NonZeroUsize,
    /// The larger size of `keys`; the smaller is a tenth of it
    #[arg(long, default_value = "15000")]
    pub keys: NonZeroUsize,
    /// How many pods of `job` run; in the first two thousand, the heap grows by the allocator's caches
    #[arg(long, default_value = "5000")]
    pub job_pods: NonZeroUsize,
    /// The larger size of `services`; the smaller is 10
    #[arg(long, default_value = "1000")]
    pub services: NonZeroUsize,
    /// Tells the script what to fetch.
    #[arg(long, hide = true)]
    pub list_contenders: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Group {
    /// What the whole machine pays, with podward on its private containerd
    Machine,
    /// The start of one container
    Start,
    /// The start and the stop of three sidecars and two apps
    Five,
    /// From a crash to the first restart
    Restart,
    /// From the last app's exit to the sidecar's signal
    Sidecar,
    /// From listening to Ready
    Ready,
    /// The start of a crowd of pods
    Crowd,
    /// CPU and memory with an idle crowd
    Idle,
    /// CPU with two HTTP probes a second for each pod of a crowd
    Probes,
    /// podward's recovery of a crowd after kill -9
    Recovery,
    /// One pod's restart and stop while a crowd starts
    Queue,
    /// podward's cost per pod on containerd
    Scale,
    /// podward's cost per pod on a stand-in CRI server
    StandIn,
    /// The CPU for replicas that are refused, and another pod's restart meanwhile
    Refused,
    /// A restart during edits of a ConfigMap, while fsGroup walks another pod's files
    Walk,
    /// The CPU for one edit among many files in the folder
    Edit,
    /// The CPU for one apply among many applied objects
    Apply,
    /// The CPU to mount a ConfigMap of many keys, and for an edit of another
    Keys,
    /// CPU and heap for each pod of an endless Job, on the stand-in
    Job,
    /// Three replicas from one version to the next, beside the kubelet with a control plane
    Rollout,
    /// Memory, CPU and the time to Ready as the Node of a cluster
    Node,
    /// Memory and CPU of a Node with a crowd, while Prometheus scrapes it every 15 s
    Scraped,
    /// From crossing the memory threshold to the signal, on a Node
    Eviction,
    /// Forwarding and names, beside kube-proxy and CoreDNS
    Services,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, ValueEnum)]
pub enum Contender {
    Floor,
    Podward,
    Kubelet,
    Podman,
}

impl Options {
    pub fn wants(&self, group: Group) -> bool {
        self.groups.is_empty() || self.groups.contains(&group)
    }

    pub fn repetitions(&self, contender: Contender) -> usize {
        self.repetitions.map_or(if contender == Contender::Kubelet { 5 } else { 9 }, NonZeroUsize::get)
    }
}

impl fmt::Display for Contender {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&format!("{self:?}").to_lowercase())
    }
}
