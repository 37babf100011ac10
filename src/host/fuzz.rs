//! What the machine tells: resolv.conf, the kernel's log and the table of mounts.

use std::path::PathBuf;

use super::Dns;
use super::kernel_log::victims_cgroup;
use super::mounts::mount_points;
use crate::fuzz::{damage, fuzz, pick, text_of};

#[test]
fn fuzz_resolv_conf_reads_the_same_however_it_is_spaced_and_commented() {
    fuzz(5000, |rng| {
        let (mut expected, mut text) = (Dns::default(), String::new());
        for _ in 0..rng.u8(..8) {
            let words: Vec<_> = (0..rng.u8(1..4)).map(|_| format!("w{}", text_of(rng, "1|.|:|%|a", 5))).collect();
            let keyword = pick(rng, &["nameserver", "search", "domain", "options", "sortlist", "#search", ";options"]);
            match keyword {
                "nameserver" => expected.servers.push(words[0].clone()),
                "search" | "domain" => {
                    expected.searches = words.iter().map(|it| it.strip_suffix('.').unwrap_or(it).to_owned()).collect();
                }
                "options" => expected.options.extend(words.clone()),
                _ => {}
            }
            let (gap, comment) = (pick(rng, &[" ", "\t", "  \t"]), pick(rng, &["", " ", " # search x", "; options y"]));
            text += &format!("{keyword}{gap}{}{comment}{}", words.join(gap), pick(rng, &["\n", "\r\n", "\n\n"]));
        }
        assert_eq!(Dns::parse(&text), expected, "{text}");

        // Each word is written into a pod's own file, where it must stay one word.
        let mut bytes = text.into_bytes();
        damage(rng, &mut bytes);
        let Dns { servers, searches, options } = Dns::parse(&String::from_utf8_lossy(&bytes));
        let is_plain =
            |word: &String| !word.is_empty() && !word.contains(|c: char| c.is_whitespace() || "#;".contains(c));
        assert!([servers, searches, options].concat().iter().all(is_plain));
    });
}

#[test]
fn fuzz_no_name_that_a_process_chooses_makes_another_container_the_victim() {
    fuzz(5000, |rng| {
        let (name, priority) = (text_of(rng, ",task_memcg=|/x|,|;|6,|oom-kill:|é", 4), rng.u16(..24));
        let kill = format!(
            "{priority},812,9041,-;oom-kill:constraint=CONSTRAINT_MEMCG,nodemask=(null),cpuset=a,mems_allowed=0,\
             oom_memcg=/pod,task_memcg=/pod/victim,task={name},pid=7,uid=0"
        );
        assert_eq!(victims_cgroup(&kill), (priority < 8).then_some("/pod/victim"), "{kill}");
        // The kernel prints a name or a path in many other records.
        let other = format!("6,813,9042,-;{}{name}[7]: segfault at 0 in {name}", pick(rng, &["traps: ", "process "]));
        assert_eq!(victims_cgroup(&other), None, "{other}");
    });
}

#[test]
fn fuzz_every_mount_point_is_read_as_it_was_mounted() {
    fuzz(5000, |rng| {
        let points: Vec<_> =
            (0..rng.u8(..5)).map(|_| format!("/{}", text_of(rng, " |\t|\n|\\|040|/|é|-|a", 8))).collect();
        let escaped = |c: char| if " \t\n\\".contains(c) { format!("\\{:03o}", u32::from(c)) } else { c.into() };
        let line = |point: &String| {
            format!("36 35 98:0 / {} rw - ext4 /dev/x rw\n", String::from_iter(point.chars().map(escaped)))
        };
        let mut table = points.iter().map(line).collect::<String>().into_bytes();
        assert!(mount_points(&table).eq(points.iter().map(PathBuf::from)));
        damage(rng, &mut table);
        assert!(mount_points(&table).count() <= table.split(|&byte| byte == b'\n').count());
    });
}
