//! The task for one registered cluster: it connects, runs the sync loop and updates the cluster's status.

use std::{convert::Infallible, sync::Arc};

use fleetgate_shared::{
    api::Finding,
    kubernetes::client::Transport,
    protocol::Report,
    scheduling::Backoff,
    sync::{self, Failure},
};
use kube::Client;
use tokio::{sync::watch, time::Instant};

use super::{
    Pusher,
    departure::{Contact, Departure},
    standby::Standby,
};
use crate::{
    clusters::{
        registration::{Registration, eks},
        status::{self, StatusUpdate},
    },
    store::subscriptions::Mailbox,
};

pub(super) struct PushedCluster {
    pusher: Arc<Pusher>,
    name: String,
    /// The last working client. It is kept for the clean-up, which runs after the Secret has been deleted.
    contact: Option<Contact>,
}

impl PushedCluster {
    pub(super) fn new(pusher: Arc<Pusher>, name: String) -> Self {
        Self { pusher, name, contact: None }
    }

    /// Serves the cluster while `registrations` holds a registration, and deregisters it on `None`. Then returns its name.
    pub(super) async fn run(
        mut self,
        mut registrations: watch::Receiver<Option<Arc<Registration>>>,
    ) -> String {
        loop {
            let registered = registrations.borrow_and_update().clone();
            let work = async {
                match &registered {
                    Some(registration) => self.serve(registration).await,
                    None => self.departure().run().await,
                }
            };
            tokio::select! {
                Ok(()) = registrations.changed() => {}
                () = work => break,
            }
        }
        self.name
    }

