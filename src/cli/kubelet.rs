//! The kubelet's command line: the program's under that name, and the part of it that `podward agent` shares.

use std::ffi::OsString;
use std::path::Path;

use clap::{Arg, ArgAction, ArgMatches, Command, Parser};
use serde_json::Value;

use super::{Globals, agent};
use crate::config::{FLAGS, Flag, Form};
use crate::host::KUBELET_ROOT_DIR;

/// podward in the kubelet's place
///
/// It takes every flag of kubelet 1.34. Those that are not listed here mean what the field of the same name means
/// in the config file, and beat it. One warning names those that have no effect.
#[derive(Parser)]
#[command(name = "kubelet", max_term_width = 100, args_override_self = true)]
struct Kubelet {
    #[command(flatten)]
    args: agent::Args,
    #[command(flatten)]
    globals: Globals,
}

/// `None` unless the program was started as `kubelet`. Its helpers are started as `podward`.
pub fn parse() -> Option<(Globals, agent::Args)> {
    std::env::args_os().next().filter(|program| Path::new(program).ends_with("kubelet"))?;
    let examples = "Examples:
  kubelet --config /var/lib/kubelet/config.yaml \\
    --kubeconfig /etc/kubernetes/kubelet.conf
  kubelet --pod-manifest-path /etc/kubernetes/manifests";
    let matches = <Kubelet as clap::CommandFactory>::command()
        .after_help(examples)
        .mut_arg("root_dir", |arg| arg.env(None).default_value(KUBELET_ROOT_DIR).help("Where the state is kept"))
        .mut_arg("container_runtime_endpoint", |arg| arg.help("containerd's socket [default: the system's]"))
        .get_matches_from(std::env::args_os().map(with_dashes));
    let Kubelet { args, globals } = clap::FromArgMatches::from_arg_matches(&matches).unwrap_or_else(|it| it.exit());
    // A process of that name is taken for one that destroys podward's pods.
    let _ = nix::sys::prctl::set_name(c"podward");
    Some((Globals { is_kubelet: true, ..globals }, args))
}

/// The kubelet takes `--max_pods` for `--max-pods`.
fn with_dashes(word: OsString) -> OsString {
    let Some(flag) = word.to_str().filter(|word| word.starts_with("--")) else { return word };
    let (name, value) = flag.split_at(flag.find('=').unwrap_or(flag.len()));
    (name.replace('_', "-") + value).into()
}

/// Those of [`FLAGS`] that were given.
pub struct FieldFlags(pub Vec<(&'static Flag, Value)>);

impl clap::Args for FieldFlags {
    fn augment_args(command: Command) -> Command {
        command.args(FLAGS.iter().map(|flag @ &Flag(name, form, _)| {
            let arg = Arg::new(name).long(name).value_name("VALUE").hide(true).action(ArgAction::Append);
            let arg = arg.value_parser(move |text: &str| flag.parse(text));
            match form {
                Form::Switch => arg.num_args(0..=1).require_equals(true).default_missing_value("true"),
                _ => arg.allow_hyphen_values(true),
            }
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for FieldFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |flag: &'static Flag| Some((flag, matches.get_many(flag.0)?.cloned().reduce(repeat)?));
        Ok(Self(FLAGS.iter().filter_map(given).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}

/// A flag that comes again adds to its list or mapping, and replaces any other value.
fn repeat(earlier: Value, later: Value) -> Value {
    match (earlier, later) {
        (Value::Array(earlier), Value::Array(later)) => [earlier, later].concat().into(),
        (Value::Object(earlier), Value::Object(later)) => earlier.into_iter().chain(later).collect(),
        (_, later) => later,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn given(line: &str) -> Option<Value> {
        let kubelet = Kubelet::try_parse_from(line.split(' ').map(|word| with_dashes(word.into()))).ok()?;
        Some(kubelet.args.fields.0.into_iter().map(|(flag, value)| (flag.0, value)).collect())
    }

    #[test]
    fn flags_are_spelt_and_repeated_as_for_the_kubelet() {
        let line = "kubelet --max_pods=1 --max-pods 2 --oom-score-adj -999 --fail-swap-on=F --runonce -v 2 --v=3 \
                    --cluster-dns=::1,::2 --cluster-dns=::3 --cluster-domain=a_b --resolv-conf= --config=a --config=b \
                    --eviction-hard=memory.available<1Gi --eviction-hard=nodefs.available<5% --kubeconfig= \
                    --node-labels= --register-with-taints= --cloud-provider= --hostname-override= --node-ip=";
        let expected = json!({
            "max-pods": 2, "oom-score-adj": -999, "fail-swap-on": false, "runonce": true,
            "cluster-dns": ["::1", "::2", "::3"], "cluster-domain": "a_b", "resolv-conf": "",
            "eviction-hard": {"memory.available": "1Gi", "nodefs.available": "5%"},
        });
        assert_eq!(given(line), Some(expected));
        for wrong in ["--max-pods=x", "--runonce false", "--kube-reserved=cpu", "--cloud-provider=aws", "--other"] {
            assert_eq!(given(&format!("kubelet {wrong}")), None, "{wrong}");
        }
    }
}
