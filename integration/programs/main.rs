//! The program in a test's containers. It writes down what happens to it, and tests judge by that.
//!
//! | subcommand | is | writes |
//! |---|---|---|
//! | `run [OPTIONS]` | the main process | `start`, `listen`, `signal SIGTERM`, `exit 0`, `tcp <peer>`, `http <switch> <answer>` |
//! | `hook NAME [--takes SECONDS] [--code N]` | an exec hook | `hook NAME`, `hook-done NAME` |
//! | `probe SWITCH` | an exec probe | `probe <switch> <answer>` |
//! | `lock` | a lock on the file of its stdin, for as long as that is open | nothing; it fails if another has one |
//! | `resolve NAME` | a lookup through the C library | nothing; it prints the addresses, or `none` |

mod answer;
mod echo;
mod exec;
mod graceful;
mod http;
mod journal;
mod observe;
mod options;
mod run;

fn main() {
    let args: Vec<String> = std::env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>().as_slice() {
        ["run", options @ ..] => run::run(options),
        ["hook", name, options @ ..] => exec::hook(name, options),
        ["probe", switch] => exec::probe(switch),
        ["lock"] => {
            let file = std::os::fd::AsFd::as_fd(&std::io::stdin()).try_clone_to_owned().map(std::fs::File::from);
            std::process::exit(file.expect("it has a stdin").try_lock().is_err().into());
        }
        ["resolve", name] => {
            let found = std::net::ToSocketAddrs::to_socket_addrs(&(*name, 0)).into_iter().flatten();
            let found = Vec::from_iter(std::collections::BTreeSet::from_iter(found.map(|it| it.ip().to_string())));
            println!("{}", if found.is_empty() { "none".into() } else { found.join(" ") });
        }
        other => panic!("unknown subcommand {other:?}"),
    }
}
