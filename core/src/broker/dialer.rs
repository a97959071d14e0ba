use std::fmt;
use std::time::Duration;

use lapin::tcp::{OwnedIdentity, OwnedTLSConfig};
use lapin::{Connection, ConnectionProperties, DefaultConnectionBuilder};

use super::address::Address;
use crate::Backoff;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Publishing,
    Consuming,
}

/// Opens connections.
#[derive(Debug)]
pub(super) struct Dialer {
    pub addresses: Vec<Address>,
    pub name: String,
    pub heartbeat: Duration,
    pub timeout: Duration,
    pub backoff: Backoff,
    pub tls: Tls,
}

#[derive(Default)]
pub(super) struct Tls {
    pub roots: Option<String>,
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
}

impl Tls {
    pub fn config(&self) -> OwnedTLSConfig {
        let identity = self.identity.clone().map(|(pem, key)| OwnedIdentity::PKCS8 { pem, key });
        OwnedTLSConfig { identity, cert_chain: self.roots.clone() }
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls").finish_non_exhaustive()
    }
}

impl Dialer {
    /// Tries each address once, beginning with number `first`, and gives the one that answered.
    pub async fn dial(&self, role: Role, first: usize) -> Result<(usize, Connection), String> {
        let mut failures = Vec::new();
        for index in (0..self.addresses.len()).map(|n| (first + n) % self.addresses.len()) {
            let address = &self.addresses[index];
            match tokio::time::timeout(self.timeout, self.open(role, address)).await {
                Ok(Ok(connection)) => return Ok((index, connection)),
                Ok(Err(error)) => failures.push(format!("{address}: {error}")),
                Err(_) => failures.push(format!("{address}: no answer in {:?}", self.timeout)),
            }
        }
        Err(failures.join("; "))
    }

    async fn open(&self, role: Role, address: &Address) -> lapin::Result<Connection> {
        crate::tls::install_crypto_provider();
        let mut uri = address.0.clone();
        let seconds = u16::try_from(self.heartbeat.as_secs()).unwrap_or(u16::MAX);
        uri.query.heartbeat.get_or_insert(seconds.max(1));
        let name = match role {
            Role::Publishing => format!("{} (publishing)", self.name),
            Role::Consuming => format!("{} (consuming)", self.name),
        };
        DefaultConnectionBuilder::new()?
            .with_uri(uri)
            .with_properties(ConnectionProperties::default().with_connection_name(name.into()))
            .with_tls_config(self.tls.config())
            .connect()
            .await
    }
}
