//! One `fleetgate nameserver serve`.

use std::{
    fs,
    ops::Deref,
    path::{Path, PathBuf},
};

use anyhow::Result;

use crate::{Fleet, Replica};

/// It is started, asked and scraped as a [`Replica`] is.
pub struct NameServer {
    replica: Replica,
    directory: PathBuf,
}

impl NameServer {
    /// Prepares one without starting it, so that the hub can be told its address first.
    pub fn new(fleet: &Fleet, binary: &Path) -> Result<Self> {
        let replica = Replica::alone(fleet, binary, &["nameserver", "serve"], "nameserver.log")?;
        let directory = fleet.path("nameserver");
        fs::create_dir(&directory)?;
        for (flag, file) in [("hub-ca", "ca.crt"), ("token-file", "token"), ("state-dir", "state")] {
            replica.flag(flag, directory.join(file).display());
        }
        Ok(Self { replica, directory })
    }

    /// The URL counts from the next start, and the two files from the next failed call.
    pub fn point_at(&self, hub_url: &str, ca: &str, token: &str) -> Result<()> {
        self.process().configure(|command| command.env("FLEETGATE_HUB_URL", hub_url));
        fs::write(self.directory.join("ca.crt"), ca)?;
        Ok(fs::write(self.directory.join("token"), token)?)
    }

    pub fn state_dir(&self) -> PathBuf {
        self.directory.join("state")
    }

    /// The hub's flag that makes these the zone's name servers.
    pub fn delegation(zone: &str, servers: &[Self]) -> String {
        let entry =
            |(number, server): (usize, &Self)| format!("ns{}.{zone}={}", number + 1, server.dns().0.ip());
        format!(
            "--dns-nameservers={}",
            servers.iter().enumerate().map(entry).collect::<Vec<String>>().join(",")
        )
    }
}

impl Deref for NameServer {
    type Target = Replica;

    fn deref(&self) -> &Replica {
        &self.replica
    }
}
