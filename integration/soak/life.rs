//! One pod's way from its manifest to its removal.

use fastrand::Rng;

use crate::harness::*;
use crate::shape::Shape;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Plot {
    DeletedWhenReady,
    /// After that many seconds, wherever its start has got to.
    DeletedEarly(f64),
    Completes,
    Edited,
}

#[derive(Debug)]
pub struct Life {
    pub name: String,
    pub plot: Plot,
    /// Two if it is edited.
    pub shapes: Vec<Shape>,
}

impl Life {
    pub fn choose(number: u32, rng: &mut Rng) -> Self {
        let plot = match rng.u8(..10) {
            0 => Plot::Edited,
            1..3 => Plot::DeletedEarly(rng.f64() * 2.0),
            3..6 => Plot::Completes,
            _ => Plot::DeletedWhenReady,
        };
        let versions = if plot == Plot::Edited { &["a", "b"][..] } else { &["a"] };
        let shapes = versions.iter().map(|version| Shape::choose(version, plot == Plot::Completes, rng)).collect();
        Self { name: format!("life-{number:06}"), plot, shapes }
    }

    /// A process that is signalled in its first instant misses the signal, so an early delete may need its SIGKILL.
    pub fn grace(&self) -> u32 {
        if matches!(self.plot, Plot::DeletedEarly(_)) { 10 } else { 300 }
    }

    /// Returns a time just before the deletion. It must get by while the agent is away.
    pub fn live(&self) -> f64 {
        let pod = Pod::named(&self.name);
        let policy = if self.plot == Plot::Completes { "OnFailure" } else { "Always" };
        for shape in &self.shapes {
            let manifest = shape.manifest(&self.name).restart(policy).grace(self.grace().into());
            paths::write(pod.manifest_path(), manifest.to_string());
            if let Plot::DeletedEarly(seconds) = self.plot {
                let_pass(seconds);
                break;
            }
            for member in &shape.members {
                pod.wait_for_nth(member.crashes + 1, &format!("{} start", member.name));
            }
            pod.wait_until("Ready or Succeeded", |status| match self.plot {
                Plot::Completes => status.phase() == "Succeeded",
                _ => status.is_ready(),
            });
        }
        let deleted = pod.delete();
        wait_until(&format!("the removal of {}", self.name), || pod.folder().is_none());
        deleted
    }
}
