//! `metadata`.

use std::collections::BTreeMap;

use crate::manifest::diagnostic::{Severity, quote};
use crate::manifest::field::Field;
use crate::manifest::fields::Fields;
use crate::manifest::limits;
use crate::manifest::names::{self, Rule};
use crate::spec::{Kind, Meta, RESTART_ON_CHANGE, TemplateMeta};

const SERVER_FIELDS: [&str; 10] = [
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generation",
    "managedFields",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// The first is a copy of the whole object, so on a Secret it holds the values.
const BOOKKEEPING_ANNOTATIONS: [&str; 3] = [
    "kubectl.kubernetes.io/last-applied-configuration",
    "deployment.kubernetes.io/revision",
    "deprecated.daemonset.template.generation",
];

/// A Job's name becomes the value of a label.
const JOB_NAME: Rule = Rule {
    what: "name",
    fix: "use at most 63 lower-case letters, digits, '-' and '.', with a letter or digit at each end of each part",
    allows: |text| text.len() <= 63 && (names::DNS_SUBDOMAIN.allows)(text),
};

/// Its Jobs' names are 11 characters longer.
const CRON_JOB_NAME: Rule = Rule {
    what: "name",
    fix: "use at most 52 lower-case letters, digits, '-' and '.', with a letter or digit at each end of each part",
    allows: |text| text.len() <= 52 && (names::DNS_SUBDOMAIN.allows)(text),
};

pub fn object_meta(field: &Field, kind: Kind, default_namespace: &str) -> Option<Meta> {
    let rule = match kind {
        // Its pods' host names are made from it.
        Kind::StatefulSet => &names::DNS_LABEL,
        Kind::Service => &names::DNS_LABEL,
        Kind::Job => &JOB_NAME,
        Kind::CronJob => &CRON_JOB_NAME,
        _ => &names::DNS_SUBDOMAIN,
    };
    named_meta(field, rule, default_namespace)
}

pub fn named_meta(field: &Field, rule: &Rule, default_namespace: &str) -> Option<Meta> {
    let fields = field.fields()?;
    let name = match fields.given("generateName") {
        Some(prefix) if fields.given("name").is_none() => name_from_prefix(&prefix, rule),
        _ => fields.require("name", |name| name.name(rule)),
    };
    let namespace = fields.name("namespace", &names::DNS_LABEL).unwrap_or_else(|| default_namespace.to_owned());
    let TemplateMeta { labels, annotations } = common(&fields);
    Some(Meta { name: name?, namespace, labels, annotations })
}

pub fn template_meta(field: &Field) -> Option<TemplateMeta> {
    let fields = field.fields()?;
    fields.ignore(&["name", "generateName", "namespace"]);
    Some(common(&fields))
}

/// A random suffix would make a new object of every reading of the file.
fn name_from_prefix(field: &Field, rule: &Rule) -> Option<String> {
    let prefix = field.data()?;
    let name = prefix.trim_end_matches(['-', '.']);
    if !(rule.allows)(name) {
        return field.fail(format!("{} is not a valid prefix for a name", quote(prefix)), rule.fix);
    }
    let cause = format!("no suffix is generated, so the name is {}", quote(name));
    field.report.add(Severity::Notice, field.finding(cause, "set metadata.name to choose another"));
    Some(name.to_owned())
}

fn common(fields: &Fields) -> TemplateMeta {
    fields.ignore(&SERVER_FIELDS);
    TemplateMeta {
        labels: fields.given("labels").map(|field| labels(&field)).unwrap_or_default(),
        annotations: fields.given("annotations").map(|field| annotations(&field)).unwrap_or_default(),
    }
}

pub fn labels(field: &Field) -> BTreeMap<String, String> {
    let mut labels = BTreeMap::new();
    field.for_each_entry(&names::QUALIFIED_NAME, |key, value| {
        let value = if value.is_null() { None } else { value.name(&names::LABEL_VALUE) };
        labels.insert(key.to_owned(), value.unwrap_or_default());
    });
    labels
}

fn annotations(field: &Field) -> BTreeMap<String, String> {
    let mut annotations = BTreeMap::new();
    field.for_each_entry(&names::ANNOTATION_KEY, |key, value| {
        if !BOOKKEEPING_ANNOTATIONS.contains(&key) {
            let value = if value.is_null() { None } else { value.data() };
            if key == RESTART_ON_CHANGE && !matches!(value, Some("true" | "false")) {
                field.child(key).warn("only \"true\" turns this on", "write \"true\" or \"false\", in quotes");
            }
            annotations.insert(key.to_owned(), value.unwrap_or_default().to_owned());
        }
    });
    if annotations.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>() > limits::ANNOTATION_BYTES {
        let cause = format!("the annotations are larger than {} KiB", limits::ANNOTATION_BYTES >> 10);
        field.error(cause, "move the data to a ConfigMap");
    }
    annotations
}
