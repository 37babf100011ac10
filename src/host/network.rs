//! A pod's host name, hosts file and DNS settings.

use std::fs::{self, Permissions};
use std::net::{IpAddr, Ipv4Addr};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::PodHost;
use super::untrusted::has_content;
use crate::config::DnsSettings;
use crate::spec::{DnsPolicy, Pod};

/// systemd-resolved lists here the servers behind its loopback stub.
const RESOLVED_UPSTREAM: &str = "/run/systemd/resolve/resolv.conf";
// The resolver's own limits.
const MAX_SERVERS: usize = 3;
const MAX_SEARCHES: usize = 32;
const MAX_SEARCH_LIST_LENGTH: usize = 2048;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Dns {
    pub servers: Vec<String>,
    pub searches: Vec<String>,
    pub options: Vec<String>,
}

impl Dns {
    pub fn parse(resolv_conf: &str) -> Self {
        let mut dns = Self::default();
        for line in resolv_conf.lines() {
            let mut words = line.split(['#', ';']).next().unwrap_or_default().split_whitespace().map(str::to_owned);
            match words.next().as_deref() {
                Some("nameserver") => dns.servers.extend(words.next()),
                Some("search" | "domain") => {
                    let domains = words.map(|domain| domain.strip_suffix('.').unwrap_or(&domain).to_owned());
                    dns.searches = domains.filter(|domain| !domain.is_empty()).collect();
                }
                Some("options") => dns.options.extend(words),
                _ => {}
            }
        }
        dns
    }

    fn text(&self) -> String {
        let line = |word: &str, list: &[String]| {
            if list.is_empty() { String::new() } else { format!("{word} {}\n", list.join(" ")) }
        };
        let servers: String = self.servers.chunks(1).map(|server| line("nameserver", server)).collect();
        line("search", &self.searches) + &servers + &line("options", &self.options)
    }

    fn of_node(settings: &DnsSettings, host_network: bool) -> Result<Self> {
        let read = |path: &Path| fs::read_to_string(path).map(|text| Self::parse(&text));
        Ok(match &settings.resolv_conf {
            Some(path) if path.as_os_str().is_empty() => {
                Self { servers: vec!["127.0.0.1".into()], searches: vec![".".into()], options: vec![] }
            }
            Some(path) => read(path).with_context(|| format!("cannot read resolvConf {}", path.display()))?,
            None => {
                let own = read(Path::new("/etc/resolv.conf")).unwrap_or_default();
                // In a pod, loopback is the pod itself.
                let is_loopback = |server: &String| server.parse::<IpAddr>().is_ok_and(|server| server.is_loopback());
                if !host_network && own.servers.iter().all(is_loopback) {
                    read(Path::new(RESOLVED_UPSTREAM)).unwrap_or(own)
                } else {
                    own
                }
            }
        })
    }

    /// `local` is podward's own server, which also stands in for the host's.
    fn of_pod(Pod { metadata, spec }: &Pod, settings: &DnsSettings, local: Option<Ipv4Addr>) -> Result<Self> {
        let mut dns = if spec.dns_policy == DnsPolicy::None {
            Self::default()
        } else {
            Self::of_node(settings, spec.host_network)?
        };
        let local = local.map(|server| vec![server.to_string()]);
        if spec.wants_cluster_dns() && (local.is_some() || !settings.cluster_servers.is_empty()) {
            let domain = if local.is_some() { settings.domain() } else { &settings.cluster_domain };
            let own = [format!("{}.svc.{domain}", metadata.namespace), format!("svc.{domain}"), domain.to_owned()];
            dns.searches = own.into_iter().filter(|_| !domain.is_empty()).chain(dns.searches).collect();
            dns.servers = settings.cluster_servers.iter().map(ToString::to_string).collect();
            dns.options = vec!["ndots:5".into()];
        }
        dns.servers = local.unwrap_or(dns.servers);
        dns.servers.extend(spec.dns_config.nameservers.iter().map(ToString::to_string));
        dns.searches.extend(spec.dns_config.searches.iter().cloned());
        for option in &spec.dns_config.options {
            dns.options.retain(|other| other.split(':').next() != Some(&option.name));
            dns.options
                .push(option.value.as_ref().map_or(option.name.clone(), |value| format!("{}:{value}", option.name)));
        }
        for (list, most) in [(&mut dns.servers, MAX_SERVERS), (&mut dns.searches, MAX_SEARCHES)] {
            let mut seen = std::collections::HashSet::new();
            list.retain(|entry| seen.insert(entry.clone()));
            list.truncate(most);
        }
        while dns.searches.join(" ").len() > MAX_SEARCH_LIST_LENGTH {
            dns.searches.pop();
        }
        Ok(dns)
    }
}

