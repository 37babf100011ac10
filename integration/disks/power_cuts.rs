//! Power cuts at random moments, with the root dir, the private containerd, the logs and CNI's notes on one disk.
//!
//! `scripts/power-cuts` makes many. The seed chooses the activities and how far into each the cut comes.

use std::collections::BTreeMap;
use std::fs;
use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::{import, start_import};
use crate::harness::*;

/// Each container checks its image, and says in which boot it runs. `db` also checks every file that it has ever
/// flushed to its claim, and adds one.
const CHECK_IMAGE: &str = r#"set -e; echo "$SUM  /payload" | sha256sum -c"#;
const USE_CLAIM: &str = r#"test ! -s /shared/flushed || sha256sum -c /shared/flushed
    file=/data/`cat /proc/sys/kernel/random/uuid`; dd if=/dev/urandom of=$file bs=9k count=1 conv=fsync
    sha256sum $file > /tmp/sum; cat /tmp/sum >> /shared/flushed"#;
const STAY: &str = r#"trap exit TERM; echo `cat /shared/boot` $SUM > /shared/up-$NAME; sleep 3600 & wait"#;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Activity {
    /// The agent's first start on an empty disk, with the first import and the first pod.
    Installation,
    Import,
    FirstStart,
    Rollout,
    Deletion,
}

use Activity::*;

const ACTIVITIES: [Activity; 5] = [Installation, Import, FirstStart, Deletion, Rollout];

#[derive(Clone)]
struct Version {
    image: Image,
    sum: String,
}

struct Machine<'a> {
    node: &'a Node,
    disk: LoopDisk,
    agent: Agent,
    random: Rng,
    base: Image,
    boot: u32,
    db: Option<Version>,
    visitor: Option<Version>,
    /// It may not have returned yet.
    import: Option<(Process, Image)>,
}

fn shared(name: &str) -> String {
    format!("{}/{name}", paths::SHARED)
}

fn pod(name: &str, version: &Version, steps: &[&str]) -> Manifest {
    let env = json!({"env": [{"name": "SUM", "value": version.sum}, {"name": "NAME", "value": name}]});
    let app = shell("app", &steps.join("\n")).image(&version.image.name).pull("Never").with(env);
    manifest(name).app(if name == "db" { app.mounting(&["data"]) } else { app })
}

