//! A container's main process. It runs until it is signalled or its `exit` switch names an exit code.
//!
//! | option | effect |
//! |---|---|
//! | `--exits 1,0,stay` | what each run does: exit with that code, or stay; the last entry repeats |
//! | `--exit-after SECONDS` | the time before such an exit |
//! | `--linger SECONDS` | the time from the first signal to the exit |
//! | `--signal-code N` | the code of that exit, 0 by default |
//! | `--listen PORT`, `--listen-after SECONDS` | serves HTTP |
//! | `--echo PORT` | tells TCP and UDP clients its pod's name and their address |
//! | `--graceful PORT` | answers TCP clients with the note, and on a signal finishes with those that it has |
//! | `--sink PORT` | reads all that TCP clients send |
//! | `--mirror ADDRESS:PORT` | answers a TCP client that has sent all with its pod's name and what it sent |
//! | `--chatter LINES` | prints that many numbered lines every 10 ms |
//! | `--allocate MIB` | takes that much memory, and then writes `allocated`; the switch `allocate` takes more |
//! | `--burn SECONDS` | works until it has used that much processor time, and then writes `burnt` |
//! | `--quiet true` | uses no processor while idle: reads no switch, and passes HTTP requests without a record |
//! | `--note TEXT` | nothing, but it is among the arguments that the switch `observe` reports |

use std::io::Write;
use std::thread::{self, sleep};
use std::time::Duration;

use nix::sys::signal::{SigSet, Signal};
use nix::time::ClockId;

use crate::options::Options;
use crate::{echo, graceful, http, journal, observe};

const OPTIONS: &[&str] = &[
    "--exits",
    "--exit-after",
    "--linger",
    "--signal-code",
    "--listen",
    "--listen-after",
    "--echo",
    "--graceful",
    "--sink",
    "--mirror",
    "--chatter",
    "--allocate",
    "--burn",
    "--quiet",
    "--note",
];

pub fn run(args: &[&str]) -> ! {
    let options = Options::parse(args, OPTIONS);
    // Blocked before `start` is written, and before any thread exists, so that no signal is lost.
    let mut signals = SigSet::all();
    for noise in [Signal::SIGCHLD, Signal::SIGPIPE] {
        signals.remove(noise);
    }
    signals.thread_block().expect("signals can be blocked");
    let earlier_runs = journal::record("start");
    let is_quiet = options.get("--quiet").unwrap_or(false);

    if let Some(code) = planned_exit(&options, earlier_runs) {
        exit_after(options.duration("--exit-after"), code);
    }
    options.get("--echo").into_iter().for_each(echo::serve);
    let start = |port| graceful::Server::start(port, options.get("--note").unwrap_or_default());
    let mut server = options.get("--graceful").map(start);
    options.get("--sink").into_iter().for_each(echo::discard);
    options.get("--mirror").into_iter().for_each(echo::mirror);
    if let Some(port) = options.get("--listen") {
        after(options.duration("--listen-after"), move || http::serve(port, is_quiet));
    }
    if let Some(lines) = options.get("--chatter") {
        thread::spawn(move || chatter(lines));
    }
    if !is_quiet {
        thread::spawn(obey_switches);
    }
    options.get("--allocate").into_iter().for_each(allocate);
    if options.get::<f64>("--burn").is_some() {
        burn(options.duration("--burn"));
    }

    loop {
        let signal = signals.wait().expect("the signal has a name");
        journal::record(&format!("signal {signal}"));
        server.take().into_iter().for_each(graceful::Server::finish);
        exit_after(options.duration("--linger"), options.get("--signal-code").unwrap_or(0));
    }
}

fn allocate(mib: usize) {
    std::hint::black_box(vec![1_u8; mib << 20].leak());
    journal::record("allocated");
}

fn burn(time: Duration) {
    let used = || Duration::from(ClockId::CLOCK_PROCESS_CPUTIME_ID.now().expect("the clock exists"));
    while used() < time {}
    journal::record("burnt");
}

fn planned_exit(options: &Options, earlier_runs: usize) -> Option<i32> {
    let plan: String = options.get("--exits")?;
    let entry = plan.split(',').take(earlier_runs + 1).last()?;
    (entry != "stay").then(|| entry.parse().expect("an exit code or `stay`"))
}

fn after(delay: Duration, action: impl FnOnce() + Send + 'static) {
    thread::spawn(move || {
        sleep(delay);
        action();
    });
}

fn exit_after(delay: Duration, code: i32) {
    after(delay, move || exit(code));
}

fn exit(code: i32) -> ! {
    // A timer and a signal can fall due together, and only one of them may write the exit down.
    static EXITING: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _first = EXITING.lock();
    journal::record(&format!("exit {code}"));
    std::process::exit(code)
}

fn obey_switches() {
    loop {
        observe::obey_switch();
        if let Some(mib) = journal::read_switch("allocate") {
            std::fs::remove_file(journal::switch_path("allocate")).expect("the switch can be removed");
            journal::record("allocating");
            allocate(mib.parse().expect("a number of MiB"));
        }
        if let Some(code) = journal::read_switch("exit") {
            // The order is for this run only.
            std::fs::remove_file(journal::switch_path("exit")).expect("the switch can be removed");
            exit(code.parse().expect("an exit code"));
        }
        sleep(Duration::from_millis(40));
    }
}

fn chatter(lines_per_tick: u64) {
    for line in 1_u64.. {
        let _ = writeln!(std::io::stdout(), "chatter {line:0>100}");
        if line % lines_per_tick == 0 {
            sleep(Duration::from_millis(10));
        }
    }
}
