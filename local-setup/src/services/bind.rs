//! A real primary or secondary name server.

use std::{
    fs,
    net::{IpAddr, SocketAddr},
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Context, Result, ensure};
use data_encoding::BASE64;
use hickory_proto::{
    op::{Message, OpCode, Query, ResponseCode},
    rr::{DNSClass, Name, RData, Record, RecordType, TSigner, rdata::tsig::TsigAlgorithm},
};
use tokio::net::UdpSocket;

use crate::{
    Fleet, Process,
    net::{Dns, fresh_localhost_port},
    process::isolated,
    tools::Tool,
};

const HUB_SECRET: &[u8] = b"the hub's key, for loopback only";
const ADMIN_SECRET: &[u8] = b"an admin's key, for loopback only";

/// BIND, serving one zone. Transfers and updates need a TSIG key, and the hub's key may not update `locked.<zone>`.
pub struct Bind {
    addr: SocketAddr,
    zone: String,
    key_file: PathBuf,
    process: Process,
}

impl Bind {
    /// `records` are more lines of the zone's file.
    pub async fn start(fleet: &Fleet, zone: &str, records: &str) -> Result<Self> {
        let start = "$TTL 60\n@ SOA ns hostmaster 1 3600 600 86400 1\n@ NS ns\nns A 127.0.0.1\n";
        Self::primary(fleet, zone, &format!("{start}{records}")).await
    }

    /// With an NS record for each of these IPv4 addresses, and an SOA that has resolvers cache an absence for an hour.
    pub async fn delegated_to(fleet: &Fleet, zone: &str, servers: &[IpAddr]) -> Result<Self> {
        let servers = servers.iter().enumerate().map(|(n, ip)| format!("@ NS ns{n}\nns{n} A {ip}\n"));
        let start = "$TTL 3600\n@ SOA ns0 hostmaster 1 3600 600 86400 3600\n";
        Self::primary(fleet, zone, &format!("{start}{}", String::from_iter(servers))).await
    }

    async fn primary(fleet: &Fleet, zone: &str, records: &str) -> Result<Self> {
        let file = fleet.write("zone", records)?;
        let role = format!(
            r#"type primary; file "{}"; allow-transfer {{ key hub; }};
            update-policy {{
                grant admin zonesub ANY; deny hub subdomain locked.{zone}. ANY; grant hub zonesub A AAAA TXT;
            }};"#,
            file.display()
        );
        let bind = Self::new(fleet, zone, &role).await?;
        bind.restart().await?;
        Ok(bind)
    }

    /// A secondary that transfers the zone from `primary` with the hub's key, and takes NOTIFY from whoever has that
    /// key. It is not started.
    pub async fn secondary(fleet: &Fleet, zone: &str, primary: SocketAddr) -> Result<Self> {
        let (ip, port) = (primary.ip(), primary.port());
        let role = format!(
            r#"type secondary; file "zone"; primaries {{ {ip} port {port} key hub; }};
            allow-notify {{ key hub; }}; allow-transfer {{ none; }};"#
        );
        Self::new(fleet, zone, &role).await
    }

    /// `role` is the inside of the zone's statement.
    async fn new(fleet: &Fleet, zone: &str, role: &str) -> Result<Self> {
        // BIND listens only on an interface's own address, not on the rest of 127.0.0.0/8.
        let addr = fresh_localhost_port()?;
        let (ip, port, directory) = (addr.ip(), addr.port(), fleet.path("bind"));
        let key_file = fleet.write("hub.key", &Self::key("hub", HUB_SECRET))?;
        fs::create_dir(&directory)?;
        let keys = Self::key("hub", HUB_SECRET) + &Self::key("admin", ADMIN_SECRET);
        // With recursion, validation and notifies off, BIND calls no server but a secondary's primary.
        let configuration = format!(
            r#"{keys}
            options {{
                directory "{}"; pid-file none; session-keyfile none;
                listen-on port {port} {{ {ip}; }}; listen-on-v6 {{ none; }};
                recursion no; dnssec-validation no; notify no;
            }};
            controls {{ }};
            zone "{zone}" {{ {role} }};"#,
            directory.display()
        );
        let mut command = isolated(&Tool::Named.path().await?);
        command.args(["-g", "-n", "1", "-c"]).arg(fleet.write("named.conf", &configuration)?);
        let process = Process::new(command, fleet.path("named.log"));
        Ok(Self { addr, zone: zone.into(), key_file, process })
    }

    /// A TSIG key, in the format that `tsig-keygen` writes.
    pub fn key(name: &str, secret: &[u8]) -> String {
        format!("key \"{name}\" {{\n\talgorithm hmac-sha256;\n\tsecret \"{}\";\n}};\n", BASE64.encode(secret))
    }

    pub async fn restart(&self) -> Result<()> {
        self.process.start()?;
        self.process.until("BIND serves its zone", async || self.serial().await.map(drop)).await
    }

    pub fn dns(&self) -> Dns {
        Dns(self.addr)
    }

    pub fn key_file(&self) -> &Path {
        &self.key_file
    }

    pub fn process(&self) -> &Process {
        &self.process
    }

    /// The zone's serial number, which grows with each update that changes the zone.
    pub async fn serial(&self) -> Result<u32> {
        Ok(self.dns().soa(&self.zone).await?.serial)
    }

    /// Replaces all records of one name, as an administrator.
    pub async fn set(&self, name: &str, data: Vec<RData>) -> Result<()> {
        let name = Name::from_ascii(format!("{name}."))?;
        let mut update = Message::query();
        update.metadata.op_code = OpCode::Update;
        update.add_query(Query::query(Name::from_ascii(format!("{}.", self.zone))?, RecordType::SOA));
        let mut everything = Record::update0(name.clone(), 0, RecordType::ANY);
        everything.dns_class = DNSClass::ANY;
        update.authorities.push(everything);
        update.authorities.extend(data.into_iter().map(|data| Record::from_rdata(name.clone(), 1, data)));
        let key =
            TSigner::new(ADMIN_SECRET.into(), TsigAlgorithm::HmacSha256, Name::from_ascii("admin.")?, 300)?;
        update.finalize(&key, SystemTime::UNIX_EPOCH.elapsed()?.as_secs())?;

        let socket = UdpSocket::bind((self.addr.ip(), 0)).await?;
        socket.send_to(&update.to_vec()?, self.addr).await?;
        let mut response = Vec::with_capacity(512);
        let received = tokio::time::timeout(crate::wait::DEADLINE, socket.recv_buf(&mut response));
        received.await.context("BIND is silent")??;
        let code = Message::from_vec(&response)?.metadata.response_code;
        ensure!(code == ResponseCode::NoError, "BIND answers {code}");
        Ok(())
    }
}

impl Drop for Bind {
    fn drop(&mut self) {
        self.process.print_log_if_panicking("log of BIND");
    }
}
