//! Recordings survive kills, stay within `--keep`, and are read whatever has become of them.

use crate::harm::{hardships, wait_for};
use gputrace_tests::{Run, Sandbox};
use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

const READERS: [&str; 5] = [
    "show rec -t all",
    "report rec --html -",
    "export rec --to perfetto -o -",
    "export rec --to parquet -o tables",
    "diff rec rec",
];

/// Seeded, so that a failure comes again.
fn random(seed: &mut u64) -> u64 {
    *seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
    *seed >> 33
}

/// The numbers of each thread's calls that returned. Each line must be whole.
fn numbers(log: &str) -> Vec<Vec<u64>> {
    let mut threads = BTreeMap::<_, Vec<_>>::new();
    for line in log.lines().filter(|line| !line.contains("gputrace: ") && !line.ends_with("<unfinished>")) {
        let parts = line.split_once(" cuCtxSetLimit(limit=CU_LIMIT_STACK_SIZE, value=").and_then(|(start, rest)| {
            Some((start.split_once(' ')?.1, rest.split_once(") = CUDA_SUCCESS <")?.0.parse::<u64>().ok()?))
        });
        let (thread, number) = parts.unwrap_or_else(|| panic!("{line}"));
        threads.entry(thread).or_default().push(number);
    }
    threads.into_values().collect()
}

fn is_unbroken(numbers: &[u64]) -> bool {
    numbers.windows(2).all(|pair| pair[0] + 1 == pair[1])
}

fn files(sandbox: &Sandbox) -> Vec<PathBuf> {
    sandbox.shell("find rec -type f | sort").ok().stdout.lines().map(|line| sandbox.path(line)).collect()
}

#[test]
fn two_hundred_kills_lose_and_garble_no_completed_call() {
    let (sandbox, mut seed, mut total) = (Sandbox::with_fake_cuda("lives"), 1, 0);
    for round in 0..200 {
        let mut command = sandbox.gputrace("run --record rec -- ./app until-killed");
        let mut launcher = command
            .process_group(0)
            .env("TMPDIR", sandbox.path(""))
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let mut stdout = std::io::BufReader::new(launcher.stdout.take().unwrap());
        let mut pid = String::new();
        std::io::BufRead::read_line(&mut stdout, &mut pid).unwrap();
        std::thread::sleep(Duration::from_micros(random(&mut seed) % 3000));
        // The program alone, the launcher with it, and the launcher alone.
        let victims = [pid.trim().parse().unwrap(), -(launcher.id() as i32), launcher.id() as i32];
        // SAFETY: it only signals what this test has started.
        unsafe { libc::kill(victims[round % 3], libc::SIGKILL) };
        std::io::copy(&mut stdout, &mut std::io::sink()).unwrap();
        launcher.wait().unwrap();

        let (done, shown) = (std::fs::read(sandbox.path("done")).unwrap(), sandbox.gputrace("show rec").ok());
        let mut done = [0, 64, 128].map(|at| usize::from_le_bytes(done[at..at + 8].try_into().unwrap()));
        let mut threads = numbers(&shown.stdout);
        threads.resize(3, Vec::new());
        threads.sort_by_key(Vec::len);
        done.sort();
        for (numbers, done) in threads.iter().zip(done) {
            let is_whole = is_unbroken(numbers) && numbers.first().is_none_or(|&first| first == 0);
            assert!(
                is_whole && (done..=done + 1).contains(&numbers.len()),
                "round {round}: {} of {done}",
                numbers.len()
            );
            total += done;
        }
        assert!(
            !shown.stderr.contains("cannot") && !shown.stderr.contains("damaged"),
            "round {round}: {}",
            shown.stderr
        );
        sandbox.command(&["rm", "-r", "rec", "done"]).ok();
    }
    assert!(total > 200_000, "only {total} calls were made");
}

