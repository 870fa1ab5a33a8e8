//! What the agent's binary is made of, and what it refuses to start with.

#![allow(clippy::unwrap_used, reason = "this is how a test fails")]

use std::process::Command;

/// The name of every crate that goes into a package.
fn dependencies(package: &str) -> Vec<String> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["tree", "--locked", "--offline", "--edges=normal", "--prefix=none", "--package", package]);
    let output = cargo.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let tree = String::from_utf8(output.stdout).unwrap();
    tree.lines().filter_map(|line| line.split(' ').next()).map(String::from).collect()
}

#[test]
fn the_agent_has_none_of_the_hubs_dns_acme_or_cloud_crates() {
    let hubs_own = |package: &str| -> Vec<String> {
        let words = ["hickory", "dns", "acme", "aws", "route53", "rcgen"];
        let is_hubs = |name: &String| name == "fleetgate" || words.iter().any(|word| name.contains(word));
        dependencies(package).into_iter().filter(is_hubs).collect()
    };

    assert_eq!(hubs_own("fleetgate-agent"), [""; 0]);
    assert!(hubs_own("fleetgate").iter().any(|name| name == "instant-acme"), "the check finds nothing");
}

#[test]
fn bad_settings_are_refused_by_name() {
    let manifest = concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml");
    let token = concat!(env!("CARGO_TARGET_TMPDIR"), "/token");
    std::fs::write(token, "fleetgate_east_0\n").unwrap();
    let https = "https://127.0.0.1:20001";
    for (url, token, ca, expected) in [
        ("http://127.0.0.1:20001", manifest, manifest, "must be an https URL"),
        ("https://user@127.0.0.1:20001", manifest, manifest, "a query, a fragment or a user"),
        ("https://127.0.0.1:200001", manifest, manifest, "its port"),
        (https, "/nonexistent", manifest, "--token-file: cannot read"),
        (https, "/dev/null", manifest, "is empty"),
        (https, manifest, manifest, "the token alone"),
        (https, token, manifest, "--hub-ca: the file holds no certificate"),
    ] {
        let mut agent = Command::new(env!("CARGO_BIN_EXE_fleetgate-agent"));
        agent.env_clear().env("KUBECONFIG", "/nonexistent");
        let output = agent.args(["--hub-url", url, "--token-file", token, "--hub-ca", ca]).output().unwrap();

        let error = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && error.contains(expected), "{error}");
    }
}