impl PodHost {
    pub fn dns(&self) -> Result<Dns> {
        Dns::of_pod(&self.pod(), &self.host.config.dns, None)
    }

    /// `None` if the sandbox's own file will do. It is mounted for each container, so that a pod which is older than the
    /// name server gets it with a restart.
    pub(super) fn write_resolv_conf(&self, folder: &Path, ips: &[IpAddr]) -> Result<Option<PathBuf>> {
        let (pod, settings) = (self.pod(), &self.host.config.dns);
        let is_wanted = match pod.spec.wants_cluster_dns() {
            true => settings.cluster_servers.is_empty(),
            false => pod.spec.dns_policy != DnsPolicy::None && !pod.spec.host_network && settings.resolv_conf.is_none(),
        };
        let can_reach = pod.spec.host_network || ips.iter().any(IpAddr::is_ipv4);
        let Some(server) = self.host.names.server().filter(|_| is_wanted && can_reach) else { return Ok(None) };
        write_shared(folder.join("resolv.conf"), Dns::of_pod(&pod, settings, Some(server))?.text()).map(Some)
    }

    /// For when podward's name server goes for good. Running containers see the file change.
    pub fn forget_name_server(&self) {
        for file in [self.scratch(""), self.in_memory()].map(|folder| folder.join("resolv.conf")) {
            if file.exists() {
                let _ = self.dns().and_then(|dns| write_shared(file, dns.text()));
            }
        }
    }

    /// The short name, and with a subdomain the full one.
    fn names(&self) -> (String, Option<String>) {
        let Pod { metadata, spec } = &*self.pod();
        let short =
            format!("{:.63}", spec.hostname.as_ref().unwrap_or(&metadata.name)).trim_end_matches(['-', '.']).to_owned();
        let cluster = self.host.config.dns.domain();
        let full = spec
            .subdomain
            .as_ref()
            .map(|subdomain| format!("{short}.{subdomain}.{}.svc.{cluster}", metadata.namespace));
        (short, full)
    }

    pub fn hostname(&self) -> Result<String> {
        let (short, full) = self.names();
        let name = full.filter(|_| self.pod().spec.set_hostname_as_fqdn).unwrap_or(short);
        ensure!(
            name.len() <= 64,
            "the host name {name} is longer than Linux's 64 characters; shorten it or unset setHostnameAsFQDN"
        );
        Ok(name)
    }

    pub(super) fn write_hosts_file(&self, folder: &Path, ips: &[IpAddr]) -> Result<PathBuf> {
        let spec = &self.pod().spec;
        let mut text = if spec.host_network {
            "# Kubernetes-managed hosts file (host network).\n".to_owned()
                + &fs::read_to_string("/etc/hosts").unwrap_or_default()
        } else {
            let (short, full) = self.names();
            let names = full.map_or(short.clone(), |full| format!("{full}\t{short}"));
            let fixed = "# Kubernetes-managed hosts file.\n127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n\
                         fe00::0\tip6-localnet\nfe00::0\tip6-mcastprefix\nfe00::1\tip6-allnodes\nfe00::2\tip6-allrouters\n";
            ips.iter().fold(fixed.to_owned(), |text, ip| text + &format!("{ip}\t{names}\n"))
        };
        if !spec.host_aliases.is_empty() {
            text += "\n# Entries added by HostAliases.\n";
            text.extend(
                spec.host_aliases.iter().map(|alias| format!("{}\t{}\n", alias.ip, alias.hostnames.join("\t"))),
            );
        }
        write_shared(folder.join("hosts"), text)
    }
}

/// Running containers have it mounted, so it is not touched without need.
fn write_shared(file: PathBuf, text: String) -> Result<PathBuf> {
    if !has_content(&file, text.as_bytes()) {
        (fs::write(&file, text).and_then(|()| fs::set_permissions(&file, Permissions::from_mode(0o644))))
            .with_context(|| format!("cannot write {}", file.display()))?;
    }
    Ok(file)
}
