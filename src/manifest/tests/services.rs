use super::*;
use crate::manifest::loader::{Advice, Loader};

fn service(name: &str, spec: &str) -> String {
    format!("---\n{{apiVersion: v1, kind: Service, metadata: {{name: {name}}}, spec: {{{spec}}}}}\n")
}

#[test]
fn an_invalid_service_is_refused_with_its_cause() {
    for (spec, cause) in [
        ("type: ClusterIP", "spec.ports: a required field"),
        ("ports: [{port: 80}, {port: 81}]", "name: a required field"),
        ("ports: [{name: a, port: 80}, {name: b, port: 80}]", "has this port twice"),
        ("ports: [{port: 80, nodePort: 30000}]", "has no node ports"),
        ("type: NodePort, ports: [{port: 80, nodePort: 80}]", "use 30000 to 32767"),
        ("ports: [{port: 80, targetPort: \"80\"}]", "a number takes no quotes"),
        ("type: NodePort, clusterIP: None", "headless"),
        ("ports: [{port: 80}], externalIPs: [127.0.0.1]", "loopback"),
        ("ports: [{port: 80}], loadBalancerSourceRanges: [10.0.0.0/8]", "guards only a LoadBalancer"),
        ("type: LoadBalancer, ports: [{port: 80}], loadBalancerSourceRanges: [10.0.0.0/33]", "not 0 to 32"),
        ("type: ExternalName, externalName: \"a; flush ruleset\"", "is not a domain name"),
    ] {
        let loaded = loaded(service("s", spec));
        assert!(loaded.has_errors() && messages(&loaded).concat().contains(cause), "{spec}: {:?}", messages(&loaded));
    }
}

#[test]
fn check_warns_of_a_selector_a_target_port_and_a_clash() {
    let pod = "---\n{apiVersion: v1, kind: Pod, metadata: {name: p, labels: {app: web}}, spec: {containers: \
               [{name: c, image: i, ports: [{name: http, containerPort: 1, hostPort: 8080}]}]}}\n";
    let warnings = |spec: &str| {
        let mut loader = Loader::new("default", Advice::Wanted);
        loader.add("f", Ok(format!("{pod}{}", service("s", spec))));
        messages(&loader.finish()).concat()
    };
    assert_eq!(warnings("selector: {app: web}, ports: [{port: 8080, targetPort: http}]"), "");
    for (spec, warning) in [
        ("selector: {app: wbe}, ports: [{port: 80}]", "no pod in the given files has the labels app=wbe"),
        ("selector: {app: web}, ports: [{port: 80, targetPort: htp}]", "has a TCP port named \"htp\""),
        ("type: LoadBalancer, ports: [{port: 8080}]", "Pod default/p wants the machine's port 8080/TCP too"),
    ] {
        assert!(warnings(spec).contains(warning), "{spec}: {}", warnings(spec));
    }
}

#[test]
fn a_service_is_printed_in_kubernetes_form() {
    let spec = "clusterIP: None, sessionAffinity: ClientIP, ipFamilies: [IPv4], ports: [{port: 80}]";
    let [object] = &clean(service("s", spec))[..] else { panic!("it is not one object") };
    let expected = serde_json::json!({
        "type": "ClusterIP", "clusterIP": "None", "ports": [{"port": 80, "protocol": "TCP", "targetPort": 80}],
        "sessionAffinity": "ClientIP", "sessionAffinityConfig": {"clientIP": {"timeoutSeconds": 10_800}},
    });
    assert_eq!(serde_json::json!(object)["spec"], expected);
    assert_eq!(&serde_json::from_value::<Object>(serde_json::json!(object)).unwrap(), object);
}
