//! One signed request over TCP, and its verified responses.

use std::{io, net::SocketAddr, time::Duration};

use fleetgate_shared::kubernetes::client::NOT_LEADING;
use hickory_proto::{
    op::{Message, OpCode, ResponseCode},
    rr::{TSigVerifier, TSigner, rdata::tsig::TsigError},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use crate::{
    dns::{
        provider::{Failure, Fault},
        tsig::unix_time,
    },
    store::writer::Gate,
};

const DEADLINE: Duration = Duration::from_secs(5);

pub(super) struct Server {
    pub(super) address: SocketAddr,
    pub(super) key: TSigner,
    pub(super) gate: Gate,
}

pub(super) struct Exchange<'a> {
    server: &'a Server,
    stream: TcpStream,
    verifier: TSigVerifier,
}

impl Server {
    pub(super) async fn send(&self, mut request: Message) -> Result<Exchange<'_>, Failure> {
        let unfit = || Fault::Rejected.because("The records do not fit in one DNS message");
        let verifier = request.finalize(&self.key, unix_time()).ok().flatten().ok_or_else(unfit)?;
        let bytes = request.to_vec().map_err(|_| unfit())?;
        // hickory drops the records that do not fit, and sets the truncation flag.
        let truncated = bytes.get(2).is_some_and(|flags| flags & 0b10 != 0);
        let length = u16::try_from(bytes.len()).ok().filter(|_| !truncated).ok_or_else(unfit)?;

        let mut stream = self.in_time(TcpStream::connect(self.address)).await?;
        if request.metadata.op_code == OpCode::Update && !self.gate.is_open() {
            return Err(Fault::Unavailable.because(NOT_LEADING));
        }
        self.in_time(stream.write_all(&[&length.to_be_bytes()[..], &bytes].concat())).await?;
        Ok(Exchange { server: self, stream, verifier })
    }

    pub(super) fn says(&self, fault: Fault, what: impl std::fmt::Display) -> Failure {
        fault.because(format!("The name server {} {what}", self.address))
    }

    async fn in_time<T>(&self, step: impl Future<Output = io::Result<T>>) -> Result<T, Failure> {
        let outcome = timeout(DEADLINE, step).await.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()));
        outcome.map_err(|error| {
            self.says(Fault::Unavailable, format_args!("does not answer over TCP: {}", error.kind()))
        })
    }
}

impl Exchange<'_> {
    /// Reads a response and verifies its signature. An error response may be unsigned, since it only causes a retry.
    pub(super) async fn response(&mut self) -> Result<Message, Failure> {
        let server = self.server;
        let mut bytes = vec![0; server.in_time(self.stream.read_u16()).await?.into()];
        server.in_time(self.stream.read_exact(&mut bytes)).await?;
        let response = Message::from_vec(&bytes)
            .map_err(|_| server.says(Fault::Unavailable, "sends what is not DNS"))?;
        let complaint = match response.signature().and_then(|signature| signature.data.error) {
            Some(TsigError::BadTime) => "rejects the TSIG signature's time; check both clocks",
            Some(TsigError::BadKey) => "does not know the TSIG key; check its name and algorithm",
            Some(_) => "rejects the TSIG signature; check the key's secret",
            None if !matches!(
                response.metadata.response_code,
                ResponseCode::NoError | ResponseCode::NXDomain
            ) || self.verifier.verify(&bytes).is_ok() =>
            {
                return Ok(response);
            }
            None => "does not sign its answer with the TSIG key",
        };
        Err(server.says(Fault::Refused, complaint))
    }
}
