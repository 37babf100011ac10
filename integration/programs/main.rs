//! The program in a test's containers. It writes down what happens to it, and tests judge by that.
//!
//! | subcommand | is | writes |
//! |---|---|---|
//! | `run [OPTIONS]` | the main process | `start`, `listen`, `signal SIGTERM`, `exit 0`, `tcp <peer>`, `http <switch> <answer>` |
//! | `hook NAME [--takes SECONDS] [--code N]` | an exec hook | `hook NAME`, `hook-done NAME` |
//! | `probe SWITCH` | an exec probe | `probe <switch> <answer>` |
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
        ["resolve", name] => {
            let found = std::net::ToSocketAddrs::to_socket_addrs(&(*name, 0)).into_iter().flatten();
            let found = Vec::from_iter(std::collections::BTreeSet::from_iter(found.map(|it| it.ip().to_string())));
            println!("{}", if found.is_empty() { "none".into() } else { found.join(" ") });
        }
        other => panic!("unknown subcommand {other:?}"),
    }
}
