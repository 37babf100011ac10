//! The agent is killed while it deletes a claim's data.

use crate::harness::*;

#[test]
fn the_rest_of_a_half_deleted_claim_goes_after_the_restart() {
    on_node(|node| {
        let mut agent = node.agent();
        let claims = format!("{}/claims/default", paths::ROOT_DIR);
        let names = || paths::entries(&claims).iter().map(|path| paths::file_name(path).to_owned()).collect::<Vec<_>>();
        node.apply(&[claim("doomed"), claim("kept")]);
        let kept = paths::write(format!("{claims}/kept/file"), "data");
        (0..100).for_each(|number| drop(paths::write(format!("{claims}/doomed/{number}"), "data")));

        let _trace = Trace::kill_at(&agent, "?unlink,unlinkat", 50);
        node.refused("delete pvc doomed");
        assert_eq!(agent.finish().code, None);
        assert!(matches!(&names()[..], [half, _] if half.starts_with(".deleted-")), "{:?}", names());

        agent.restart();
        wait_until("only the other claim", || names() == ["kept"]);
        assert_eq!(paths::read(kept), "data");
        assert!(!node.ask("get all").contains("doomed"));
    });
}
