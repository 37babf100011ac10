//! A workload's `selector`. A workload owns the pods that it made, so the selector is only checked.

use std::collections::BTreeMap;

use super::meta;
use crate::manifest::diagnostic::quote;
use crate::manifest::field::Field;
use crate::manifest::names;

type Labels = BTreeMap<String, String>;

/// `labels` are the template's, unless it could not be read.
pub fn check(field: &Field, labels: Option<&Labels>) {
    let Some(fields) = field.fields() else { return };
    let (exact, expressions) = (fields.given("matchLabels"), fields.given("matchExpressions"));
    if let Some(exact) = &exact {
        check_exact(exact, labels);
    }
    if let Some(expressions) = &expressions {
        expressions.list(|expression| check_expression(expression, labels));
    }
    if exact.is_none() && expressions.is_none() {
        field.error("the selector selects nothing in particular", "put the template's labels under matchLabels");
    }
}

/// Checks `matchLabels`, or a ReplicationController's whole selector.
pub fn check_exact(field: &Field, labels: Option<&Labels>) {
    let wanted = meta::labels(field);
    if let Some((key, _)) = labels.and_then(|labels| wanted.iter().find(|(key, value)| labels.get(*key) != Some(value)))
    {
        mismatch(&field.child(key), key);
    }
}

fn check_expression(field: &Field, labels: Option<&Labels>) -> Option<()> {
    let fields = field.fields()?;
    let key = fields.require("key", |key| key.name(&names::QUALIFIED_NAME));
    let values = fields.list("values", |value| value.name(&names::LABEL_VALUE));
    let operator =
        fields.require("operator", |operator| operator.keyword(&["In", "NotIn", "Exists", "DoesNotExist"]))?;
    let takes_values = matches!(operator, "In" | "NotIn");
    if takes_values == field.child("values").value.is_empty() {
        let fix = "give values with In and NotIn, and none with Exists and DoesNotExist";
        return field.child("values").fail(format!("the values do not suit the operator {operator}"), fix);
    }
    let key = key?;
    let is_found = labels?.get(&key).is_some_and(|value| !takes_values || values.contains(value));
    if is_found != matches!(operator, "In" | "Exists") {
        mismatch(field, &key);
    }
    Some(())
}

fn mismatch(field: &Field, key: &str) {
    let cause = format!("the selector does not match the template's labels on {}", quote(key));
    field.error(cause, "make it agree with template.metadata.labels");
}