impl Machine<'_> {
    fn new_version(&mut self) -> Version {
        let mut payload = vec![0; 300_000];
        self.random.fill(&mut payload);
        let (sum, mut image) =
            (format!("{:x}", Sha256::digest(&payload)), self.base.clone().with_file("payload", payload));
        image.name = format!("podward.test/app:{sum:.12}");
        Version { image, sum }
    }

    fn set_db(&mut self, version: Version) {
        let template = pod("db", &version, &[CHECK_IMAGE, USE_CLAIM, STAY]);
        let claims = json!({"volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim_spec()}]});
        self.agent.put("db", &[template.template_of("StatefulSet", claims)]);
        self.db = Some(version);
    }

    fn set_visitor(&mut self, version: Option<Version>) {
        match &version {
            Some(version) => self.agent.put("visitor", &[pod("visitor", version, &[CHECK_IMAGE, STAY]).object()]),
            None if self.visitor.is_some() => self.agent.remove("visitor"),
            None => {}
        }
        self.visitor = version;
    }

    /// Does what must come first, and returns as the activity begins.
    fn begin(&mut self, activity: Activity) {
        let version = self.new_version();
        let image = version.image.clone();
        match activity {
            Installation => {
                self.disk.replace();
                paths::write(shared("flushed"), "");
                self.set_visitor(None);
                self.set_db(version);
                self.agent.respawn();
                self.import = Some((start_import(self.node, &image), image));
            }
            Import => {
                self.set_visitor(Some(version));
                self.import = Some((start_import(self.node, &image), image));
            }
            FirstStart => {
                import(self.node, &image);
                self.set_visitor(Some(version));
            }
            Rollout => {
                import(self.node, &image);
                self.set_db(version);
            }
            Deletion => {
                if self.visitor.is_none() {
                    self.set_visitor(self.db.clone());
                    self.wait_for_pods();
                }
                self.set_visitor(None);
            }
        }
    }

    fn cut_power(&mut self) {
        // Only an import that has said so is done.
        let unfinished = self.import.take().and_then(|(mut import, image)| match import.is_running() {
            true => Some(image),
            false => {
                import.finish().assert_code(0);
                None
            }
        });
        if self.random.bool() {
            self.disk.commit_journal();
        }
        self.disk.cut_power();
        self.boot += 1;
        paths::write(shared("boot"), self.boot.to_string());
        self.agent.restart();
        unfinished.iter().for_each(|image| import(self.node, image));
    }

    #[track_caller]
    fn wait_for_pods(&self) {
        let wanted = [("db", "db-0", &self.db), ("visitor", "visitor", &self.visitor)];
        let wanted: Vec<_> = wanted.into_iter().filter_map(|(name, pod, it)| Some((name, pod, it.as_ref()?))).collect();
        for (name, _, version) in &wanted {
            let (file, proof) = (shared(&format!("up-{name}")), format!("{} {}\n", self.boot, version.sum));
            wait_until(&format!("{name} finds its image and claim whole"), || paths::read(&file) == proof);
        }
        wait_until("only those pods, and ready", || {
            let pods = listed_pods().unwrap_or_default();
            pods.iter().all(Status::is_ready) && pods.iter().map(Status::name).eq(wanted.iter().map(|(_, pod, _)| *pod))
        });
    }

    /// Returns how long the activity takes here.
    fn rehearse(&mut self, activity: Activity) -> Duration {
        self.begin(activity);
        let began = Instant::now();
        let imported = self.import.take().map(|(mut import, _)| (import.finish().assert_code(0), began.elapsed()).1);
        self.wait_for_pods();
        imported.filter(|_| activity == Import).unwrap_or(began.elapsed())
    }
}

#[test]
fn pods_come_back_by_themselves_with_their_claims_whole() {
    let (cuts, seed) = (setting::<u64>("PODWARD_POWER_CUTS", 5), setting::<u64>("PODWARD_SEED", 1));
    let thread = std::thread::current();
    isolate(&[thread.name().unwrap(), "--exact", "--nocapture"], Duration::from_secs(240 + 60 * cuts), |node| {
        let disk = LoopDisk::mount(paths::ROOT_DIR).also_holding("/var/lib/cni").also_holding(paths::POD_LOGS);
        paths::write(shared("boot"), "0");
        let (agent, random, base) = (node.agent_with_short_back_off(), Rng::with_seed(seed), Image::busybox(""));
        let mut machine = Machine { node, disk, agent, random, base, boot: 0, db: None, visitor: None, import: None };
        let durations = BTreeMap::from(ACTIVITIES.map(|activity| (activity, machine.rehearse(activity))));
        let (began, mut round) = (Instant::now(), Vec::new());
        for cut in 1..=cuts {
            if round.is_empty() {
                round = ACTIVITIES.to_vec();
                machine.random.shuffle(&mut round);
            }
            let activity = round.remove(0);
            let delay = durations[&activity].mul_f64(machine.random.f64() * 1.1);
            println!("cut {cut}: {delay:.0?} into {activity:?}, which takes {:.0?}", durations[&activity]);
            machine.begin(activity);
            std::thread::sleep(delay);
            machine.cut_power();
            machine.wait_for_pods();
        }
        let repairs =
            ["image_repaired", "image_removed", "runtime_rebuilt"].map(|it| (it, machine.agent.events(it).len()));
        println!("{cuts} cuts with seed {seed} in {:.0?}; the agent logged {repairs:?}", began.elapsed());
        paths::entries(paths::MANIFESTS).iter().try_for_each(fs::remove_file).unwrap();
        wait_until("no pod", || machine.agent.pods().is_empty());
        node.assert_nothing_left_but(&[DISK_MOUNT, &format!("mount {}", paths::POD_LOGS)]);
    });
}
