//! The command line, and every command but `serve`.

pub mod backup;
mod ca;
mod cluster;
mod confirm;
mod copies;
mod doctor;
pub mod documents;
mod explain;
mod hub;
mod kubeconfig;
mod ledger;
mod location;
mod manifests;
mod mutate;
mod name_server;
mod output;
mod preview;
mod progress;
mod status;
mod workload;
mod zone;

use std::{io::Write, path::PathBuf};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand, parser::ValueSource};
use clap_complete::Shell;

use self::{hub::Hub, location::Location, output::Output};
use crate::{
    flag::label,
    server::{self, settings::Settings},
};

/// A host, a certificate and DNS for every Ingress in a fleet of Kubernetes clusters.
#[derive(Parser)]
#[command(name = "fleetgate", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    location: Location,
}

#[derive(Subcommand)]
enum Command {
    /// Show the hub, its clusters, hosts and rollouts.
    Status(Output),
    /// Say for each cluster whether a host resolves to it and, if not, why.
    Explain(explain::Explain),
    /// Check the installation, and print the fix for each failure.
    Doctor(doctor::Doctor),
    /// Show the removals that wait, and let them go ahead.
    Confirm(confirm::Confirm),
    /// Add, list, drain, detach and revoke workload clusters.
    #[command(subcommand)]
    Cluster(Cluster),
    /// Register, list and run name servers, which answer and fail over without the hub.
    #[command(subcommand)]
    Nameserver(name_server::Command),
    /// Clean up after a ManagedZone has changed its DNS provider.
    #[command(subcommand)]
    Zone(zone::Command),
    /// Save all of the hub's state. It holds keys and credentials, so it is never written to a terminal.
    Backup {
        /// Where to save it, readable only by its owner [default: standard output]
        file: Option<PathBuf>,
    },
    /// Put a backup into a cluster, before the hub is started there. The former hub then changes nothing more.
    Restore {
        /// The backup [default: standard input]
        file: Option<PathBuf>,
        #[command(flatten)]
        output: Output,
    },
    /// Show what managing a cluster would change. It writes nothing.
    Plan(preview::Preview),
    /// Print manifests with their Ingresses and routes as the webhook would leave them. It needs no cluster.
    ///
    /// Here --namespace is the namespace of those that name none. Their hosts depend on it.
    Mutate(mutate::Mutate),
    /// Run a replica of the hub.
    Serve(Box<Settings>),
    /// Print the CustomResourceDefinitions.
    Crds {
        /// Write one file for each into this directory instead.
        #[arg(long, value_name = "DIR", conflicts_with = "output")]
        out: Option<PathBuf>,
        #[command(flatten)]
        output: Output,
    },
    /// The hub's certificate authority.
    #[command(subcommand)]
    Ca(Ca),
    /// The webhook configurations of workload clusters.
    #[command(subcommand)]
    Webhooks(Webhooks),
    /// Print a shell's completions.
    Completions {
        #[arg(ignore_case = true)]
        shell: Shell,
    },
}

#[derive(Subcommand)]
enum Cluster {
    /// Make a least-privilege account in a cluster, register it, and wait until its webhook works.
    Add(cluster::Add),
    /// Register a cluster that an agent serves, and print its token. Running it again replaces the token.
    Token {
        /// What the cluster is to be called.
        #[arg(value_parser = label)]
        name: String,
        #[command(flatten)]
        output: Output,
    },
    /// List the registered clusters.
    List(Output),
    /// Take a cluster out of every DNS answer.
    Drain(cluster::Steer),
    /// Put a drained cluster back.
    Undrain(cluster::Steer),
    /// Take a cluster out of DNS, restore its Ingresses and routes, and remove all that fleetgate put there.
    ///
    /// When the hub is gone, the workload cluster's kubeconfig is enough.
    Detach(cluster::Detach),
    /// Take a cluster that is no longer trusted out of DNS and replace its keys, at once and without its help.
    Revoke(cluster::Revoke),
}

#[derive(Subcommand)]
enum Ca {
    /// Print what clients should trust, in PEM: the CA that signs hosts and, during a rotation, the other one.
    Bundle,
    /// Make the next CA. The present one goes on signing until the switch.
    Rotate(ca::Rotate),
    /// Reissue every host from the next CA, and retire the old one. Give clients the bundle first.
    Switch(Output),
}

#[derive(Subcommand)]
enum Webhooks {
    /// Print a cluster's configuration, for teams that apply manifests themselves.
    Render {
        /// The name of a WorkloadCluster.
        cluster: String,
        #[command(flatten)]
        output: Output,
    },
}

pub(crate) async fn run() -> anyhow::Result<()> {
    let matches = Cli::command().get_matches();
    let Cli { location, command } = Cli::from_arg_matches(&matches)?;
    let (hub, in_charge) = (Hub::connect(&location), Hub::in_charge(&location));
    match command {
        Command::Status(output) => status::fleet(&location, output).await,
        Command::Explain(explain) => explain.run(&location).await,
        Command::Doctor(doctor) => doctor.run(location.connect().await?).await,
        Command::Cluster(Cluster::Add(add)) => add.run(&location).await,
        Command::Cluster(Cluster::Token { name, output }) => {
            cluster::token(&in_charge.await?, &name, output).await
        }
        Command::Cluster(Cluster::List(output)) => status::clusters(&location, output).await,
        Command::Cluster(Cluster::Drain(steer)) => steer.run(&in_charge.await?, true).await,
        Command::Cluster(Cluster::Undrain(steer)) => steer.run(&in_charge.await?, false).await,
        Command::Cluster(Cluster::Detach(detach)) => detach.run(&location).await,
        Command::Nameserver(command) => command.run(&location).await,
        Command::Zone(zone::Command::Clean(clean)) => clean.run(&in_charge.await?).await,
        Command::Backup { file } => backup::save(file, &location).await,
        Command::Restore { file, output } => backup::restore::run(file, &location, output).await,
        Command::Cluster(Cluster::Revoke(revoke)) => revoke.run(&in_charge.await?).await,
        Command::Confirm(confirm) => confirm.run(&in_charge.await?).await,
        Command::Plan(preview) => preview.run(&location).await,
        Command::Mutate(mutate) => {
            // Use the namespace only if it was typed. FLEETGATE_NAMESPACE names the hub's namespace, not that of the
            // Ingresses.
            let is_typed = matches.value_source("namespace") == Some(ValueSource::CommandLine);
            mutate.run(&location.instance, location.namespace.as_deref().filter(|_| is_typed))
        }
        Command::Serve(settings) => server::run(location.connect().await?, *settings).await,
        Command::Crds { out, output } => manifests::crds(out.as_deref(), output),
        Command::Ca(Ca::Bundle) => ca::bundle(&hub.await?).await,
        Command::Ca(Ca::Rotate(rotate)) => rotate.run(&in_charge.await?).await,
        Command::Ca(Ca::Switch(output)) => ca::switch(&in_charge.await?, output).await,
        Command::Webhooks(Webhooks::Render { cluster, output }) => {
            manifests::webhooks(&in_charge.await?, &cluster, output).await
        }
        Command::Completions { shell } => {
            // The generator panics on a closed pipe.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "fleetgate", &mut script);
            Ok(std::io::stdout().write_all(&script)?)
        }
    }
}
