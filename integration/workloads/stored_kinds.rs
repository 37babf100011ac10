//! Kinds that podward keeps without acting on them.

use crate::harness::*;

#[test]
fn an_applied_service_is_stored_listed_and_deleted() {
    on_node(|node| {
        let mut agent = node.agent();
        let is_listed = || node.ask("get all").split_whitespace().any(|word| word == "service/web");
        for delete in ["delete service/web", "delete -f applied.yaml"] {
            let lines = node.apply(&[service("web")]);
            assert!(lines.starts_with("service/web stored"), "{lines}");
            assert!(is_listed());
            agent.restart();
            assert!(is_listed());

            assert_eq!(node.ask(delete), "service/web deleted\n");
            assert!(!is_listed());
            agent.restart();
            assert!(!is_listed());
        }
    });
}
