use std::collections::BTreeSet;
use std::fs;

use super::*;

fn read(text: &str) -> Result<Settings, String> {
    let mut reader = Reader::default();
    reader.stream("a.conf", text.as_bytes()).map_err(|error| error.to_string())?;
    Ok(reader.finish())
}

fn load(path: &std::path::Path) -> Settings {
    let mut reader = Reader::default();
    reader.config_file(path).unwrap();
    reader.finish()
}

fn get(settings: &Settings, name: &str) -> String {
    String::from_utf8(Setting::find(name.as_bytes()).unwrap().get(settings)).unwrap()
}

fn set(settings: &mut Settings, name: &str, value: &[u8]) {
    Setting::find(name.as_bytes()).unwrap().set(settings, value).unwrap();
}

fn values(settings: &Settings) -> Vec<(&str, Vec<u8>)> {
    Setting::all().iter().map(|setting| (setting.name.as_str(), setting.get(settings))).collect()
}

#[test]
fn every_setting_accepts_what_it_shows() {
    let defaults = Settings::default();
    let mut settings = defaults.clone();
    for setting in Setting::all() {
        setting.set(&mut settings, &setting.get(&defaults)).expect(&setting.name);
        for name in setting.names() {
            assert!(std::ptr::eq(Setting::find(name.as_bytes()).unwrap(), setting), "{name}");
        }
    }
    assert_eq!(values(&settings), values(&defaults));
    assert_eq!(defaults.limits(), Limits::default());
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = "# it's a comment\nport 7000\nmaxmemory 1gb\nsave 60 1\nreplica-read-only no\n";
    let expected = read(clean).unwrap();
    assert_eq!((expected.port, expected.maxmemory), (7000, 1 << 30));
    for variant in [
        clean.replace('\n', "\r\n"),
        clean.replace('\n', "\r"),
        clean.replace('\n', " \t\n\n  "),
        clean.replace(' ', "\t"),
        clean.replace("7000", "\"7000\"").replace("60 1", "'60 1'"),
        clean.replace("replica", "slave"),
        clean.to_uppercase(),
        clean.trim_end().into(),
        format!("\u{feff}{clean}"),
    ] {
        assert_eq!(values(&read(&variant).unwrap()), values(&expected), "{variant:?}");
    }
}

#[test]
fn repeated_lines_add_up_where_redis_adds_them() {
    assert_eq!(get(&read("save 9 1\nsave 8 2 7 3").unwrap(), "save"), "9 1 8 2 7 3");
    assert_eq!(get(&read("save 9 1\nsave \"\"\nsave 8 2").unwrap(), "save"), "8 2");
    let text =
        "client-output-buffer-limit normal 1k 1kb 3\nclient-output-buffer-limit replica 0 0 0";
    assert_eq!(
        get(&read(text).unwrap(), "client-output-buffer-limit"),
        "normal 1000 1024 3 slave 0 0 0 pubsub 33554432 8388608 60"
    );
}

#[test]
fn odd_lines_that_redis_starts_with_mean_the_same() {
    for (text, name, value) in [
        ("save", "save", ""),
        ("save 9 1\nsave", "save", "9 1"),
        ("save '\"\"'", "save", ""),
        ("save 060 +1", "save", "60 1"),
        ("bind", "bind", ""),
        ("bind \"'::1' '-10.0.0.1'\"", "bind", "::1 -10.0.0.1"),
        ("maxmemory 1\nmaxmemory \"\"", "maxmemory", "0"),
        ("unixsocketperm \"\"", "unixsocketperm", "0"),
        ("dbfilename \"\"", "dbfilename", ""),
        ("lua-enable-insecure-api yes", "lua-enable-deprecated-api", "yes"),
    ] {
        assert_eq!(get(&read(text).unwrap(), name), value, "{text}");
    }
    assert!(read("replicaof").is_err());
    let list = read("server_cpulist 9,0-4:2,2").unwrap().server_cpulist;
    assert_eq!(list.unwrap().cpus, [0, 2, 4, 9]);
}

#[test]
fn maxmemory_takes_a_share_of_what_the_process_may_use() {
    assert_eq!(read("maxmemory 25%").unwrap().maxmemory, host::memory_bytes().unwrap() / 4);
    for bad in ["101%", "-1%", "%", "7.5%"] {
        assert!(read(&format!("maxmemory {bad}")).err().unwrap().contains("up to 100"), "{bad}");
    }
}

