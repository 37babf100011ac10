//! A pod's host name, hosts file and resolver settings.

use crate::manifest::field::Field;
use crate::manifest::fields::Fields;
use crate::manifest::names;
use crate::spec::{DnsConfig, DnsOption, DnsPolicy, HostAlias, PodSpec};

const MAX_SERVERS: usize = 3;
const MAX_SEARCHES: usize = 32;
const MAX_SEARCH_LENGTH: usize = 2048;

pub fn read(field: &Field, fields: &Fields, spec: &mut PodSpec) {
    spec.hostname = fields.name("hostname", &names::DNS_LABEL);
    spec.subdomain = fields.name("subdomain", &names::DNS_LABEL);
    spec.set_hostname_as_fqdn = fields.flag("setHostnameAsFQDN");
    spec.host_aliases = fields.list("hostAliases", host_alias);
    spec.dns_policy = fields.read("dnsPolicy", Field::choice).unwrap_or_default();
    spec.dns_config = fields.read("dnsConfig", config).unwrap_or_default();
    if spec.dns_policy == DnsPolicy::None && field.child("dnsConfig").child("nameservers").value.is_empty() {
        field.child("dnsPolicy").error("None leaves the pod with no name server", "add dnsConfig.nameservers");
    }
}

fn host_alias(field: &Field) -> Option<HostAlias> {
    let fields = field.fields()?;
    let hostnames = fields.list("hostnames", |name| name.name(&names::DNS_SUBDOMAIN));
    Some(HostAlias { ip: fields.require("ip", Field::address)?, hostnames })
}

fn config(field: &Field) -> Option<DnsConfig> {
    let fields = field.fields()?;
    let nameservers = fields.list("nameservers", Field::address);
    if nameservers.len() > MAX_SERVERS {
        field.child("nameservers").error("too many name servers", format!("keep at most {MAX_SERVERS}"));
    }
    let searches = fields.list("searches", |domain| domain.name(&names::SEARCH_DOMAIN));
    if searches.len() > MAX_SEARCHES || searches.join(" ").len() > MAX_SEARCH_LENGTH {
        let fix = format!("keep at most {MAX_SEARCHES} domains and {MAX_SEARCH_LENGTH} characters");
        field.child("searches").error("the search list is too long", fix);
    }
    Some(DnsConfig { nameservers, searches, options: fields.list("options", option) })
}

fn option(field: &Field) -> Option<DnsOption> {
    let fields = field.fields()?;
    let value = fields.read("value", |value| value.loose_name(&names::RESOLVER_OPTION));
    Some(DnsOption { name: fields.require("name", |name| name.loose_name(&names::RESOLVER_OPTION))?, value })
}
