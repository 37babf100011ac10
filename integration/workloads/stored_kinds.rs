//! Kinds that podward keeps without acting on them.

use crate::harness::*;

#[test]
fn an_applied_service_account_is_stored_listed_and_deleted() {
    on_node(|node| {
        let mut agent = node.agent();
        let is_listed = || node.ask("get all").split_whitespace().any(|word| word == "serviceaccount/web");
        for delete in ["delete serviceaccount/web", "delete -f applied.yaml"] {
            let lines = node.apply(&[object("ServiceAccount", "web", serde_json::json!({}))]);
            assert!(lines.starts_with("serviceaccount/web stored"), "{lines}");
            assert!(is_listed());
            agent.restart();
            assert!(is_listed());

            assert_eq!(node.ask(delete), "serviceaccount/web deleted\n");
            assert!(!is_listed());
            agent.restart();
            assert!(!is_listed());
        }
    });
}
