//! The pod's and the containers' `securityContext`.

use std::collections::{HashMap, HashSet};

use super::pod::Scope;
use crate::manifest::diagnostic::{nearest, quote};
use crate::manifest::field::Field;
use crate::manifest::fields::Fields;
use crate::manifest::names;
use crate::manifest::yaml::Value;
use crate::spec::{
    Capabilities, ContainerSecurity, PodSecurity, PodSpec, Profile, SeLinuxOptions, SharedSecurity, Sysctl,
};

const CAPABILITIES: &str = "ALL AUDIT_CONTROL AUDIT_READ AUDIT_WRITE BLOCK_SUSPEND BPF CHECKPOINT_RESTORE CHOWN \
    DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID IPC_LOCK IPC_OWNER KILL LEASE LINUX_IMMUTABLE MAC_ADMIN MAC_OVERRIDE \
    MKNOD NET_ADMIN NET_BIND_SERVICE NET_BROADCAST NET_RAW PERFMON SETFCAP SETGID SETPCAP SETUID SYSLOG SYS_ADMIN \
    SYS_BOOT SYS_CHROOT SYS_MODULE SYS_NICE SYS_PACCT SYS_PTRACE SYS_RAWIO SYS_RESOURCE SYS_TIME SYS_TTY_CONFIG \
    WAKE_ALARM";
const IPC_SYSCTL_PREFIXES: [&str; 4] = ["kernel.shm", "kernel.msg", "kernel.sem", "fs.mqueue."];
const APP_ARMOR_ANNOTATION: &str = "container.apparmor.security.beta.kubernetes.io/";

/// `spec` has its host namespaces set.
pub fn of_pod(field: &Field, spec: &PodSpec) -> Option<PodSecurity> {
    let fields = field.fields()?;
    if let Some(policy) = fields.given("supplementalGroupsPolicy")
        && policy.keyword(&["Merge", "Strict"]) == Some("Strict")
    {
        policy.error("podward cannot keep the image's own groups from the process", "use Merge, or remove the field");
    }
    if let Some(policy) = fields.given("seLinuxChangePolicy")
        && policy.keyword(&["Recursive", "MountOption"]) == Some("MountOption")
    {
        policy.skip("no volume is mounted with an SELinux context");
    }
    let mut sysctl_names = HashSet::new();
    Some(PodSecurity {
        shared: shared(&fields),
        supplemental_groups: fields.list("supplementalGroups", Field::count),
        fs_group: fields.count("fsGroup"),
        fs_group_change_policy: fields.read("fsGroupChangePolicy", Field::choice).unwrap_or_default(),
        sysctls: fields.list("sysctls", |field| sysctl(field, spec, &mut sysctl_names)),
    })
}

pub fn of_container(field: &Field) -> Option<ContainerSecurity> {
    let fields = field.fields()?;
    let security = ContainerSecurity {
        shared: shared(&fields),
        privileged: fields.flag("privileged"),
        allow_privilege_escalation: fields.boolean("allowPrivilegeEscalation"),
        read_only_root_filesystem: fields.flag("readOnlyRootFilesystem"),
        capabilities: fields.read("capabilities", capabilities).unwrap_or_default(),
        proc_mount: fields.read("procMount", Field::choice).unwrap_or_default(),
    };
    if security.privileged && security.allow_privilege_escalation == Some(false) {
        field.child("allowPrivilegeEscalation").error("false contradicts privileged: true", "remove one of the two");
    }
    Some(security)
}

fn shared(fields: &Fields) -> SharedSecurity {
    if let Some(windows) = fields.given("windowsOptions") {
        match windows.child("hostProcess") {
            host_process if matches!(host_process.value, Value::Bool(true)) => {
                host_process.error("podward runs only Linux containers", "use a Linux image, and remove the field");
            }
            _ => windows.skip("podward runs only Linux containers"),
        }
    }
    SharedSecurity {
        run_as_user: fields.count("runAsUser"),
        run_as_group: fields.count("runAsGroup"),
        run_as_non_root: fields.boolean("runAsNonRoot"),
        se_linux_options: fields.read("seLinuxOptions", se_linux).map(Box::new),
        seccomp_profile: fields.read("seccompProfile", |field| profile(field, |path| path.name(&names::RELATIVE_PATH))),
        app_armor_profile: fields.read("appArmorProfile", |field| profile(field, app_armor_name)),
    }
}

