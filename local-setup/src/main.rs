use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::Parser;
use fleetgate_local_setup::{bench, demo::Demo, kind, tools::Tool};
use tokio::signal::unix::{SignalKind, signal};

/// Runs fleetgate on this machine.
#[derive(Parser)]
enum Command {
    /// Start a fleet of processes, show the main job, and stop.
    Demo(Hub),
    /// Start the same fleet and leave it up until Ctrl-C.
    Playground(Hub),
    /// Measure the hub on real API servers, and fail if it misses a target.
    Bench {
        #[command(flatten)]
        binary: Hub,
        /// The size of the large fleet. The small one has a tenth of it.
        #[arg(long, default_value_t = 4000, value_parser = clap::value_parser!(u16).range(40..=5000))]
        clusters: u16,
        /// All of them, if none is named.
        measures: Vec<bench::Measure>,
    },
    /// Create or update kind clusters with the hub installed from its image and chart.
    KindSetup {
        /// How many clusters to start beside the hub's.
        #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u8).range(1..))]
        workloads: u8,
        /// The image of the clusters' nodes, which decides their Kubernetes version.
        #[arg(long, default_value = kind::NODE_IMAGE)]
        node_image: String,
        #[command(flatten)]
        files: Files,
    },
    /// Delete those clusters.
    KindCleanup(Files),
    /// Print the path of a pinned program, after fetching it if need be.
    Tool { tool: Tool },
}

#[derive(clap::Args)]
struct Hub {
    /// The `fleetgate` binary.
    #[arg(long)]
    hub: PathBuf,
}

#[derive(clap::Args)]
struct Files {
    /// The directory for the clusters' kubeconfigs.
    #[arg(long, default_value = "target/kind")]
    state: PathBuf,
}

#[tokio::main]
async fn main() -> ExitCode {
    match run(Command::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run(command: Command) -> Result<()> {
    match command {
        Command::Demo(Hub { hub }) => {
            Demo::start(&hub).await?.tour().await?;
            println!("==> Done. `make playground` leaves such a fleet running.");
        }
        Command::Playground(Hub { hub }) => {
            let demo = Demo::start(&hub).await?;
            // Before this handler is installed, Ctrl-C kills this process and the watchdogs clean up.
            let mut interrupt = signal(SignalKind::interrupt())?;
            demo.invite(&hub).await?;
            interrupt.recv().await;
        }
        Command::Bench { binary, clusters, measures } => {
            bench::run(&binary.hub, &measures, clusters.into()).await?
        }
        Command::KindSetup { workloads, node_image, files } => {
            kind::setup(workloads, &node_image, &files.state).await?
        }
        Command::KindCleanup(files) => kind::cleanup(&files.state).await?,
        Command::Tool { tool } => println!("{}", tool.path().await?.display()),
    }
    Ok(())
}
