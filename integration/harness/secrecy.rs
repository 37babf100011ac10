//! Searching what podward writes for a Secret's value.

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};

use super::agent::Agent;
use super::paths;

/// The value is not in the log, `/pods`, a pod's record or the stored events, whether plain or in base64.
#[track_caller]
pub fn assert_nowhere(agent: &Agent, value: &str) {
    let in_root = |folder| paths::entries(format!("{}/{folder}", paths::ROOT_DIR));
    let records: Vec<_> = in_root("pods").iter().flat_map(paths::entries).filter(|path| path.is_file()).collect();
    assert!(!records.is_empty(), "there is no record to search");
    let files =
        records.into_iter().chain(in_root("history")).map(|file| (file.display().to_string(), paths::read(file)));
    let statuses = agent.pods().into_iter().map(|status| ("/pods".to_owned(), status.0.to_string()));
    for (place, text) in files.chain(statuses).chain([("the log".to_owned(), agent.output().stderr)]) {
        for form in [value, &BASE64_STANDARD_NO_PAD.encode(value)] {
            assert!(!text.contains(form), "{form:?} is in {place}: {text}");
        }
    }
}
