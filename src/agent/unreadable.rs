//! Taking over pods from their records, and leaving alone those whose record cannot be read.

use std::rc::Rc;

use anyhow::Result;

use super::record::{Fault, Found, Record};
use super::{Node, PodHandle, PodKey, Problem};
use crate::clock;
use crate::host::{pod_folder_name, remove_tree};

/// A pod that is neither touched nor doubled.
pub struct Unreadable {
    /// The name of its folder, which is all that is known of it.
    folder: String,
    fault: Fault,
    /// The user has deleted it. It keeps its name until it has been collected.
    pub is_doomed: bool,
}

impl Unreadable {
    pub fn uid(&self) -> &str {
        self.folder.rsplit('_').next().unwrap_or_default()
    }

    pub fn is_damaged(&self) -> bool {
        matches!(self.fault, Fault::Damaged(_))
    }

    pub fn is_named(&self, key: &PodKey) -> bool {
        self.folder == pod_folder_name(&key.namespace, &key.name, self.uid())
    }

    pub fn problem(&self, node: &Node) -> Problem {
        let fix = match self.fault {
            Fault::Newer(_) => "run that newer podward again",
            Fault::Damaged(_) => "restore its manifest as it was, or stop it with `podward delete`",
        };
        let folder = node.host.layout.pods().join(&self.folder);
        Problem::new(
            "record_unreadable",
            format!("the pod of {} is left as it is; {fix}", folder.display()),
            &self.fault,
        )
    }
}

impl Node {
    pub(super) fn recover_pods(self: &Rc<Self>) {
        let layout = &self.host.layout;
        for name in layout.pod_folders() {
            let folder = layout.pods().join(&name);
            let (record, is_stale) = match Record::load(&folder) {
                Found::Whole(record) => (record, false),
                Found::Earlier(record, fault) => {
                    let kept = match Record::set_aside(&folder, &layout.damaged(), false) {
                        Ok(()) => format!("it is kept in {}", layout.damaged().display()),
                        Err(error) => format!("{error:#}"),
                    };
                    let message = format!(
                        "the record in {} is unreadable, so an earlier version is used; {kept}",
                        folder.display()
                    );
                    tracing::warn!(event = "record_unreadable", cause = %fault, message);
                    (record, true)
                }
                Found::Unreadable(fault) => {
                    self.unreadable.borrow_mut().push(Unreadable { folder: name, fault, is_doomed: false });
                    continue;
                }
                Found::Nothing => {
                    // It holds no data, and the next start tries again.
                    let _ = remove_tree(&folder);
                    continue;
                }
            };
            let (origin, log_dir) = (record.origin.clone(), record.log_dir.clone());
            let machine = record.into_machine(self.host.config.pods, &self.host.boot_id, clock::now());
            // A power cut can bring back the folder of a pod that was replaced. The runtime no longer has that one.
            let rival = self.pod(&PodKey::of(machine.pod()));
            if rival.is_some() {
                let fault = Fault::Damaged("another record has the same pod name".into());
                self.unreadable.borrow_mut().push(Unreadable { folder: name, fault, is_doomed: false });
            } else {
                PodHandle::spawn(
                    self,
                    if is_stale { machine.salvaging() } else { machine },
                    origin,
                    Some(log_dir),
                    true,
                );
            }
        }
    }

    /// Returns whether there is a damaged record of that name.
    pub(super) fn doom_unreadable(&self, key: &PodKey) -> bool {
        let mut unreadable = self.unreadable.borrow_mut();
        let mut named = unreadable.iter_mut().filter(|held| held.is_damaged() && held.is_named(key));
        named.next().map(|held| held.is_doomed = true).is_some()
    }

    /// Moves aside the damaged records that match, after which their pods count as having none.
    pub fn give_up_records(&self, matches: impl Fn(&Unreadable) -> bool) -> Result<()> {
        let layout = &self.host.layout;
        let mut unreadable = self.unreadable.borrow_mut();
        while let Some(position) = unreadable.iter().position(|held| held.is_damaged() && matches(held)) {
            let held = &unreadable[position];
            Record::set_aside(&layout.pods().join(&held.folder), &layout.damaged(), true)?;
            let message = format!("the unreadable record of {} is kept in {}", held.folder, layout.damaged().display());
            tracing::warn!(event = "record_unreadable", cause = %held.fault, message);
            unreadable.remove(position);
            self.review.notify_one();
        }
        Ok(())
    }
}
