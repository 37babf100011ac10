//! A container's variables, and the values that the downward API hands out.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;

use anyhow::{Context, Result, bail, ensure};

use super::budget::{ProcessBudget, Turn};
use super::{Objects, PodHost};
use crate::spec::*;

/// Variables in the order in which they were first set.
#[derive(Default)]
pub struct Environment {
    pairs: Vec<(String, String)>,
    positions: HashMap<String, usize>,
    budget: ProcessBudget,
}

/// The keys and values of a ConfigMap or Secret, read where they lie.
#[derive(Clone, Copy)]
pub enum Data<'a> {
    ConfigMap(&'a ConfigMap),
    Secret(&'a Secret),
    /// It does not exist, but is optional.
    Absent,
}

pub fn data_of<'a>(pod_host: &PodHost, objects: &'a Objects, key: &ObjectKey, optional: bool) -> Result<Data<'a>> {
    Ok(match objects.get(key).map(|object| &**object) {
        Some(Object::Secret(secret)) => Data::Secret(secret),
        Some(Object::ConfigMap(map)) => Data::ConfigMap(map),
        _ if optional => Data::Absent,
        _ => bail!("{key} does not exist; {}", pod_host.how_to_add()),
    })
}

/// A ConfigMap's binaryData is for volumes only.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Variables,
    Files,
}

impl<'a> Data<'a> {
    pub fn get(self, key: &str, purpose: Purpose) -> Option<&'a [u8]> {
        let text = || self.texts()?.get(key).map(String::as_bytes);
        self.blobs(purpose).and_then(|blobs| blobs.get(key)).map(|blob| blob.0.as_slice()).or_else(text)
    }

    pub fn entries(self, purpose: Purpose) -> impl Iterator<Item = (&'a str, &'a [u8])> {
        let texts = self.texts().into_iter().flatten().map(|(key, text)| (key.as_str(), text.as_bytes()));
        texts.chain(self.blobs(purpose).into_iter().flatten().map(|(key, blob)| (key.as_str(), blob.0.as_slice())))
    }

    fn texts(self) -> Option<&'a BTreeMap<String, String>> {
        if let Self::ConfigMap(map) = self { Some(&map.data) } else { None }
    }

    fn blobs(self, purpose: Purpose) -> Option<&'a BTreeMap<String, Blob>> {
        match self {
            Self::ConfigMap(map) => (purpose == Purpose::Files).then_some(&map.binary_data),
            Self::Secret(secret) => Some(&secret.data),
            Self::Absent => None,
        }
    }
}

impl Environment {
    pub fn of(pod_host: &PodHost, container: &Container, ips: &[IpAddr]) -> Result<Self> {
        let (pod, objects) = (pod_host.pod(), pod_host.objects());
        let key = |kind, name: &str| ObjectKey::new(kind, &pod.metadata.namespace, name);
        let mut env = Self::default();
        for (name, value) in &pod_host.resolved()?.service_variables {
            env.set(name.clone(), value.clone())?;
        }
        if pod.spec.wants_service_links() {
            let local = pod_host.host.names.variables(&pod.metadata.namespace);
            local.into_iter().try_for_each(|(name, value)| env.set(name, value))?;
        }
        for EnvFrom { prefix, source } in &container.env_from {
            let (object, optional) = match source {
                EnvFromSource::ConfigMapRef(map) => (key(Kind::ConfigMap, &map.name), map.optional),
                EnvFromSource::SecretRef(secret) => (key(Kind::Secret, &secret.name), secret.optional),
            };
            for (name, value) in data_of(pod_host, &objects, &object, optional)?.entries(Purpose::Variables) {
                env.set(format!("{prefix}{name}"), as_variable(value, &object, name)?)?;
            }
        }
        let from_key = |kind, wanted: &KeyRef| {
            let object = key(kind, &wanted.name);
            match data_of(pod_host, &objects, &object, wanted.optional)?.get(&wanted.key, Purpose::Variables) {
                Some(value) => as_variable(value, &object, &wanted.key).map(Some),
                None if wanted.optional => Ok(None),
                None => bail!("{object} has no key {:?}; add the key, or mark the reference optional", wanted.key),
            }
        };
        for EnvVar { name, source } in &container.env {
            let value = match source {
                EnvValue::Value(text) => {
                    Some(expand(text, MAX_WORD_BYTES, |name| env.get(name)).with_context(|| too_long(name))?)
                }
                EnvValue::ValueFrom(EnvSource::Field(field)) => Some(pod_host.field(&field.field_path, ips)),
                EnvValue::ValueFrom(EnvSource::Resource(field)) => Some(pod_host.resource(field, Some(container))?),
                EnvValue::ValueFrom(EnvSource::ConfigMapKey(wanted)) => from_key(Kind::ConfigMap, wanted)?,
                EnvValue::ValueFrom(EnvSource::SecretKey(wanted)) => from_key(Kind::Secret, wanted)?,
            };
            value.map_or(Ok(()), |value| env.set(name.clone(), value))?;
        }
        Ok(env)
    }

    fn set(&mut self, name: String, value: String) -> Result<()> {
        ensure!(name.len() + "=".len() + value.len() <= MAX_WORD_BYTES, too_long(&name));
        self.budget.spend(name.len() + value.len())?;
        // runc would refuse it with an error that quotes it.
        ensure!(!value.contains('\0'), "variable {name} holds a NUL byte; remove that, or mount the value as a file");
        match self.positions.get(&name) {
            Some(&position) => self.pairs[position].1 = value,
            None => {
                self.positions.insert(name.clone(), self.pairs.len());
                self.pairs.push((name, value));
            }
        }
        Ok(())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.positions.get(name).map(|&position| self.pairs[position].1.as_str())
    }

