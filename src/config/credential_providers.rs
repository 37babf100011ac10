//! A `CredentialProviderConfig`: the programs that know registries' passwords.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Map, Value};

use super::{ClusterConfig, Fields};
use crate::clock::parse_duration;
use crate::manifest;

/// They differ in nothing that podward uses.
const VERSIONS: [&str; 3] = ["v1", "v1beta1", "v1alpha1"];

/// Not `Debug`, since its arguments and variables may hold a key.
pub struct CredentialProvider {
    pub name: String,
    pub program: PathBuf,
    pub match_images: Vec<String>,
    pub default_cache_duration: Duration,
    pub api_version: String,
    pub args: Vec<String>,
    pub env: Vec<(String, String)>,
}

impl CredentialProvider {
    pub fn load_all(config: &ClusterConfig) -> Result<Vec<Self>> {
        let Some(path) = &config.credential_provider_config else { return Ok(Vec::new()) };
        let programs = (config.credential_provider_bin_dir.as_ref())
            .context("--image-credential-provider-config needs --image-credential-provider-bin-dir")?;
        let mut providers = Vec::new();
        for file in files_of(path)? {
            read_file(&file, programs, &mut providers).with_context(|| file.display().to_string())?;
        }
        ensure!(!providers.is_empty(), "{} names no credential provider; add one, or drop the flag", path.display());
        Ok(providers)
    }

    fn read(entry: Map<String, Value>, programs: &Path) -> Result<Self> {
        let mut fields = Fields { rest: entry, faults: Vec::new() };
        let name: String = fields.take("name").unwrap_or_default();
        let is_file_name = !matches!(name.as_str(), "" | "." | "..") && !name.contains(['/', ' ']);
        fields.require(is_file_name, "name: must be that of a program in the bin dir");
        let program = programs.join(&name);
        let can_run = fs::metadata(&program).is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0);
        fields.require(can_run || !is_file_name, &format!("{} is not an executable file", program.display()));
        let match_images: Vec<String> = fields.take("matchImages").unwrap_or_default();
        fields.require(!match_images.is_empty(), "matchImages: needs at least one pattern");
        fields.require(fields.rest.contains_key("defaultCacheDuration"), "defaultCacheDuration: is required");
        let default_cache_duration = fields.parsed("defaultCacheDuration", parse_duration).unwrap_or_default();
        let api_version: String = fields.take("apiVersion").unwrap_or_default();
        let version = api_version.strip_prefix("credentialprovider.kubelet.k8s.io/").unwrap_or_default();
        fields.require(VERSIONS.contains(&version), "apiVersion: must be credentialprovider.kubelet.k8s.io/v1");
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let variable = |it: &Value| Some((text(&it["name"])?, it.get("value").map_or(Some(String::new()), text)?));
        let (args, env) = (secret_list(&mut fields, "args", text), secret_list(&mut fields, "env", variable));
        let wants_token = fields.rest.remove("tokenAttributes").is_some_and(|it| !it.is_null());
        fields.require(!wants_token, "tokenAttributes: podward gives plugins no service account tokens; remove it");
        fields.faults.extend(fields.rest.keys().map(|field| format!("{field}: unknown field")));
        ensure!(fields.faults.is_empty(), "provider {name:?}: {}", fields.faults.join("; "));
        Ok(Self { name, program, match_images, default_cache_duration, api_version, args, env })
    }
}

/// The parser's own message would quote a value.
fn secret_list<T>(fields: &mut Fields, name: &str, read: impl Fn(&Value) -> Option<T>) -> Vec<T> {
    let list = match fields.rest.remove(name).unwrap_or_default() {
        Value::Null => Some(Vec::new()),
        Value::Array(items) => items.iter().map(read).collect(),
        _ => None,
    };
    fields.require(list.is_some(), &format!("{name}: must be a list, with every value in quotes"));
    list.unwrap_or_default()
}

fn files_of(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let entries = fs::read_dir(path).with_context(|| format!("cannot read {}", path.display()))?;
    let is_config = |file: &PathBuf| file.extension().is_some_and(|it| it == "json" || it == "yaml" || it == "yml");
    let files: std::collections::BTreeSet<_> = entries.flatten().map(|entry| entry.path()).filter(is_config).collect();
    Ok(files.into_iter().collect())
}

fn read_file(file: &Path, programs: &Path, providers: &mut Vec<CredentialProvider>) -> Result<()> {
    let bytes = fs::read(file).context("cannot read the credential providers")?;
    let mut config = manifest::parse_json_value(&file.to_string_lossy(), &bytes).map_err(|fault| anyhow!("{fault}"))?;
    let version = config["apiVersion"].as_str().and_then(|it| it.strip_prefix("kubelet.config.k8s.io/"));
    ensure!(
        config["kind"] == "CredentialProviderConfig" && version.is_some_and(|it| VERSIONS.contains(&it)),
        "it must have kind: CredentialProviderConfig and apiVersion: kubelet.config.k8s.io/v1"
    );
    let Value::Array(entries) = config["providers"].take() else { bail!("providers: must be a list") };
    for entry in entries {
        let Value::Object(entry) = entry else { bail!("providers: each must be a mapping") };
        let provider = CredentialProvider::read(entry, programs)?;
        ensure!(providers.iter().all(|it| it.name != provider.name), "provider {:?} is named twice", provider.name);
        providers.push(provider);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_fault_is_named_and_no_value_is_quoted() {
        let fault = |entry: Value| {
            let entry = entry.as_object().unwrap().clone();
            CredentialProvider::read(entry, Path::new("/bin")).err().map(|error| error.to_string())
        };
        let version = "credentialprovider.kubelet.k8s.io/v1";
        let good = json!({"name": "sh", "matchImages": ["a"], "defaultCacheDuration": "0s", "apiVersion": version});
        assert_eq!(fault(good), None);
        let all = fault(json!({"name": "../bin/sh", "env": "hunter2", "tokenAttributes": {}, "arg": []})).unwrap();
        for field in ["name", "matchImages", "defaultCacheDuration", "apiVersion", "env", "tokenAttributes", "arg"] {
            assert!(all.contains(&format!(" {field}: ")) && !all.contains("hunter2"), "{field}: {all}");
        }
        assert!(fault(json!({"name": "absent"})).unwrap().contains("/bin/absent is not an executable file"));
    }
}
