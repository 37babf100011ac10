//! The subcommands that the agent executes inside a running container.

use std::process::{Command, exit};
use std::thread::sleep;

use crate::answer::{self, Answer};
use crate::journal;
use crate::options::Options;

pub fn hook(name: &str, args: &[&str]) -> ! {
    let options = Options::parse(args, &["--takes", "--code"]);
    journal::record(&format!("hook {name}"));
    sleep(options.duration("--takes"));
    journal::record(&format!("hook-done {name}"));
    exit(options.get("--code").unwrap_or(0))
}

/// Besides the common answers there is `hold-pipes`: hang, with a child that keeps the output open after a kill.
pub fn probe(switch: &str) -> ! {
    match Answer::next("probe", switch) {
        Answer::Pass => exit(0),
        Answer::Fail => println!("{}", answer::COMPLAINT),
        Answer::Hang => answer::hang(),
        Answer::Endless => answer::write_until_closed(std::io::stdout()),
        Answer::Special(name, _) => {
            assert_eq!(name, "hold-pipes");
            Command::new("/bin/sleep").arg("3600").status().expect("the image has busybox");
        }
    }
    exit(1)
}