    fn departure(&self) -> Departure<'_> {
        Departure { pusher: &self.pusher, name: &self.name, contact: self.contact.as_ref() }
    }

    async fn serve(&mut self, registration: &Registration) {
        let (pusher, name) = (Arc::clone(&self.pusher), self.name.clone());
        let pending_status = watch::Sender::default();
        let recording = status::keep(&pusher, &name, registration, pending_status.subscribe());
        let standby = Standby { pusher: &pusher, name: &name, pending_status: &pending_status };
        let recording = async {
            tokio::select! { never = recording => never, never = standby.follow_roster() => never }
        };
        let client = registration.config.clone().and_then(|config| {
            // The error may quote the credentials or the proxy's URL.
            let client = pusher.writer.gate.client(Transport::Shared, config.clone());
            let client = client.map_err(|error| unusable(&error))?;
            match &registration.eks {
                Some(login) => login.authorize(client, &config, &pusher.eks),
                None => Ok(client),
            }
        });
        match client {
            Ok(client) => {
                match tokio::join!(self.connect(registration, &client, &pending_status), recording) {}
            }
            Err(cause) => {
                let mut message =
                    format!("The Secret {} cannot be used: {cause}.", registration.secret_path());
                let is_cluster = |name: &str| pusher.index.cluster(name).is_some();
                if let Some(command) =
                    registration.replacing_command(&pusher.writer.hub_cluster.command(), is_cluster)
                {
                    let has_joined =
                        pusher.index.cluster(&name).is_some_and(|it| it.uid_of_cluster().is_some());
                    message += &if has_joined {
                        " The cluster is in the fleet already, so put its token back, or detach it first."
                            .into()
                    } else {
                        format!(" After `{command}` the hub ignores this Secret.")
                    };
                }
                pending_status.send_modify(|pending_status| {
                    pending_status.disconnect(Finding::no("InvalidSecret", message))
                });
                match recording.await {}
            }
        }
    }

    async fn connect(
        &mut self,
        registration: &Registration,
        client: &Client,
        pending_status: &watch::Sender<StatusUpdate>,
    ) -> Infallible {
        let mut backoff = Backoff::default();
        loop {
            let started = Instant::now();
            if let Err(failure) = self.attend(registration, client, pending_status).await {
                if failure.is_refusal() {
                    self.pusher.refusals.note(registration);
                }
                self.pusher.metrics.sync_failures.with_label_values(&[failure.finding().reason]).inc();
                let special = registration.eks.as_ref().and_then(|_| eks::finding(&failure));
                pending_status.send_modify(|pending_status| {
                    pending_status.disconnect(special.unwrap_or_else(|| failure.finding()))
                });
            }
            backoff.wait_after(started.elapsed()).await;
        }
    }

    /// Runs the sync loop, or waits if this registration is a duplicate. Returns `Ok` when a different registration
    /// becomes the one that serves the cluster.
    async fn attend(
        &mut self,
        registration: &Registration,
        client: &Client,
        pending_status: &watch::Sender<StatusUpdate>,
    ) -> Result<(), Failure> {
        let uid = sync::identify(client).await?;
        let (pusher, name) = (Arc::clone(&self.pusher), self.name.clone());
        let standby = Standby { pusher: &pusher, name: &name, pending_status };
        standby.arrive(registration, client, &uid).await?;
        let left_behind = self.contact.take().filter(|former| former.uid != uid);

        let mut roster = pusher.roster.subscribe();
        let holder = roster.borrow().holder(&uid).map(str::to_owned);
        let work = async {
            if holder.as_ref() == Some(&name) {
                self.contact = Some(Contact { client: client.clone(), uid: uid.clone() });
                return self.sync(registration, client, &uid, pending_status).await;
            }
            standby.run(client, holder.as_deref().unwrap_or_default()).await
        };
        let tidy = async {
            if let Some(former) = left_behind
                && let Err(cause) = former.clean_up(&pusher, &name, &sync::Progress::default()).await
            {
                tracing::warn!(
                    cause,
                    "the Secret now leads to another cluster, and the former one is not cleaned up"
                );
            }
            std::future::pending::<Infallible>().await
        };
        tokio::select! {
            failure = work => Err(failure),
            failure = sync::heartbeat(client, &uid) => Err(failure),
            _ = roster.wait_for(|roster| roster.holder(&uid) != holder.as_deref()) => Ok(()),
            never = tidy => match never {},
        }
    }

    async fn sync(
        &self,
        registration: &Registration,
        client: &Client,
        uid: &str,
        pending_status: &watch::Sender<StatusUpdate>,
    ) -> Failure {
        let pusher = &self.pusher;
        status::restore_remembered(pusher, &self.name, uid).await;
        // Record the UID before writing to the cluster. Deregistration takes it as the sign that there is something to
        // clean up.
        pending_status.send_modify(|pending_status| pending_status.cluster_uid = Some(Some(uid.into())));
        let Mailbox { desired, stored, .. } = pusher.index.subscriptions.mailbox(&self.name);
        // Wait until the UID and any restriction are stored before reporting routes, so that a restricted cluster gets
        // no new host meanwhile.
        let is_restricted = registration.unlisted_project(&pusher.profile.argo_projects).is_some();
        let is_recorded = || {
            let stored = pusher.index.cluster(&self.name);
            stored.is_some_and(|it| it.uid_of_cluster() == Some(uid) && it.is_restricted() == is_restricted)
        };
        let mut changes = stored.subscribe();
        while !is_recorded() && changes.changed().await.is_ok() {}

        let report: watch::Sender<Option<Report>> = watch::Sender::default();
        let mut reported = report.subscribe();
        let relay = async {
            while reported.changed().await.is_ok() {
                if let Some(report) = &*reported.borrow_and_update()
                    && pending_status.send_if_modified(|pending_status| pending_status.connect(report))
                {
                    pusher.refusals.forget(registration);
                }
            }
        };
        let (slices, count_failure) = (pusher.slices(&self.name), || pusher.count_failed_write());
        tokio::select! {
            (_, never) = async { tokio::join!(relay, slices.follow(report.subscribe())) } => match never {},
            failure = sync::run(client, desired.subscribe(), &report, &count_failure) => failure,
        }
    }
}

fn unusable(error: &kube::Error) -> &'static str {
    match error {
        kube::Error::ProxyProtocolUnsupported { .. } => "its proxy is not an http, https or socks5 URL",
        kube::Error::Auth(_) | kube::Error::HttpError(_) => {
            "its token or password holds characters that cannot be sent"
        }
        _ => {
            "its tls-server-name is not a host's name, or its client certificate or key has other PEM blocks beside it, \
             or it has no CA and the hub's system has none either"
        }
    }
}
