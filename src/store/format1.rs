//! Format 1 kept objects and pods only as it had decoded them. They are compared in the fields that it knew, so that
//! a field which is honoured since then does not look like an edit.

use serde_json::{Value, json};

use super::{Slot, derive_uid};
use crate::spec::{Kind, Object, ObjectKey, Pod};

/// Every name that format 1 wrote for a local object. This list never changes.
const FIELDS: &str = "action activeDeadlineSeconds add allowPrivilegeEscalation annotations appArmorProfile args \
    backoffLimit binaryData capabilities claimName command completionMode completions configMap configMapKeyRef \
    configMapRef containerName containerPort containers cpu data defaultMode divisor dnsConfig dnsPolicy downwardAPI \
    drop emptyDir env envFrom ephemeral-storage exec exitCodes failureThreshold fieldPath fieldRef fsGroup \
    fsGroupChangePolicy grpc host hostAliases hostIP hostIPC hostNetwork hostPID hostPath hostPort hostname hostnames \
    httpGet httpHeaders image imagePullPolicy imagePullSecrets initContainers initialDelaySeconds ip items key kind \
    labels level lifecycle limits livenessProbe localhostProfile medium memory metadata minReadySeconds mode mountPath \
    mountPropagation name nameservers namespace operator optional options parallelism path periodSeconds \
    persistentVolumeClaim podManagementPolicy port ports postStart preStop prefix priority priorityClassName \
    privileged procMount projected protocol readOnly readOnlyRootFilesystem readinessProbe replicas requests resource \
    resourceFieldRef resources restartPolicy restartPolicyRules role runAsGroup runAsNonRoot runAsUser \
    runtimeClassName scheme seLinuxOptions searches seccompProfile seconds secret secretKeyRef secretName secretRef \
    securityContext service serviceAccountName serviceName setHostnameAsFQDN shareProcessNamespace sizeLimit sleep \
    sources spec startupProbe stdin stdinOnce stopSignal subPath subPathExpr subdomain successThreshold \
    supplementalGroups suspend sysctls tcpSocket template terminationGracePeriodSeconds terminationMessagePath \
    terminationMessagePolicy timeoutSeconds tty type user value valueFrom values volumeClaimTemplates volumeMounts \
    volumes workingDir";
/// The keys in these are the user's.
const MAPS: [&str; 4] = ["annotations", "binaryData", "data", "labels"];

fn known_part(mut json: Value) -> Value {
    fn prune(json: &mut Value) {
        match json {
            Value::Array(items) => items.iter_mut().for_each(prune),
            Value::Object(fields) => {
                fields.retain(|name, _| FIELDS.split(' ').any(|known| known == name));
                fields.iter_mut().filter(|(name, _)| !MAPS.contains(&name.as_str())).for_each(|(_, it)| prune(it));
                // It knew these names only for a container, and wrote no list that had nothing that it knew.
                let is_pod = fields.contains_key("containers");
                fields.retain(|name, it| match name.as_str() {
                    "resources" if is_pod => false,
                    "resources" | "requests" | "limits" => *it != json!({}),
                    _ => true,
                });
            }
            _ => {}
        }
    }
    prune(&mut json);
    json
}

pub(super) fn is_same_object(old: &Object, new: &Object) -> bool {
    old == new || known_part(json!(old)) == known_part(json!(new))
}

pub fn is_same_spec(old: &Pod, new: &Pod) -> bool {
    known_part(json!(old.spec)) == known_part(json!(new.spec))
}

pub fn pod_uid(owner_id: &str, Pod { metadata, spec }: &Pod) -> String {
    derive_uid(&(owner_id, &metadata.namespace, &metadata.name, known_part(json!(spec))))
}

/// Only a pod's name told. `suffix` ends the name of each local pod of a Node.
pub fn slot(owner: &ObjectKey, pod_name: &str, suffix: &str) -> Option<Slot> {
    if owner.kind == Kind::Pod {
        return Some(Slot::default());
    }
    let rest = pod_name.strip_prefix(&owner.name)?;
    let rest = rest.strip_suffix(suffix).filter(|rest| !rest.is_empty()).unwrap_or(rest).strip_prefix('-')?;
    let (index, retry) = rest.split_once('-').unwrap_or((rest, "0"));
    Some(Slot { index: index.parse().ok()?, retry: retry.parse().ok()? })
}