#[test]
fn a_refusal_names_the_line_and_the_cause_but_no_password() {
    for (line, message) in [
        ("prot 1", "'prot': unknown setting"),
        ("port 70000", "'port 70000': argument must be between 0 and 65535 inclusive"),
        ("maxmemory 1.5gb", "'maxmemory 1.5gb': argument must be a memory value"),
        ("maxmemory 99999999999gb", "'maxmemory 99999999999gb': argument must be a memory value"),
        ("loadmodule a.so", "'loadmodule': Shardwell cannot load modules"),
        (
            "bind ::1 # v6",
            "'bind ::1 # v6': wrong number of arguments; a comment needs a line of its own",
        ),
        ("requirepass \"secret", "unbalanced quotes"),
        ("requirepass top secret", "'requirepass': wrong number of arguments"),
        ("requirepass=secret", "'requirepass=...': unknown setting"),
    ] {
        let error = read(&format!("# first\r\n{line}")).err();
        assert_eq!(error, Some(format!("a.conf, line 2: {message}")));
    }
    assert!(read("p\0o\0r\0t\0").err().unwrap().contains("UTF-16"));
}

#[test]
fn includes_follow_dir_and_cannot_loop() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("1.part"), "port 1\ntimeout 5").unwrap();
    fs::write(dir.path().join("2.part"), "port 2").unwrap();
    fs::write(dir.path().join("loop"), "include loop").unwrap();
    let including = |name| read(&format!("dir {}\ninclude {name}", dir.path().display()));

    let settings = including("*.part").unwrap();
    assert_eq!((settings.port, settings.timeout), (2, 5));
    assert!(including("*.none").is_ok());
    assert!(including("none").err().unwrap().starts_with("a.conf, line 2: cannot open"));
    assert!(including("loop").err().unwrap().ends_with("loop includes itself"));
}

#[test]
fn a_rewrite_touches_only_what_changed() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("a.conf");
    let dir_line = format!("dir {}\n", dir.path().display());
    let old = "# Memory\nMAXMEMORY 1gb\n\n# Saving\nsave 9 1\nsave 8 2\nslaveof h 1\n";
    fs::write(&path, format!("{dir_line}{old}")).unwrap();

    let mut settings = load(&path);
    settings.replicaof = None;
    set(&mut settings, "save", b"5 5");
    set(&mut settings, "timeout", b"3");
    for _ in 0..2 {
        rewrite(settings.config_file.as_ref().unwrap(), &settings, &[]).unwrap();
        let new = "# Memory\nMAXMEMORY 1gb\n\n# Saving\nsave 5 5\n# Generated by CONFIG REWRITE\ntimeout 3\n";
        assert_eq!(fs::read_to_string(&path).unwrap(), format!("{dir_line}{new}"));
    }
}

#[test]
fn a_rewritten_file_gives_the_running_settings_despite_includes_and_odd_bytes() {
    let dir = tempfile::tempdir().unwrap();
    let (path, part) = (dir.path().join("a.conf"), dir.path().join("part"));
    fs::write(&part, "timeout 9\nsave 1 1\nreplicaof h 1\n").unwrap();
    fs::write(&path, format!("timeout 1\ninclude {}\n", part.display())).unwrap();

    let mut settings = load(&path);
    settings.replicaof = None;
    set(&mut settings, "timeout", b"0");
    set(&mut settings, "save", b"2 2");
    set(&mut settings, "bind", b"a\n\"b  #c");
    set(&mut settings, "latency-tracking-info-percentiles", b"");
    set(&mut settings, "requirepass", &(0..=255).collect::<Vec<u8>>());
    set(&mut settings, "masterauth", b"x\nport 1");
    set(&mut settings, "rdma-bind", b"it's");
    rewrite(settings.config_file.as_ref().unwrap(), &settings, &[]).unwrap();
    assert_eq!(values(&load(&path)), values(&settings));
}

#[test]
fn the_manual_lists_each_setting_where_it_belongs() {
    let manual = include_str!("../../../../docs/configuration.md");
    let (live, inert) = manual.split_once("## Settings without effect").unwrap();
    let (inert_rows, live_rows): (Vec<_>, Vec<_>) =
        Setting::all().iter().partition(|row| row.is(Flag::Inert));

    let table = live.split_once("## Settings").unwrap().1;
    assert_eq!(table.lines().filter(|line| line.starts_with("| `")).count(), live_rows.len());
    for row in live_rows {
        let mark = if row.is(Flag::Immutable) || row.is(Flag::Fixed) { " †" } else { "" };
        let default =
            if row.default.is_empty() { String::new() } else { format!("`{}`", row.default) };
        let start = format!("\n| `{}`{mark} | {default} |", row.name);
        assert!(table.contains(&start), "the manual lacks{start}");
    }
    let listed = inert.split_once("**").unwrap().1.split('`').skip(1).step_by(2);
    let names = inert_rows.iter().map(|row| row.name.as_str());
    let (listed, names): (BTreeSet<_>, BTreeSet<_>) = (listed.collect(), names.collect());
    assert_eq!(listed.symmetric_difference(&names).collect::<Vec<_>>(), [] as [&&str; 0]);
}
