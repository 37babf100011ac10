//! A container's requests and limits.

use crate::manifest::diagnostic::nearest;
use crate::manifest::field::Field;
use crate::manifest::names;
use crate::spec::{ResourceList, Resources, huge_page_size, is_extended_resource};

pub const DISK_USE_IS_FREE: &str = "disk use counts only where the agent's config sets evictionHard";
pub const CLAIMED_DEVICES: &str = "claimed devices";
pub const MOUNT_THE_DEVICE: &str = "mount the device with a hostPath volume if the container needs it";

pub fn resources(field: &Field) -> Option<Resources> {
    let fields = field.fields()?;
    let mut requests = fields.given("requests").map(|list| resource_list(&list)).unwrap_or_default();
    let limits = fields.given("limits").map(|list| resource_list(&list)).unwrap_or_default();
    if let Some(claims) = fields.given("claims") {
        claims.lack(CLAIMED_DEVICES, MOUNT_THE_DEVICE);
    }

    let pairs = [
        ("cpu", &mut requests.cpu, &limits.cpu),
        ("memory", &mut requests.memory, &limits.memory),
        ("ephemeral-storage", &mut requests.ephemeral_storage, &limits.ephemeral_storage),
    ];
    for (name, request, limit) in pairs {
        let Some(limit) = limit else { continue };
        let request = request.get_or_insert_with(|| limit.clone());
        if *request > *limit {
            let cause = format!("the request of {request} is above the limit of {limit}");
            field.child("requests").child(name).error(cause, "lower the request or raise the limit");
        }
    }
    // Kubernetes refuses these. Earlier releases of podward took them, so they must still decode.
    for (name, request) in requests.named.iter().filter(|(name, request)| limits.named.get(*name) != Some(request)) {
        let cause = format!("Kubernetes wants a limit that equals the request of {request}");
        field.child("requests").child(name).warn(cause, "write only the limit");
    }
    requests.named.extend(limits.named.clone());
    Some(Resources { requests, limits })
}

pub fn resource_list(field: &Field) -> ResourceList {
    let mut list = ResourceList::default();
    field.for_each_entry(&names::QUALIFIED_NAME, |name, amount| {
        if amount.is_null() {
            return;
        }
        let quantity = amount.quantity();
        let is_asked_for = quantity.as_ref().is_some_and(|quantity| quantity.value() > 0);
        match name {
            "cpu" => list.cpu = quantity,
            "memory" => {
                if quantity.as_ref().is_some_and(|quantity| quantity.milli() < 1_000_000 && is_asked_for)
                    && amount.as_text().is_some_and(|text| text.ends_with('m'))
                {
                    amount.warn("the suffix m means thousandths of a byte", "write Mi for mebibytes");
                }
                list.memory = quantity;
            }
            "ephemeral-storage" => {
                amount.skip(DISK_USE_IS_FREE);
                list.ephemeral_storage = quantity;
            }
            _ if is_extended_resource(name) || huge_page_size(name).is_some() => {
                let (unit, whole) = huge_page_size(name).map_or((1, "number"), |size| (size, "number of pages"));
                if quantity
                    .as_ref()
                    .is_some_and(|it| it.milli() % 1000 > 0 && it.milli() < u64::MAX || it.value() % unit > 0)
                {
                    amount.warn(format!("this is no whole {whole}, which Kubernetes refuses"), "round it up");
                }
                list.named.extend(quantity.filter(|_| is_asked_for).map(|quantity| (name.to_owned(), quantity)));
            }
            _ if name.contains('/') || name.starts_with("hugepages-") => {
                if is_asked_for {
                    amount.lack("such a resource", "use a name like example.com/gpu or hugepages-2Mi");
                }
            }
            _ => match nearest(name, ["cpu", "memory", "ephemeral-storage"]) {
                Some(meant) => amount.error("unknown resource", format!("did you mean {meant:?}?")),
                None => amount.error("unknown resource", "use cpu, memory or ephemeral-storage"),
            },
        }
    });
    list
}
