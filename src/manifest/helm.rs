//! Annotations that only Helm acts on, and that `helm template` leaves in its output.

use super::field::Field;

pub fn check(object: &Field) {
    let annotations = object.child("metadata").child("annotations");
    let (hook, policy) = (annotations.child("helm.sh/hook"), annotations.child("helm.sh/resource-policy"));
    if let Some(events) = hook.as_text() {
        let are_all = |is: fn(&str) -> bool| events.split(',').all(|event| is(event.trim()));
        let (result, fix) = if are_all(|event| event.starts_with("test")) {
            (
                "this test starts with the rest, before what it tests is ready",
                "leave it out with `helm template --skip-tests`",
            )
        } else if are_all(|event| event.ends_with("-delete") || event.ends_with("-rollback")) {
            ("this is applied now, and not at a delete or a rollback", "leave it out with `helm template --no-hooks`")
        } else {
            (
                "this is applied with the rest, in no order, and stays",
                "put what must come first in an init container, or leave it out with `helm template --no-hooks`",
            )
        };
        hook.warn(format!("Helm's hook annotations have no effect, so {result}"), fix);
    }
    if policy.as_text() == Some("keep") {
        let cause = "this has no effect, so `delete -f` removes the object, and with a claim its data";
        policy.warn(cause, "leave it out of what `delete` is given");
    }
}
