//! Whether a pod belongs on this Node. The scheduler sees to that, unless the pod has named its Node itself.

use std::rc::Rc;

use super::Cluster;
use super::objects::{
    Metadata, Node, NodeSelectorTerm, NodeTaint, Operator, PodSpec, PodToleration, Requirement, TaintEffect,
};
use super::retry::Retry;
use crate::spec::PodKey;
use crate::store::{BoundPod, Placement};

impl Cluster {
    /// A pod is judged once, when it comes. What becomes of the Node's labels and taints later is not its concern.
    pub(super) fn place(self: &Rc<Self>, key: &PodKey, uid: &str, unjudged: Option<PodSpec>) -> Placement {
        if let Some(known) = self.bound(key, uid) {
            return known.placement;
        }
        let Some(spec) = unjudged.filter(|spec| judge(spec, &self.node.borrow()) != Placement::Fits) else {
            return Placement::Fits;
        };
        tokio::task::spawn_local(self.clone().confirm(key.clone(), uid.to_owned(), spec));
        Placement::InDoubt
    }

    fn bound(&self, key: &PodKey, uid: &str) -> Option<BoundPod> {
        self.agent.core().store.binding(key).filter(|bound| bound.uid == uid).cloned()
    }

    /// A refusal is final, and the scheduler may have seen a change that the Node's watch has yet to bring.
    async fn confirm(self: Rc<Self>, key: PodKey, uid: String, spec: PodSpec) {
        let mut retry = Retry::default();
        loop {
            let node = self.api.get(&self.node_path()).await.ok().and_then(|node| node.parse::<Node>().ok());
            match (self.bound(&key, &uid), node) {
                (None, _) => return,
                (Some(bound), Some(node)) => {
                    return self.agent.bind(&key, Some(BoundPod { placement: judge(&spec, &node), ..bound }));
                }
                (Some(_), None) => retry.pause().await,
            }
        }
    }
}

fn judge(spec: &PodSpec, Node { metadata: node, spec: node_spec, .. }: &Node) -> Placement {
    const FIX: &str = "let the scheduler place the pod";
    let refused = |reason, message| Placement::Refused { reason, message };
    if let Some((key, value)) = spec.node_selector.iter().find(|(key, value)| node.labels.get(*key) != Some(value)) {
        return refused("NodeAffinity", format!("the Node lacks the label {key}={value} of nodeSelector; {FIX}"));
    }
    let required = spec.affinity.node_affinity.required.as_ref();
    if required.is_some_and(|it| !it.node_selector_terms.iter().flatten().any(|term| selects(term, node))) {
        return refused("NodeAffinity", format!("the Node meets no term of the required node affinity; {FIX}"));
    }
    let mut taints = node_spec.taints.iter().filter(|taint| taint.effect == TaintEffect::NoExecute);
    match taints.find(|taint| !spec.tolerations.iter().any(|toleration| tolerates(toleration, taint))) {
        Some(NodeTaint { key, .. }) => {
            refused("TaintToleration", format!("the pod does not tolerate the Node's NoExecute taint {key}; {FIX}"))
        }
        None => Placement::Fits,
    }
}

pub fn tolerates_memory_pressure(spec: &PodSpec) -> bool {
    let key = "node.kubernetes.io/memory-pressure".into();
    let taint = NodeTaint { key, value: String::new(), effect: TaintEffect::NoSchedule };
    spec.tolerations.iter().any(|toleration| tolerates(toleration, &taint))
}

fn tolerates(PodToleration { key, operator, value, effect }: &PodToleration, taint: &NodeTaint) -> bool {
    effect.is_none_or(|effect| effect == taint.effect)
        && (key.is_empty() || *key == taint.key)
        && (*operator == Some(Operator::Exists) || *value == taint.value)
}

/// A term without requirements selects no Node.
pub fn selects(NodeSelectorTerm { match_expressions, match_fields }: &NodeSelectorTerm, node: &Metadata) -> bool {
    !(match_expressions.is_empty() && match_fields.is_empty())
        && match_expressions.iter().all(|it| is_met(it, node.labels.get(&it.key)))
        && match_fields.iter().all(|it| is_met(it, (it.key == "metadata.name").then_some(&node.name)))
}

fn is_met(Requirement { operator, values, .. }: &Requirement, value: Option<&String>) -> bool {
    let is_listed = value.is_some_and(|value| values.contains(value));
    let numbers = || value?.parse::<i64>().ok().zip(values.first()?.parse::<i64>().ok());
    match operator {
        Operator::In => is_listed,
        Operator::NotIn => !is_listed,
        Operator::Exists => value.is_some(),
        Operator::DoesNotExist => value.is_none(),
        Operator::Gt => numbers().is_some_and(|(value, bound)| value > bound),
        Operator::Lt => numbers().is_some_and(|(value, bound)| value < bound),
        Operator::Other => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_needs_its_labels_one_term_and_a_toleration_for_each_no_execute_taint() {
        let taints = json!([{"key": "a", "value": "1", "effect": "NoExecute"}, {"key": "b", "effect": "NoSchedule"}]);
        let node = json!({"metadata": {"labels": {"rack": "7"}}, "spec": {"taints": taints}});
        let node: Node = serde_json::from_value(node).unwrap();
        let reason = |spec| match judge(&serde_json::from_value(spec).unwrap(), &node) {
            Placement::Refused { reason, .. } => reason,
            _ => "",
        };
        let with = |toleration| reason(json!({"nodeSelector": {"rack": "7"}, "tolerations": [toleration]}));
        let enough = [json!({"operator": "Exists"}), json!({"key": "a", "value": "1", "effect": "NoExecute"})];
        assert_eq!(enough.map(with), [""; 2]);
        let short = [json!({"key": "a", "operator": "Equal"}), json!({"operator": "Exists", "effect": "NoSchedule"})];
        assert_eq!(short.map(with), ["TaintToleration"; 2]);
        assert_eq!(reason(json!({"nodeSelector": {"zone": ""}})), "NodeAffinity");
        let among = |racks: &[&str]| {
            let term = |rack| json!({"matchExpressions": [{"key": "rack", "operator": "In", "values": [rack]}]});
            let terms = json!({"nodeSelectorTerms": racks.iter().map(term).collect::<Vec<_>>()});
            let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}});
            reason(json!({"affinity": affinity, "tolerations": [{"operator": "Exists"}]}))
        };
        assert_eq!([among(&["6", "7"]), among(&["6"])], ["", "NodeAffinity"]);
    }

    #[test]
    fn a_term_selects_a_node_that_meets_all_of_it() {
        let node = Metadata { labels: [("rack".into(), "7".into())].into(), ..Metadata::named("a") };
        let holds = |list: &str, key: &str, operator: &str, values: &[&str]| {
            let term = json!({list: [{"key": key, "operator": operator, "values": values}]});
            selects(&serde_json::from_value(term).unwrap(), &node)
        };
        let of_rack = |operator, values: &[&str]| holds("matchExpressions", "rack", operator, values);
        assert!(
            of_rack("In", &["6", "7"]) && of_rack("NotIn", &["6"]) && of_rack("Gt", &["6"]) && of_rack("Exists", &[])
        );
        assert!(
            !(of_rack("In", &["6"]) || of_rack("Lt", &["7"]) || of_rack("DoesNotExist", &[]) || of_rack("Near", &[]))
        );
        assert!(holds("matchFields", "metadata.name", "In", &["a"]) && !holds("matchExpressions", "zone", "In", &[""]));
        assert!(!selects(&NodeSelectorTerm::default(), &node));
    }
}