    /// `field` is the name of the list, for an error.
    pub fn expand_all(&mut self, field: &str, words: &[String]) -> Result<Vec<String>> {
        let expanded = |(index, word): (usize, &String)| {
            let word = expand(word, MAX_WORD_BYTES, |name| self.get(name)).with_context(|| {
                format!("{field}[{index}] expands to more than the 128 KiB that Linux allows; pass the value in a file")
            })?;
            self.budget.spend(word.len()).map(|()| word)
        };
        words.iter().enumerate().map(expanded).collect()
    }

    pub fn into_pairs(self) -> (Vec<(String, String)>, Turn) {
        (self.pairs, self.budget.turn)
    }
}

/// An argument or a variable. With its closing NUL, 128 KiB.
const MAX_WORD_BYTES: usize = (128 << 10) - 1;

fn too_long(name: &str) -> String {
    format!("variable {name:.256} is longer than the 128 KiB that Linux allows; mount the value as a file")
}

fn as_variable(value: &[u8], object: &ObjectKey, key: &str) -> Result<String> {
    let cause = || format!("key {key:?} of {object} is not text, so it cannot be a variable; mount it as a file");
    str::from_utf8(value).ok().map(str::to_owned).with_context(cause)
}

/// As Go quotes it, since that is how programs read the files of labels and annotations.
fn quoted(text: &str) -> String {
    let escaped = |letter: char| match (letter, "\x07\x08\t\n\x0b\x0c\r".find(letter)) {
        (_, Some(position)) => format!("\\{}", &"abtnvfr"[position..=position]),
        ('"' | '\\', _) => format!("\\{letter}"),
        // Past its first letter, Rust escapes in a string what Go calls unprintable.
        _ if letter == '\'' || format!(" {letter}").escape_debug().count() == 2 => letter.to_string(),
        (..'\u{80}', _) => format!("\\x{:02x}", letter as u32),
        (..'\u{10000}', _) => format!("\\u{:04x}", letter as u32),
        _ => format!("\\U{:08x}", letter as u32),
    };
    format!("\"{}\"", text.chars().map(escaped).collect::<String>())
}

impl PodHost {
    pub(super) fn field(&self, field: &PodField, ips: &[IpAddr]) -> String {
        let (pod, host_ips) = (self.pod(), self.host.ips());
        let Pod { metadata: meta, spec } = &*pod;
        let ips = if spec.host_network { &host_ips } else { ips };
        let joined = |ips: &[IpAddr]| ips.iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
        let lines = |map: &BTreeMap<String, String>| {
            map.iter().map(|(key, value)| format!("{key}={}", quoted(value))).collect::<Vec<_>>().join("\n")
        };
        match field {
            PodField::Name => meta.name.clone(),
            PodField::Namespace => meta.namespace.clone(),
            PodField::Uid => self.uid.clone(),
            PodField::Labels => lines(&meta.labels),
            PodField::Annotations => lines(&meta.annotations),
            PodField::Label(key) => meta.labels.get(key).cloned().unwrap_or_default(),
            PodField::Annotation(key) => meta.annotations.get(key).cloned().unwrap_or_default(),
            PodField::NodeName => self.host.name.clone(),
            PodField::ServiceAccountName => spec.service_account_name.clone().unwrap_or_else(|| "default".into()),
            PodField::HostIp => self.host.ip().to_string(),
            PodField::HostIps => joined(&host_ips),
            PodField::PodIp => ips.first().map(ToString::to_string).unwrap_or_default(),
            PodField::PodIps => joined(ips),
        }
    }

    /// An unset limit reads as the pod's, or else as all that the node has for pods.
    pub(super) fn resource(&self, field: &ResourceFieldRef, own: Option<&Container>) -> Result<String> {
        let pod = self.pod();
        let named = field
            .container_name
            .as_ref()
            .and_then(|name| pod.spec.index_of(name))
            .map(|index| pod.spec.container(index));
        let container = named.or(own).context("resourceFieldRef names no container of this pod")?;
        let Resources { requests, .. } = &container.resources;
        let limit =
            |resource| pod.spec.container_limit(container, resource).unwrap_or_else(|| self.host.allocatable(resource));
        let pages = |wanted| requests.huge_pages().find(|(size, _)| *size == wanted).map_or(0, |(_, bytes)| bytes);
        let (amount, unit) = match field.resource {
            ResourceField::HugePages2MiLimit | ResourceField::HugePages2MiRequest => {
                (pages(2 << 20), field.divisor.value())
            }
            ResourceField::HugePages1GiLimit | ResourceField::HugePages1GiRequest => {
                (pages(1 << 30), field.divisor.value())
            }
            ResourceField::CpuLimit => (limit(Resource::Cpu), field.divisor.milli()),
            ResourceField::CpuRequest => (requests.amount(Resource::Cpu).unwrap_or(0), field.divisor.milli()),
            ResourceField::MemoryLimit => (limit(Resource::Memory), field.divisor.value()),
            ResourceField::MemoryRequest => (requests.amount(Resource::Memory).unwrap_or(0), field.divisor.value()),
            ResourceField::StorageLimit => (limit(Resource::EphemeralStorage), field.divisor.value()),
            ResourceField::StorageRequest => {
                (requests.amount(Resource::EphemeralStorage).unwrap_or(0), field.divisor.value())
            }
        };
        Ok(amount.div_ceil(unit.max(1)).to_string())
    }
}
