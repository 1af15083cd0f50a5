//! Finds and signals processes, by reading `/proc`.

use std::fs;

use rustix::process::{Pid, Signal};

/// The fields of `/proc/PID/stat` that follow the name.
fn stat(pid: u32) -> Option<Vec<String>> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    Some(stat.rsplit_once(')')?.1.split_whitespace().map(String::from).collect())
}

pub fn is_alive(pid: u32) -> bool {
    stat(pid).is_some_and(|fields| fields[0] != "Z")
}

pub fn parent_of(pid: u32) -> Option<u32> {
    stat(pid)?[1].parse().ok()
}

pub fn arguments(pid: u32) -> Vec<String> {
    let all = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    String::from_utf8_lossy(&all).split_terminator('\0').map(String::from).collect()
}

pub fn signal(pid: u32, signal: Signal) {
    let _ = rustix::process::kill_process(Pid::from_raw(pid.cast_signed()).unwrap(), signal);
}

/// The TCP ports that any of these processes listens on.
pub fn listening_ports(pids: &[u32]) -> Vec<u16> {
    let descriptors = pids.iter().flat_map(|pid| fs::read_dir(format!("/proc/{pid}/fd"))).flatten().flatten();
    let held = Vec::from_iter(descriptors.flat_map(|entry| fs::read_link(entry.path())));
    let tables =
        ["tcp", "tcp6"].map(|table| fs::read_to_string(format!("/proc/net/{table}")).unwrap_or_default());
    let rows =
        tables.iter().flat_map(|table| table.lines()).map(|row| Vec::from_iter(row.split_whitespace()));
    let listeners =
        rows.filter(|row| row[3] == "0A" && held.contains(&format!("socket:[{}]", row[9]).into()));
    listeners.map(|row| u16::from_str_radix(row[1].rsplit(':').next().unwrap(), 16).unwrap()).collect()
}

/// The living processes that have one of these entries in their environment.
pub fn with_variable(entries: &[String]) -> Vec<u32> {
    with_entry("environ", entries)
}

pub fn with_argument(arguments: &[String]) -> Vec<u32> {
    with_entry("cmdline", arguments)
}

fn with_entry(file: &str, entries: &[String]) -> Vec<u32> {
    pids()
        .filter(|pid| {
            fs::read(format!("/proc/{pid}/{file}"))
                .unwrap_or_default()
                .split(|byte| *byte == 0)
                .any(|entry| entries.iter().any(|wanted| wanted.as_bytes() == entry))
        })
        .collect()
}

/// The id that a process knows itself by. In a jail, that is not the host's.
pub fn own_id(pid: u32) -> Option<u32> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.lines().find(|line| line.starts_with("NSpid:"))?.split_whitespace().last()?.parse().ok()
}

/// The host's id for a living process that an agent has named as `ID@NAMESPACE`.
#[track_caller]
pub fn host_pid(name: &str) -> u32 {
    let mut parts = name.trim().split('@');
    let (id, namespace) = (parts.next().unwrap().parse().ok(), parts.next().unwrap());
    let is_named = |pid: &u32| {
        fs::read_link(format!("/proc/{pid}/ns/pid")).is_ok_and(|link| link.as_os_str() == namespace)
            && own_id(*pid) == id
    };
    pids().find(is_named).unwrap_or_else(|| panic!("there is no process {name}"))
}

fn pids() -> impl Iterator<Item = u32> {
    fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}