#[test]
fn keep_bounds_the_disk_and_spares_names_sources_and_explanations() {
    let sandbox = Sandbox::with_both("timed");
    sandbox.gputrace("run --record rec --keep 2M --fail clSetKernelArg:-30:3 -- ./app many 3000000").ok();
    let kib: u64 =
        sandbox.shell("du -sk --apparent-size rec/*-*").ok().stdout.split('\t').next().unwrap().parse().unwrap();
    let shown = sandbox.gputrace("show rec -t all").ok();
    assert!(
        (1500..2100).contains(&kib) && shown.stderr.contains("--keep has dropped") && !shown.stderr.contains("cannot"),
        "{kib}: {}",
        shown.stderr
    );
    let last = "clSetKernelArg(kernel#1 \"spin\", arg_index=1 \"steps\", arg_size=4, arg_value=uint 1)";
    for words in [last, "| kernel void spin", "clBuildProgram of program#1 succeeded", "error: CL_INVALID_VALUE"] {
        assert!(shown.stdout.contains(words), "{words}");
    }
    assert!(!shown.stdout.contains("clCreateContext("));
}

#[test]
fn a_recording_is_read_while_it_is_written_and_dropped() {
    let sandbox = Sandbox::with_fake_cuda("lives");
    for options in ["--keep 1M", "--keep 30M"] {
        let mut command = sandbox.gputrace(&format!("run --record rec {options} -- timeout 100 ./app until-killed 1"));
        let mut launcher = command.process_group(0).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        wait_for(&sandbox, "rec/*/lane-1");
        let rounds =
            Vec::from_iter((0..5).map(|_| ["show rec", "report rec"].map(|line| sandbox.gputrace(line).ran())));
        sandbox.shell(&format!("kill {}", launcher.id())).ok();
        launcher.wait().unwrap();
        for [shown, report] in rounds {
            let threads = numbers(&shown.stdout);
            assert!(
                !threads.is_empty()
                    && threads
                        .iter()
                        .all(|numbers| is_unbroken(numbers)
                            || (shown.stderr.contains("meanwhile") && numbers.is_sorted()))
            );
            assert!(
                report.stdout.contains(": running")
                    && !shown.stderr.contains("damaged")
                    && !shown.stderr.contains("cut"),
                "{}",
                shown.stderr
            );
        }
        sandbox.command(&["rm", "-r", "rec", "done"]).ok();
    }
}

#[test]
fn a_lane_that_is_cut_at_any_byte_gives_what_is_whole_and_a_note() {
    let sandbox = Sandbox::with_fake_cuda("lives");
    sandbox.gputrace("run --record rec -- ./app count 9000").ok();
    let (all, mut seed) = (sandbox.gputrace("show rec").ok().stdout, 2);
    let lines = std::collections::HashSet::<_>::from_iter(all.lines());
    for file in files(&sandbox).into_iter().filter(|file| file.to_str().unwrap().contains("/lane-")) {
        let content = std::fs::read(&file).unwrap();
        let mut cuts = Vec::from_iter(
            (0..40).chain(4100..4160).chain((0..30).map(|_| random(&mut seed) as usize % content.len())),
        );
        cuts.sort();
        let counts = cuts.into_iter().map(|cut| {
            std::fs::write(&file, &content[..cut]).unwrap();
            let ran = sandbox.gputrace("show rec").ok();
            assert!(
                ran.stderr.contains("cut short") && ran.stdout.lines().all(|line| lines.contains(line)),
                "{file:?} at {cut}: {}",
                ran.stderr
            );
            ran.stdout.lines().count()
        });
        let counts = Vec::from_iter(counts);
        assert!(counts.is_sorted() && counts[0] > 0 && counts[0] < *counts.last().unwrap(), "{file:?}: {counts:?}");
        std::fs::write(&file, content).unwrap();
    }
}

