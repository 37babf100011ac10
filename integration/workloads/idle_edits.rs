//! Edits that change a manifest's text, but not what podward makes of it.

use serde_json::{Value, json};

use crate::harness::*;

const PODS: [&str; 3] = ["batch-0", "lone", "web-0"];

/// The objects with more fields for each pod and each container.
fn objects([pod, container]: &[Value; 2]) -> [Value; 3] {
    let template = |name, app: Container| manifest(name).with(pod.clone()).app(app.with(container.clone()));
    [
        template("batch", workload("app").exits(0)).restart("Never").template_of("Job", json!({})),
        template("lone", workload("app")).object(),
        template("web", workload("app")).template_of("Deployment", json!({})),
    ]
}

fn replace_nothing(submit: impl Fn(&Node, &Agent, &[Value])) {
    on_node(|node| {
        let mut agent = node.agent();
        let plain = [json!({}), json!({})];
        let defaults = [
            json!({"dnsPolicy": "ClusterFirst", "terminationGracePeriodSeconds": 30, "securityContext": {}}),
            json!({"imagePullPolicy": "IfNotPresent", "terminationMessagePath": "/dev/termination-log", "tty": false}),
        ];
        let ignored = |zone| [json!({"nodeSelector": {"zone": zone}, "schedulerName": zone}), json!({})];
        submit(node, &agent, &objects(&plain));
        let [batch, lone, web] = PODS.map(Pod::named);
        batch.wait_for_phase("Succeeded");
        [&lone, &web].iter().for_each(|pod| drop(pod.wait_until_ready()));
        let uids = || PODS.map(|name| Pod::named(name).status().uid().to_owned());
        let before = uids();

        for (number, fields) in [defaults, ignored("east"), ignored("west"), plain].iter().enumerate() {
            // It comes with the edit, so its start shows that the edit has been read.
            let witness = plain_manifest(&format!("witness-{number}"));
            submit(node, &agent, &[&objects(fields)[..], &[witness.object()]].concat());
            Pod::named(witness.name()).wait_until_ready();
            agent.restart();
            assert_eq!(uids(), before, "after {fields:?}");
        }
        assert_eq!(batch.status().phase(), "Succeeded");
        for pod in [batch, lone, web] {
            pod.assert_count("app start", 1);
            pod.assert_never("app signal");
        }
    });
}

#[test]
fn defaults_and_ignored_fields_in_a_file_replace_nothing() {
    replace_nothing(|_, agent, objects| agent.put("all", objects));
}

#[test]
fn defaults_and_ignored_fields_that_are_applied_replace_nothing() {
    replace_nothing(|node, _, objects| drop(node.apply(objects)));
}
