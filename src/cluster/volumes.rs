//! From a claim to the folder of this machine that its PersistentVolume names.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::Cluster;
use super::api::{Outcome, items, path_in, text};
use crate::host::BoundVolume;
use crate::spec::{HostPath, HostPathKind};

const ONLY_FOLDERS: &str =
    "podward supports only hostPath and local volumes; schedule the pod onto a node with a kubelet";

impl Cluster {
    pub(super) async fn volume_of(&self, namespace: &str, claim: &str) -> Result<BoundVolume> {
        let path = format!("{}/{claim}", path_in(namespace, "persistentvolumeclaims"));
        let claim = self.api.get(&path).await.unless(404)?.context("it does not exist; create it")?;
        ensure!(claim["status"]["phase"] == "Bound", "it is not bound to a PersistentVolume yet");
        let name = text(&claim["spec"]["volumeName"]);
        let spec = &self.api.get(&format!("/api/v1/persistentvolumes/{name}")).await?["spec"];
        ensure!(
            spec["claimRef"]["uid"] == claim["metadata"]["uid"],
            "PersistentVolume {name} belongs to another claim"
        );
        if let Some(terms) = spec["nodeAffinity"]["required"]["nodeSelectorTerms"].as_array() {
            let node = self.api.get(&self.node_path()).await?;
            ensure!(
                terms.iter().any(|term| selects(term, &node["metadata"])),
                "PersistentVolume {name} belongs to another node; let the scheduler place the pod"
            );
        }
        folder_of(spec).with_context(|| format!("PersistentVolume {name}"))
    }
}

fn folder_of(spec: &Value) -> Result<BoundVolume> {
    let (local, host) = (&spec["local"], &spec["hostPath"]);
    let path = match (local["path"].as_str().or(host["path"].as_str()), spec["csi"]["driver"].as_str()) {
        (Some(path), _) if spec["volumeMode"] != "Block" => path.to_owned(),
        (_, Some(driver)) => bail!("it needs the CSI driver {driver}, and {ONLY_FOLDERS}"),
        _ => bail!("it is no folder of this machine, and {ONLY_FOLDERS}"),
    };
    let kind = match text(&host["type"]) {
        _ if local.is_object() => Some(HostPathKind::Directory),
        "" => None,
        kind => serde_json::from_value(kind.into())?,
    };
    Ok(BoundVolume { source: HostPath { path, kind }, is_local: local.is_object() })
}

/// A term without requirements selects no Node.
fn selects(term: &Value, node: &Value) -> bool {
    let fields = json!({"metadata.name": node["name"]});
    let lists = [("matchExpressions", &node["labels"]), ("matchFields", &fields)];
    let mut requirements =
        lists.into_iter().flat_map(|(list, facts)| items(&term[list]).iter().map(move |it| (it, facts))).peekable();
    requirements.peek().is_some()
        && requirements.all(|(requirement, facts)| {
            let (fact, values) = (&facts[text(&requirement["key"])], items(&requirement["values"]));
            let numbers = || text(fact).parse::<i64>().ok().zip(text(values.first()?).parse::<i64>().ok());
            match text(&requirement["operator"]) {
                "In" => values.contains(fact),
                "NotIn" => !values.contains(fact),
                "Exists" => !fact.is_null(),
                "DoesNotExist" => fact.is_null(),
                "Gt" => numbers().is_some_and(|(fact, bound)| fact > bound),
                "Lt" => numbers().is_some_and(|(fact, bound)| fact < bound),
                _ => false,
            }
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_term_selects_a_node_that_meets_all_of_it() {
        let node = json!({"name": "a", "labels": {"rack": "7"}});
        let holds = |list: &str, key: &str, operator: &str, values: &[&str]| {
            selects(&json!({list: [{"key": key, "operator": operator, "values": values}]}), &node)
        };
        let of_rack = |operator, values: &[&str]| holds("matchExpressions", "rack", operator, values);
        assert!(
            of_rack("In", &["6", "7"]) && of_rack("NotIn", &["6"]) && of_rack("Gt", &["6"]) && of_rack("Exists", &[])
        );
        assert!(
            !(of_rack("In", &["6"]) || of_rack("Lt", &["7"]) || of_rack("DoesNotExist", &[]) || of_rack("Near", &[]))
        );
        assert!(holds("matchFields", "metadata.name", "In", &["a"]) && !holds("matchExpressions", "zone", "In", &[""]));
        assert!(!selects(&json!({}), &node));
    }
}