#[test]
fn every_reader_takes_any_damage_under_a_cap_on_memory_and_time() {
    let (sandbox, mut seed) = (Sandbox::with_both("timed"), 3);
    sandbox.gputrace("run --record rec --time -- ./app known").ok();
    for file in files(&sandbox) {
        let content = std::fs::read(&file).unwrap();
        let mut flip = || {
            let mut flipped = content.clone();
            (0..30).for_each(|_| {
                flipped[random(&mut seed) as usize % content.len().min(12_000)] ^= random(&mut seed) as u8
            });
            flipped
        };
        for (name, bytes) in [
            ("flipped", flip()),
            ("again", flip()),
            ("cut", content[..content.len() / 2].into()),
            ("ones", vec![255; content.len()]),
        ] {
            sandbox.write(name, bytes);
        }
        for damage in [
            "cp flipped F",
            "cp again F",
            "cp cut F",
            "cp ones F",
            "cp app F",
            "mkfifo F",
            "ln -s /dev/zero F",
            "truncate -s 100G F",
            ":",
        ] {
            let damage = damage.replace('F', &format!("'{}'", file.display()));
            sandbox.shell(&format!("rm -f '{}'; {damage}", file.display())).ok();
            for reader in READERS {
                let ran =
                    sandbox.shell(&format!("ulimit -v 1000000; timeout 20 \"$GPUTRACE\" {reader} >/dev/null")).ran();
                let is_clear =
                    ran.status.success() || (ran.status.code() == Some(125) && ran.stderr.starts_with("gputrace: "));
                assert!(
                    is_clear && !ran.stderr.contains("panicked"),
                    "{damage}; {reader}: {}: {}",
                    ran.status,
                    ran.stderr
                );
            }
        }
        std::fs::write(&file, content).unwrap();
    }
}

#[test]
fn a_new_run_leaves_every_earlier_file_as_it_was() {
    let sandbox = Sandbox::with_both("timed");
    let run = "\"$GPUTRACE\" run --record out --keep 1M --dump out --capture out -o out/log -- ./app known";
    // A build's outputs are renewed, and PoCL's binary differs once it comes from the cache.
    let sums = "for build in out/*/build-*; do echo mine | tee $build/notes >>$build/log.txt; done
        find out -type f ! -name log ! -name index.tsv ! -name '*.bin' ! -path '*/build-*/originals.txt' | xargs sha1sum >sums";
    let own = "mkdir out; for name in log index.tsv lane-0 process.txt; do echo mine >out/$name; done";
    sandbox.shell(&format!("set -e; {own}; {run}; {sums}; {run}; sha1sum --quiet -c sums")).ok();
    assert!(
        ["log", "index.tsv", "lane-0"].iter().all(|name| sandbox.read(&format!("out/{name}")).starts_with("mine\n"))
    );
    assert!(sandbox.gputrace("report out").ok().stdout.contains("holds 2 runs"));
}

#[test]
fn what_is_written_is_private_and_holds_no_secret() {
    let sandbox = Sandbox::with_both("timed");
    let run = "umask 0; mkdir out; TOKEN=swordfish \"$GPUTRACE\" run -t all -o out/log --time --record out/rec --dump out/dump";
    sandbox.shell(&format!("{run} --hash --check nan -- ./app known swordfish")).ok();
    assert_eq!(sandbox.shell("grep -rl swordfish out").ran().stdout, "");
    sandbox.shell(&format!("{run} --capture out/capture -- ./app known swordfish")).ok();
    assert!(
        sandbox
            .shell("grep -rl swordfish out")
            .ok()
            .stdout
            .lines()
            .all(|file| file.starts_with("out/capture") && !file.ends_with(".json"))
    );
    assert_eq!(sandbox.shell("find out -mindepth 1 -perm /077").ok().stdout, "");
}

