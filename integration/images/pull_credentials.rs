//! Pulling from a registry on loopback that demands a password.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::harness::*;

fn auths(entry: Value) -> Value {
    json!({Registry::reference("").trim_end_matches('/'): entry})
}

fn login(password: &str) -> Value {
    auths(json!({"username": Registry::USER, "password": password}))
}

fn docker_config(auths: Value) -> String {
    json!({"auths": auths}).to_string()
}

fn pull_secret(name: &str, auths: Value) -> Value {
    let data = json!({".dockerconfigjson": docker_config(auths)});
    object("Secret", name, json!({"type": "kubernetes.io/dockerconfigjson", "stringData": data}))
}

fn guarded_image(registry: &Registry) -> String {
    let image = Image::named(&Registry::reference("guarded:1")).with_file("pushed", "only in the registry");
    registry.push(&image);
    image.name
}

/// Always pulls, so the image being there already does not help it.
fn puller(name: &str, image: &str, secrets: &[&str]) -> Manifest {
    let secrets: Vec<_> = secrets.iter().map(|name| json!({"name": name})).collect();
    let app = shell("app", "cat /pushed").image(image).pull("Always");
    manifest(name).restart("Never").with(json!({"imagePullSecrets": secrets})).app(app)
}

#[test]
fn each_pull_secret_is_tried_and_serves_only_the_pods_that_name_it() {
    on_node(|node| {
        let (registry, agent) = (Registry::start_with_password(), node.agent());
        let image = guarded_image(&registry);
        let pair = BASE64_STANDARD.encode(format!("{}:{}", Registry::USER, Registry::PASSWORD));
        let old = json!({".dockercfg": auths(json!({"auth": pair.trim_end_matches('=')})).to_string()});
        let secrets = [
            pull_secret("right", login(Registry::PASSWORD)),
            pull_secret("wrong", login("hunter2")),
            pull_secret("no-user", auths(json!({"auth": BASE64_STANDARD.encode("hunter2")}))),
            object("Secret", "old", json!({"type": "kubernetes.io/dockercfg", "stringData": old})),
        ];
        let allowed = [puller("second", &image, &["absent", "wrong", "right"]), puller("old", &image, &["old"])];
        agent.put("all", &[&secrets[..], &allowed.map(|pod| pod.object())].concat());
        Pod::named("second").wait_for_phase("Succeeded");

        let denied = agent.add(puller("denied", &image, &["absent", "wrong", "no-user"]));
        let status = denied.wait_for_state("app", "waiting ImagePullBackOff");
        assert_contains(status.container("app").waiting_message(), &["401", "Secret absent does not exist"]);
        assert_nowhere(&agent, "hunter2");
        Pod::named("old").wait_for_phase("Succeeded");
    });
}

#[test]
fn dockers_config_is_found_in_each_of_its_places() {
    on_node(|node| {
        let registry = Registry::start_with_password();
        let pod = puller("puller", &guarded_image(&registry), &[]).save();
        let at = |folder| format!("{}/{folder}", paths::SCRATCH);
        for (folder, variable) in
            [(paths::ROOT_DIR.into(), None), (at("home/.docker"), None), (at("own"), Some(at("own")))]
        {
            let file = paths::write(format!("{folder}/config.json"), docker_config(login(Registry::PASSWORD)));
            let mut command = node.podward_command(&["run", &pod]);
            command.env("HOME", at("home")).env_remove("DOCKER_CONFIG").envs(variable.map(|it| ("DOCKER_CONFIG", it)));
            assert_eq!(
                Process::spawn("podward", command).finish().assert_code(0).stdout,
                "[app] only in the registry\n"
            );
            std::fs::remove_file(file).unwrap();
        }
    });
}

