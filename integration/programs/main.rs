//! The program in a test's containers. It writes down what happens to it, and tests judge by that.
//!
//! | subcommand | is | writes |
//! |---|---|---|
//! | `run [OPTIONS]` | the main process | `start`, `listen`, `signal SIGTERM`, `exit 0`, `tcp <peer>`, `http <switch> <answer>` |
//! | `hook NAME [--takes SECONDS] [--code N]` | an exec hook | `hook NAME`, `hook-done NAME` |
//! | `probe SWITCH` | an exec probe | `probe <switch> <answer>` |

mod answer;
mod exec;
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
        other => panic!("unknown subcommand {other:?}"),
    }
}