fn se_linux(field: &Field) -> Option<SeLinuxOptions> {
    let fields = field.fields()?;
    let part = |name| fields.read(name, Field::string).unwrap_or_default();
    Some(SeLinuxOptions { user: part("user"), role: part("role"), r#type: part("type"), level: part("level") })
}

fn profile(field: &Field, read_name: fn(&Field) -> Option<String>) -> Option<Profile> {
    let fields = field.fields()?;
    let name = fields.given("localhostProfile");
    match (fields.require("type", |kind| kind.keyword(&["RuntimeDefault", "Unconfined", "Localhost"]))?, name) {
        ("Localhost", _) => fields.require("localhostProfile", read_name).map(Profile::Localhost),
        (_, Some(name)) => name.fail("only the type Localhost takes a profile", "set type: Localhost, or remove this"),
        ("Unconfined", None) => Some(Profile::Unconfined),
        (_, None) => Some(Profile::RuntimeDefault),
    }
}

fn app_armor_name(field: &Field) -> Option<String> {
    let name = field.text()?;
    if name.trim() != name || name.len() > 4095 {
        return field
            .fail("this is not the name of a profile", "use at most 4095 characters, with no space around them");
    }
    Some(name.to_owned())
}

/// Kubernetes still honours the annotations that came before `appArmorProfile`, so they must not pass unheeded.
pub fn apply_app_armor_annotations(metadata: &Field, scope: &Scope, spec: &mut PodSpec) {
    let annotations = metadata.child("annotations");
    let Value::Map(entries) = annotations.value else { return };
    let mut profiles = HashMap::new();
    for entry in entries.iter() {
        let Some(container) = entry.key.strip_prefix(APP_ARMOR_ANNOTATION) else { continue };
        let field = annotations.entry(entry, true);
        if !scope.container_names.contains(container) {
            field
                .error(format!("the pod has no container {}", quote(container)), "end the key with a container's name");
        } else if let Some(profile) = annotated_profile(&field) {
            profiles.insert(container, (profile, field));
        }
    }
    for container in spec.init_containers.iter_mut().chain(&mut spec.containers).chain(&mut spec.ephemeral_containers) {
        if let Some((profile, field)) = profiles.get(container.name.as_str())
            && container.security_context.shared.app_armor_profile.get_or_insert_with(|| profile.clone()) != profile
        {
            field.error("the annotation contradicts the container's appArmorProfile", "remove the annotation");
        }
    }
}

fn annotated_profile(field: &Field) -> Option<Profile> {
    match field.as_text()? {
        "" | "runtime/default" => Some(Profile::RuntimeDefault),
        "unconfined" => Some(Profile::Unconfined),
        other => match other.strip_prefix("localhost/") {
            Some(name) if !name.is_empty() && !name.contains('\0') => Some(Profile::Localhost(name.to_owned())),
            _ => field.fail("this is not an AppArmor profile", "use runtime/default, unconfined or localhost/NAME"),
        },
    }
}

fn capabilities(field: &Field) -> Option<Capabilities> {
    let fields = field.fields()?;
    Some(Capabilities { add: fields.list("add", capability), drop: fields.list("drop", capability) })
}

/// The runtime passes over a name that it does not know, which would leave a misspelt `drop` without effect.
fn capability(field: &Field) -> Option<String> {
    let written = field.data()?;
    let upper = written.to_ascii_uppercase();
    let name = upper.strip_prefix("CAP_").unwrap_or(&upper);
    if CAPABILITIES.split(' ').any(|known| known == name) {
        return Some(name.to_owned());
    }
    let fix = match nearest(name, CAPABILITIES.split(' ')) {
        Some(meant) => format!("did you mean {meant:?}?"),
        None => "use a name from capabilities(7), or ALL".to_owned(),
    };
    field.object_to(format!("{} is not a Linux capability", quote(written)), fix);
    None
}

fn sysctl(field: &Field, spec: &PodSpec, seen: &mut HashSet<String>) -> Option<Sysctl> {
    let fields = field.fields()?;
    let value = fields.require("value", Field::string);
    let name_field = fields.required("name")?;
    let name = dotted(name_field.name(&names::SYSCTL)?);

    let (is_shared_with_host, host_field) = if name.starts_with("net.") {
        (spec.host_network, "hostNetwork")
    } else if IPC_SYSCTL_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) {
        (spec.host_ipc, "hostIPC")
    } else if fields.is_from_api_server() {
        // Admission fails the pod, as the kubelet's does.
        (false, "")
    } else {
        return name_field.fail(format!("{} applies to the whole machine", quote(&name)), "set it on the host");
    };
    if is_shared_with_host {
        let cause = format!("with {host_field}, {} would change the host", quote(&name));
        return name_field.fail(cause, format!("set it on the host, or remove {host_field}"));
    }
    if !seen.insert(name.clone()) {
        return name_field.fail(format!("{} is set twice", quote(&name)), "remove one of the two");
    }
    Some(Sysctl { name, value: value? })
}

/// Where slashes separate the parts, a dot belongs to an interface's name; the dotted form has the two swapped.
fn dotted(name: String) -> String {
    if name.matches(['.', '/']).next() != Some("/") {
        return name;
    }
    name.split('/').map(|part| part.replace('.', "/")).collect::<Vec<_>>().join(".")
}