#[test]
fn pods_that_need_one_image_at_once_download_it_once() {
    on_node(|node| {
        let registry = Registry::start();
        let app = checking("app", &[("cat /pushed", "only in the registry")]).image(&guarded_image(&registry));
        let template = manifest("many").restart("Never").with(json!({"hostNetwork": true})).app(app);
        node.assert_all_succeed(&[template.template_of("Job", json!({"completions": 3, "parallelism": 3}))]);
        assert_eq!(registry.pulls("guarded:1"), 1);
    });
}

#[test]
fn a_pull_secret_may_have_any_form_that_the_kubelet_reads() {
    on_node(|node| {
        let registry = Registry::start_with_password();
        let image = guarded_image(&registry);
        let (user, password) = (Registry::USER, Registry::PASSWORD);
        let forms = [
            ("glob", json!({"*7.0.0.1:5000": {"username": user, "password": password}})),
            ("null", auths(json!({"username": user, "password": password, "auth": null}))),
            ("capitals", auths(json!({"Username": user, "Password": password}))),
        ];
        let objects = forms.map(|(name, auths)| [pull_secret(name, auths), puller(name, &image, &[name]).object()]);
        node.assert_all_succeed(&objects.concat());
    });
}

#[test]
fn a_credential_provider_is_asked_once_and_one_that_fails_is_named_but_not_quoted() {
    on_node(|node| {
        const VERSION: &str = "credentialprovider.kubelet.k8s.io/v1";
        let registry = Registry::start_with_password();
        let (image, asked) = (guarded_image(&registry), paths::write("asked", ""));
        let provider = |name: &str, script: &str, pattern: &str| {
            let program = paths::write(format!("plugins/{name}"), format!("#!/bin/sh\n{script}\n"));
            std::fs::set_permissions(program, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
            let answer = json!({
                "kind": "CredentialProviderResponse", "apiVersion": VERSION, "cacheKeyType": "Registry",
                "auth": login(Registry::PASSWORD),
            });
            json!({
                "name": name, "apiVersion": VERSION, "matchImages": [Registry::reference(pattern)],
                "defaultCacheDuration": "1h", "args": [asked], "env": [{"name": "ANSWER", "value": answer.to_string()}],
            })
        };
        let providers = [
            provider("good", r#"cat >>"$1"; echo "$ANSWER""#, "guarded"),
            provider("bad", "echo hunter2; echo hunter2 >&2", ""),
        ];
        let config = json!({"kind": "CredentialProviderConfig", "apiVersion": "kubelet.config.k8s.io/v1", "providers": providers});
        let config = paths::write("providers.json", config.to_string());
        let mut podward = node.podward_command(&["agent", "--image-credential-provider-config", &config]);
        let mut without_folder = node.podward(&["agent", "--image-credential-provider-config", &config]);
        assert_contains(without_folder.finish().assert_code(1).stderr, &["--image-credential-provider-bin-dir"]);
        podward.args(["--image-credential-provider-bin-dir", &format!("{}/plugins", paths::SCRATCH)]);
        podward.args(["--pod-manifest-path", paths::MANIFESTS, "--read-only-port", &API_PORT.to_string()]);
        let agent = Process::spawn("podward-agent", podward);
        let add = |name, image: &str| {
            paths::write(Pod::named(name).manifest_path(), puller(name, image, &[]).to_string());
            Pod::named(name)
        };
        add("first", &image).wait_for_phase("Succeeded");
        add("second", &image).wait_for_phase("Succeeded");
        let request = json!({"kind": "CredentialProviderRequest", "apiVersion": VERSION, "image": Registry::reference("guarded")});
        assert_eq!(serde_json::from_str::<Value>(&paths::read(&asked)).unwrap(), request);

        let status = add("denied", &Registry::reference("other:1")).wait_for_state("app", "waiting ImagePullBackOff");
        assert_contains(status.container("app").waiting_message(), &["credential provider bad failed", "not JSON"]);
        assert!(!agent.output().stderr.contains("hunter2") && !agent.output().stderr.contains("\"password\""));
    });
}