#[test]
fn names_and_logs_cannot_leave_a_folder_or_forge_a_line() {
    let sandbox = Sandbox::with_both("hostile");
    let name = "../../../escaped\x1b]0;x\x07\u{9b}2J\r\n0.000001 [1] forged";
    let ran = sandbox
        .gputrace("run -t all --record a/b/c/rec --dump a/b/c/dump --capture a/b/c/capture --check nan -- ./app")
        .arg(name)
        .ok();
    let shown = ["show a/b/c/rec -t all", "report a/b/c/rec"].map(|line| sandbox.gputrace(line).ok().stdout);
    for text in shown.iter().chain([&ran.stderr]) {
        assert!(
            text.contains("forged")
                && !text.contains(['\x1b', '\x07', '\r', '\u{9b}'])
                && !text.contains("\n0.000001 [1]"),
            "{text}"
        );
    }
    assert_eq!(
        [sandbox.list("."), sandbox.list("a"), sandbox.list("a/b")].concat(),
        ["a", "app", "libcuda.so.1", "b", "c"]
    );
    assert!(sandbox.list("a/b/c").iter().all(|name| ["rec", "dump", "capture"].contains(&&name[..])));
}

#[test]
fn a_setgid_program_ignores_the_settings() {
    // The dynamic linker drops such a program's preloads, so this one links the library.
    let (sandbox, library) = (hardships(), gputrace_tests::built("libgputrace.so"));
    sandbox.compile(
        "programs/hardships.c",
        "app",
        &format!("-Wl,--no-as-needed {library} -Wl,-rpath,{} -l:libcuda.so.1 -lOpenCL", sandbox.path("").display()),
    );
    let run = || sandbox.command(&["./app", "steps"]).env("GPU_TRACE_RECORD", "rec").env("GPU_TRACE", "all").ok();
    assert!(run().stderr.contains("cuCtxSetLimit(") && sandbox.shell("rm -r rec").ran().status.success());
    let script = "cp /usr/bin/id . && chgrp 65534 id app && chmod g+s id app && [ $(./id -g) = 65534 ]";
    if !sandbox.shell(script).ran().status.success() {
        return gputrace_tests::skip("no program can be made setgid here");
    }
    assert!(run().stderr.is_empty() && !sandbox.path("rec").exists());
}

#[test]
fn a_lost_head_or_manifest_costs_only_itself_and_is_told_of() {
    let sandbox = Sandbox::with_fake_cuda("lives");
    sandbox.gputrace("run --record rec -- ./app count 20000").ok();
    for damage in ["echo other >$(echo rec/*/lane-0)", "rm rec/*/lane-0"] {
        let shown = sandbox.shell(&format!("{damage}; \"$GPUTRACE\" show rec")).ok();
        assert!(shown.stdout.lines().count() > 10_000 && shown.stderr.contains("lane-0"), "{}", shown.stderr);
    }
    sandbox.shell("rm rec/*/process.json; \"$GPUTRACE\" run --record rec -- ./app count 1").ok();
    assert!(sandbox.gputrace("show rec").ok().stderr.contains("process.json"));
}

#[test]
fn runs_at_the_same_time_are_told_apart() {
    let sandbox = hardships();
    let outer =
        "./app steps; env -u LD_PRELOAD -u GPU_TRACE_RUN \"$GPUTRACE\" run --record rec -- ./app steps; ./app steps";
    sandbox.shell(&format!("\"$GPUTRACE\" run --record rec -- sh -c '{outer}'")).ok();
    assert!(sandbox.gputrace("report rec").ok().stdout.contains("holds 2 runs"));
}

#[test]
fn keep_loses_nothing_to_a_limit_on_files_and_tells_of_too_many_threads() {
    let sandbox = Sandbox::with_fake_cuda("lives");
    sandbox.shell("ulimit -f 1000; \"$GPUTRACE\" run --record rec --keep 100M -- ./app count 200000").ok();
    assert_eq!(sandbox.report("rec")["calls"][0]["count"], 200_000);
    let ran = hardships().gputrace("run --record rec --keep 1M -- ./app threads").ok();
    assert_eq!(ran.stderr.matches("--keep is too small").count(), 1, "{}", ran.stderr);
}
