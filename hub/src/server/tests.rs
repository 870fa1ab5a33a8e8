//! What the flags of `fleetgate serve` take and refuse.

use clap::Parser;
use fleetgate_shared::scope::Coverage;

use super::settings::Settings;

#[derive(Parser)]
struct Serve {
    #[command(flatten)]
    settings: Settings,
}

fn parse(flags: &[&str]) -> Result<Settings, String> {
    let parsed = Serve::try_parse_from([&["serve", "--zone=apps.test"], flags].concat());
    parsed.map(|serve| serve.settings).map_err(|error| error.to_string())
}

#[test]
fn by_default_no_namespace_is_managed() {
    let nothing = Coverage::Workloads { namespaces: Vec::new(), classes: Vec::new() };
    assert_eq!(parse(&[]).unwrap().scope("fleetgate").coverage, nothing);
}

#[test]
fn an_agent_host_has_no_scheme() {
    let refusal = parse(&["--agent-hosts=https://a.test"]).err().unwrap();
    assert!(refusal.contains("--agent-hosts") && refusal.contains("no scheme and no port"), "{refusal}");
}

#[test]
fn a_page_client_is_an_address_or_a_range() {
    let refusal = parse(&["--page-clients=proxy"]).err().unwrap();
    assert!(refusal.contains("--page-clients") && refusal.contains("such as 10.8.0.0/24"), "{refusal}");
}

#[test]
fn a_provider_and_its_flags_need_each_other() {
    let (provider, server) = ("--dns-provider=rfc2136", "--rfc2136-server=127.0.0.1:20001");
    for (flags, cause) in [
        (&[provider][..], "needs --rfc2136-server"),
        (&[provider, server], "needs --rfc2136-key-file"),
        (&[server], "needs --dns-provider rfc2136"),
        (&["--dns-webhook-url=http://localhost"], "needs --dns-provider webhook"),
        (&["--dns-provider=webhook", "--dns-webhook-url=localhost"], "--dns-webhook-url"),
    ] {
        let refusal = parse(flags).unwrap().provider.choose(None).err().unwrap().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
}
