//! Measures podward, the kubelet and bare CRI calls on one containerd. See `scripts/bench`.

#[path = "../harness/mod.rs"]
pub mod harness;

mod agent;
mod cluster;
pub mod cri;
mod crowd;
mod edits;
mod eviction;
mod figures;
mod floor;
mod interference;
mod long_job;
mod machine;
mod options;
mod podman;
mod report;
mod rollout;
mod scraped;
mod services;
mod single;
mod stand_in;
mod turn;
mod usage;

use std::panic::{self, AssertUnwindSafe};
use std::time::Duration;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};

use figures::Results;
use harness::*;
use options::Contender::{Floor, Kubelet, Podman, Podward};
use options::{Contender, Group, Options};

/// Every wait has a limit of its own.
const TIMEOUT: Duration = Duration::from_secs(4 * 3600);

type Scenario = fn(Contender, &Options, &mut Results);

/// The groups that a scenario serves, and who takes part. Each scenario's contenders follow each other closely, so
/// that a change in the machine's speed touches them alike.
const SCENARIOS: &[(&[Group], &[Contender], Scenario)] = &[
    (&[Group::Start], &[Floor, Podward, Kubelet], single::start),
    (&[Group::Five], &[Floor, Podward, Kubelet], single::five_containers),
    (&[Group::Restart], &[Podward, Kubelet], single::restart),
    (&[Group::Sidecar], &[Podward, Kubelet], single::sidecar),
    (&[Group::Ready], &[Podward, Kubelet], single::ready),
    (&[Group::Crowd], &[Floor], crowd::floor),
    (&[Group::Crowd, Group::Idle, Group::Recovery], &[Podward], crowd::agent),
    (&[Group::Crowd, Group::Idle], &[Kubelet], crowd::agent),
    (&[Group::Probes], &[Podward, Kubelet], crowd::probes),
    (&[Group::Queue], &[Podward], crowd::queue),
    (&[Group::Scale], &[Podward], crowd::scale),
    (&[Group::StandIn], &[Podward], crowd::scale_on_stand_in),
    (&[Group::Refused], &[Podward], interference::refused_replicas),
    (&[Group::Walk], &[Podward], interference::edits_during_walk),
    (&[Group::Edit], &[Podward], edits::in_the_folder),
    (&[Group::Apply], &[Podward], edits::through_apply),
    (&[Group::Keys], &[Podward], edits::beside_many_keys),
    (&[Group::Job], &[Podward], long_job::early_and_late),
    (&[Group::Services], &[Podward], services::alone),
    (&[Group::Rollout], &[Podward], rollout::alone),
    (&[Group::Rollout], &[Kubelet], rollout::in_a_cluster),
    (&[Group::Node], &[Podward, Kubelet], cluster::node),
    (&[Group::Scraped], &[Podward, Kubelet], scraped::node),
    (&[Group::Eviction], &[Podward, Kubelet], eviction::node),
    (&[Group::Services], &[Kubelet], services::in_a_cluster),
];

fn main() {
    let options = Options::parse();
    if options.list_contenders {
        let takes_part = |contender: &&Contender| **contender != Podman || options.wants(Group::Machine);
        options.contenders.iter().filter(takes_part).for_each(|contender| println!("{contender}"));
        if options.wants(Group::Scraped) {
            println!("prometheus");
        }
        if options.wants(Group::Services) {
            println!("dnsperf");
        }
        return;
    }
    let sizes: Vec<usize> = [1].into_iter().chain(options.machine_pods.iter().map(|size| size.get())).collect();
    if !sizes.is_sorted_by(|a, b| a < b) {
        Options::command().error(ErrorKind::InvalidValue, "--machine-pods must rise, from above 1").exit();
    }
    let args: Vec<String> = std::env::args().skip(1).collect();
    isolate(&args.iter().map(String::as_str).collect::<Vec<_>>(), TIMEOUT, |node| bench(node, &options));
}

fn bench(node: &mut Node, options: &Options) {
    // The rest of the node is in memory, where an agent's records would cost nothing.
    let disk = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).expect("the target folder is writable");
    std::fs::create_dir(paths::ROOT_DIR).expect("the scratch folder is writable");
    bind(&disk, paths::ROOT_DIR);

    // A program that has just been written is in memory in large pieces, which its processes then map whole.
    for program in [paths::podward(), paths::program("containerd")]
        .into_iter()
        .chain(options.contenders.contains(&Kubelet).then(|| paths::program("kubelet")))
    {
        let file = std::fs::File::open(program).expect("the program exists");
        file.sync_data().expect("its disk works");
        posix_fadvise(&file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED).expect("it is a file");
    }

    let (setting, began, mut results) = (report::setting(options), now(), Results::default());
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
        if options.wants(Group::Machine) {
            let chosen = [Podward, Podman, Kubelet].into_iter().filter(|it| options.contenders.contains(it));
            chosen.for_each(|contender| machine::whole(contender, options, &mut results));
        }
        // Any earlier, it would share its pages with the others'.
        node.start_containerd(PodNetwork::Ipv4);
        for (groups, contenders, scenario) in SCENARIOS {
            if groups.iter().any(|group| options.wants(*group)) {
                let chosen = contenders.iter().filter(|contender| options.contenders.contains(contender));
                chosen.for_each(|contender| scenario(*contender, options, &mut results));
            }
        }
    }));
    // A failure late in the run must not cost the figures before it.
    println!("{setting}{}\nThe run took {:.0} s.\n", report::tables(&results, options), now() - began);
    outcome.unwrap_or_else(|failure| panic::resume_unwind(failure));
}
